"""Limits hold, and each execution counts once, in loops as people write them."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from statusbar import Quota, Refusal, StatusBar
from tests.support.apis import bars_in, request_in
from tests.support.chat import answer, asks, body, call, result, step, user
from tests.support.talk import (
    ACME,
    THREE_DIALS,
    Talk,
    entered,
    every_api,
    every_form,
    phone,
    state_of,
    with_a_conversation,
    with_an_id,
)


def dial_with_results_as_text(talk, dial, rounds, reply=ACME):
    """As smolagents does: the history holds the call and its result as plain text."""
    for _ in range(rounds):
        kept = len(talk.history)
        talk.ask(reply)
        del talk.history[kept:]
        talk.say("Calling dial(Acme)", "assistant")
        talk.say(f"Observation: {dial('Acme')}")


@every_api
@with_a_conversation
def test_results_sent_back_as_text_count(api, form):
    with entered(StatusBar([THREE_DIALS]), form) as owner:
        talk, (dial, dialled) = Talk(owner, api), phone(owner)
        dial_with_results_as_text(talk, dial, 6)
    assert len(dialled) == 3
    assert 'dial "Acme": 3/3' in talk.bar
    assert talk.each_request_extends_the_last()


@with_a_conversation
def test_calls_that_the_model_writes_as_text_count(form):
    with entered(StatusBar([THREE_DIALS]), form) as owner:
        dial, dialled = phone(owner)
        dial_with_results_as_text(Talk(owner), dial, 6, "Action: dial(Acme)")
    assert len(dialled) == 3


@with_a_conversation
def test_results_as_text_count_in_a_loop_that_posts_its_own_json(form):
    messages, tools = [user()], [{"type": "function", "function": {"name": "dial", "parameters": {}}}]
    with entered(StatusBar([THREE_DIALS]), form) as owner:
        dial, dialled = phone(owner)
        for _ in range(6):
            sent = owner.project({**body(messages), "tools": tools})
            messages += [answer("Calling dial(Acme)"), user(f"Observation: {dial('Acme')}")]
    assert len(dialled) == 3
    assert 'dial "Acme": 3/3' in bars_in(sent)[-1]


@every_api
@with_a_conversation
@pytest.mark.parametrize("added", [{}, {"user_id": 7}], ids=["as asked", "with an argument of the loop's"])
def test_a_side_request_before_each_call_frees_no_quota(api, form, added):
    bar = StatusBar([THREE_DIALS])
    with entered(bar, form) as owner:
        talk, (dial, dialled) = Talk(owner, api), phone(owner)
        for _ in range(6):
            calls = talk.ask(ACME)
            talk.another("Is it safe to dial Acme?").ask("Yes.")
            talk.answer(calls, [dial("Acme", **added)])
        state = state_of(bar, form, talk.request, api)
    assert (len(dialled), state.calls, state.refused) == (3, {"dial": 3}, 3)


@with_a_conversation
async def test_a_side_request_frees_no_quota_when_all_runs_in_child_tasks(form):
    dialled = []

    async def dial(merchant, user_id):
        dialled.append(merchant)
        return "on hold"

    with entered(StatusBar([THREE_DIALS]), form) as owner:
        talk, dial = Talk(owner, asynchronous=True), owner.guard(dial)
        for _ in range(6):
            calls = await asyncio.create_task(talk.ask_async(ACME))
            await talk.another("Is it safe to dial Acme?").ask_async("Yes.")
            talk.answer(calls, await asyncio.gather(dial("Acme", user_id=7)))
    assert len(dialled) == 3


@with_a_conversation
def test_a_tool_that_asks_the_model_itself_and_is_retried_gets_three_tries(form):
    tries = []
    with entered(StatusBar([THREE_DIALS]), form) as owner:
        talk = Talk(owner)

        @owner.guard
        def dial(merchant):
            tries.append(talk.another(f"What shall I say on try {len(tries)}?").ask("Hello."))
            return "Error: the line is busy"

        talk.ask(ACME)
        for _ in range(6):
            dial("Acme")
    assert len(tries) == 3


@pytest.mark.parametrize("id", [None, "ticket-42"])
def test_an_argument_that_the_loop_adds_is_no_obstacle_on_a_pool(id):
    chat = StatusBar([THREE_DIALS]).conversation(id)
    talk, (dial, dialled) = Talk(chat), phone(chat)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            talk.step(lambda merchant: pool.submit(dial, merchant, user_id=7).result(), ACME)
    assert (len(dialled), chat.state(talk.request).calls) == (3, {"dial": 3})


def searches(count, cleared=0):
    """As a context editor leaves them: the first calls have lost their arguments and results."""
    messages = [user()]
    for number in range(count):
        made = call("search", f"call_{number:024}", **{} if number < cleared else {"query": f"q{number}"})
        messages += [asks(made), result(made, "[cleared]" if number < cleared else f"page {number}")]
    return messages


@every_api
@with_an_id
@pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])
def test_a_call_whose_arguments_are_cleared_or_restored_counts_once(api, form, guarded):
    bar = StatusBar([Quota("search", 6)])
    with entered(bar, form) as owner:
        search = guarded and owner.guard(lambda query: f"page {query[1:]}", name="search")
        for number in range(6):
            owner.project(request_in(api, searches(number, cleared=number - 1)), api)
            assert not (guarded and isinstance(search(f"q{number}"), Refusal))
        for cleared in (5, 0, 6):
            request = request_in(api, searches(6, cleared))
            owner.project(request, api)
            assert state_of(bar, form, request, api).calls == {"search": 6}


@with_an_id
def test_a_call_that_another_worker_sees_cleared_counts_once(worker, form):
    for count in range(6):
        bar, request = worker(Quota("search", 6)), body(searches(count, cleared=count - 1))
        with entered(bar, form) as owner:
            owner.project(request)
    assert state_of(bar, form, request).calls == {"search": 5}


@with_an_id
@pytest.mark.parametrize("runs", ["before the next request", "after it", "after all three"])
def test_a_queued_call_that_another_worker_runs_counts_once(worker, form, runs):
    web, outputs = worker(THREE_DIALS, guarded=["dial"]), []

    def work():
        with entered(worker(THREE_DIALS), form) as owner:
            outputs.append(phone(owner)[0]("Acme"))

    with entered(web, form) as owner:
        talk = Talk(owner)
        for _ in range(3):
            talk.step(lambda merchant: "queued", ACME)
            if runs == "before the next request":
                work()
            talk.ask("It is queued.")
            if runs == "after it":
                work()
            talk.say("Try again.")
    while len(outputs) < 4:
        work()
    assert [isinstance(output, Refusal) for output in outputs] == [False, False, False, True]
    assert state_of(web, form, talk.request).calls == {"dial": 3}


@with_an_id
def test_a_retry_after_a_guarded_call_is_not_taken_for_the_queued_one(form):
    bar = StatusBar([THREE_DIALS])
    with entered(bar, form) as owner:
        talk, (dial, dialled) = Talk(owner), phone(owner)
        talk.step(dial, ACME)
        talk.ask("They put me on hold.")
        for _ in range(5):
            dial("Acme")
    assert (len(dialled), state_of(bar, form, talk.request).calls) == (3, {"dial": 3})


@every_api
@with_an_id
@pytest.mark.parametrize("next_worker", ["the same", "another"])
def test_a_call_refused_for_an_outage_spends_nothing(tmp_path, api, form, next_worker):
    path = tmp_path / "state.db"
    first, second = (StatusBar([Quota("refund", 1)], f"sqlite:///{path}?timeout=20ms") for _ in range(2))
    with entered(first, form) as owner:
        owner.project(request_in(api, [user()]), api)
        lock = sqlite3.connect(path, isolation_level=None)
        lock.execute("BEGIN EXCLUSIVE")
        refusal = owner.guard(lambda: "paid", name="refund")()
        lock.close()
    assert isinstance(refusal, Refusal)
    with entered(second if next_worker == "another" else first, form) as owner:
        sent = owner.project(request_in(api, [user(), *step("refund", refusal)]), api)
        refund = owner.guard(lambda: "paid", name="refund")
        assert "1/1" not in "".join(bars_in(sent))
        assert refund() == "paid"
        assert isinstance(refund(), Refusal)


@every_api
@every_form
def test_a_call_that_a_person_turns_down_holds_nothing_of_a_shared_quota(api, form):
    with entered(StatusBar([Quota("refund", 1, scope="shared")], "memory://"), form) as owner:
        refund = owner.guard(lambda amount: "paid", name="refund")
        Talk(owner, api).ask(("refund", {"amount": 900}), ("refund", {"amount": 9}))
        assert refund(9) == "paid"
        assert isinstance(refund(900), Refusal)


@with_an_id
def test_another_users_open_call_holds_nothing_of_a_shared_quota(worker, form):
    quota = Quota("refund", 1, scope="shared")
    with entered(worker(quota), form, "ann") as owner:
        Talk(owner).ask(("refund", {"amount": 9}))
    with entered(worker(quota), form, "bob") as owner:
        refund = owner.guard(lambda amount: "paid", name="refund")
        assert Talk(owner).step(refund, ("refund", {"amount": 9})) == ["paid"]


@pytest.mark.parametrize("api", ["openai_chat", "anthropic", "gemini"])
@with_an_id
@pytest.mark.parametrize("answers", ["Answer {}.", "Yes."], ids=["varied", "all alike"])
def test_steps_go_on_in_a_chat_that_keeps_only_its_last_messages(api, form, answers):
    bar = StatusBar(max_steps=100)
    with entered(bar, form) as owner:
        talk = Talk(owner, api)
        for number in range(12):
            talk.ask(answers.format(number))
            del talk.history[:-4]
            talk.say(f"Question {number}")
    assert state_of(bar, form, talk.request, api).steps == 12
    assert "steps left: 89 of 100" in talk.bar


@with_an_id
def test_steps_go_on_when_each_trimmed_request_reaches_a_new_worker(worker, form):
    messages = [user()]
    for number in range(12):
        messages = [*messages[-3:], answer(f"Answer {number}."), user(f"Question {number}")]
        for _ in range(2):  # a request that is sent again is no step
            with entered(bar := worker(max_steps=100), form) as owner:
                owner.project(body(messages))
    assert state_of(bar, form, body(messages)).steps == 12


@every_form
def test_the_turns_that_a_compaction_keeps_go_out_with_the_bars_that_they_had(form):
    with entered(StatusBar([Quota("dial", 9)]), form) as owner:
        talk = Talk(owner, "anthropic")
        for number in range(5):
            talk.step(lambda merchant: f"rang {merchant}", ("dial", {"merchant": f"m{number}"}))
        kept = talk.sent[-1][5:]
        summary = {"type": "compaction", "content": "Two merchants were dialled.", "signature": "opaque"}
        talk.history[:5] = [{"role": "assistant", "content": [summary]}]
        talk.ask("Done.")
    assert bars_in(kept) == ["dial: 3/9 calls, 6 more allowed", "dial: 4/9 calls, 5 more allowed"]
    assert talk.sent[-1][1:5] == kept
    assert "dial: 5/9 calls" in talk.bar


@with_an_id
def test_another_worker_sends_the_kept_turns_with_the_bars_that_they_had(worker, form):
    with entered(worker(Quota("dial", 9)), form) as owner:
        talk = Talk(owner, "anthropic")
        for number in range(5):
            talk.step(lambda merchant: f"rang {merchant}", ("dial", {"merchant": f"m{number}"}))
    kept = talk.sent[-1][5:]
    talk.history[:5] = [{"role": "assistant", "content": [{"type": "compaction", "content": "Two were dialled."}]}]
    talk.reload()
    with entered(worker(Quota("dial", 9)), form) as owner:
        talk.served_by(owner).ask("Done.")
    assert talk.sent[-1][1:5] == kept
    assert "dial: 5/9 calls" in talk.bar
