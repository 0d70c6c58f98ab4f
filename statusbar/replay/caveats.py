"""Notes on where the logs cannot test the settings. Without them, a report with no violations could mislead."""

from collections.abc import Collection, Iterator, Sequence

from statusbar import Condition, Prerequisite
from statusbar.agents import EDIT, SHELL, Workplace, working_in
from statusbar.replay.guarded import guards_anything, holds_finishing, reaches, ruled_tools
from statusbar.replay.recordings import agent_of
from statusbar.replay.report import RunReport
from statusbar.replay.shapes import near_miss
from statusbar.replay.text import counted
from statusbar.settings import Settings
from statusbar.tracker.limits import Limits, covers


def has_limits(settings: Settings) -> bool:
    return guards_anything(settings) or settings.max_steps is not None


def caveats(settings: Settings, runs: Sequence[RunReport], *, tenants: bool) -> Iterator[str]:
    """`tenants` says whether every run with times names one."""
    scopes = {scope for scope, _ in reaches(settings)}
    untimed = sum(run.seconds is None for run in runs)
    if not has_limits(settings):
        yield "No limit is set. --suggest draws some from a folder of runs, and --config shows what they would refuse."
    if settings.mode == "observe":
        yield "The settings only observe. This is what enforcing them would have done."
    noun, plural = ("rule or quota", "rules and quotas") if settings.rules else ("quota", "quotas")
    if untimed and any(window for _, window in reaches(settings)):
        yield f"With no times, {counted(untimed, 'run')} had to be taken to fall within one window of a {noun}."
    if untimed and scopes - {"conversation"}:
        yield f"With no times, {counted(untimed, 'run')} had to start shared and tenant {plural} at zero."
    if "tenant" in scopes and not tenants:
        yield "A run that names no tenant is taken to be a tenant of its own."
    shares = untimed < len(runs) > 1 and scopes - {"conversation"}
    if (settings.quotas or settings.rules or settings.budget) and (shares or any(run.parent for run in runs)):
        yield "A run's bars and targets show its own use alone. Refusals count all who share a limit."
    if any(isinstance(rule, Condition) and callable(rule.check) for rule in settings.rules):
        yield "A condition's function is called now, so any clock or data that it reads is today's and not the log's."
    if settings.rows:
        yield "The bars leave out your own rows, whose past values are unknown."


def unchecked(settings: Settings, runs: Sequence[RunReport]) -> Iterator[str]:
    working = [run for run in runs if run.steps]
    untimed = [run for run in working if run.seconds is None]
    for rule in settings.rules if untimed else ():
        if isinstance(rule, Prerequisite) and rule.within:
            where = f"{counted(len(untimed), 'run')} such as {untimed[0].name}"
            yield f"`within` of the rule {rule.title!r}, in {where}: no times, so no result was taken to be too old"
    if settings.mode == "show" and holds_finishing(settings):
        yield 'the rule on "(finish)": with mode = "show" it sends no model back, so use "observe" to try it'
    if SHELL in (named := _named_tools(settings)):
        others = (run for run in working if not agent_of(run.format))
        shells = {call.tool for run in others for step in run.timeline for call in step.calls if call.commands}
        for tool in sorted(tool for tool in shells if not any(covers(name, tool) for name in named)):
            yield f'the commands of {tool!r}: "{SHELL}" covers only the tools of known agents, so name this tool too'
    if (budget := settings.budget) is None:
        return
    parts = (
        (budget.tokens, "tokens", "no usage, and no count of tokens", [run for run in working if not run.usage]),
        (budget.usd, "usd", "no cost; --model can name a price", [run for run in working if run.usd is None]),
        (budget.seconds, "seconds", "no times", untimed),
    )
    for limit, name, lack, blind in parts:
        if limit and blind:
            yield f"the budget of {name}, in {counted(len(blind), 'run')} such as {blind[0].name}: {lack}"


def _named_tools(settings: Settings) -> dict[str, str]:
    """Each tool that the settings name, with the word "rule" or "quota"."""
    nouns = dict.fromkeys(ruled_tools(settings), "rule")
    return nouns | {tool: "quota" for limit in Limits(settings.quotas, {}).values() for tool in limit.tools}


def misspelt_tools(settings: Settings, called: Collection[str], places: Collection[Workplace]) -> Iterator[str]:
    """Point out a quota or rule whose tool seems misspelt. It limits nothing, which a clean report would hide."""
    by_lower_case = {tool.lower(): tool for tool in called}
    nouns = _named_tools(settings)
    understood = set()
    for place in places:
        with working_in(place):
            understood |= {name for name in nouns if any(covers(name, tool) for tool in called)}
    for name, noun in nouns.items():
        meant = by_lower_case.get(near_miss(name, tuple(by_lower_case)) or name.lower())
        if meant and name not in (SHELL, EDIT) and name not in understood:
            yield f"No call matches the {noun} on {name!r}; did you mean {meant!r}?"
