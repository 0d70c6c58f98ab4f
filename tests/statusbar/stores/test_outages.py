"""A bar whose store is down, locked or slow. The model is scripted."""

import asyncio
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest

from statusbar import Quota, Refusal, StatusBar, StoreError
from statusbar.stores import open_store
from statusbar.stores.breaker import Breaker
from tests.support.chat import Scripted, body, extends, last_bar, phone, run_rounds, user
from tests.support.stores import wait_for

OWN = Quota("dial", 3, per="merchant")
SHARED = Quota("dial", 3, per="merchant", scope="shared")


@pytest.fixture(params=["sqlite locked", "redis frozen", "redis stopped"])
def outage(request, tmp_path, opened):
    """A store, a context in which it cannot be written, and the cause that a refusal should give."""
    if request.param == "sqlite locked":

        @contextmanager
        def locked():
            with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as holder:
                holder.execute("BEGIN IMMEDIATE")
                yield

        return opened(f"sqlite:///{tmp_path}/state.db", timeout="300ms"), locked, "locked"
    server = request.getfixturevalue("start_redis")("--appendonly", "yes", "--appendfsync", "always")

    @contextmanager
    def frozen():
        server.process.send_signal(signal.SIGSTOP)
        yield
        server.kill()
        server.start()
        wait_for(store)

    @contextmanager
    def stopped():
        server.kill()
        yield
        server.start()

    if request.param == "redis frozen":
        store = opened(server.url, timeout="600ms")
        return store, frozen, "did not answer"
    return opened(server.url), stopped, "refused"


@pytest.mark.parametrize("quota", [OWN, SHARED], ids=["conversation", "shared"])
@pytest.mark.slow
def test_calls_are_refused_with_the_cause_and_cost_nothing(outage, quota):
    store, down, cause = outage
    events, model, messages = [], Scripted(), [user()]
    bar = StatusBar([quota], store, on_event=events.append)
    client, (dial, dialled) = bar.wrap(model.client()), phone(bar)
    with bar.conversation("c"):
        run_rounds(client, dial, messages, 2)
        with down():
            run_rounds(client, dial, messages, 1)
        assert isinstance(messages[-1]["content"], Refusal)
        assert "the store is unavailable" in messages[-1]["content"]
        assert "unknown" in last_bar(model.requests[-1])
        assert "/3" not in last_bar(model.requests[-1])
        assert any(event.kind == "store_error" and cause in event.reason for event in events)
        run_rounds(client, dial, messages, 3)
        assert bar.state(body(messages)).calls == {"dial": 3}
    assert len(dialled) == 3
    assert "3/3" in last_bar(model.requests[-1])
    assert all(map(extends, model.requests[1:], model.requests))


def test_the_user_may_allow_calls_instead(outage):
    store, down, _ = outage
    dial, _ = phone(StatusBar([SHARED], store, on_store_error="allow"))
    dial("Acme")
    with down():
        assert dial("Acme") == "busy"


def test_a_bar_can_be_made_while_its_server_is_down(start_redis):
    server = start_redis()
    server.kill()
    dial, dialled = phone(StatusBar([SHARED], server.url.replace("//", "//:hunter2@")))
    refusal = dial("Acme")
    assert (dialled, "unavailable" in refusal, "hunter2" in refusal) == ([], True, False)


async def test_a_crowd_of_tasks_does_not_wait_out_one_timeout_after_another(outage, monkeypatch):
    store, down, _ = outage
    bar, waits, trip = StatusBar([SHARED], store), [], Breaker.trip

    @bar.guard
    async def dial(merchant):
        return "busy"

    async def in_its_own_conversation(number):
        with bar.conversation(number):
            return await dial("Acme")

    await dial("Acme")
    monkeypatch.setattr(Breaker, "trip", lambda *arguments: waits.append(1) or trip(*arguments))
    with down():
        answers = await asyncio.gather(*map(in_its_own_conversation, range(100)))
    assert all("the store is unavailable" in answer for answer in answers)
    assert len(waits) <= 32  # only those that had a thread before the first timeout


