"""Requests with no name, whose calls are guarded in the conversation that `begin` finds. The model is scripted."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import pytest

from statusbar import Quota, Refusal, StatusBar
from tests.support.agents import bare_phone
from tests.support.chat import (
    Scripted,
    answer,
    ask,
    ask_unnamed,
    asks,
    bar_of,
    body,
    call,
    dials,
    extends,
    last_bar,
    on_a_new_thread,
    phone,
    result,
    run_unnamed_rounds,
    step,
    user,
)
from tests.support.providers import ResponsesProvider, typed_phone
from tests.support.talk import ACME, UnnamedTalk, every_api

DIAL = Quota("dial", 3, per="merchant")


def twice(dial):
    return lambda merchant: [dial(merchant), dial(merchant)][0]


def same_every_time(request):
    return asks(call("dial", "call_0", merchant="Acme"))


@pytest.mark.parametrize(("scope", "total"), [("conversation", 6), ("shared", 3)])
def test_a_second_user_with_the_same_words_starts_at_zero_unless_the_quota_is_shared(scope, total):
    bar = StatusBar([Quota("dial", 3, per="merchant", scope=scope)], "memory://")
    model, (dial, dialled) = Scripted(same_every_time), phone(bar)
    for _ in range(2):
        run_unnamed_rounds(bar, model, dial, [user()], 5)
    assert len(dialled) == total


@pytest.mark.parametrize("call_id", ["call_0", None])
def test_one_thread_serving_two_users_in_turn(call_id):
    bar = StatusBar([Quota("dial", 3)])
    model = Scripted(lambda request: asks(call("dial", call_id, merchant=request["messages"][0]["content"][0])))
    dial, dialled = phone(bar)
    histories = {"A": [user("A")], "B": [user("B")]}
    for _ in range(5):
        asked = {merchant: ask_unnamed(bar, model, messages) for merchant, messages in histories.items()}
        for merchant, (chat, (made,)) in asked.items():
            with chat:
                histories[merchant].append(result(made, dial(merchant)))
    assert dialled == ["A", "B"] * 3


def test_identical_conversations_on_threads_do_not_mix():
    bar = StatusBar([DIAL])
    model, (dial, dialled) = Scripted(same_every_time), phone(bar)
    together = threading.Barrier(8)

    def in_step(merchant):
        together.wait(10)
        return dial(merchant)

    with ThreadPoolExecutor(8) as pool:
        histories = list(pool.map(lambda _: run_unnamed_rounds(bar, model, in_step, [user()], 5), range(8)))
    assert len(dialled) == 24
    assert all([m["content"] == "busy" for m in messages[2::2]] == [1, 1, 1, 0, 0] for messages in histories)


async def test_identical_conversations_in_tasks_do_not_mix():
    bar = StatusBar([DIAL])
    client, (dial, _) = Scripted(same_every_time).async_client(), phone(bar)
    await bar.wrap(client).chat.completions.create(**body([user()]))

    async def converse():
        messages = [user()]
        for _ in range(5):
            asked = await bar.abegin(body(messages))
            response = await client.chat.completions.create(**asked.request)
            await asked.acomplete(response.to_dict())
            async with asked.conversation:
                await asyncio.sleep(0)
                output = {"role": "tool", "tool_call_id": "call_0", "content": dial("Acme")}
            messages += [response.choices[0].message, output]
        return [m["content"] == "busy" for m in messages[2::2]]

    assert await asyncio.gather(*(converse() for _ in range(5))) == [[1, 1, 1, 0, 0]] * 5


def test_a_conversation_that_hops_threads_keeps_its_retries_and_its_bars():
    ticks = itertools.count()
    bar, model, messages = StatusBar([DIAL], rows=[lambda: ("tick", next(ticks))]), Scripted(), [user()]
    dial, dialled = phone(bar)
    for _ in range(4):
        on_a_new_thread(lambda: run_unnamed_rounds(bar, model, twice(dial), messages, 1))
    assert len(dialled) == 3 and "2/3" in last_bar(model.requests[1])
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(model.requests))


def test_one_user_never_gets_anothers_stored_bar():
    ticks = itertools.count()
    bar, model = StatusBar([DIAL], rows=[lambda: ("tick", next(ticks))]), Scripted(same_every_time)
    dial, _ = phone(bar)
    first = run_unnamed_rounds(bar, model, twice(dial), [user()], 2)[:3]
    run_unnamed_rounds(bar, model, dial, [user()], 2)
    assert bar_of(model.requests[3]["messages"][0]) != bar_of(model.requests[1]["messages"][0])
    assert "1/3" in last_bar(model.requests[3])
    assert "1/3" in last_bar(on_a_new_thread(lambda: bar.project(body(deepcopy(first)))))


@pytest.mark.parametrize("ids", [("call_0", "call_1"), ("call_1",)])
def test_a_counted_id_from_another_process_does_not_lead_to_a_strangers_rows(ids):
    serving = "ann"
    bar = StatusBar(rows=[lambda: ("user", serving)])
    client = bar.wrap(Scripted(lambda request: asks(*[call("dial", id, merchant="Acme") for id in ids])).client())
    ann = [user()]
    ann += [result(made, "busy") for made in ask(client, ann)]
    assert "user: ann" in last_bar(bar.project(body(ann)))

    serving = "bob"
    bob = [user(), *step("dial", "connected", "call_1", merchant="Globex")]
    assert "user: ann" not in str(on_a_new_thread(lambda: bar.project(body(bob))))


def test_the_error_of_a_call_with_no_conversation_reaches_no_stranger():
    bar = StatusBar()

    @bar.guard
    def fetch(page):
        return "Traceback (most recent call last):\n" + '  File "app.py", line 1\n' * 40 + f"KeyError: '{page}'"

    ann, bob = [user("Ann here.")], [user("Bob here.")]
    bar.project(body(ann)), bar.project(body(bob))
    fetch("secret-of-ann")
    bob += [answer("I will fetch it."), user("fetch gave nothing.")]
    assert "secret-of-ann" not in str(bar.project(body(bob)))


def test_a_loop_that_posts_its_own_json_with_some_calls_on_a_pool():
    bar, messages = StatusBar([DIAL]), [user()]
    dial, dialled = bare_phone()
    for number in range(6):
        run = partial(bar.begin(body(messages)).conversation.guard(dial), "Acme")
        messages += dials("Acme", content=on_a_new_thread(run) if number % 2 else run())
    assert len(dialled) == 3 and "3/3" in last_bar(bar.project(body(messages)))


def test_a_trim_that_keeps_a_proof_refills_nothing():
    bar, model = StatusBar([DIAL]), Scripted()
    dial, dialled = phone(bar)
    messages = run_unnamed_rounds(bar, model, dial, [user()], 1)
    run_unnamed_rounds(bar, model, twice(dial), messages, 1)
    run_unnamed_rounds(bar, model, dial, [user("Trimmed"), *messages[3:]], 3)
    assert "3/3" in last_bar(model.requests[2]) and len(dialled) == 3


def test_a_shared_greeting_does_not_make_two_users_kin():
    bar = StatusBar([Quota("dial", 3, window=3600)])
    model, (dial, dialled) = Scripted(same_every_time), phone(bar)
    for _ in range(2):
        run_unnamed_rounds(bar, model, dial, [answer("How can I help?"), user()], 4)
    assert len(dialled) == 6


def test_one_thread_projecting_two_conversations_in_turn_keeps_each_ones_retries():
    bar, histories = StatusBar([DIAL]), [[user("one")], [user("two")]]
    dial, dialled = phone(bar)
    for messages in histories * 3:
        with bar.begin(body(messages)).conversation:
            messages += dials("Acme", content=[dial("Acme"), dial("Acme")][0])
    assert len(dialled) == 6


def test_a_retry_is_not_charged_to_a_user_who_left_with_the_same_call_open():
    bar = StatusBar([DIAL])
    model, (dial, dialled) = Scripted(), phone(bar, "connected")
    ask_unnamed(bar, model, [user("Leaves")])
    run_unnamed_rounds(bar, model, twice(dial), [user()], 3)
    assert len(dialled) == 3


def test_begin_alone_on_a_new_thread_each_step_keeps_retries_and_bars():
    ticks, messages, sent = itertools.count(), [user()], []
    bar = StatusBar([DIAL], rows=[lambda: ("tick", next(ticks))])
    dial, dialled = phone(bar)

    def handle():
        asked = bar.begin(body(messages))
        sent.append(asked.request)
        with asked.conversation:
            messages.extend(dials("Acme", content=twice(dial)("Acme")))

    for _ in range(4):
        on_a_new_thread(handle)
    assert len(dialled) == 3
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(sent))


def test_identical_conversations_that_hop_threads_lose_no_retry():
    bar = StatusBar([DIAL])
    model, (dial, dialled) = Scripted(same_every_time), phone(bar)
    for messages in [[user()], [user()]] * 3:
        on_a_new_thread(partial(run_unnamed_rounds, bar, model, twice(dial), messages, 1))
    assert len(dialled) == 6


async def test_concurrent_chains_that_make_the_same_calls_do_not_mix():
    provider, bar = ResponsesProvider(*[[ACME]] * 30), StatusBar([DIAL])
    client, (dial, _) = provider.client(True), typed_phone(bar)

    async def chain():
        request, ran = {"model": "m", "input": "Get my refund."}, 0
        for _ in range(5):
            asked = await bar.abegin(request, "openai_responses")
            response = await client.responses.create(**asked.request)
            await asked.acomplete(response.to_dict())
            async with asked.conversation:
                await asyncio.sleep(0)
                said = dial("Acme")
            ran += not isinstance(said, Refusal)
            output = {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": said}
            request = {"model": "m", "input": [output], "previous_response_id": response.id}
        return ran

    assert await asyncio.gather(*(chain() for _ in range(5))) == [3] * 5


@every_api
def test_users_whose_results_go_back_as_text_get_three_dials_each(api):
    bar, (dial, dialled) = StatusBar([DIAL]), bare_phone()
    for served in (1, 2, 3):
        talk = UnnamedTalk(bar, api)
        for _ in range(5):
            talk.ask("Action: dial(Acme)")
            talk.say(f"Observation: {talk.chat.guard(dial)('Acme')}")
        assert len(dialled) == 3 * served


@every_api
def test_an_abandoned_run_neither_spends_nor_frees_a_later_runs_limit(api):
    bar = StatusBar([DIAL])
    (dial, dialled), abandoned = phone(bar), UnnamedTalk(bar, api)
    abandoned.ask(ACME)
    for served in (1, 2, 3):
        talk = abandoned.another("Another job")
        for _ in range(4):
            talk.step(dial, ACME)
        assert (len(dialled), bar.state(talk.request, api).calls) == (3 * served, {"dial": 3})
