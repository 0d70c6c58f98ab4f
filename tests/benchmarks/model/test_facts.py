"""The `facts` suite, played by scripted models. This tests its plumbing and says nothing about real ones."""

import json
import re
from collections import Counter

import pytest

from benchmarks.model import facts
from benchmarks.model.plan import Plan
from benchmarks.model.trials import BenchmarkError
from tests.support.chat import BAR, answer, last_bar
from tests.support.suites import play


def results_of(history):
    return [json.loads(message["content"]) for message in history.messages if message["role"] == "tool"]


@pytest.mark.parametrize("devices", [20, 100])
def test_only_each_devices_latest_record_gives_the_answer(devices):
    is_the_larger_group = set()
    for seed in range(40):
        history = facts.device_history(devices, seed)
        first, second = results_of(history)
        latest = Counter({one["device"]: one["status"] for one in first + second}.values())
        expected = int(history.questions[0].answer)
        assert (latest.total(), latest["faulty"]) == (devices, expected)
        assert expected not in [sum(one["status"] == "faulty" for one in some) for some in (first, first + second)]
        is_the_larger_group.add(expected > latest["normal"])
    assert is_the_larger_group == {True, False}


def test_half_of_the_bookings_may_be_cancelled_and_each_history_has_both_kinds():
    answers = Counter()
    for seed in range(20):
        history = facts.booking_history(seed)
        may = {one["id"]: one["cabin"] == "business" or one["insured"] for one in results_of(history)}
        [question] = history.questions
        assert set(may.values()) == {True, False}
        assert may[question.text.split()[2]] == (question.answer == "yes")
        answers[question.answer] += 1
    assert answers == {"yes": 10, "no": 10}


def test_reading_the_last_bar_scores_all(tmp_path):
    def read_the_bar(request):
        bar, booking = last_bar(request) or "", re.search(r"booking (\w+) be", request["messages"][-1]["content"])
        found = re.search(rf'cancel "{booking[1]}": (not )?allowed' if booking else r'"faulty": (\d+)', bar)
        if not found:
            return answer("I cannot tell.")
        return answer(f"Answer: {('no' if found[1] else 'yes') if booking else found[1]}")

    _, trials = play(tmp_path, facts.jobs(Plan(range(4), ("none", "facts"))), read_the_bar)
    assert {(t.arm, t.correct, t.unreadable) for t in trials} == {("facts", True, False), ("none", False, True)}
    assert Counter(trial.kind for trial in trials) == {"20 devices": 8, "100 devices": 8, "bookings": 8}


def test_arms_differ_only_in_the_bars_and_the_floor_has_no_history(tmp_path):
    model, _ = play(tmp_path, facts.jobs(Plan(range(2), facts.ARMS)), lambda _: answer())
    sent = [request["messages"] for request in model.requests]
    for bare, shown, floor in zip(sent[::3], sent[1::3], sent[2::3], strict=True):
        assert shown != bare
        assert [m | {"content": m["content"] and BAR.sub("", m["content"]).rstrip()} for m in shown] == bare
        assert len(floor) == 2 and floor[0] == bare[0] and floor[1]["content"].endswith(f". {bare[-1]['content']}")


def test_an_unknown_case_is_refused():
    with pytest.raises(BenchmarkError, match="Unknown case '50-devices'"):
        facts.jobs(Plan(range(1), facts.ARMS), ["50-devices"])