async def test_no_store_call_runs_on_the_event_loop(durable_url, opened, monkeypatch):
    store, threads = opened(durable_url), {}

    def watch(name, method):
        def watched(*arguments):
            threads.setdefault(name, set()).add(threading.current_thread())
            return method(*arguments)

        monkeypatch.setattr(store, name, watched)

    for name in ("admit", "refund", "usage", "read", "append"):
        watch(name, getattr(store, name))
    bar = StatusBar([Quota("dial", 3, scope="shared", refund_failures=True)], store)
    client, messages = bar.wrap(Scripted().async_client()), [user()]

    @bar.guard
    async def dial(merchant):
        return '{"error": "no line"}'

    with bar.conversation("c"):
        for _ in range(2):
            reply = (await client.chat.completions.create(**body(messages))).choices[0].message
            messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": await dial("Acme")}]
        async for _ in await client.chat.completions.create(**body(messages), stream=True):
            pass
    assert threads.keys() == {"admit", "refund", "usage", "read", "append"}
    assert threading.current_thread() not in set().union(*threads.values())


@pytest.mark.parametrize("failing", [("read", "lookup", "append", "admit"), ("append", "admit")], ids=["down", "full"])
@pytest.mark.parametrize("has_read", [False, True], ids=["a new worker", "a worker that has read the conversation"])
def test_a_call_that_is_admitted_and_recorded_in_an_outage_counts_once(failing, has_read, monkeypatch):
    store = open_store()
    chat = StatusBar([OWN], store, on_store_error="allow").conversation("c")
    if has_read:
        chat.next_bar()
    with monkeypatch.context() as patch:
        for name in failing:
            patch.setattr(store, name, Mock(side_effect=StoreError("no answer")))
        assert chat.admit("dial", {"merchant": "Acme"})
        chat.record("dial", {"merchant": "Acme"}, "busy")
    assert "1/3" in chat.next_bar()
    assert StatusBar([OWN], store).conversation("c").state().calls == {"dial": 1}


def test_a_worker_that_is_told_to_allow_calls_still_counts_its_own(monkeypatch):
    store = open_store()
    for name in ("read", "lookup", "append", "admit"):
        monkeypatch.setattr(store, name, Mock(side_effect=StoreError("no answer")))
    chat = StatusBar([OWN], store, on_store_error="allow").conversation("c")
    assert [chat.admit("dial", {"merchant": "Acme"}).allowed for _ in range(5)] == [True] * 3 + [False] * 2


def test_a_call_from_an_outage_is_news_although_another_worker_had_sent_a_bar_before_it(monkeypatch):
    store = open_store()
    first, second = [StatusBar([OWN], store, on_store_error="allow").conversation("c") for _ in range(2)]
    first.user_spoke()
    second.next_bar()
    with monkeypatch.context() as patch:
        for name in ("read", "lookup", "append", "admit"):
            patch.setattr(store, name, Mock(side_effect=StoreError("no answer")))
        assert first.admit("dial", {"merchant": "Acme"})
    assert "1/3" in first.next_bar()


def test_an_outage_at_the_first_request_does_not_lose_the_opening_balance(monkeypatch):
    store, messages = open_store(), [user()]
    run_rounds(Scripted().client(), lambda merchant: "busy", messages, 3)
    chat = StatusBar([OWN], store).conversation("c")
    client, (dial, dialled) = chat.wrap(Scripted().client()), phone(chat)
    with monkeypatch.context() as patch:
        for name in ("read", "lookup", "append", "admit"):
            patch.setattr(store, name, Mock(side_effect=StoreError("no answer")))
        run_rounds(client, dial, messages, 1)
    run_rounds(client, dial, messages, 2)
    assert not dialled
    assert chat.state().calls == {"dial": 3}
