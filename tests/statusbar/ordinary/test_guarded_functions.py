"""Generators, guards within guards, and tools that look like dispatchers."""

import asyncio
import inspect
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from statusbar import NoConversation, Quota, Refusal, StatusBar
from tests.support.talk import ACME, Talk, entered, phone, state_of, with_a_conversation, with_an_id

NOTHING = {"messages": []}


@with_a_conversation
def test_a_generators_refusal_is_its_one_chunk(form):
    with entered(StatusBar([Quota("tail", 1)]), form) as owner:

        @owner.guard
        def tail(path):
            yield from ("first", "second")

        assert list(tail("log")) == ["first", "second"]
        assert [isinstance(chunk, Refusal) for chunk in tail("log")] == [True]
    assert inspect.isgeneratorfunction(tail)


@with_a_conversation
async def test_an_async_generators_refusal_is_its_one_chunk(form):
    with entered(StatusBar([Quota("tail", 1)]), form) as owner:

        @owner.guard
        async def tail(path):
            yield "first"
            yield "second"

        assert [chunk async for chunk in tail("log")] == ["first", "second"]
        assert [isinstance(chunk, Refusal) async for chunk in tail("log")] == [True]
    assert inspect.isasyncgenfunction(tail)


@with_a_conversation
async def test_the_refusal_of_a_plain_function_that_returns_a_coroutine_can_be_awaited(form):
    with entered(StatusBar([Quota("dial", 1)]), form) as owner:
        dial = owner.guard(lambda merchant: asyncio.sleep(0, "on hold"), name="dial")
        assert await dial("Acme") == "on hold"
        assert isinstance(await dial("Acme"), Refusal)


@with_an_id
@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
async def test_a_generator_that_fails_midway_is_a_failure_and_is_refunded(form, asynchronous):
    def chunks():
        yield "first"
        raise PermissionError("no")

    async def chunks_async():
        for chunk in chunks():
            yield chunk

    bar = StatusBar([Quota("tail", 1, refund_failures=True)])
    with entered(bar, form) as owner:
        tail = owner.guard(chunks_async if asynchronous else chunks, name="tail")
        for _ in range(2):
            with pytest.raises(PermissionError):
                [chunk async for chunk in tail()] if asynchronous else list(tail())
    state = state_of(bar, form, NOTHING)
    assert (state.tools["tail"].failures, state.quotas[0].used) == (2, 0)


def test_a_guarded_generator_still_takes_values_and_returns_one():
    @StatusBar([Quota("echo", 1)]).conversation().guard
    def echo():
        return (yield "ready")

    running = echo()
    assert next(running) == "ready"
    with pytest.raises(StopIteration) as end:
        running.send("hello")
    assert end.value.value == "hello"


@with_a_conversation
async def test_a_generator_that_is_closed_early_cleans_up_and_stays_spent(form):
    closed = []
    with entered(StatusBar([Quota("tail", 1, refund_failures=True)]), form) as owner:

        @owner.guard
        async def tail():
            try:
                yield "first"
                yield "second"
            finally:
                closed.append(True)

        running = tail()
        assert await anext(running) == "first"
        await running.aclose()
        assert closed == [True]
        assert [isinstance(chunk, Refusal) async for chunk in tail()] == [True]


@with_a_conversation
def test_a_call_made_while_a_generator_of_that_tool_is_paused_is_another_charge(form):
    with entered(StatusBar([Quota("tail", 2)]), form) as owner:

        @owner.guard
        def tail(path):
            yield from ("first", "second")

        paused = [tail("log") for _ in range(3)]
        assert [isinstance(next(running), Refusal) for running in paused] == [False, False, True]


@pytest.mark.parametrize(
    ("form", "where"), [("private", "in place"), ("named", "in place"), ("bound", "in place"), ("bound", "on a pool")]
)
def test_a_guarded_dispatcher_and_its_guarded_tool_make_one_charge(form, where):
    bar = StatusBar([Quota("dial", 4, per="merchant"), Quota("*", 4, scope="shared")], "memory://")
    with entered(bar, form) as owner, ThreadPoolExecutor(1) as pool:
        talk, (dial, dialled) = Talk(owner), phone(owner)

        @owner.guard
        def execute_tool(name, args):
            return dial(**args) if where == "in place" else pool.submit(dial, **args).result(timeout=30)

        for _ in range(5):
            talk.step(lambda **arguments: execute_tool("dial", arguments), ACME)
        state = state_of(bar, form, talk.request)
    assert (len(dialled), state.calls, state.refused) == (4, {"dial": 4}, 1)


async def test_an_async_dispatcher_and_its_tool_on_an_executor_make_one_charge():
    with entered(StatusBar([Quota("dial", 4, per="merchant")]), "bound") as owner:
        talk, (dial, dialled) = Talk(owner, asynchronous=True), phone(owner)

        @owner.guard
        async def execute_tool(name, args):
            return await asyncio.get_running_loop().run_in_executor(None, dial, args["merchant"])

        for _ in range(5):
            calls = await talk.ask_async(ACME)
            talk.answer(calls, [await execute_tool("dial", calls[0].arguments)])
    assert len(dialled) == 4


