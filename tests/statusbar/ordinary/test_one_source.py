"""A guarded tool's calls are counted by admission alone, and any other tool's by the history. The model is scripted."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from statusbar import Quota, Refusal, StatusBar
from statusbar.stores import open_store
from tests.support.agents import bare_phone
from tests.support.apis import request_in
from tests.support.chat import answer, asks, body, call, dials, last_bar, result, step, user
from tests.support.talk import (
    ACME,
    THREE_DIALS,
    Talk,
    entered,
    every_api,
    every_form,
    limit_warnings,
    phone,
    state_of,
    with_a_conversation,
)

SHOWN = Quota("dial", 3, per="merchant", on_limit="show")
TOOLS = [{"type": "function", "function": {"name": "dial"}}]
REFUSAL = "Not run: the limit of 3 calls to dial per merchant in this conversation was reached (statusbar refusal v1)."


def ask(chat, *messages):
    """A request of the agent's own loop, which offers tools."""
    return chat.project({**body([user(), *messages]), "tools": TOOLS})


def execute(name, arguments):
    return "on hold"


def send_inside_a_block(bar, chat):
    phone(bar)
    with chat:
        ask(bar)


# Each way in which `dial` comes to be guarded, with the calls that it makes on the way.
CLAIMS = {
    "a guard is made": (lambda bar, chat: phone(chat), 0),
    "a child's guard is made": (lambda bar, chat: phone(chat.child("caller")), 0),
    "a dispatcher is made": (lambda bar, chat: chat.guard(execute, dispatcher=True), 0),
    "a dispatcher lists it": (lambda bar, chat: chat.guard(execute, dispatcher=True, tools={"dial": None}), 0),
    "a block has an unbound guard": (send_inside_a_block, 0),
    "a call is admitted": (lambda bar, chat: chat.admit("dial", {"merchant": "Bolt"}), 1),
    "a call is recorded": (lambda bar, chat: chat.record("dial", {"merchant": "Bolt"}, "on hold"), 1),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_every_worker_knows_that_a_tool_is_guarded(worker, claim):
    make, calls = CLAIMS[claim]
    bar = worker(THREE_DIALS)
    ask(chat := bar.conversation("c"))
    make(bar, chat)
    ask(chat, *(history := [answer(), user("Go on.")]))
    history += [answer(), user("And again.")]
    ask(other := worker(THREE_DIALS).conversation("c"), *history)
    ask(other, *history, *dials("Acme", "Acme"))
    assert other.state().calls.get("dial", 0) == calls
    assert [other.admit(*ACME).allowed for _ in range(4)] == [True, True, True, False]


def test_a_refusal_shows_that_a_tool_is_guarded():
    chat = StatusBar([Quota("dial", 0)]).conversation()
    ask(chat)
    assert not chat.admit(*ACME)
    ask(chat, *dials("Acme", "Bolt", content="Sorry, no."))
    assert (chat.state().calls, chat.state().refused) == ({}, 1)


def test_a_guard_in_one_conversation_says_nothing_of_another():
    bar = StatusBar([SHOWN])
    ann, bob = bar.conversation("ann"), bar.conversation("bob")
    phone(ann)
    for chat in (ann, bob):
        ask(chat)
        ask(chat, *dials("Acme"))
    assert (ann.state().calls, bob.state().calls) == ({}, {"dial": 1})


@pytest.mark.filterwarnings("error::statusbar.LimitWarning")
@pytest.mark.parametrize("guarded", ["dial", "di*"])
@pytest.mark.parametrize("runs", [0, 1, 3], ids="{} run before the next request".format)
def test_a_web_process_declares_the_tools_that_a_queue_runs(worker, guarded, runs):
    web = worker(THREE_DIALS, guarded=[guarded]).conversation("c")
    talk, (dial, dialled) = Talk(web), phone(worker(THREE_DIALS).conversation("c"))
    for _ in range(3):
        talk.step(lambda merchant: "queued", ACME)
    for _ in range(runs):
        dial("Acme")
    talk.ask("They are queued.")
    assert web.state().calls.get("dial", 0) == runs
    assert (f'"Acme": {runs}/3' in talk.bar) == bool(runs)
    for _ in range(5):
        dial("Acme")
    talk.say("How did it go?")
    talk.ask("They put us on hold.")
    assert (len(dialled), web.state().calls, web.state().refused) == (3, {"dial": 3}, 2 + runs)
    assert '"Acme": 3/3' in talk.bar and talk.each_request_extends_the_last()


@pytest.mark.parametrize("guarded", ["dial", [3], [""], None])
def test_guarded_is_a_list_of_names(guarded):
    with pytest.raises(ValueError, match="guarded"):
        StatusBar(guarded=guarded)


@every_api
@with_a_conversation
@pytest.mark.parametrize("words", ["Cancelled by user.", "on hold", "Error: bad arguments", "", REFUSAL])
def test_a_call_that_never_reached_the_guard_costs_nothing(api, form, words):
    bar = StatusBar([THREE_DIALS])
    with entered(bar, form) as owner:
        talk, (dial, dialled) = Talk(owner, api), phone(owner)
        talk.step(lambda merchant: words, ACME)
        talk.say("Go on.")
        for _ in range(4):
            talk.step(dial, ACME)
    state = state_of(bar, form, talk.request, api)
    assert (len(dialled), state.calls, state.refused) == (3, {"dial": 3}, 1)


def test_a_call_that_never_reached_the_guard_still_has_its_error_and_its_loop():
    chat = StatusBar([THREE_DIALS]).conversation()
    phone(chat)
    ask(chat)
    sent = ask(chat, *dials("Acme", "Acme", "Acme", content="Error: connection timed out"))
    state = chat.state()
    assert (state.calls, len(state.errors), [loop.kind for loop in state.loops]) == ({}, 3, ["repeat"])
    assert "loop: dial" in last_bar(sent)


@pytest.mark.parametrize("words", ["Payment accepted", "Payment sent", "queued", "Awaiting approval", "Error: no"])
@pytest.mark.parametrize(("seen", "runs"), [("in the first history", False), ("in a later one", True)])
def test_the_wording_of_a_result_never_decides_whether_a_payment_runs(words, seen, runs):
    chat = StatusBar([Quota("pay", 1)]).conversation("c")
    pay = chat.guard(lambda: "paid", name="pay")
    if seen == "in a later one":
        ask(chat)
    ask(chat, *step("pay", words))
    assert [pay() == "paid" for _ in range(2)] == [runs, False]


@pytest.mark.parametrize("words", ["Payment accepted", "Payment sent", "Cancelled by user.", REFUSAL])
def test_no_history_takes_back_a_payment_that_ran(words):
    chat = StatusBar([Quota("pay", 1)]).conversation("c")
    pay = chat.guard(lambda: "paid", name="pay")
    ask(chat)
    assert pay() == "paid"
    for history in (step("pay", words), [answer("I did not pay."), user("Pay, then.")], []):
        ask(chat, *history)
        assert isinstance(pay(), Refusal)
    assert chat.state().calls == {"pay": 1}


def interleavings(first, second):
    for places in itertools.combinations(range(first + second), first):
        yield [0 if place in places else 1 for place in range(first + second)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_double_submit_counts_the_calls_that_ran_in_any_order(workers):
    def handle(chat, dial):
        history = []
        for _ in range(2):
            ask(chat, *history)
            yield
            history += dials("Acme", content=dial("Acme"))
            yield
        ask(chat, *history)
        yield

    for order in interleavings(5, 5):
        store, (bare, dialled) = open_store(None), bare_phone()
        chats = [StatusBar([Quota("dial", 4)], store).conversation("c") for _ in range(workers)] * 2
        handlers = [handle(chat, chat.guard(bare)) for chat in chats[:2]]
        for which in order:
            next(handlers[which])
            assert chats[which].state().calls.get("dial", 0) == len(dialled), order
        assert len(dialled) == 4, order


@every_api
def test_a_double_submit_through_a_wrapped_client_runs_all_that_the_limit_allows(api):
    chat = StatusBar([Quota("dial", 4)]).conversation("c")
    tabs, (dial, dialled) = [Talk(chat, api), Talk(chat, api)], phone(chat)
    for ran in (2, 4, 4):
        for talk, calls in [(talk, talk.ask(ACME)) for talk in tabs]:
            talk.answer(calls, [dial("Acme")])
        assert (len(dialled), chat.state().calls) == (ran, {"dial": ran})
    assert all("4/4" in talk.bar and talk.each_request_extends_the_last() for talk in tabs)


def test_a_refund_gives_back_what_was_used_and_the_call_still_counts():
    chat = StatusBar([Quota("dial", 1, refund_failures=True)]).conversation("c")
    talk, (dial, dialled) = Talk(chat), phone(chat, {"error": "no such merchant"})
    for _ in range(3):
        talk.step(dial, ACME)
    talk.ask("It does not exist.")
    assert (len(dialled), chat.state().calls, chat.state().quotas[0].used) == (3, {"dial": 3}, 0)


@every_api
@with_a_conversation
def test_a_tool_with_no_guard_is_counted_once_through_trims_and_edits(api, form):
    steps = [step("look", f"page {page}", page=page) for page in range(5)]
    edited = [steps[3][0], {**steps[3][1], "content": "shortened"}]
    histories = [
        ([user(), *steps[0], *steps[1]], 2),
        ([user(), *steps[1], *steps[2]], 3),
        ([user("Summary: three pages."), *steps[3]], 4),
        ([user("Summary: three pages."), *edited, *steps[4]], 5),
        ([user("Summary: five pages.")], 5),
    ]
    bar = StatusBar()
    for messages, count in histories:
        with entered(bar, form) as owner:
            for _ in range(2):
                owner.project(request := request_in(api, messages), api)
        assert state_of(bar, form, request, api).calls == {"look": count}


@every_api
@with_a_conversation
def test_the_first_history_is_an_opening_balance(api, form):
    with entered(StatusBar([THREE_DIALS]), form) as owner:
        dial, dialled = phone(owner)
        for _ in range(2):
            owner.project(request_in(api, [user(), *dials("Acme", "Acme")]), api)
        for _ in range(3):
            dial("Acme")
    assert len(dialled) == 1


@pytest.mark.parametrize("admitter", ["the same worker", "another worker"])
@pytest.mark.parametrize(("admitted", "shown", "counted"), [(1, 1, 1), (1, 2, 2), (2, 1, 2), (2, 2, 2), (2, 0, 2)])
def test_the_opening_balance_leaves_out_the_calls_already_admitted(worker, admitter, admitted, shown, counted):
    chat = worker(THREE_DIALS).conversation("c")
    dial, _ = phone(chat if admitter == "the same worker" else worker(THREE_DIALS).conversation("c"))
    for _ in range(admitted):
        dial("Acme")
    assert f'"Acme": {counted}/3' in last_bar(ask(chat, *dials(*["Acme"] * shown, content="on hold")))
    assert sum(dial("Acme") == "on hold" for _ in range(3)) == 3 - counted


def test_the_opening_balance_leaves_out_the_calls_that_a_child_admitted():
    chat = StatusBar([THREE_DIALS]).conversation("c")
    phone(chat.child("caller"))[0]("Acme")
    assert '"Acme": 1/3' in last_bar(ask(chat, *dials("Acme", content="on hold")))


def test_an_earlier_call_of_a_child_does_not_cancel_the_opening_balance():
    chat = StatusBar([THREE_DIALS]).conversation("c")
    dial, _ = phone(chat)
    chat.child("researcher").guard(lambda: "found", name="search")()
    ask(chat, *dials("Acme", "Acme", "Acme"))
    assert isinstance(dial("Acme"), Refusal)


@pytest.mark.parametrize("sender", ["itself", "a child"])
def test_a_request_for_a_title_does_not_use_up_the_opening_balance(worker, sender):
    def chat():
        return worker(THREE_DIALS, guarded=["dial"]).conversation("c")

    (chat() if sender == "itself" else chat().child("title")).project(body([user("Write a title for this chat.")]))
    assert '"Acme": 2/3' in last_bar(ask(chat(), *dials("Acme", "Acme")))


def test_only_one_history_is_an_opening_balance(worker):
    def chat():
        return worker(THREE_DIALS, guarded=["dial"]).conversation("c")

    ask(chat(), *dials("Acme"))
    chat().project(body([user("Another tab."), *dials("Acme", "Bolt")]))
    ask(chat().child("caller"), *dials("Acme", "Cogs"))
    assert [(use.target, use.used) for use in chat().state().quotas] == [("Acme", 1)]


def test_workers_that_send_the_first_history_at_once_open_the_balance_once(worker):
    chats, history = [worker(THREE_DIALS, guarded=["dial"]).conversation("c") for _ in range(4)], dials("Acme", "Acme")
    with ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda chat: ask(chat, *history), chats))
    assert sent == sent[:1] * 4
    assert chats[0].state().calls == {"dial": 2}


