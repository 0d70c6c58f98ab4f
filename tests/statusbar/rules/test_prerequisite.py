import asyncio
import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from statusbar import Calls, Condition, LimitWarning, Prerequisite, StatusBar
from tests.support.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded", "ignore:A call to .* ran with no guard")
VERIFIED = Prerequisite("refund", after="verify", per="customer", check={"verified": True})
TESTED = Prerequisite("bash", command="git commit", after=Calls("bash", command="pytest"), since="edit")
ANN, COMMIT, TEST = {"customer": "ann"}, {"command": "git commit -m x"}, {"command": "pytest -q"}


def run(chat, tool, arguments, result="ok", **flags):
    assert chat.admit(tool, arguments)
    chat.record(tool, arguments, result, **flags)


class Verified(BaseModel):
    verified: bool


@pytest.mark.parametrize(
    "shape",
    [
        dict,
        json.dumps,
        lambda data: Verified(**data),
        lambda data: [{"type": "text", "text": json.dumps(data)}],
        lambda data: {"content": [{"type": "text", "text": "see below"}], "structuredContent": data},
    ],
)
def test_only_the_latest_result_for_that_target_counts(shape):
    chat = StatusBar(rules=[VERIFIED]).conversation()
    assert chat.admit("refund", ANN).refusal.startswith(
        'Not run: refund "ann" is not allowed until verify "ann" has succeeded; call that first'
    )
    run(chat, "verify", ANN, shape({"verified": True}))
    assert chat.admit("refund", {"customer": " Ann"}) and not chat.admit("refund", {"customer": "bob"})
    run(chat, "verify", ANN, shape({"verified": False}))
    assert "did not pass the check (verified is True)" in chat.admit("refund", ANN).refusal


@pytest.mark.parametrize("result", [{}, "verified", {"verified": None}, {"verified": True, "error": "x"}, OSError()])
def test_any_other_result_fails_closed(result):
    chat = StatusBar(rules=[VERIFIED]).conversation()
    run(chat, "verify", ANN, {"verified": True})
    run(chat, "verify", ANN, result)
    assert not chat.admit("refund", ANN)


def test_a_call_with_no_target_is_never_let_through():
    chat = StatusBar(rules=[VERIFIED]).conversation()
    run(chat, "verify", {}, {"verified": True})
    assert "call again with that argument" in chat.admit("refund", {}).refusal


def test_workers_and_children_share_a_pass_but_conversations_do_not(worker):
    first, second = (worker(VERIFIED).conversation("a") for _ in range(2))
    verify = first.child("helper").guard(lambda customer: {"verified": True}, name="verify")
    assert not second.admit("refund", ANN)
    verify("ann")
    assert second.admit("refund", ANN) and not worker(VERIFIED).conversation("b").admit("refund", ANN)
    assert first.admit("verify", ANN)
    assert "has no result yet" in second.admit("refund", ANN).refusal


def test_a_later_call_undoes_the_pass_even_if_it_began_before_the_result_came(worker):
    chat, other = (worker(TESTED).conversation("a") for _ in range(2))
    run(chat, "bash", TEST)
    assert chat.admit("bash", COMMIT) and chat.admit("bash", TEST) and other.admit("edit", {})
    chat.record("bash", TEST, "ok")
    assert "because edit ran after it" in chat.admit("bash", COMMIT).refusal
    run(chat, "bash", TEST, "1 failed", failed=True)
    assert "the latest bash (pytest) failed" in chat.admit("bash", COMMIT).refusal
    run(other, "bash", TEST)
    assert chat.admit("bash", COMMIT) and chat.admit("bash", {"command": "ls"})


def test_a_pass_that_a_call_uses_up_lets_one_of_many_workers_through(worker):
    rule = Prerequisite("refund", after="verify", per="customer", since="refund")
    chats, start = [worker(rule).conversation("a") for _ in range(6)], threading.Barrier(6)
    for _ in range(3):
        run(chats[0], "verify", ANN)
        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(lambda chat: (start.wait(), chat.admit("refund", ANN).allowed)[1], chats)) == 1


def test_since_is_for_its_own_target_or_else_for_all():
    rule = Prerequisite("ship", after=Calls("verify", per="id"), per="customer", since="move")
    chat = StatusBar(rules=[rule]).conversation()
    run(chat, "verify", {"id": "ann"})
    run(chat, "move", {"customer": "bob"})
    assert chat.admit("ship", ANN)
    chat.guard(lambda: None, name="move")()
    assert not chat.admit("ship", ANN)


def test_a_pass_grows_old_and_a_history_cannot_say_that_it_is_fresh():
    now = 0
    chat = StatusBar(rules=[Prerequisite("refund", "verify", within=60)], clock=lambda: now).conversation()
    Loop(chat).turn(("verify", {}, "ok")).bar()
    assert "too old" in chat.admit("refund").refusal
    run(chat, "verify", {})
    now = 59
    assert chat.admit("refund")
    now = 60
    assert "too old" in chat.admit("refund").refusal


