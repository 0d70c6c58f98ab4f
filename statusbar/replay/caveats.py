"""Where the given settings and the logs do not meet, so that a report with no violations would mislead."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from statusbar.replay.guarded import guards_anything
from statusbar.replay.report import RunReport
from statusbar.replay.shapes import near_miss
from statusbar.replay.text import counted
from statusbar.settings import Settings
from statusbar.tracker.limits import Limits


def has_limits(settings: Settings) -> bool:
    return guards_anything(settings) or settings.max_steps is not None


def caveats(settings: Settings, runs: Sequence[RunReport], *, tenants: bool) -> Iterator[str]:
    """`tenants` says whether every run with times names one."""
    scopes = {quota.scope for quota in settings.quotas}
    untimed = sum(run.seconds is None for run in runs)
    if not has_limits(settings):
        yield "No limit is set. --suggest draws some from a folder of runs, and --config shows what they would refuse."
    if settings.mode == "observe":
        yield "The settings only observe. This is what enforcing them would have done."
    if untimed and any(quota.window for quota in settings.quotas):
        yield f"With no times, {counted(untimed, 'run')} had to be taken to fall within one window of a quota."
    if untimed and scopes - {"conversation"}:
        yield f"With no times, {counted(untimed, 'run')} had to start shared and tenant quotas at zero."
    if "tenant" in scopes and not tenants:
        yield "A run that names no tenant is taken to be a tenant of its own."
    shares = untimed < len(runs) > 1 and scopes - {"conversation"}
    if (settings.quotas or settings.budget) and (shares or any(run.parent for run in runs)):
        yield "A run's bars and targets show its own use alone. Refusals count all who share a limit."
    if settings.rows:
        yield "The bars leave out your own rows, whose past values are unknown."


def unchecked(settings: Settings, runs: Sequence[RunReport]) -> Iterator[str]:
    if (budget := settings.budget) is None:
        return
    working = [run for run in runs if run.steps]
    parts = (
        (budget.tokens, "tokens", "no usage, and no count of tokens", [run for run in working if not run.usage]),
        (budget.usd, "usd", "no cost; --model can name a price", [run for run in working if run.usd is None]),
        (budget.seconds, "seconds", "no times", [run for run in working if run.seconds is None]),
    )
    for limit, name, lack, blind in parts:
        if limit and blind:
            yield f"the budget of {name}, in {counted(len(blind), 'run')} such as {blind[0].name}: {lack}"


def misspelt_tools(settings: Settings, called: Collection[str]) -> Iterator[str]:
    """Such a quota limits nothing, and a report with no violations would hide that."""
    by_lower_case = {tool.lower(): tool for tool in called}
    for name in dict.fromkeys(tool for limit in Limits(settings.quotas, {}).values() for tool in limit.tools):
        meant = by_lower_case.get(near_miss(name, tuple(by_lower_case)) or name.lower())
        if meant and not any(fnmatchcase(tool, name) for tool in called):
            yield f"No call matches the quota on {name!r}; did you mean {meant!r}?"
