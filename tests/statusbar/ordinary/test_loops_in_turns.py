"""Loops and streaks are counted in the model's turns, and see through what changes of itself."""

import json
import uuid

import pytest

from statusbar import LoopRule, Refusal, StatusBar
from tests.support.apis import bars_in, request_in
from tests.support.chat import answer, asks, call, result, step, user
from tests.support.talk import Talk, entered, every_api, every_form, phone, state_of, with_a_conversation, with_an_id

NOT_FOUND = "Error: no such file or directory"


def batch(width, reply):
    calls = [call("read", path=f"file{number}.txt") for number in range(width)]
    return [asks(*calls), *(result(made, reply) for made in calls)]


def seen(messages, api="openai_chat"):
    """The state, and the newest bar."""
    bar, request = StatusBar(), request_in(api, [user(), *messages])
    return bar.state(request, api), bars_in(bar.project(request, api))[-1]


@every_api
def test_one_wide_batch_that_fails_is_no_loop_and_no_streak(api):
    state, bar = seen(batch(8, NOT_FOUND), api)
    assert (state.tools["read"].failures, state.tools["read"].streak, state.loops) == (8, 1, ())
    assert "in a row" not in bar and "loop" not in bar


def test_two_wide_batches_that_fail_are_two_in_a_row():
    state, bar = seen(batch(8, NOT_FOUND) + batch(8, NOT_FOUND))
    assert (state.tools["read"].streak, state.loops) == (2, ())
    assert "2 in a row" in bar


def test_one_batch_of_like_calls_is_no_loop():
    calls = [call("roll", sides=1) for _ in range(4)]
    assert seen([asks(*calls), *(result(made, "1") for made in calls)])[0].loops == ()


@with_a_conversation
def test_a_blocking_rule_lets_all_of_one_wide_failing_batch_run(form):
    with entered(StatusBar(loops=[LoopRule(block=True)]), form) as owner:
        talk, read = Talk(owner), owner.guard(lambda path: NOT_FOUND, name="read")
        for turn in range(2):
            reads = [("read", {"path": f"file{turn}{number}.txt"}) for number in range(8)]
            assert talk.step(read, *reads) == [NOT_FOUND] * 8


@every_api
@pytest.mark.parametrize("width", [1, 2, 7, 20])
def test_a_repeated_batch_is_a_loop_at_the_third_whatever_its_width(api, width):
    twice = batch(width, "text") + batch(width, "text")
    assert seen(twice, api)[0].loops == ()
    state, bar = seen(twice + batch(width, "text"), api)
    assert [loop.count for loop in state.loops] == [3]
    assert "loop: read" in bar


NO_PROGRESS = {
    "uuid": lambda n: f"No rows. Request {uuid.uuid5(uuid.NAMESPACE_OID, str(n))}",
    "uuid in JSON": lambda n: json.dumps({"rows": [], "request_id": str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))}),
    "duration_ms": lambda n: json.dumps({"rows": [], "duration_ms": 95 + 7 * n}),
    "wall time": lambda n: f"Exit code: 0\nWall time: {0.4 + n / 7:.1f} seconds\nOutput:\nnothing to commit",
    "pytest's time": lambda n: f"3 passed in {1.2 + n / 9:.2f}s",
    "clock": lambda n: f"[2026-03-0{n + 1}T10:15:0{n}Z] nothing new",
    "process id": lambda n: f"Started, pid {4100 + 13 * n}. Nothing to do.",
}
PROGRESS = {
    "percent": lambda n: f"Building: {10 + 20 * n}% done",
    "a field beside a duration": lambda n: json.dumps({"done": n, "total": 9, "duration_ms": 95 + 7 * n}),
    "a place in a queue": lambda n: f"You are number {9 - n} in the queue",
    "tests beside a time": lambda n: f"{3 + n} passed in {1.2 + n / 9:.2f}s",
}


def polls(reply, times):
    return [message for number in range(times) for message in step("poll", reply(number), job=7)]


@pytest.mark.parametrize("noise", NO_PROGRESS)
def test_results_that_differ_only_in_noise_are_a_loop_at_the_third(noise):
    assert seen(polls(NO_PROGRESS[noise], 2))[0].loops == ()
    assert [(loop.kind, loop.count) for loop in seen(polls(NO_PROGRESS[noise], 3))[0].loops] == [("repeat", 3)]