def test_a_function_allows_only_by_returning_true():
    answers = {"a": True, "b": 1, "c": "the account is frozen"}
    chat = StatusBar(rules=[Prerequisite("pay", "look", check=lambda result: answers[result["is"]])]).conversation()
    refusals = []
    with pytest.warns(LimitWarning, match="raised .*KeyError"):
        for name in "abcd":
            run(chat, "look", {}, json.dumps({"is": name}))
            refusals.append(chat.admit("pay").refusal)
    assert refusals[0] is None and all(refusals[1:]) and '"the account is frozen"' in refusals[2]


def test_the_bar_shows_each_verdict_of_a_tool_that_only_the_history_counts():
    loop = Loop(StatusBar(rules=[VERIFIED]).conversation(), ["verify", "refund"])
    assert loop.bar() == ["refund: not allowed until verify for the same customer has succeeded"]
    loop.turn(("verify", ANN, {"verified": True}), ("verify", {"customer": "bob"}, {"verified": False}))
    assert loop.bar() == [
        "verify: 2 calls",
        'refund "ann": allowed, verify "ann" has succeeded',
        'refund "bob": not allowed, verify "bob" did not pass the check (verified is True)',
    ]
    assert loop.chat.admit("refund", ANN) and not loop.chat.admit("refund", {"customer": "bob"})
    assert Loop(StatusBar(rules=[VERIFIED]).conversation(), ["search"]).bar() == []


def test_a_history_keeps_the_order_of_a_batch_with_one_guarded_tool():
    chat = StatusBar(rules=[Prerequisite("commit", after="test", since="edit")]).conversation()
    edit, loop = chat.guard(lambda: "ok", name="edit"), Loop(chat)
    loop.bar()
    loop.turn(("test", {}, "ok"), ("edit", {}, edit)).bar()
    assert not chat.admit("commit")
    loop.turn(("edit", {}, edit), ("test", {}, "ok")).bar()
    assert chat.admit("commit")


def test_a_rule_holds_finishing_only_after_a_change_and_only_three_times():
    chat = StatusBar(rules=[Prerequisite("(finish)", after="test", since="edit")]).conversation()
    assert chat.unfinished("Done.") is None
    run(chat, "edit", {})
    assert chat.unfinished("Shall I run the tests?") is None
    assert "finishing is not allowed until test has succeeded" in chat.unfinished("Done.")
    run(chat, "test", {})
    assert chat.unfinished("Done.") is None
    sent_back = []
    for n in range(4):
        run(chat, "edit", {"n": n})
        sent_back.append(bool(chat.unfinished("Done.")))
    assert sent_back == [True, True, False, False]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"after": 3}, "after: expected a tool's name or Calls"),
        ({"after": Calls("verify", per="id")}, "give the rule itself a per="),
        ({"after": "verify", "check": "verified"}, "check: expected a function"),
        ({"after": "verify", "check": "no.such:thing"}, "cannot load 'no.such:thing'"),
        ({"after": "verify", "check": lambda: True}, "is called with the result"),
        ({"after": "verify", "within": 0}, "within: expected a positive number"),
    ],
)
def test_mistakes_raise_at_set_up(fields, message):
    with pytest.raises(ValueError, match=message):
        Prerequisite("refund", **fields)


async def chunks():
    yield "checking"


@pytest.mark.parametrize("make", [Future, chunks])
def test_work_that_is_still_to_come_passes_only_once_a_history_shows_its_result(make):
    chat = StatusBar(rules=[Prerequisite("refund", after="verify", per="customer")]).conversation()
    loop, promise = Loop(chat), make()
    loop.bar()
    assert chat.guard(lambda customer: promise, name="verify")("ann") is promise
    assert "has no result yet" in chat.admit("refund", ANN).refusal
    loop.turn(("verify", ANN, "verified")).bar()
    assert chat.admit("refund", ANN)


def test_a_stream_that_its_reader_leaves_has_not_passed():
    chat = StatusBar(rules=[Prerequisite("refund", after="verify", per="customer")]).conversation()

    @chat.guard
    def verify(customer):
        yield "checking, "
        yield "verified"

    stream = verify("ann")
    next(stream)
    stream.close()
    assert not chat.admit("refund", ANN)
    assert "".join(verify("ann")) == "checking, verified" and chat.admit("refund", ANN)


def test_the_bar_does_not_call_allowed_what_another_rule_refuses():
    chat = StatusBar(
        rules=[VERIFIED, Prerequisite("refund", after="screen", per="customer", name="screened")]
    ).conversation()
    run(chat, "verify", ANN, {"verified": True})
    assert 'verify "ann" has succeeded, but another rule refuses it' in chat.next_bar()
    run(chat, "screen", ANN)
    assert 'refund "ann": allowed, verify "ann" has succeeded' in chat.next_bar().splitlines()


def test_no_plain_check_runs_on_the_event_loop():
    threads = []

    def check(given):
        threads.append(threading.current_thread())
        return True

    async def verify():
        return "ok"

    async def main():
        await chat.guard(verify)()
        await chat.anext_bar()
        await chat.aproject({"model": "m", "messages": [{"role": "user", "content": "Go."}]})

    chat = StatusBar(
        rules=[Prerequisite("refund", after="verify", check=check), Condition("dial", check)]
    ).conversation()
    asyncio.run(main())
    assert len(threads) == 3 and threading.current_thread() not in threads
