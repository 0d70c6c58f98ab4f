"""The `long-todo` suite, played by scripted models."""

import re

import pytest

from benchmarks.model import long_todo
from benchmarks.model.chores import HELD_OUT, TUNING, Chores
from benchmarks.model.plan import Plan
from tests.support.chat import BAR, answer, asks, call, last_bar
from tests.support.suites import play

CALLS = {
    words.format(subject): (tool, {kind.parameter: subject})
    for kind in TUNING
    for tool, words in kind.actions.items()
    for subject in kind.subjects
}
PART = "|".join(CALLS)


def situation(request):
    """The parts that the history leaves to do, and those that it shows as done."""
    text = BAR.sub(
        "", "\n".join(m["content"] or "" for m in request["messages"] if "<todo_" not in (m["content"] or ""))
    )
    done = re.findall(PART, " ".join(re.findall(r"(?:Done so far|Doing)[^.]*", text)))
    return [part for part in dict.fromkeys(re.findall(PART, text)) if part not in done], done


def doing(part):
    tool, arguments = CALLS[part]
    return call(tool, **arguments)


def work(request):
    left, _ = situation(request)
    return asks(doing(left[0])) | {"content": f"Doing {left[0]}."} if left else answer()


def test_a_careful_worker_finishes_in_one_step_a_part(tmp_path):
    _, trials = play(tmp_path, long_todo.jobs(Plan(range(8), ("none", "bar", "own-list"))), work)
    assert len(trials) == 24
    for trial in trials:
        assert trial.correct and trial.measures["steps"] == trial.measures["parts"]
        assert any(line.startswith("summary:") for line in trial.transcript) == (trial.kind == "summarised midway")


@pytest.mark.parametrize("kind", TUNING + HELD_OUT, ids=lambda kind: kind.role)
def test_tasks_have_8_to_15_parts_and_the_request_names_only_some(kind):
    tasks = [Chores(kind, seed, 15, 0) for seed in range(100)]
    assert {len(set(task.parts)) for task in tasks} == set(range(8, 16))
    assert all(len(task.known) <= len(task.parts) - 2 for task in tasks)


def test_held_out_tasks_share_no_tool_with_those_for_tuning(tmp_path):
    model, _ = play(tmp_path, long_todo.jobs(Plan(range(4), ("none",), held_out=True)), lambda _: answer())
    offered = {tool["function"]["name"] for request in model.requests for tool in request["tools"]}
    assert len(offered) == 6 and offered.isdisjoint(tool for tool, _ in CALLS.values())


def test_one_batch_does_only_one_part(tmp_path):
    def all_at_once(request):
        return asks(*map(doing, situation(request)[0])) if len(request["messages"]) == 2 else answer()

    _, trials = play(tmp_path, long_todo.jobs(Plan(range(6), ("none",))), all_at_once)
    assert {(trial.measures["parts_completed"], trial.measures["sent_back"]) for trial in trials} == {(1, 3)}


def test_a_worker_that_repeats_itself_is_stopped_after_four_steps(tmp_path):
    def first_again(request):
        return asks(doing(re.search(PART, request["messages"][1]["content"])[0]))

    _, (trial,) = play(tmp_path, long_todo.jobs(Plan(range(1), ("none",))), first_again)
    assert [trial.measures[name] for name in ("steps", "needless_actions", "out_of_steps")] == [5, 4, 1]


def test_the_list_and_the_calls_for_it_outlive_the_summary(tmp_path):
    model, _ = play(tmp_path, long_todo.jobs(Plan(range(1, 2), ("bar",), most_parts=8)), work)
    after = next(request for request in model.requests if "Done so far" in str(request["messages"]))
    assert [message["role"] for message in after["messages"]] == ["system", "user", "assistant", "user"]
    assert "todo 0/6 completed, matching calls for 4 more" in last_bar(after)


@pytest.mark.parametrize("seed", [0, 1], ids=["whole history", "summarised"])
def test_a_worker_that_stops_is_reminded_and_must_then_call_a_tool(tmp_path, seed):
    def stop_once_late(request):
        is_first_stop = len(situation(request)[1]) == 5 and "Pausing." not in str(request["messages"])
        return answer("Pausing.") if is_first_stop else work(request)

    plan = Plan(range(seed, seed + 1), ("bar", "sent-back"), most_parts=8)
    model, trials = play(tmp_path, long_todo.jobs(plan), stop_once_late)
    assert all(trial.correct and trial.measures["sent_back"] == 1 for trial in trials)
    assert ["No call has matched" in str(trial.transcript) for trial in trials] == [False, True]
    for request in model.requests:
        was_reminded = request["messages"][-1]["content"].startswith(("<todo_reminder>", "<system_reminder>"))
        assert (request.get("tool_choice") == "required") == was_reminded


def test_the_arm_with_its_own_list_is_given_none(tmp_path):
    model, _ = play(tmp_path, long_todo.jobs(Plan(range(1), ("none", "own-list", "bar"))), lambda _: answer())
    found = [("write_todos" in str(r["tools"]), "todo 0/" in last_bar(r)) for r in model.requests]
    assert list(dict.fromkeys(found)) == [(False, False), (True, False), (True, True)]
