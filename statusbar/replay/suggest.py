"""A statusbar.toml drawn from runs: limits that the ordinary ones stay inside, each with what it would have done.

The limits come from the runs' profiles. Their effects come from replaying the runs again under them.
"""

import json
import textwrap
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from glob import escape
from math import ceil, floor, log10
from statistics import median
from typing import NamedTuple

from statusbar.agents import TODO_TOOLS
from statusbar.replay.profiles import Profile, split_runs
from statusbar.replay.report import Replay, RunReport, Violation
from statusbar.replay.text import counted, dollars, excerpt, spent, visible
from statusbar.settings import Settings
from statusbar.tracker.loops import LoopRule

FEWEST_RUNS = 20  # with this many, a new run is larger than all of them less than one time in twenty
_FEWEST_USERS = 5  # ordinary runs that must have called a tool
_MARGIN = 2
_MOST_QUOTAS = 10
_UNKNOWN = {
    "tokens": "too few logs give their own usage",
    "usd": "too few runs have both their own usage and a price",
    "seconds": "too few runs have times and no person answering between turns",
}


class _Limit(NamedTuple):
    toml: str
    evidence: str
    limit: str  # as a violation names it. Empty for a quota.
    tool: str = ""
    per: str = ""

    def caused(self, violation: Violation) -> bool:
        if self.limit:
            return violation.limit == self.limit
        return violation.tool == self.tool and violation.limit.endswith("(conversation)")


def suggestion(profiles: Sequence[Profile], replay_under: Callable[[Settings], Replay]) -> str:
    ordinary, runaway = split_runs([profile for profile in profiles if profile.spent["steps"]])
    looped = sum(profile.looped for profile in runaway)
    opening = (
        f"Drawn from {counted(len(ordinary) + len(runaway), 'run')}: {len(ordinary):,} ordinary, {looped:,} that "
        f"looped and {len(runaway) - looped:,} far longer than the rest. Each limit is about {_MARGIN} times the most "
        "that an ordinary run took. A log does not say what the model would have done after a refusal."
    )
    few = len(ordinary) < FEWEST_RUNS
    blocks = [_comment(opening)]
    if few:
        blocks.append(
            _comment(
                f"There are too few runs to tell: that takes {FEWEST_RUNS} ordinary ones. "
                "Whatever follows is a guess, and is commented out."
            )
        )
    if ordinary:
        budget, rules = list(_budget(ordinary)), [*_loop_rule(runaway), *_quotas(ordinary, runaway)]
        draft = "\n".join(["[budget]", *(limit.toml for limit in [*budget, *rules])])
        families = _families(replay_under(Settings(**tomllib.loads(draft))))

        def written(limit: _Limit, effect: str) -> str:
            return f"{_comment(f'{limit.evidence} {effect}')}\n{textwrap.indent(limit.toml, '# ' * few)}"

        parts = [written(limit, _effect(limit, families) or "No run here would have reached it.") for limit in budget]
        left_out = [key for key in _UNKNOWN if f"budget.{key}" not in {limit.limit for limit in budget}]
        parts += [_comment(f"No {key}: {_UNKNOWN[key]}.") for key in left_out]
        blocks.append("\n".join(["# " * few + "[budget]", *parts]))
        blocks += [written(limit, effect) for limit in rules if (effect := _effect(limit, families))]
    return "\n\n".join(blocks)


def _budget(ordinary: Sequence[Profile]) -> Iterator[_Limit]:
    for key in ("steps", *_UNKNOWN):
        values = [profile.spent[key] for profile in ordinary if key in profile.spent]
        if len(values) >= min(FEWEST_RUNS, len(ordinary)) and 0 < max(values) < 1e15:
            middle, most = (dollars(n) if key == "usd" else f"{n:,.0f} {key}" for n in (median(values), max(values)))
            amount = _round_up(_MARGIN * max(values), least=0.01 if key == "usd" else 1)
            number = f"{amount:.2f}" if key == "usd" else f"{round(amount):_}"
            evidence = f"Half of {counted(len(values), 'ordinary run')} took up to {middle}, and the largest {most}."
            yield _Limit(f"{key} = {number}", evidence, f"budget.{key}")


def _round_up(value: float, least: float) -> float:
    """To two figures."""
    unit = max(10.0 ** (floor(log10(value)) - 1), least)
    return ceil(value / unit) * unit


