"""A request with no name continues a conversation only on proof. No tool has a guard, and the model is scripted."""

import json
import random
import uuid

import pytest

from statusbar import Budget, BudgetExceeded, Quota, Refusal, StatusBar
from tests.support.apis import APIS, request_in
from tests.support.chat import answer, asks, body, call, completion, dials, last_bar, result, step, user
from tests.support.talk import ACME, THREE_DIALS, Talk, every_api, limit_warnings, phone

SHOWN = Quota("dial", 9, per="merchant", on_limit="show")


def on_hold(merchant):
    return "on hold"


def reloaded(value):
    return json.loads(json.dumps(value))


def random_id():
    return f"call_{uuid.uuid4().hex}"


def dial_step(id=None, content="on hold"):
    return step("dial", content, id or random_id(), merchant="Acme")


@pytest.mark.parametrize("api", ["openai_chat", "openai_responses", "anthropic"])
def test_a_loop_that_keeps_only_its_last_turn_is_known_by_the_id_that_it_was_issued(api):
    talk = Talk(StatusBar([SHOWN]), api)
    for _ in range(6):
        kept = len(talk.history)
        talk.step(on_hold, ACME)
        del talk.history[1:kept]
        talk.reload()
    assert '"Acme": 5/9' in talk.bar


def test_such_a_loop_is_held_to_its_limit():
    bar, turn = StatusBar([THREE_DIALS]), []
    dial, dialled = phone(bar)
    for _ in range(8):
        asked, made = bar.begin(reloaded(body([user(), *turn]))), call("dial", random_id(), merchant="Acme")
        asked.complete(completion(asks(made)))
        with asked.conversation:
            turn = [asks(made), result(made, dial("Acme"))]
    assert len(dialled) == 3


def test_such_a_loop_is_held_to_its_budget():
    talk = Talk(StatusBar(budget=Budget(steps=4)))
    with pytest.raises(BudgetExceeded):
        for _ in range(9):
            talk.step(on_hold, ACME)
            del talk.history[1:-2]
            talk.reload()
    assert len(talk.sent) == 4


@pytest.mark.parametrize("proof", ["its objects", "its random ids", "none"])
def test_project_outlives_a_trim_only_on_proof(proof):
    bar, opening, steps = StatusBar([SHOWN]), user(), []
    for number in range(6):
        steps.append(dial_step(None if proof == "its random ids" else f"call_{number}"))
        request = body([opening, *(message for one in steps[-3:] for message in one)])
        sent = bar.project(request if proof == "its objects" else reloaded(request))
    assert f'"Acme": {3 if proof == "none" else 6}/9' in last_bar(sent)


def test_a_summary_keeps_no_proof_so_it_has_the_counts_that_it_shows():
    talk = Talk(StatusBar([SHOWN]))
    for _ in range(3):
        talk.step(on_hold, ACME)
    summarised = talk.another("Summary: Acme put us on hold.")
    summarised.step(on_hold, ACME)
    summarised.ask("Done.")
    assert '"Acme": 1/9' in summarised.bar


@every_api
def test_going_back_to_an_earlier_turn_starts_a_path_of_its_own(api):
    talk = Talk(StatusBar([SHOWN]), api)
    talk.step(on_hold, ACME)
    fork = list(talk.history)
    for _ in range(3):
        talk.step(on_hold, ACME)
    trunk, talk.history = talk.history, fork
    talk.step(on_hold, ACME)
    talk.ask("Done.")
    assert '"Acme": 2/9' in talk.bar
    talk.history = trunk
    talk.ask("Done.")
    assert '"Acme": 4/9' in talk.bar


def test_going_back_refills_no_limit_that_has_admitted_a_call():
    bar, messages = StatusBar([THREE_DIALS]), [user()]
    dial, dialled = phone(bar)
    for _ in range(6):
        asked, made = bar.begin(reloaded(body(messages))), call("dial", random_id(), merchant="Acme")
        asked.complete(completion(asks(made)))
        with asked.conversation:
            messages += [asks(made), result(made, dial("Acme"))]
        del messages[3:]
    assert len(dialled) == 3


def test_an_example_that_every_user_starts_with_proves_nothing():
    bar, example = StatusBar([THREE_DIALS]), [user("For example:"), *step("look", "found", random_id()), answer()]
    dial, _ = phone(bar)
    for name in ("Ann", "Bob", "Ann"):
        with bar.begin(body([*example, user(f"{name} here.")])).conversation:
            assert [isinstance(dial("Acme"), Refusal) for _ in range(4)] == [False, False, False, True]


def test_a_budget_that_starts_afresh_for_want_of_proof_is_reported_once():
    bar, messages = StatusBar(budget=Budget(tokens=10_000)), [user()]
    with limit_warnings() as warned:
        for _ in range(4):
            bar.begin(reloaded(body(messages))).complete(completion(answer()))
            messages += [answer(), user("Go on.")]
    assert len(warned) == 1 and "bar.conversation(id)" in warned[0]


