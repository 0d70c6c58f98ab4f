import random

import pytest
from scipy import stats as scipy_stats

from benchmarks.model import figures, stats
from benchmarks.model.trials import Trial


def test_independent_data_gives_the_textbook_intervals():
    values = [3, 9, 4, 12, 7, 1]
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval()
    assert stats.mean(values, range(6)).interval == pytest.approx(tuple(expected))
    for ones in (0, 31, 40):
        expected = scipy_stats.binomtest(ones, 40).proportion_ci()
        assert stats.rate([1] * ones + [0] * (40 - ones), range(40)).interval == pytest.approx(tuple(expected))


def test_repeating_a_historys_outcome_adds_no_certainty():
    outcomes = [1, 0, 1, 1, 0, 1]
    repeated, clusters = outcomes * 10, list(range(6)) * 10
    assert stats.mean(repeated, clusters).interval == pytest.approx(stats.mean(outcomes, range(6)).interval)
    (low, high), (once_low, once_high) = (
        stats.rate(repeated, clusters).interval,
        stats.rate(outcomes, range(6)).interval,
    )
    assert low <= once_low and high >= once_high


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_perfect_score_is_only_as_sure_as_its_histories(outcome):
    assert stats.rate([outcome] * 30, list(range(10)) * 3) == stats.rate([outcome] * 10, range(10))


def test_no_interval_is_invented():
    assert stats.mean([1, 5], ["a", "a"]) == stats.Estimate(3, None)
    assert stats.mean([0, 0, 0], "abc") == stats.Estimate(0, None)
    assert stats.rate([1, 0], "aa") == stats.Estimate(0.5, None)
    assert stats.slope([1, 2], [2, 4], "ab") == stats.Estimate(2, None)


def test_slope_intervals_cover_the_truth_when_questions_share_a_history():
    rng = random.Random(1)
    covered = 0
    for _ in range(200):
        histories = [(length, rng.gauss(0, 40)) for length in (5, 25, 50, 100) * 5]
        points = [(x, 2 * x + luck + rng.gauss(0, 10), n) for n, (x, luck) in enumerate(histories) for _ in range(5)]
        low, high = stats.slope(*zip(*points, strict=True)).interval
        covered += low < 2 < high
    assert 175 <= covered < 200


def test_only_a_difference_has_an_interval_below_zero():
    def trial(arm, seed, tokens):
        return Trial(
            suite="thinking", model="m", arm=arm, seed=seed, scenario=str(seed), item="", thinking_tokens=tokens
        )

    pairs = [{"none": trial("none", seed, 500), "bar": trial("bar", seed, bar)} for seed, bar in enumerate((100, 800))]
    low, high = figures.THINKING.of(pairs, "bar").interval
    assert low == 0
    assert high > 800
    assert figures.THINKING.change(pairs, "bar").interval[0] < -400
