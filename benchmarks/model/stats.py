"""Estimates with 95% intervals. Observations in one cluster (one history) are not taken as independent."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy import stats  # type: ignore[import-untyped]


@dataclass(frozen=True)
class Estimate:
    value: float
    # None when the data cannot show its own spread: one cluster, or no variation at all.
    interval: tuple[float, float] | None

    def within(self, low: float, high: float = math.inf) -> "Estimate":
        """With its interval cut to the values that the quantity can take."""
        return Estimate(self.value, self.interval and (max(low, self.interval[0]), min(high, self.interval[1])))


def mean(values: Sequence[float], clusters: Sequence[Hashable]) -> Estimate:
    """With a cluster-robust t interval. For a paired difference, pass the differences."""
    centre = fmean(values)
    return _t_estimate(centre, [(value - centre) / len(values) for value in values], clusters)


def slope(xs: Sequence[float], ys: Sequence[float], clusters: Sequence[Hashable]) -> Estimate:
    """Least squares, with a cluster-robust t interval. `xs` must vary."""
    x_mean, y_mean = fmean(xs), fmean(ys)
    points = [(x - x_mean, y - y_mean) for x, y in zip(xs, ys, strict=True)]
    spread = sum(x * x for x, _ in points)
    gradient = sum(x * y for x, y in points) / spread
    return _t_estimate(gradient, [x * (y - gradient * x) / spread for x, y in points], clusters, fitted=2)


def rate(outcomes: Sequence[float], clusters: Sequence[Hashable]) -> Estimate:
    """A share of ones, with Korn and Graubard's interval: Clopper-Pearson on the effective sample size."""
    count, groups, share = len(outcomes), len(set(clusters)), fmean(outcomes)
    if groups < 2:
        return Estimate(share, None)
    variance = _variance([(outcome - share) / count for outcome in outcomes], clusters)
    size = float(count)
    if share in (0, 1):
        size = groups  # Such data cannot show how alike a cluster's outcomes are, so each cluster counts once.
    elif groups < count:
        size = min(count, share * (1 - share) / variance) if variance > 1e-12 else count
        size *= (_t(count - 1) / _t(groups - 1)) ** 2
    ones = share * size
    low = stats.beta.ppf(0.025, ones, size - ones + 1) if share > 0 else 0.0
    high = stats.beta.ppf(0.975, ones + 1, size - ones) if share < 1 else 1.0
    return Estimate(share, (float(low), float(high)))


def _t_estimate(value: float, influences: Sequence[float], clusters: Sequence[Hashable], fitted: int = 1) -> Estimate:
    freedom = len(set(clusters)) - fitted
    variance = _variance(influences, clusters, fitted) if freedom > 0 else 0.0
    if variance <= 1e-20:
        return Estimate(value, None)
    margin = _t(freedom) * math.sqrt(variance)
    return Estimate(value, (value - margin, value + margin))


def _variance(influences: Sequence[float], clusters: Sequence[Hashable], fitted: int = 1) -> float:
    totals: defaultdict[Hashable, float] = defaultdict(float)
    for influence, cluster in zip(influences, clusters, strict=True):
        totals[cluster] += influence
    return sum(total * total for total in totals.values()) * len(totals) / (len(totals) - fitted)


def _t(freedom: int) -> float:
    return float(stats.t.ppf(0.975, freedom))
