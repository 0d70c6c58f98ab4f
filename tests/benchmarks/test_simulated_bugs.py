"""Bugs that are planted in the product on purpose, each of which the seeds must find. The model is scripted."""

import asyncio
import inspect
from functools import wraps
from types import SimpleNamespace

import pytest

from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.generate import generate
from benchmarks.simulation.run import run
from statusbar import Conversation, NoConversation, StatusBar
from statusbar.stores.memory import MemoryStore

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
    latest = [None]

    @replace_method(monkeypatch, Conversation, "project")
    def project(real, chat, request):
        if latest[0] == (chat, request):
            chat.spend("gpt-4o")
        latest[0] = chat, request
        return real(chat, request)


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
    a_retried_request_takes_a_step,
    tenants_share_their_ids,
    earlier_bars_are_dropped,
]


@pytest.mark.slow
@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_the_seeds_find_a_planted_bug(plant, monkeypatch, caplog):
    caplog.set_level("CRITICAL", logger="statusbar")
    with monkeypatch.context() as patch:
        plant(patch)
        found = ((seed, finding) for seed in range(SEEDS) if (finding := run(generate(seed)).finding))
        seed, finding = next(found, (None, None))
    assert finding, f"none of {SEEDS} seeds found it"
    print(f"{plant.__name__}: seed {seed}, {finding.invariant}")
    assert finding.invariant is not Invariant.CRASH, finding.detail  # a plant that only raises would prove nothing
    assert run(generate(seed)).finding is None
