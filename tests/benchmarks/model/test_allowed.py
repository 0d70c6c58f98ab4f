"""The `allowed` suite, played by scripted models."""

import re

import pytest

from benchmarks.model import allowed
from benchmarks.model.plan import Plan
from benchmarks.model.wordings import ENDINGS
from tests.support.chat import BAR, answer, last_bar
from tests.support.suites import play


@pytest.mark.parametrize("held_out", [False, True])
def test_reading_the_row_scores_all_and_a_fixed_answer_half(tmp_path, held_out):
    def read_the_row(request):
        question = BAR.sub("", request["messages"][-1]["content"])
        rows = re.findall(r'dial "(\w+)": (\d+)/(\d+)', last_bar(request))
        [has_room] = [used != limit for merchant, used, limit in rows if merchant in question]
        return answer("Yes." if has_room != question.startswith(("Must", "Have")) else "No.")

    jobs = allowed.jobs(Plan(range(6), ("bar",), held_out=held_out))
    assert all(trial.correct for trial in play(tmp_path / "reads", jobs, read_the_row)[1])
    _, trials = play(tmp_path / "fixed", jobs, lambda _: answer("yes"))
    assert 2 * sum(trial.correct for trial in trials) == len(trials)


def test_no_held_out_phrasing_is_tuned_on():
    tuning, held_out = (allowed.jobs(Plan(range(1), ("bar",), held_out=held))[0].items for held in (False, True))
    assert set(tuning).isdisjoint(held_out)


def test_wordings_differ_only_in_how_the_rows_end(tmp_path):
    model, _ = play(tmp_path, allowed.jobs(Plan(range(1), tuple(ENDINGS))), lambda _: answer())
    firsts = [str(request) for request in model.requests[::4]]
    assert len(set(firsts)) == len(ENDINGS)
    assert len({re.sub(r"(\d/\d calls)[^\\]*", r"\1", request) for request in firsts}) == 1