def test_a_forgotten_conversation_opens_again():
    bar, history = StatusBar([THREE_DIALS]), dials("Acme", "Acme")
    dial, dialled = phone(chat := bar.conversation("c"))
    ask(chat)
    bar.forget("c")
    ask(chat, *history)
    ask(chat, *history, *dials("Acme", content="Cancelled by user."))
    for _ in range(3):
        dial("Acme")
    assert len(dialled) == 1


def test_an_open_call_in_the_first_history_is_counted_when_it_runs():
    chat, made = StatusBar([THREE_DIALS]).conversation("c"), call("dial", merchant="Acme")
    dial, _ = phone(chat)
    ask(chat, *(history := [*dials("Acme"), asks(made)]))
    assert '"Acme": 2/3' in last_bar(ask(chat, *history, result(made, dial("Acme"))))


@with_a_conversation
@pytest.mark.parametrize("refunds", [False, True])
async def test_a_cancelled_call_stays_spent_and_is_a_failure(form, refunds):
    bar = StatusBar([Quota("dial", 1, refund_failures=refunds)])
    with entered(bar, form) as owner:

        @owner.guard
        async def dial():
            await asyncio.Event().wait()

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(dial(), 0.01)
        state = owner.current().state()
        assert isinstance(await dial(), Refusal)
    assert (state.tools["dial"].failures, state.quotas[0].used) == (1, 1)
    assert [error.kind for error in state.errors] == ["cancelled"]


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_call_stays_spent_on_every_worker(worker, stop):
    quota = Quota("dial", 1, refund_failures=True)

    def dial():
        raise stop

    with pytest.raises(stop), worker(quota).conversation("c") as chat:
        chat.guard(dial)()
    other = worker(quota).conversation("c")
    assert other.state().tools["dial"].failures == 1
    assert not other.admit("dial")


