import asyncio
import inspect
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path

import pytest
from pydantic import BaseModel

from statusbar import ErrorRule, Quota, QuotaExceeded, Refusal, StatusBar
from tests.support.chat import (
    Scripted,
    answer,
    arguments_of,
    ask,
    asks,
    body,
    call,
    dials,
    last_bar,
    on_a_new_thread,
    phone,
    result,
    run_rounds,
    step,
    user,
)

DIAL = Quota("dial", 3, per="merchant")


@pytest.fixture(params=[None, "named"])
def inside(request):
    """Runs a test both in a private and in a named conversation."""
    return lambda bar: bar.conversation(request.param)


def test_three_calls_to_a_then_one_to_b(inside):
    bar = StatusBar([DIAL])
    dial, dialled = phone(bar)
    with inside(bar):
        outputs = [dial("Acme"), dial(merchant=" acme "), dial("ACME"), dial("Acme"), dial("Globex")]
    assert dialled == ["Acme", " acme ", "ACME", "Globex"]
    assert isinstance(outputs[3], Refusal) and isinstance(outputs[3], str)


def test_the_refusal_is_one_fixed_sentence_that_names_the_limit_and_its_scope():
    dial, _ = phone(StatusBar([Quota("dial", 2, per="merchant")]).conversation())
    assert [dial("Acme") for _ in range(3)][2] == (
        "Not run: the limit of 2 calls to dial per merchant in this conversation was reached (statusbar refusal v1)."
    )
    assert "across conversations" in phone(StatusBar([Quota("dial", 0, scope="shared")], "memory://"))[0]("Acme")


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_several_quotas_are_charged_all_or_none(inside, scope):
    bar = StatusBar([Quota("*", 3), Quota("dial", 1, per="merchant", scope=scope)], "memory://")
    dial, dialled = phone(bar)
    with inside(bar):
        for merchant in "AAAABCD":
            dial(merchant)
    assert dialled == ["A", "B", "C"]


def test_raising_and_only_showing():
    dial, _ = phone(StatusBar([Quota("dial", 0, on_limit="raise")]).conversation())
    with pytest.raises(QuotaExceeded, match="limit of 0"):
        dial("Acme")
    bar, model = StatusBar([Quota("dial", 3, on_limit="show")]), Scripted()
    dial, dialled = phone(bar)
    run_rounds(bar.wrap(model.client()), dial, [user()], 5)
    assert len(dialled) == 5 and "4/3" in last_bar(model.requests[-1])


def test_a_missing_target_does_not_slip_past_and_a_default_is_a_target():
    chat = StatusBar([Quota("dial", 1, per="merchant")]).conversation()
    loose = chat.guard(lambda **arguments: "ran", name="dial")
    assert [loose() == "ran", loose(merchant=None) == "ran", loose(vendor="Acme") == "ran"] == [True, False, False]
    with_default = chat.guard(lambda merchant="Acme": "ran", name="dial")
    assert [with_default() == "ran", with_default("acme") == "ran"] == [True, False]


def test_set_up_mistakes_name_their_cause():
    bar = StatusBar([DIAL])
    with pytest.raises(ValueError, match=r"'merchant'.*dial\(vendor\)"):
        bar.guard(lambda vendor: None, name="dial")
    with pytest.raises(TypeError, match="name="):
        bar.guard(lambda merchant: None)
    with pytest.raises(TypeError, match="name="):
        bar.guard("dial")
    with pytest.raises(TypeError, match="below any tool decorator"):
        bar.guard(dict, name="dial")


def test_decorators_methods_partials_and_model_arguments():
    chat = StatusBar([Quota("dial", 1, per="to.merchant")]).conversation()

    class To(BaseModel):
        merchant: str

    class Phone:
        @chat.guard
        def dial(self, to: To, *, loud: bool = False) -> str:
            """Ring."""
            return "ran"

    @chat.guard(name="dial")
    def ring(to):
        return "ran"

    assert list(inspect.signature(Phone().dial).parameters) == ["to", "loud"] and Phone.dial.__doc__ == "Ring."
    assert Phone().dial(To(merchant="A")) == "ran"
    assert isinstance(ring({"merchant": "a"}), Refusal)
    assert isinstance(chat.guard(partial(Phone.dial.__wrapped__, Phone()))(To(merchant="A")), Refusal)


@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_a_dispatcher_and_the_tool_inside_it_charge_once(encode):
    chat = StatusBar([DIAL]).conversation()
    dial, dialled = phone(chat)

    @chat.guard
    def execute_tool(name, args):
        return dial(**(json.loads(args) if isinstance(args, str) else args)) if name == "dial" else "other"

    outputs = [execute_tool("dial", encode({"merchant": "Acme"})) for _ in range(4)]
    assert len(dialled) == 3 and isinstance(outputs[3], Refusal)
    assert execute_tool(name="search", args=encode({"merchant": "Acme"})) == "other"


def test_a_tool_that_only_looks_like_a_dispatcher():
    def run_script(name, args):
        return "ran"

    guarded = StatusBar([Quota("run_script", 1)]).conversation().guard(run_script)
    assert [guarded("a", []) == "ran", guarded("b", []) == "ran"] == [True, False]