# What follows from a history alone is cached, and any user may start from it. Nothing else may pass that way.

SECRETS = {
    "an admission": lambda chat: chat.admit("dial", {"merchant": "Ann's clinic"}),
    "a guarded call": lambda chat: phone(chat, "Error: Ann's clinic is closed")[0]("Ann's clinic"),
    "a guard": phone,
    "a result": lambda chat: chat.record("look", {}, "Error: Ann's file is locked"),
    "a list": lambda chat: chat.record("write_todos", {"todos": ["ring Ann's clinic"]}, "Saved."),
    "a grant": lambda chat: chat.grant("dial", "Acme", 5),
    "a child's call": lambda chat: chat.child("caller").admit(*ACME),
    "a turn": lambda chat: (chat.user_spoke(), chat.next_bar()),
    "a request": lambda chat: chat.project(body([user("Ann here."), *dials("Ann's clinic")])),
}


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("first", ["project", "begin"])
@pytest.mark.parametrize("more", [0, 1], ids=["the same history", "a longer one"])
def test_what_one_user_tells_a_conversation_never_reaches_a_twin(secret, first, more):
    bar, history = StatusBar([SHOWN]), [user(), *dial_step("call_0")]
    getattr(bar, first)(reloaded(body(history)))
    SECRETS[secret](bar.begin(reloaded(body(history))).conversation)
    request = body(history + dial_step("call_1") * more)
    assert bar.project(reloaded(request)) == StatusBar([SHOWN]).project(request)
    assert bar.begin(reloaded(request)).conversation.state() == StatusBar([SHOWN]).begin(request).conversation.state()


@pytest.mark.parametrize(
    "ending", [[], [answer("Your balance is")], [asks(call("look"))]], ids=["none", "words", "call"]
)
@pytest.mark.parametrize("way", ["project", "begin"])
def test_a_twin_gets_its_own_row_whatever_follows_the_last_bar(ending, way):
    serving = "ann"
    bar = StatusBar(rows=[lambda: ("user", serving)])
    getattr(bar, way)(reloaded(body([user()])))
    getattr(bar, way)(reloaded(body([user(), *ending])))
    serving = "bob"
    sent = str(bar.project(reloaded(body([user(), *ending]))))
    assert "user: bob" in sent and "user: ann" not in sent


def test_histories_that_differ_only_in_the_middle_are_told_apart():
    bar, start, end = StatusBar([SHOWN]), [user(), *dial_step("call_0")], dial_step("call_2")
    bar.project(reloaded(body([*start, *step("dial", "on hold", "call_1", merchant="Ann's clinic"), *end])))
    request = body([*start, *dial_step("call_1"), *end, *dial_step("call_3")])
    assert bar.project(reloaded(request)) == StatusBar([SHOWN]).project(request)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(3))
def test_with_no_proof_each_request_is_what_a_new_process_would_send(api, seed):
    rng, bar = random.Random(seed), StatusBar([SHOWN])
    histories = [[user()] for _ in range(3)]
    for _ in range(40):
        history = rng.choice(histories)
        change = rng.choice(["dial", "dial", "fail", "speak", "trim", "go back", "copy", "none"])
        if change in ("dial", "fail"):
            history += dial_step(f"call_{len(history)}", "on hold" if change == "dial" else "Error: timed out")
        elif change == "speak":
            history += [answer(), user("Go on.")]
        elif change == "trim":
            del history[1:3]
        elif change == "go back":
            del history[max(len(history) - 2, 1) :]
        elif change == "copy":
            history[:] = rng.choice(histories)
        request = request_in(api, history)
        sent = bar.project(reloaded(request), api) if rng.random() < 0.5 else bar.begin(reloaded(request), api).request
        assert sent == StatusBar([SHOWN]).project(request, api)


def test_a_reply_that_was_thrown_away_leaves_the_batch_before_it_as_proof():
    bar, history = StatusBar([SHOWN]), [user()]
    for _ in range(2):
        made = dial_step()
        bar.begin(reloaded(body(history))).complete(completion(made[0]))
        history += made
    history.append(user("Try once more."))
    for reply in (dial_step()[0], answer()):  # the user regenerates the reply
        bar.begin(reloaded(body(history))).complete(completion(reply))
    trimmed = [*history[3:], answer(), user("Go on.")]
    assert '"Acme": 2/9' in last_bar(bar.begin(reloaded(body(trimmed))).request)


@pytest.mark.parametrize("rebuilds", [False, True])
def test_another_user_with_the_very_same_history_does_not_take_a_proof_away(rebuilds):
    bar, mine, theirs = StatusBar([SHOWN]), [user()], [user()]
    for number in range(4):
        for history in (mine, theirs) if number else ():
            history += dial_step(f"call_{number}")
        bar.project(body(mine))
        bar.project(body(reloaded(theirs) if rebuilds else theirs))
    assert '"Acme": 3/9' in last_bar(bar.project(body([*mine[-2:], answer(), user("Go on.")])))