@every_form
def test_a_tool_that_goes_past_its_limit_with_no_guard_is_shown_and_reported(form):
    with limit_warnings() as warned, entered(StatusBar([THREE_DIALS]), form) as owner:
        talk = Talk(owner)
        for _ in range(5):
            talk.step(bare_phone()[0], ACME)
    assert '"Acme": 4/3' in talk.bar
    assert len(warned) == 1 and "guard" in warned[0]


def test_another_worker_learns_that_a_call_was_cancelled(worker):
    async def dial(merchant):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run((bar := worker(THREE_DIALS)).conversation("c").guard(dial)("Acme"))
    bar._runtime.threads.wait()  # a cancelled task does not wait for its outcome to be written
    assert [error.kind for error in worker(THREE_DIALS).conversation("c").state().errors] == ["cancelled"]


@every_api
def test_a_summary_after_a_reply_with_calls_is_no_opening_balance(api):
    chat = StatusBar([THREE_DIALS], guarded=["dial"]).conversation("c")
    talk, summary = Talk(chat, api), Talk(chat, api, "Summary: a refund is wanted.")
    talk.answer(talk.ask(ACME), ["Cancelled by user."])
    summary.history += talk.history[1:]
    summary.ask("Stopped.")
    assert chat.state().calls == {}