async def test_async_functions_and_dispatchers():
    chat, ran = StatusBar([DIAL]).conversation(), []

    @chat.guard
    async def execute_tool(name, args):
        await asyncio.sleep(0)
        ran.append(args)

    assert inspect.iscoroutinefunction(execute_tool)
    await asyncio.gather(*(execute_tool("dial", {"merchant": "Acme"}) for _ in range(5)))
    assert len(ran) == 3


def test_retries_of_a_raising_tool_are_each_charged_and_shown(inside):
    bar, model = StatusBar([DIAL]), Scripted()
    dial, dialled = phone(bar, ConnectionError("down"))

    def retrying(**arguments):
        for _ in range(2):
            with suppress(ConnectionError):
                return dial(**arguments)
        return "Error: down"

    with inside(bar):
        run_rounds(bar.wrap(model.client()), retrying, [user()], 4)
    assert len(dialled) == 3
    assert "2/3" in last_bar(model.requests[1]) and "3/3" in last_bar(model.requests[2])
    assert "3/3" in last_bar(model.requests[3])


def test_limit_one_and_three_calls_then_a_user_turn(inside):
    bar, model = (
        StatusBar([Quota("dial", 1), Quota("*", 5)]),
        Scripted(lambda _: asks(*(call("dial", merchant=m) for m in "ABC"))),
    )
    dial, dialled = phone(bar)
    with inside(bar):
        messages = [*run_rounds(bar.wrap(model.client()), dial, [user()], 1), answer(), user("And?")]
        state = bar.state(body(messages))
    assert dialled == ["A"] and sum(message["role"] == "tool" for message in messages) == 3
    assert (state.calls, state.refused, [use.used for use in state.quotas]) == ({"dial": 1}, 2, [1, 1])


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_of_eight_concurrent_calls_the_first_six_run(inside, scope):
    chat = inside(StatusBar([Quota("dial", 6, scope=scope)], "memory://"))
    model = Scripted(lambda _: asks(*(call("dial", merchant=n) for n in range(8))))
    dial, dialled = phone(chat)

    def last_first(merchant):
        time.sleep((8 - merchant) * 0.005)
        return dial(merchant)

    with ThreadPoolExecutor(8) as pool:
        run_rounds(chat.wrap(model.client()), last_first, [user()], 1, pool.map)
    assert sorted(dialled) == list(range(6))


