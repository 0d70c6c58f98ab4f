"""Calls that overlap, pause or end late, and verdicts that change between two bars."""

import pytest

from statusbar import Approval, Condition, Once, Prerequisite, StatusBar, StoreError
from tests.support.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded", "ignore:A call to .* ran with no guard")
ORDER = {"order": "O1"}


class Left(Exception):
    pass


def leave(**arguments):
    raise Left


def test_a_check_does_not_run_while_its_failure_could_not_be_stored(monkeypatch):
    bar = StatusBar(store="memory://", rules=[Prerequisite("refund", after="verify")], on_store_error="allow")
    chat = bar.conversation("a")

    def down(*_):
        raise StoreError("down")

    monkeypatch.setattr(bar._runtime.store, "admit", down)
    assert "could not be checked" in chat.admit("verify").refusal


def test_an_approval_can_be_taken_back_for_as_long_as_it_stands():
    now = 0
    bar = StatusBar(rules=[Approval("refund", expires=60)], clock=lambda: now)
    chat = bar.conversation("a")
    id = chat.admit("refund", ORDER).approval
    now = 50
    bar.approve(id)
    now = 100
    bar.reject(id)
    assert "has rejected this call" in chat.admit("refund", ORDER).refusal


def test_a_bar_says_that_another_agent_has_used_the_approval_that_it_showed():
    bar = StatusBar(rules=[Approval("refund")])
    chat = bar.conversation("a")
    bar.approve(chat.admit("refund", ORDER).approval)
    assert "approved, one call" in chat.next_bar()
    assert chat.child("helper").admit("refund", ORDER)
    assert "has run, its approval is used up" in chat.next_bar()
    assert "approval is used up" not in chat.next_bar(full=True)


def test_a_bar_takes_back_a_ban_once_the_verdict_depends_on_the_call():
    is_day = False
    rule = Condition("refund", lambda call: is_day and call.arguments["usd"] < 300)
    chat = StatusBar(rules=[rule]).conversation()
    assert "refund: not allowed" in chat.next_bar()
    is_day = True
    assert "refund: may be allowed now, depending on the call" in chat.next_bar()
    assert "refund" not in chat.next_bar(full=True)


def test_a_bar_takes_back_what_it_said_of_a_call_that_has_paused_since():
    chat = StatusBar(rules=[Once("refund", per="order")]).conversation()

    def refund(order):
        assert 'refund "O1": running' in chat.next_bar()
        raise Left

    with pytest.raises(Left):
        chat.guard(refund, pauses=(Left,))(**ORDER)
    assert 'refund "O1": allowed again' in chat.next_bar()


def test_a_full_bar_that_is_rebuilt_for_an_earlier_turn_hides_no_news():
    bar = StatusBar(rules=[Approval("refund")], refresh_every=1)
    chat = bar.conversation("a")
    bar.approve(chat.admit("refund", ORDER).approval)
    loop = Loop(chat)
    assert any("approved, one call" in row for row in loop.bar())
    loop.turn(("refund", ORDER, chat.guard(lambda order: "Paid", name="refund"))).say()
    assert any("its approval is used up" in row for row in loop.bar())


def test_record_ends_a_call_that_its_guard_has_handed_out():
    chat = StatusBar(rules=[Once("refund", per="order")]).conversation()
    with pytest.raises(Left):
        chat.guard(leave, name="refund", defers=(Left,))(**ORDER)
    chat.record("refund", ORDER, "Paid")
    assert "already done" in chat.admit("refund", ORDER).refusal


def test_a_check_that_ends_while_a_later_one_runs_counts_when_that_one_pauses():
    chat = StatusBar(rules=[Prerequisite("refund", after="verify")]).conversation()
    assert chat.admit("verify", {"n": 1})

    def verify(n):
        chat.record("verify", {"n": 1}, "ok")
        raise Left

    with pytest.raises(Left):
        chat.guard(verify, pauses=(Left,))(n=2)
    assert chat.admit("refund")


def test_a_check_with_no_guard_does_not_change_the_order_of_guarded_calls():
    rules = [Prerequisite("commit", after="test", since="edit"), Prerequisite("refund", after="verify")]
    chat = StatusBar(rules=rules).conversation()
    edit, test = (chat.guard(lambda: "ok", name=name) for name in ("edit", "test"))
    loop = Loop(chat)
    loop.bar()
    loop.turn(("verify", {}, "ok"), ("edit", {}, edit), ("test", {}, test)).bar()
    assert chat.admit("commit")


def test_a_call_whose_window_has_passed_says_nothing_of_the_next():
    now = 0
    bar = StatusBar(store="memory://", rules=[Once("refund", scope="shared", window=60)], clock=lambda: now)
    first, second = bar.conversation("a"), bar.conversation("b")
    assert first.admit("refund")
    now = 50
    first.record("refund", {}, "Receipt 1")
    now = 60
    assert second.admit("refund") and "already running" in first.admit("refund").refusal
    second.record("refund", {}, "Receipt 2")
    refusal = first.admit("refund").refusal
    assert "already done" in refusal and "Receipt" not in refusal


def test_settling_a_call_does_not_lengthen_its_window():
    now = 0
    chat = StatusBar(rules=[Once("mail", window=100, timeout=10)], clock=lambda: now).conversation("a")
    assert chat.admit("mail")
    now = 90
    chat.settle("mail", done=True)
    assert not chat.admit("mail")
    now = 100
    assert chat.admit("mail")


def test_the_bar_tells_of_a_request_that_was_made_and_has_expired_since_the_last_one():
    now = 0
    chat = StatusBar(rules=[Approval("wire", expires=60)], clock=lambda: now).conversation("a")
    chat.next_bar()
    assert chat.admit("wire").approval
    now = 60
    assert "its approval has expired" in chat.next_bar() and "expired" not in chat.next_bar()
