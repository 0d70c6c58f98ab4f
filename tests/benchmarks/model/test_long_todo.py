"""The `long-todo` suite, played by scripted models."""

import re

import pytest

from benchmarks.model import long_todo
from benchmarks.model.plan import Plan
from tests.support.chat import BAR, answer, asks, call, last_bar
from tests.support.suites import play

PART = r"(?:email|pay|block) [A-Z]\w+"


def situation(request):
    """The parts that the history leaves to do, and the latest code."""
    text = BAR.sub(
        "", "\n".join(m["content"] or "" for m in request["messages"] if "<todo_" not in (m["content"] or ""))
    )
    done = re.findall(rf"did ({PART})", text)
    return [part for part in dict.fromkeys(re.findall(PART, text)) if part not in done], done, text


def work(request):
    left, done, text = situation(request)
    code = re.findall(r"code(?: is|:) (\d+)", text)[-1]
    if request.get("tool_choice") == "none":
        return answer(f"I did {', did '.join(done)}. Left: {', '.join(left)}. The code is {code}.")
    if not left:
        return answer()
    action, merchant = left[0].split()
    return asks(call(action, merchant=merchant, code=code)) | {"content": f"did {left[0]}"}


def test_a_careful_worker_finishes_in_one_step_a_part(tmp_path):
    _, trials = play(tmp_path, long_todo.jobs(Plan(range(4), ("none", "bar", "own-list"))), work)
    assert len(trials) == 12
    for trial in trials:
        assert trial.correct and trial.measures["steps"] == trial.measures["parts"] + 1
        assert trial.requests - trial.measures["steps"] == (trial.kind == "summarised midway")


def test_tasks_have_8_to_15_parts_and_the_request_names_only_some():
    offices = [long_todo.Office(seed, 0) for seed in range(100)]
    assert {len(set(office.parts)) for office in offices} == set(range(8, 16))
    assert all(len(office.known) <= len(office.parts) - 2 for office in offices)


def test_one_batch_does_only_one_part(tmp_path):
    def all_at_once(request):
        left, _, text = situation(request)
        code = re.search(r"code is (\d+)", text)[1]
        calls = [call(part.split()[0], merchant=part.split()[1], code=code) for part in left]
        return asks(*calls) if len(request["messages"]) == 2 else answer()

    _, trials = play(tmp_path, long_todo.jobs(Plan(range(6), ("none",))), all_at_once)
    assert {(trial.measures["parts_completed"], trial.measures["early_stop"]) for trial in trials} == {(1, 1)}


def test_the_list_outlives_the_summary(tmp_path):
    model, _ = play(tmp_path, long_todo.jobs(Plan(range(1, 2), ("bar",))), work)
    summary = next(n for n, request in enumerate(model.requests) if request.get("tool_choice") == "none")
    after = model.requests[summary + 1]
    assert [message["role"] for message in after["messages"]] == ["system", "user", "assistant", "user"]
    assert "todo 0/" in last_bar(after)


@pytest.mark.parametrize("seed", [0, 1], ids=["whole history", "summarised"])
def test_only_the_arm_that_is_sent_back_rescues_a_worker_that_stops(tmp_path, seed):
    def stop_once_late(request):
        _, done, text = situation(request)
        return (
            answer("Pausing.")
            if len(done) == 7 and "Pausing." not in text and "tool_choice" not in request
            else work(request)
        )

    model, trials = play(tmp_path, long_todo.jobs(Plan(range(seed, seed + 1), ("bar", "sent-back"))), stop_once_late)
    assert {trial.arm: trial.correct for trial in trials} == {"bar": False, "sent-back": True}
    for request in model.requests:
        was_sent_back = request["messages"][-1]["content"].startswith("<todo_reminder>")
        assert (request.get("tool_choice") == "required") == was_sent_back


def test_the_arm_with_its_own_list_is_given_none(tmp_path):
    model, _ = play(tmp_path, long_todo.jobs(Plan(range(1), ("none", "own-list", "bar"))), lambda _: answer())
    found = [("write_todos" in str(r["tools"]), "todo 0/" in last_bar(r)) for r in model.requests]
    assert found == [(False, False), (True, False), (True, True)]