def _loop_rule(runaway: Sequence[Profile]) -> Iterator[_Limit]:
    if any(profile.looped for profile in runaway):
        usual = {key: getattr(LoopRule(), key) for key in ("repeats", "cycles", "same_error", "same_call")}
        thresholds = [f"{key} = {_MARGIN * (value - 1)}" for key, value in usual.items()]
        evidence = (
            f"No ordinary run made one call with one result {usual['repeats']} times in a row. This refuses a loop's "
            "next call, and the bar then names a loop only at these counts. A tool that polls needs a rule above it."
        )
        yield _Limit("\n".join(["[[loops]]", *thresholds, "block = true"]), evidence, "loop")


def _quotas(ordinary: Sequence[Profile], runaway: Sequence[Profile]) -> list[_Limit]:
    """For each tool, one quota that the runaway runs pass. One on a target says more than one on all its calls."""
    users = Counter(tool for profile in ordinary for tool in profile.calls)
    best = []
    for tool in sorted({tool for profile in runaway for tool in profile.calls} - TODO_TOOLS):
        if users[tool] >= _FEWEST_USERS and tool.isprintable() and tool.strip():
            using = [profile for profile in ordinary if tool in profile.calls]
            best.append(max(_quotas_on(tool, using, runaway), key=_merit))
    return [limit for excess, limit in sorted(best, key=lambda pair: -pair[0])[:_MOST_QUOTAS] if excess]


def _merit(candidate: tuple[int, _Limit]) -> tuple[bool, int]:
    excess, limit = candidate
    return bool(excess and limit.per), excess


def _quotas_on(tool: str, ordinary: list[Profile], runaway: Sequence[Profile]) -> Iterator[tuple[int, _Limit]]:
    total = sum(profile.calls[tool] for profile in ordinary)
    candidates = {"": (max(run.calls[tool] for run in ordinary), [run.calls[tool] for run in runaway])}
    for key in sorted(key for key in ordinary[0].arguments if key[0] == tool and key[1].isidentifier()):
        uses = [profile.arguments[key] for profile in ordinary if key in profile.arguments]
        # A target is in every call and mostly new. An argument with a few fixed values is a mode.
        if sum(use.calls for use in uses) >= total and 2 * sum(use.values for use in uses) > total:
            theirs = [profile.arguments[key].most for profile in runaway if key in profile.arguments]
            candidates[key[1]] = max(use.most for use in uses), theirs
    for per, (most, theirs) in candidates.items():
        limit = _MARGIN * most + 1
        lines = [
            "[[quotas]]",
            f"tool = {_string(escape(tool))}",
            f"limit = {limit}",
            *[f"per = {_string(per)}"] * bool(per),
        ]
        evidence = (
            f"{counted(len(ordinary), 'ordinary run')} called {excerpt(tool, 60)}, none more than "
            f"{counted(most, 'time')}{f' with one {excerpt(per, 60)}' * bool(per)}."
        )
        yield sum(max(calls - limit, 0) for calls in theirs), _Limit("\n".join(lines), evidence, "", tool, per)


def _families(replay: Replay) -> list[list[RunReport]]:
    parents = {run.name: run.parent for run in replay.runs}
    families: dict[str, list[RunReport]] = {}
    for run in replay.runs:
        root = run.name
        while parent := parents.get(root):
            root = parent
        families.setdefault(root, []).append(run)
    return list(families.values())


def _effect(limit: _Limit, families: list[list[RunReport]]) -> str:
    reached = [family for family in families if any(limit.caused(one) for run in family for one in run.violations)]
    if not reached:
        return ""
    calls, tokens, usd = 0, 0.0, 0.0
    ends_runs = limit.limit.startswith("budget")
    for step in (step for family in reached for run in family for step in run.timeline):
        refused = sum(bool(call.violation and limit.caused(call.violation)) for call in step.calls)
        share = float(step.past_budget) if ends_runs else refused / max(len(step.calls), 1)
        calls += len(step.calls) * step.past_budget if ends_runs else refused
        tokens, usd = tokens + share * step.tokens, usd + share * (step.usd or 0)
    runs, saved = counted(len(reached), "run"), spent(calls, round(tokens), usd)
    if ends_runs:
        return f"It would have ended {runs}, and saved {saved}."
    return f"It would have refused calls in {runs}. Those calls and their steps took {saved}."


def _string(text: str) -> str:
    """Of printable text, which JSON and TOML quote alike."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return textwrap.fill(visible(text), 100, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
