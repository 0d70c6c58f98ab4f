"""The few numbers of a run from which limits are drawn. A run's subagents count with it, as they do under a limit."""

from collections import Counter
from collections.abc import Sequence
from statistics import quantiles
from typing import NamedTuple

from statusbar.replay.recordings import Recording
from statusbar.replay.report import RunReport


class Argument(NamedTuple):
    """How a run used one argument of one tool."""

    calls: int
    values: int
    most: int  # calls with any one value


class Profile(NamedTuple):
    looped: bool
    spent: dict[str, float]  # by a budget's key. What the log does not give is left out.
    calls: Counter[str]
    arguments: dict[tuple[str, str], Argument]


def profile_of(recording: Recording, reports: Sequence[RunReport]) -> Profile:
    """`reports` are those of the run and then of its subagents."""
    spent: dict[str, float] = {"steps": sum(report.steps for report in reports)}
    working = [report for report in reports if report.steps]
    # Tokens counted from the text miss hidden reasoning and more, so a budget drawn from them would be too tight.
    if all(report.usage and not report.usage[0].estimated for report in working):
        spent["tokens"] = sum(report.total_tokens or 0 for report in working)
        if all(report.usd is not None for report in working):
            spent["usd"] = sum(report.usd or 0 for report in working)
    # Where a person answers between turns, the time is mostly theirs.
    if reports[0].seconds and not any(step.user and step.number for step in reports[0].timeline):
        spent["seconds"] = reports[0].seconds
    values: dict[tuple[str, str], Counter[int]] = {}
    for member in recording.family():
        for call in member.calls():
            for name, value in call.arguments.items() if isinstance(call.arguments, dict) else ():
                if isinstance(value, str | int):
                    values.setdefault((call.tool, name), Counter())[hash(str(value).strip().casefold())] += 1
    arguments = {key: Argument(uses.total(), len(uses), max(uses.values())) for key, uses in values.items()}
    calls = sum((Counter(report.calls) for report in reports), Counter[str]())
    return Profile(any(report.loops for report in reports), spent, calls, arguments)


def split_runs(profiles: Sequence[Profile]) -> tuple[list[Profile], list[Profile]]:
    """The ordinary runs and the runaway ones. A runaway run looped, or took far more than the others."""
    sizes = [{"calls": profile.calls.total(), **profile.spent} for profile in profiles]
    calm = [size for size, profile in zip(sizes, profiles, strict=True) if not profile.looped]
    fences = {key: _fence([size[key] for size in calm if size.get(key)]) for key in ("steps", "calls", "tokens")}
    ordinary: list[Profile] = []
    runaway: list[Profile] = []
    for size, profile in zip(sizes, profiles, strict=True):
        far_out = any(size.get(key, 0) > fence for key, fence in fences.items())
        (runaway if profile.looped or far_out else ordinary).append(profile)
    return ordinary, runaway


def _fence(values: list[float]) -> float:
    """Tukey's fence for outliers, on a logarithmic scale since a run's size varies by factors."""
    if len(values) < 4:
        return float("inf")
    low, _, high = quantiles(values, method="inclusive")
    return float(high * max((high / low) ** 1.5, 3))
