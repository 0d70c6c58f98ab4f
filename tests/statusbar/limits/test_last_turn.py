"""The model gets its last turn and is told of it, whatever befalls the requests before it. The model is scripted."""

import asyncio
from contextlib import contextmanager, suppress

import pytest

from statusbar import Budget, BudgetExceeded, Quota, Refusal, StatusBar, StoreError
from tests.statusbar.limits.test_reservations import LAST, Model, ask, asking
from tests.support.chat import answer, user

FIRST = [user("Go.")]
SECOND = [*FIRST, answer(), user("Go on.")]


@contextmanager
def outage(bar):
    def down(*arguments):
        raise StoreError("down")

    with pytest.MonkeyPatch.context() as patch:
        for method in ("read", "append", "admit", "lookup"):
            patch.setattr(type(bar._runtime.store), method, down)
        yield


def is_told(call):
    return LAST in call.request["messages"][-1]["content"]


@pytest.mark.parametrize("failure", [None, 503, TimeoutError()], ids=["spend", "rejected", "timeout"])
def test_a_child_cannot_spend_the_answer_of_a_parent_whose_reply_was_not_seen(failure):
    chat, model = StatusBar(budget=Budget(steps=5)).conversation("c"), Model()
    if failure:
        chat.begin(asking(FIRST)).fail(failure)
    else:
        ask(chat, model, asking(FIRST), "project")
    with suppress(BudgetExceeded):
        for number in range(5):
            ask(chat.child("helper"), model, asking([user(f"Part {number}.")]))
    assert is_told(chat.begin(asking(SECOND)))
    assert chat.state().spent.steps == 5


@pytest.mark.parametrize("is_retry", [False, True])
def test_a_last_turn_in_an_outage_is_announced(is_retry):
    bar = StatusBar(budget=Budget(steps=2), on_store_error="allow")
    chat = bar.conversation("c")
    chat.begin(asking(FIRST)).fail(TimeoutError())
    with outage(bar):
        assert is_told(chat.begin(asking(FIRST if is_retry else SECOND)))
        assert isinstance(chat.guard(lambda: "ran", name="look")(), Refusal)


@pytest.mark.parametrize("same_worker", [True, False])
def test_a_last_turn_from_an_outage_is_announced_again_after_it(same_worker):
    bar = StatusBar(budget=Budget(steps=2), on_store_error="allow")
    chat = bar.conversation("c")
    chat.begin(asking(FIRST)).fail(TimeoutError())
    with outage(bar):
        call = chat.begin(asking(FIRST))
    call.fail(503)
    worker = bar if same_worker else StatusBar(store=bar._runtime.store, budget=Budget(steps=2))
    assert is_told(worker.conversation("c").begin(asking(FIRST)))


def test_an_outage_does_not_repeat_a_last_turn_that_more_budget_has_ended():
    bar = StatusBar(budget=Budget(steps=1), on_store_error="allow")
    chat = bar.conversation("c")
    chat.begin(asking(FIRST)).fail(503)
    chat.add_budget(steps=5)
    with outage(bar):
        assert not is_told(chat.begin(asking(FIRST)))


def test_a_loop_that_asks_for_its_bars_is_stopped_while_its_budget_cannot_be_read():
    bar = StatusBar(budget=Budget(steps=5))
    with outage(bar), pytest.raises(BudgetExceeded, match="store is down") as raised:
        bar.conversation("c").next_bar()
    assert isinstance(raised.value, StoreError)


@pytest.mark.parametrize("settings", [{"on_store_error": "allow"}, {"mode": "show"}, {"budget": None}])
def test_any_other_such_loop_goes_on(settings):
    bar = StatusBar(**{"budget": Budget(steps=5)} | settings)
    with outage(bar):
        assert "the store is unavailable" in bar.conversation("c").next_bar()


def test_the_news_of_a_refused_turn_reaches_the_model_once_there_is_more_budget():
    chat = StatusBar([Quota("dial", limit=3)], budget=Budget(steps=1)).conversation("c")
    assert LAST in chat.next_bar()
    chat.spend("gpt-4o", input_tokens=10)
    chat.child("helper").record("dial", {}, "busy")
    with pytest.raises(BudgetExceeded):
        chat.next_bar()
    chat.add_budget(steps=5)
    assert "dial: 1/3 calls" in chat.next_bar()


def test_a_cancelled_call_ends_its_turn_for_another_worker_too():
    async def look():
        raise asyncio.CancelledError

    bar = StatusBar(budget=Budget(steps=5))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(bar.conversation("c").guard(look)())
    chat = StatusBar(store=bar._runtime.store, budget=Budget(steps=5)).conversation("c")
    chat.admit("look", {})
    assert chat.state().spent.steps == 2