@pytest.mark.parametrize(
    ("form", "where"), [("private", "in place"), ("named", "in place"), ("bound", "in place"), ("bound", "on a pool")]
)
def test_a_dispatcher_that_retries_its_guarded_tool_pays_for_each_try(form, where):
    with entered(StatusBar([Quota("dial", 3, per="merchant")]), form) as owner, ThreadPoolExecutor(1) as pool:
        talk, (dial, dialled) = Talk(owner), phone(owner)

        @owner.guard
        def execute_tool(name, args):
            return [dial(**args) if where == "in place" else pool.submit(dial, **args).result() for _ in range(5)][-1]

        talk.step(lambda **arguments: execute_tool("dial", arguments), ACME)
    assert len(dialled) == 3


def test_a_call_on_a_pool_that_the_block_does_not_reach_does_not_run():
    bar = StatusBar([Quota("dial", 3, per="merchant")])
    dial, dialled = phone(bar)
    with bar.conversation() as chat, ThreadPoolExecutor(1) as pool:

        @bar.guard
        def execute_tool(name, args):
            return [pool.submit(dial, **args).result() for _ in range(5)][-1]

        with pytest.raises(NoConversation):
            execute_tool(*ACME)
    assert (len(dialled), chat.state().calls) == (0, {"dial": 1})


@with_a_conversation
def test_like_calls_that_run_at_once_are_not_taken_for_nested_ones(form):
    async def main():
        return await asyncio.gather(*(dial("Acme") for _ in range(5)))

    with entered(StatusBar([Quota("dial", 3)]), form) as owner:

        @owner.guard
        async def dial(merchant):
            return await asyncio.sleep(0.001, "on hold")

        assert asyncio.run(main()).count("on hold") == 3


def test_a_bound_guard_round_an_unbound_one_makes_one_charge():
    bar = StatusBar([Quota("dial", 3)])
    chat, (dial, dialled) = bar.conversation("ticket-42"), phone(bar)
    dial = chat.guard(dial)
    for _ in range(5):
        dial("Acme")
    assert (len(dialled), chat.state().calls) == (3, {"dial": 3})


@with_a_conversation
@pytest.mark.parametrize("pattern", ["send_*", "*_email", "send_email"])
@pytest.mark.parametrize(
    "function",
    [lambda name, params: "sent", lambda name, args: "sent", lambda tool, input: "sent"],
    ids=["name, params", "name, args", "tool, input"],
)
def test_a_tool_with_a_dispatchers_parameters_keeps_its_limit(form, pattern, function):
    function.__name__ = "send_email"
    with entered(StatusBar([Quota(pattern, 5)]), form) as owner:
        send_email = owner.guard(function)
        assert [send_email("welcome", {}) for _ in range(8)].count("sent") == 5


@with_a_conversation
def test_a_tool_that_the_model_asks_for_by_name_is_no_dispatcher(form):
    bar = StatusBar([Quota("*", 4)])
    with entered(bar, form) as owner:

        @owner.guard
        def render(name, params):
            return "rendered"

        talk = Talk(owner)
        outputs = [talk.step(render, ("render", {"name": "welcome", "params": {"n": n}})) for n in range(6)]
        assert (outputs.count(["rendered"]), state_of(bar, form, talk.request).calls) == (4, {"render": 4})


@with_a_conversation
@pytest.mark.parametrize("name", ["execute_tool", "handle", "send_to_tool"])
def test_a_real_dispatcher_charges_the_tool_that_it_runs(form, name):
    def dispatcher(name, args):
        return "done"

    dispatcher.__name__ = name
    with entered(StatusBar([Quota("send_*", 5), Quota("dial", 3), Quota("*", 20)]), form) as owner:
        talk, run = Talk(owner), owner.guard(dispatcher)
        for tool, allowed in (("dial", 3), ("send_email", 5)):
            outputs = [talk.step(lambda tool=tool: run(tool, {}), (tool, {})) for _ in range(7)]
            assert outputs.count(["done"]) == allowed


@pytest.mark.parametrize("chunk", [bytes, lambda size: "x" * size], ids=["bytes", "text"])
def test_a_guard_does_not_hold_on_to_a_long_stream(chunk):
    @StatusBar().conversation().guard
    def download():
        while True:
            yield chunk(100_000)

    stream = download()
    next(stream)
    tracemalloc.start()
    for _ in range(200):
        next(stream)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    stream.close()
    assert held < 2_000_000


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_a_bound_tool_inside_an_unbound_dispatcher_is_charged_once_to_its_own_limit(scope):
    bar = StatusBar([Quota("dial", 3, scope=scope)], "memory://")
    chat = bar.conversation("ticket-42")
    dial, dialled = phone(chat)
    with chat if scope == "conversation" else nullcontext():
        bar.guard(lambda name, arguments: dial(**arguments), dispatcher=True)("dial", {"merchant": "Acme"})
    for _ in range(5):
        dial("Acme")
    assert len(dialled) == 3


def test_a_tools_defaults_hold_while_the_same_function_dispatches_another_call():
    chat = StatusBar([Quota("*", 1, per="merchant"), Quota("search", 9)]).conversation()

    def relay(topic, options, merchant="Acme", note=None):
        return "ok"

    class Interrupting:
        def __str__(self):  # runs between reading a call and admitting it, as another thread may
            run("search", {"merchant": "Globex"})
            return ""

    run = chat.guard(relay)
    assert run("news", 1, note=Interrupting()) == "ok"
    assert isinstance(run("news", 1, merchant="Acme"), Refusal)
