import math

import pytest

from benchmarks.overhead.opening import opening_checks
from benchmarks.overhead.steps import afresh_checks, bytes_per_step, project_checks, short_steps
from benchmarks.overhead.streams import stream_checks
from benchmarks.recorded import measures
from benchmarks.recorded.runs import Run, load_labelled_results, load_runs
from tests.support.chat import dials, user


@pytest.mark.parametrize("measure", [measures.exactness, measures.sizes, measures.quiet, measures.loops])
def test_the_recorded_runs_meet_their_targets(data_dir, count_tokens, measure):
    assert [check for check in measure(load_runs(data_dir)) if not check.met] == []


def test_the_labelled_results_meet_their_targets(data_dir):
    assert [check for check in measures.errors(load_labelled_results(data_dir)) if not check.met] == []


@pytest.mark.slow
def test_a_wrong_count_is_a_missed_target():
    run = Run("made up", [user(), *dials("Acme")], {"calls_per_tool": {"dial": 2}})
    assert [check.met for check in measures.exactness([run])] == [False, True, True, True]


def test_the_overhead_measures_run():
    assert [check.name for check in project_checks("steps", short_steps(), [30], named=True)] == ["project, 30 steps"]
    assert bytes_per_step(short_steps(), 30) > 0


@pytest.mark.parametrize(
    ("named", "targets"), [(True, ["1x", "0.4x"]), (False, ["2x", "2x"])], ids=["named", "no name"]
)
def test_a_history_that_is_parsed_afresh_is_not_read_again(named, targets):
    """Reading it all again takes a hundred times as long as `json.dumps`, which no noise hides."""
    checks = afresh_checks([100, 1000], named=named)
    assert [check.target for check in checks] == [f"at most {most} json.dumps" for most in targets]
    assert 0 < float(checks[-1].measured.partition("x")[0]) < 10


@pytest.mark.slow
def test_the_stream_and_opening_measures_run():
    ratios = [float(check.measured.partition("x")[0]) for check in (*stream_checks(), *opening_checks(200))]
    assert len(ratios) == 4
    assert all(map(math.isfinite, ratios))