def test_the_opening_balance_is_not_misled_by_an_id_that_the_loop_has_given_to_another_call():
    chat, messages = StatusBar([Quota("dial", 3, per="merchant")]).conversation(), [{"role": "user", "content": "Go."}]
    assert chat.admit("dial", {"merchant": "Globex", "user": 7}, call_id="call_0")
    for id, merchant in (("call_0", "Acme"), ("call_1", "Globex")):
        call = {
            "id": id,
            "type": "function",
            "function": {"name": "dial", "arguments": f'{{"merchant": "{merchant}"}}'},
        }
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": "busy"},
        ]
    chat.project({"messages": messages})
    assert {use.target: use.used for use in chat.state().quotas} == {"Acme": 1, "Globex": 1}


def test_a_restored_batch_with_no_ids_is_not_counted_again_when_a_like_call_has_just_run():
    def turn(*calls, content):
        return [asks(*calls), *[result(one, content) for one in calls]]

    chat = StatusBar().conversation("c")
    dial = chat.guard(lambda merchant: "busy", name="dial")
    first = [user(), *turn(call("dial", "", merchant="Globex"), content="declined")]
    cleared = [user(), *turn(call("dial", ""), content="[cleared]")]
    pause = [answer(), user("Go on.")]
    second = turn(call("dial", "", merchant="Acme"), call("note", "", text="Acme"), content="skipped")
    for messages in ([user()], first, cleared + pause, cleared + pause + second):
        chat.project(body(messages))
    dial(merchant="Acme")  # as a subagent does through its parent's guard
    chat.project(body([*first, *pause, *second, answer("All done."), user("Thanks.")]))
    assert chat.state().calls == {"dial": 1, "note": 1}


def test_an_admission_is_not_taken_for_a_call_of_the_opening_that_another_quota_counts():
    quotas = [Quota("edit", limit=2, when={"path": f"{name}/*"}, name=name) for name in ("docs", "src")]
    chat = StatusBar(quotas).conversation("c")
    calls = [call("edit", path="docs/a.md"), call("edit", path="src/a.py")]
    chat.guard(lambda **arguments: "ok", name="edit")(path="docs/a.md", user_id=7)
    chat.project(body([user(), asks(*calls), *[result(one, "ok") for one in calls]]))
    assert {use.name: use.used for use in chat.state().quotas} == {"docs": 1, "src": 1}
