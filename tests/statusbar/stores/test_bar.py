"""Quotas through `StatusBar` on every store. The model is scripted: these test plumbing."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from statusbar import Quota, Refusal, StatusBar
from statusbar.stores.protocol import Cursor
from tests.support.chat import (
    Scripted,
    answer,
    arguments_of,
    ask,
    asks,
    body,
    call,
    dials,
    extends,
    last_bar,
    phone,
    result,
    run_rounds,
    run_unnamed_rounds,
    step,
    user,
)
from tests.support.stores import Forked

OWN = Quota("dial", 3, per="merchant")
SHARED = Quota("dial", 3, per="merchant", scope="shared")
TODOS = [{"content": "refund from Acme", "status": "in_progress"}]
either_scope = pytest.mark.parametrize("quota", [OWN, SHARED], ids=["conversation", "shared"])


def converse(bar, name, rounds, messages=None, script=None, tool=None, run=map):
    """Some rounds with a model that keeps dialling. Gives the history, the real dials and the bar that comes next."""
    with bar.conversation(name) as chat:
        dial, dialled = phone(chat)
        client = bar.wrap((Scripted(script) if script else Scripted()).client())
        messages = run_rounds(client, tool(dial) if tool else dial, messages or [user()], rounds, run)
        return messages, dialled, last_bar(bar.project(body(messages)))


@either_scope
def test_five_calls_in_one_turn_on_pool_threads(store, quota):
    def script(request):
        return asks(*(call("dial", merchant="Acme") for _ in range(5)))

    with ThreadPoolExecutor(5) as pool:
        _, dialled, shown = converse(StatusBar([quota], store), "c", 1, script=script, run=pool.map)
    assert len(dialled) == 3
    assert "3/3" in shown


@either_scope
def test_another_target_still_runs(store, quota):
    merchants = iter(["Acme", " acme ", "ACME", "Acme", "Bolt"])
    _, dialled, shown = converse(
        StatusBar([quota], store), "c", 5, script=lambda _: asks(call("dial", merchant=next(merchants)))
    )
    assert dialled == ["Acme", " acme ", "ACME", "Bolt"]
    assert '"Bolt": 1/3' in shown


@pytest.mark.parametrize("names", [("one", "two"), (None, None)])
@pytest.mark.parametrize(("quota", "more"), [(OWN, 3), (SHARED, 0)])
def test_a_second_user_gets_three_more_or_none_if_shared(store, names, quota, more):
    bar = StatusBar([quota], store)
    converse(bar, names[0], 4)
    _, dialled, shown = converse(bar, names[1], 4)
    assert len(dialled) == more
    assert "3/3" in shown


@either_scope
def test_a_retry_layer_does_not_multiply_executions(store, quota):
    bar = StatusBar([quota], store)
    dial, dialled = phone(bar, ConnectionError("line dropped"))

    def retrying(merchant):
        for _ in range(3):
            with suppress(ConnectionError):
                return dial(merchant)
        return "Error: line dropped"

    *_, shown = converse(bar, "c", 3, tool=lambda _: retrying)
    assert len(dialled) == 3
    assert "3/3" in shown


@either_scope
def test_a_process_killed_in_mid_call_has_spent_it(durable_url, tmp_path, quota):
    log, messages = tmp_path / "dials", [user(), asks(call("dial", merchant="Acme"))]

    def resume():
        bar = StatusBar([quota], durable_url)

        @bar.guard
        def dial(merchant):
            with log.open("a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)

        with bar.conversation("c"):
            bar.project(body(messages))
            refusal = dial("Acme")
            return refusal, last_bar(bar.project(body([*messages, result(messages[-1]["tool_calls"][0], refusal)])))

    for _ in range(3):
        with pytest.raises(EOFError):
            Forked(resume).result()
    for _ in range(2):
        refusal, shown = Forked(resume).result()
        assert "limit of 3" in refusal
        assert "3/3" in shown
    assert log.read_text() == "xxx"


@either_scope
@pytest.mark.parametrize("history", ["kept", "lost"])
def test_a_rebuilt_agent_has_one_call_left_after_two(store, quota, history):
    messages, first, _ = converse(StatusBar([quota], store), "c", 2)
    _, second, shown = converse(StatusBar([quota], store), "c", 3, messages if history == "kept" else None)
    assert (len(first), len(second)) == (2, 1)
    assert "3/3" in shown


@either_scope
def test_each_call_waits_for_approval_in_another_process(durable_url, quota):
    def request(messages):
        bar = StatusBar([quota], durable_url)
        with bar.conversation("c"):
            ask(bar.wrap(Scripted().client()), messages)
        return messages

    def approve(made):
        bar = StatusBar([quota], durable_url)
        with bar.conversation("c"):
            return phone(bar)[0](**arguments_of(made))

    messages = [user()]
    for _ in range(6):
        made = request(messages)[-1]["tool_calls"][0]
        messages.append(result(made, Forked(lambda made=made: str(approve(made))).result()))
    assert [message["content"] == "busy" for message in messages[2::2]] == [True] * 3 + [False] * 3
    bar = StatusBar([quota], durable_url)
    with bar.conversation("c"):
        state = bar.state(body(messages))
    assert (state.calls, state.quotas[0].used) == ({"dial": 3}, 3)


@either_scope
def test_todos_and_counts_outlive_a_summary_and_a_restart(store, quota):
    converse(StatusBar([quota], store), "c", 3, [user(), *step("write_todos", "Saved.", todos=TODOS)])
    bar, summary = StatusBar([quota], store), [user("Summary: we were chasing refunds.")]
    *_, shown = converse(bar, "c", 0, summary)
    assert "3/3" in shown
    assert "refund from Acme" in shown
    assert converse(bar, "c", 1, summary)[1] == []


def test_two_workers_take_turns_at_one_conversation(store):
    bars, model, messages, dialled = [StatusBar([OWN], store) for _ in range(2)], Scripted(), [user()], []
    for bar in bars * 3:
        dial, made = phone(bar)
        with bar.conversation("c"):
            run_rounds(bar.wrap(model.client()), dial, messages, 1)
        dialled += made
    assert len(dialled) == 3
    assert all(map(extends, model.requests[1:], model.requests))


def test_a_raised_limit_keeps_the_count(store):
    messages, *_ = converse(StatusBar([OWN], store), "c", 4)
    _, dialled, shown = converse(StatusBar([Quota("dial", 5, per="merchant")], store), "c", 4, messages)
    assert len(dialled) == 2
    assert "5/5" in shown


@pytest.mark.parametrize("scope", ["conversation", "shared"])
@pytest.mark.parametrize("name", ["c", None])
def test_a_window_says_when_the_next_call_opens(store, scope, name):
    bar = StatusBar([Quota("dial", 3, per="merchant", scope=scope, window=86400)], store)
    _, dialled, shown = converse(bar, name, 4)
    assert len(dialled) == 3
    assert "3/3" in shown
    assert "next in 24h" in shown


def test_a_window_reopens(store):
    bar = StatusBar([Quota("dial", 1, per="merchant", scope="shared", window=0.6)], store)
    dial, _ = phone(bar)
    assert [isinstance(dial("Acme"), Refusal) for _ in range(2)] == [False, True]
    time.sleep(0.61)
    assert dial("Acme") == "busy"


@pytest.mark.parametrize("window", [None, 600])
@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_failures_are_given_back_only_to_the_quota_that_says_so(store, scope, window):
    quotas = [Quota("dial", 2, "merchant", scope, window=window, refund_failures=True), Quota("dial", 9, scope=scope)]
    bar, outcomes = (
        StatusBar(quotas, store),
        iter([declined := '{"error": "no line"}', PermissionError(), "ok", declined, "ok"]),
    )

    @bar.guard
    def dial(merchant):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    def caught(merchant):
        try:
            return dial(merchant)
        except PermissionError:
            return "Error: permission denied"

    messages, *_ = converse(bar, "c", 6, tool=lambda _: caught)
    assert "limit of 2" in messages[-1]["content"]
    restarted = StatusBar(quotas, store)
    phone(restarted)  # A window has a number only where a guard charges it.
    with restarted.conversation("c"):
        state = restarted.state(body(messages))
    assert (state.calls, {use.limit: use.used for use in state.quotas}) == ({"dial": 5}, {2: 2, 9: 5})


def test_forget_refills_a_conversation_in_every_worker_but_not_a_shared_quota(store):
    quotas = [OWN, Quota("dial", 5, scope="shared")]
    worker = StatusBar(quotas, store)
    converse(worker, "c", 3)
    StatusBar(quotas, store).forget("c")
    _, dialled, shown = converse(worker, "c", 4)
    assert len(dialled) == 2
    assert "5/5" in shown


@pytest.mark.slow
def test_a_running_bar_notices_that_retention_has_passed(url, opened):
    bar = StatusBar([OWN], opened(url, retention="700ms"))
    converse(bar, "c", 3)
    time.sleep(0.71)
    _, dialled, shown = converse(bar, "c", 1, [user("A new matter.")])
    assert len(dialled) == 1
    assert "1/3" in shown


@pytest.mark.parametrize("quota", [Quota("dial", 40, scope="shared"), Quota("dial", 40)])
def test_workers_forked_from_a_bar_in_use_share_the_limit(durable_url, quota):
    bar = StatusBar([quota], durable_url)
    dial, _ = phone(bar)

    def work():
        with bar.conversation("c"):
            return sum(dial("Acme") == "busy" for _ in range(10))

    assert work() + sum(child.result() for child in [Forked(work) for _ in range(6)]) == 40


def test_a_child_forked_while_a_thread_saves_the_conversation_counts_it_once(durable_url, opened, monkeypatch):
    store, request = opened(durable_url), body([user(), *dials("Acme")])
    bar, append = StatusBar([OWN], store), store.append
    saving, forked, saved = threading.Event(), threading.Event(), multiprocessing.get_context("fork").Event()

    def slow_append(*arguments):
        saving.set()
        forked.wait(30)
        return append(*arguments)

    def save():
        with bar.conversation("c"):
            bar.project(request)
        saved.set()

    def look():
        saved.wait(30)
        with bar.conversation("c"):
            return bar.state(request).calls

    monkeypatch.setattr(store, "append", slow_append)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(save)
        saving.wait(30)
        child = Forked(look)
        forked.set()
    assert child.result() == {"dial": 1}


def test_arguments_results_and_messages_are_not_stored(store):
    bar = StatusBar([OWN], store)
    lookup = bar.guard(lambda card: "SECRET result", name="lookup")
    messages = [user("SECRET request"), *dials("Acme"), answer("SECRET answer"), user("SECRET again")]
    converse(bar, "c", 2, messages, lambda _: asks(call("lookup", card="SECRET card")), lambda _: lookup)
    kept = "".join(store.read("c", Cursor()).entries)
    assert "Acme" in kept
    assert "SECRET" not in kept


def test_conversations_with_no_id_leave_nothing_in_the_store(durable_url, opened, monkeypatch):
    store, writes = opened(durable_url), []
    for method in ("admit", "append"):
        monkeypatch.setattr(store, method, lambda *arguments: writes.append(arguments))
    assert len(converse(StatusBar([OWN], store), None, 4)[1]) == 3
    bar = StatusBar([OWN], store)
    dial, dialled = phone(bar)
    run_unnamed_rounds(bar, Scripted(), dial, [user()], 4)
    assert len(dialled) == 3
    assert writes == []


def test_a_long_conversation_opens_from_a_checkpoint_with_every_count(store, monkeypatch):
    def opened():
        return StatusBar([Quota("dial", 2, per="merchant")], store).conversation("long")

    chat = opened()
    for number in [*range(400), *range(0, 400, 7)]:
        chat = opened() if number % 50 == 0 else chat
        chat.admit("dial", {"merchant": f"m\t{number}"})
        chat.record("dial", {"merchant": f"m\t{number}"}, "busy" if number % 2 else "connected")
    read, lengths = store.read, []
    monkeypatch.setattr(store, "read", lambda *given: lengths.append(len((found := read(*given)).entries)) or found)
    state = opened().state()
    assert lengths[0] < 40
    expected = {number: 1 + (number % 7 == 0) for number in range(400)}
    assert {(one.target, one.calls, one.failures) for one in state.targets} == {
        (f"m\t{number}", calls, calls * (number % 2)) for number, calls in expected.items()
    }
    assert [opened().admit("dial", {"merchant": f"m\t{number}"}).allowed for number in (7, 8, 8)] == [0, 1, 0]
    assert '"m\\t8": 2/2' in opened().next_bar()


@pytest.mark.parametrize("scope", ["shared", "tenant"])
def test_a_limit_beyond_one_conversation_needs_its_store_named(scope):
    quotas = [Quota("look", 9), Quota("refund", 500, amount="usd", scope=scope)]
    with pytest.raises(ValueError, match=f"'refund' has scope='{scope}'.*sqlite:///.*memory://"):
        StatusBar(quotas)
    assert StatusBar(quotas, "memory://").conversation(tenant="red").admit("refund", {"usd": 500})