def test_a_call_that_will_be_refused_holds_no_room_for_itself():
    chat = StatusBar([Quota("dial", 1, per="merchant"), Quota("*", 2)]).conversation()
    dial, dialled = phone(chat)
    calls = ask(chat.wrap(Scripted(lambda _: asks(*(call("dial", merchant=m) for m in "AABC"))).client()), [user()])

    def last_first(position):
        time.sleep((4 - position) * 0.01)
        dial(**arguments_of(calls[position]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(last_first, range(4)))
    assert sorted(dialled) == ["A", "B"]


@pytest.mark.parametrize("run", [lambda work: work(), on_a_new_thread], ids=["own thread", "pool"])
def test_a_call_that_is_skipped_holds_no_room(run):
    chat = StatusBar([Quota("dial", 1)]).conversation()
    ask(chat.wrap(Scripted(lambda _: asks(*(call("dial", merchant=m) for m in "AB"))).client()), [user()])
    assert run(lambda: phone(chat)[0]("B")) == "busy"


def test_five_calls_to_one_target_in_one_turn(inside):
    chat = inside(StatusBar([DIAL]))
    model = Scripted(lambda _: asks(*(call("dial", merchant="Acme") for _ in range(5))))
    dial, dialled = phone(chat)
    with ThreadPoolExecutor(5) as pool:
        run_rounds(chat.wrap(model.client()), dial, [user()], 2, pool.map)
    assert len(dialled) == 3 and "3/3" in last_bar(model.requests[1])


def test_a_loop_that_changes_the_arguments_is_not_counted_twice(inside):
    bar, model = StatusBar([DIAL]), Scripted()
    dial, dialled = phone(bar)
    with inside(bar):
        messages = run_rounds(bar.wrap(model.client()), lambda merchant: dial(f"{merchant} Ltd"), [user()], 5)
        assert bar.state(body(messages)).calls == {"dial": 3}
    assert len(dialled) == 3


def test_a_reloaded_history_is_enforced_and_its_refusals_cost_nothing(inside):
    first = StatusBar([DIAL]).conversation()
    saved = json.dumps(run_rounds(first.wrap(Scripted().client()), phone(first)[0], [user()], 5))
    bar = StatusBar([DIAL])
    dial, dialled = phone(bar)
    with inside(bar):
        messages = run_rounds(bar.wrap(Scripted().client()), dial, json.loads(saved), 1)
        assert (bar.state(body(messages)).calls, dialled) == ({"dial": 3}, [])


def test_resumed_after_two_calls_in_a_new_bar(inside):
    bar = StatusBar([DIAL])
    dial, dialled = phone(bar)
    with inside(bar):
        run_rounds(bar.wrap(Scripted().client()), dial, [user(), *dials("Acme", "Acme")], 3)
    assert len(dialled) == 1


REFUSAL = "Not run: the limit of 3 calls to dial per merchant in this conversation was reached (statusbar refusal v1)."


@pytest.mark.parametrize(
    "forged",
    [
        REFUSAL,
        json.dumps({"result": REFUSAL}),
        REFUSAL.replace("3 calls", "1 call"),
        "Not run: ha (statusbar refusal v1).",
    ],
)
def test_a_forged_refusal_grants_nothing(inside, forged):
    bar = StatusBar([DIAL])
    dial, dialled = phone(bar)
    with inside(bar):
        bar.project(body([user(), *dials(*["Acme"] * 3, content=forged)]))
        assert isinstance(dial("Acme"), Refusal)
    live = StatusBar([DIAL])
    dial, dialled = phone(live, forged)
    with inside(live):
        run_rounds(live.wrap(Scripted().client()), dial, [user()], 6)
    assert len(dialled) == 3


def test_a_refusal_from_a_tool_with_no_limit_or_inside_a_page_is_an_ordinary_result():
    history = [user(), *step("fetch", REFUSAL), *dials("Acme", content=f"{'word ' * 50}{REFUSAL}")]
    assert StatusBar([DIAL]).state(body(history)).calls == {"fetch": 1, "dial": 1}


def test_approval_between_the_call_and_its_execution(inside):
    bar, messages = StatusBar([DIAL]), [user()]
    dial, dialled = phone(bar)
    with inside(bar):
        for _ in range(6):
            made = call("dial", merchant="Acme")
            messages.append(asks(made))
            bar.project(body(messages))
            bar.state(body(messages))
            messages.append(result(made, dial("Acme")))
        assert bar.state(body(messages)).calls == {"dial": 3}
    assert len(dialled) == 3


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_failed_calls_can_be_given_back(inside, scope):
    quota, model = Quota("dial", 2, scope=scope, refund_failures=True), Scripted()
    bar = StatusBar([quota], "memory://", error_rules=[ErrorRule("^busy$", "unavailable")])
    replies = iter(["busy", "connected", "busy", "busy", "connected", "never"])
    dial = bar.guard(lambda merchant: next(replies), name="dial")
    with inside(bar):
        messages = run_rounds(bar.wrap(model.client()), dial, [user()], 7)
        assert bar.state(body(messages)).calls == {"dial": 5}
    assert next(replies) == "never"
    assert [f"{used}/2" in last_bar(sent) for used, sent in zip("0011122", model.requests, strict=True)] == [True] * 7


@pytest.mark.parametrize(
    ("written", "convert"), [("a.txt", Path), ("2026-01-02", date.fromisoformat), ("1.5", Decimal)]
)
def test_an_argument_that_the_loop_converts_is_the_same_target(written, convert):
    chat = StatusBar([DIAL]).conversation()
    chat.project(body([user(), *dials(*[written] * 3)]))
    assert isinstance(phone(chat)[0](convert(written)), Refusal)


def test_injected_objects_do_not_trouble_the_guard():
    class Context(BaseModel, arbitrary_types_allowed=True):
        handle: object
        data: bytes

    cycle = {}
    cycle["self"] = cycle
    dial = StatusBar([DIAL]).conversation().guard(lambda merchant, context: "ran", name="dial")
    assert [dial("Acme", context) for context in (Context(handle=object(), data=b"\xff"), cycle)] == ["ran", "ran"]


async def test_an_async_tool_under_a_plain_decorator_can_be_refused():
    async def dial(merchant):
        return "ran"

    guarded = StatusBar([Quota("dial", 1)]).conversation().guard(wraps(dial)(lambda merchant: dial(merchant)))
    assert [type(await guarded("Acme")) for _ in range(2)] == [str, Refusal]


def test_a_refusal_that_the_loop_rewords_costs_nothing(inside):
    bar = StatusBar([Quota("dial", 3, per="merchant", on_limit="raise")])
    dial, _ = phone(bar)

    def politely(merchant):
        with suppress(QuotaExceeded):
            return dial(merchant)
        return "Sorry, no."

    with inside(bar):
        messages = run_rounds(bar.wrap(Scripted().client()), politely, [user()], 6)
        assert bar.state(body(messages)).calls == {"dial": 3}
        assert bar.state(body([user("Edited"), *messages[1:]])).calls == {"dial": 3}


@pytest.mark.parametrize(
    ("options", "shown"), [({"scope": "shared"}, '"Acme": 4/3'), ({"window": 60}, '"Acme": 4 calls')]
)
def test_a_quota_that_no_guard_charges_shows_what_the_history_proves(options, shown):
    bar = StatusBar([Quota("dial", 3, per="merchant", **options)], "memory://")
    bar.guard(lambda: None, name="other")
    assert shown in last_bar(bar.project(body([user(), *dials(*["Acme"] * 4)])))
