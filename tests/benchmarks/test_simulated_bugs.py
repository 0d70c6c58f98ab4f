"""Bugs that are planted in the product on purpose, each of which the seeds must find. The model is scripted."""

import asyncio
import inspect
from functools import partial, wraps
from types import SimpleNamespace

import pytest

from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.generate import generate
from benchmarks.simulation.run import run
from statusbar import Conversation, NoConversation, StatusBar
from statusbar.conversation.agent import Agent
from statusbar.stores.memory import MemoryStore
from statusbar.tracker.events import Cost
from statusbar.tracker.fitting import Fitting
from statusbar.tracker.meter import Meter

SEEDS = 300


def replace_method(monkeypatch, owner, name):
    """Puts the decorated function in the method's place, and passes it the real method first."""
    real = getattr(owner, name)
    return lambda bug: monkeypatch.setattr(owner, name, lambda *args, **kwargs: bug(real, *args, **kwargs))


def a_refund_is_dropped(monkeypatch):
    @replace_method(monkeypatch, MemoryStore, "refund")
    def refund(real, store, charges, *rest):
        return real(store, [], *rest)


def windows_never_expire(monkeypatch):
    monkeypatch.setattr("statusbar.stores.memory.time", SimpleNamespace(time=lambda: 0.0))


def an_async_guard_skips_the_gate(monkeypatch):
    @replace_method(monkeypatch, Conversation, "guard")
    def guard(real, chat, function, **options):
        guarded = real(chat, function, **options)
        return function if inspect.iscoroutinefunction(function) else guarded


def a_limit_allows_one_more(monkeypatch):
    @replace_method(monkeypatch, MemoryStore, "admit")
    def admit(real, store, charges, *rest):
        return real(store, [one._replace(room=one.room and one.room + 1) for one in charges], *rest)


def a_cancelled_call_is_given_back(monkeypatch):
    class Cancelled(Exception):
        pass

    @replace_method(monkeypatch, Conversation, "guard")
    def guard(real, chat, function, **options):
        if not inspect.iscoroutinefunction(function):
            return real(chat, function, **options)

        @wraps(function)
        async def failing(*args, **kwargs):
            try:
                return await function(*args, **kwargs)
            except asyncio.CancelledError:
                raise Cancelled from None

        guarded = real(chat, failing, **options)

        async def outer(*args, **kwargs):
            try:
                return await guarded(*args, **kwargs)
            except Cancelled:
                raise asyncio.CancelledError from None

        return outer


def nested_guards_charge_twice(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.execution.Execution.lets_through", lambda *_: False)


def a_guard_with_no_conversation_guesses(monkeypatch):
    @replace_method(monkeypatch, StatusBar, "guard")
    def guard(real, bar, function, **options):
        guarded = real(bar, function, **options)

        def guessing(**arguments):
            try:
                return guarded(**arguments)
            except NoConversation:
                with bar.conversation("default"):
                    return guarded(**arguments)

        return guarded if inspect.iscoroutinefunction(function) else guessing


def a_history_counts_a_queued_call(monkeypatch):
    @replace_method(monkeypatch, StatusBar, "__init__")
    def init(real, bar, *args, guarded, **settings):
        real(bar, *args, **settings)


def a_retried_request_takes_a_step(monkeypatch):
    """Its first attempt was rejected, and should have cost nothing."""
    monkeypatch.setattr("statusbar.conversation.bill.was_rejected", lambda failure: False)


def a_request_reserves_nothing(monkeypatch):
    @replace_method(monkeypatch, Meter, "reserve")
    def reserve(real, meter, event, spending):
        real(meter, event._replace(cost=event.cost._replace(tokens=min(event.cost.tokens, 1), usd=0)), spending)


def a_timeout_is_given_back(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.bill.was_rejected", lambda failure: True)


def a_cap_is_not_sent(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.reservation.Reservation.capped", lambda reservation, request: request)


def no_room_is_kept_for_a_last_turn(monkeypatch):
    monkeypatch.setattr(Fitting, "room_to_keep", lambda fitting, is_last: Cost())


def added_seconds_count_from_the_old_end(monkeypatch):
    @replace_method(monkeypatch, Agent, "allowances")
    def allowances(real, agent):
        spending = agent.journal.totals.spending
        spending.raises = [one._replace(at=0) for one in spending.raises]
        return real(agent)


def tenants_share_their_ids(monkeypatch):
    @replace_method(monkeypatch, StatusBar, "conversation")
    def conversation(real, bar, id=None, *, tenant=None):
        return real(bar, id, tenant=tenant and "north")


def earlier_bars_are_dropped(monkeypatch):
    @replace_method(monkeypatch, Conversation, "project")
    def project(real, chat, request):
        sent = real(chat, request)
        return {**sent, "messages": [*request["messages"][:-1], sent["messages"][-1]]}


BUGS = [
    a_refund_is_dropped,
    windows_never_expire,
    an_async_guard_skips_the_gate,
    a_limit_allows_one_more,
    a_cancelled_call_is_given_back,
    nested_guards_charge_twice,
    a_guard_with_no_conversation_guesses,
    a_history_counts_a_queued_call,
    tenants_share_their_ids,
    earlier_bars_are_dropped,
]
BUDGET_BUGS = [
    a_retried_request_takes_a_step,
    a_request_reserves_nothing,
    a_timeout_is_given_back,
    a_cap_is_not_sent,
    no_room_is_kept_for_a_last_turn,
    added_seconds_count_from_the_old_end,
]


@pytest.mark.slow
@pytest.mark.parametrize("plant", BUGS + BUDGET_BUGS, ids=lambda plant: plant.__name__)
def test_the_seeds_find_a_planted_bug(plant, monkeypatch, caplog):
    caplog.set_level("CRITICAL", logger="statusbar")
    make = partial(generate, always_budget=plant in BUDGET_BUGS)
    with monkeypatch.context() as patch:
        plant(patch)
        found = ((seed, finding) for seed in range(SEEDS) if (finding := run(make(seed)).finding))
        seed, finding = next(found, (None, None))
    assert finding, f"none of {SEEDS} seeds found it"
    print(f"{plant.__name__}: seed {seed}, {finding.invariant}")
    assert finding.invariant is not Invariant.CRASH, finding.detail  # a plant that only raises would prove nothing
    assert run(make(seed)).finding is None