@pytest.mark.parametrize("figure", PROGRESS)
def test_a_poll_whose_figure_moves_is_no_loop(figure):
    assert seen(polls(PROGRESS[figure], 5))[0].loops == ()


@every_api
@pytest.mark.parametrize(
    "reminder",
    ["<system-reminder>Your TODO list is empty.</system-reminder>", "Reminder: keep going until the task is done."],
    ids=["tagged", "plain"],
)
def test_a_clients_reminder_between_the_calls_ends_no_loop(api, reminder):
    messages = [message for _ in range(3) for message in (*step("poll", "pending", job=7), user(reminder))]
    assert [loop.count for loop in seen(messages[:-1], api)[0].loops] == [3]


@pytest.mark.parametrize(
    ("said", "allowed"),
    [("Reminder: try again, I fixed it.", True), ("<system-reminder>Go on.</system-reminder>", False)],
)
def test_a_user_who_writes_reminder_ends_a_loop(said, allowed):
    chat = StatusBar(loops=[LoopRule(block=True)]).conversation("ticket")
    chat.project({"messages": [user(), *polls(lambda n: "pending", 3), answer(), user(said)]})
    assert chat.admit("poll", {"job": 7}).allowed == allowed


def test_a_reminder_in_the_message_of_an_anthropic_result_ends_no_loop():
    request = request_in("anthropic", [user(), *polls(lambda n: "pending", 3)])
    for message in request["messages"][2::2]:
        message["content"].append({"type": "text", "text": "<system-reminder>Stay on task.</system-reminder>"})
    assert [loop.count for loop in StatusBar().state(request, "anthropic").loops] == [3]


@every_api
def test_a_user_who_asks_again_after_each_answer_makes_no_loop(api):
    turn = [answer("It is still pending."), user("And now?")]
    messages = [message for _ in range(4) for message in (*step("poll", "pending", job=7), *turn)]
    assert seen(messages[:-2], api)[0].loops == ()


@with_an_id
def test_the_guard_alone_records_failures_and_blocks_a_loop(form):
    bar = StatusBar(loops=[LoopRule(block=True)])
    with entered(bar, form) as owner:
        dial, _ = phone(owner, "Error: the line is busy")
        assert [isinstance(dial("Acme"), Refusal) for _ in range(6)] == [False] * 3 + [True] * 3
        state = state_of(bar, form, {"messages": []})
        assert (state.tools["dial"].failures, [loop.kind for loop in state.loops]) == (3, ["repeat"])
        assert not isinstance(dial("Globex"), Refusal)


@with_an_id
def test_guards_on_new_workers_block_a_loop_of_exceptions(worker, form):
    def dial(merchant):
        raise ConnectionError("the line is down")

    for _ in range(3):
        with entered(worker(loops=[LoopRule(block=True)]), form) as owner, pytest.raises(ConnectionError):
            owner.guard(dial)("Acme")
    with entered(worker(loops=[LoopRule(block=True)]), form) as owner:
        assert isinstance(owner.guard(dial)("Acme"), Refusal)


@every_form
def test_a_failure_that_the_guard_and_the_history_both_show_counts_once(form):
    bar = StatusBar()
    with entered(bar, form) as owner:
        talk, (dial, _) = Talk(owner), phone(owner, "Error: the line is busy")
        for _ in range(2):
            talk.step(dial, ("dial", {"merchant": "Acme"}))
        talk.ask("They are busy.")
        state = state_of(bar, form, talk.request)
    assert (state.tools["dial"].failures, state.tools["dial"].streak, len(state.errors), state.loops) == (2, 2, 2, ())


def test_calls_that_differ_only_in_unnamed_arguments_are_no_loop():
    run = StatusBar(loops=[LoopRule(block=True)]).conversation().guard(lambda *words: "ok", name="run")
    assert [run("touch", number) for number in range(5)] == ["ok"] * 5


@pytest.mark.parametrize("make", [lambda number: object(), lambda number: {(0, 1): number}], ids=["object", "no JSON"])
def test_results_whose_content_cannot_be_seen_are_no_loop(make):
    numbers = iter(range(5))
    poll = StatusBar(loops=[LoopRule(block=True)]).conversation().guard(lambda: make(next(numbers)), name="poll")
    assert not any(isinstance(poll(), Refusal) for _ in range(5))
