"""Many runs as a few tables: where the calls, tokens and money went, and what went wrong."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from statusbar.replay.findings import Cell, Figure, Link, Section, cause, commands, describe, known, money
from statusbar.replay.report import ModelUse, Replay, RunReport, Step
from statusbar.replay.text import counted, dollars, excerpt, share, spent

Links = list[tuple[Link, RunReport]]
_NO_CALL = "(no call)"
_COSTLIEST = 5


@dataclass(slots=True)
class _Sum:
    calls: int = 0
    failed: int = 0
    tokens: float = 0
    usd: float = 0
    runs: set[int] = field(default_factory=set)

    def add(self, link: Link, step: Step) -> None:
        """One call's even share of what its step spent."""
        self.tokens += step.tokens / max(len(step.calls), 1)
        self.usd += (step.usd or 0) / max(len(step.calls), 1)
        self.runs.add(link.number)

    @property
    def spent(self) -> tuple[Cell, Cell]:
        return known(round(self.tokens) or None), money(self.usd or None)


def links_to(replay: Replay, longest_name: int = 200) -> Links:
    """The runs, worst first."""
    source = PurePath(replay.source)

    def label(run: RunReport) -> str:
        path = PurePath(run.name)
        name = str(path.relative_to(source)) if source in path.parents else path.name
        return name if len(name) <= longest_name else f"…{name[1 - longest_name :]}"

    return [(Link(label(run), number), run) for number, run in enumerate(replay.ranked(), 1)]


def summary(replay: Replay) -> list[str]:
    """Sentences, of which the first is a headline."""
    runs = replay.runs
    below = sum(run.parent is not None for run in runs)
    tokens, usd = sum(run.total_tokens or 0 for run in runs), sum(run.usd or 0 for run in runs)
    size = counted(len(runs) - below, "run") + f" with {counted(below, 'subagent')}" * bool(below)
    said = [
        f"{size}, {spent(sum(replay.calls.values()), tokens, usd)}.",
        f"Runs with violations: {sum(bool(run.violations) for run in runs):,}; "
        f"with loops: {sum(bool(run.loops) for run in runs):,}; "
        f"with errors: {sum(bool(run.errors) for run in runs):,}.",
    ]
    if outcomes := replay.outcomes:
        shares = [f"{one.flagged:,} of {counted(one.runs, f'{outcome} run')}" for outcome, one in outcomes.items()]
        said.append(f"By their rewards, {' and '.join(shares)} have violations.")
        if unscored := sum(run.reward is None and run.parent is None for run in runs):
            said.append(f"That leaves out {counted(unscored, 'run')} with no reward.")
    if estimated := sum(any(use.estimated for use in run.usage) for run in runs):
        said.append(f"The tokens of {counted(estimated, 'run')} with no usage are counted from the text.")
    if usd and (unpriced := sum(run.usd is None and run.steps > 0 for run in runs)):
        said.append(f"The money leaves out {counted(unpriced, 'run')} with no known price.")
    if measured := [run.tokens for run in runs if run.tokens]:
        bars, whole = sum(t.bars_sent for t in measured), sum(t.prompt + t.output for t in measured)
        said.append(f"Bars would add {counted(bars, 'token')} ({share(bars, whole)}) over all requests.")
    if bills := [run.money.cached for run in runs if run.money]:
        added, billed = sum(bill.bars for bill in bills), sum(bill.run for bill in bills)
        said.append(
            f"On the {counted(len(bills), 'run')} with a list price, and the prompt cached, "
            f"that is {dollars(added)} on {dollars(billed)} ({share(added, billed)})."
        )
    return said


def overview(replay: Replay, longest_name: int = 200) -> list[Section]:
    """The table of all runs comes first."""
    links = links_to(replay, longest_name)
    tables = (_refusals, _loops, _tools, _commands, _models, _costliest, _unfinished, _errors)
    found = [_ranking("Runs, worst first", links), *(table(links) for table in tables)]
    return [section.without_empty_columns() for section in found if section.rows]


def subagents(replay: Replay, longest_name: int) -> Section:
    links = [(link, run) for link, run in links_to(replay, longest_name) if run.parent is not None]
    return _ranking("Subagents, worst first", links).without_empty_columns()


def _ranking(title: str, links: Links) -> Section:
    rows = [
        (
            link,
            "" if run.reward is None else Figure(f"{run.reward:g}"),
            run.steps,
            sum(run.calls.values()),
            len(run.violations),
            run.calls_in_loops,
            len(run.errors),
            *_cost(run),
        )
        for link, run in links
    ]
    columns = ("run", "reward", "steps", "calls", "over", "looping", "errors", "tokens", "money")
    return Section(title, "", columns, rows, "Over is calls past a limit, and looping is calls inside loops.")


def _cost(run: RunReport) -> tuple[Cell, Cell]:
    return known(run.total_tokens), money(run.usd)


def _refusals(links: Links) -> Section:
    found: dict[tuple[str, str], list[Link]] = {}
    reasons: dict[tuple[str, str], str] = {}
    for link, run in links:
        for violation in run.violations:
            start = "put to a person: " if violation.asks else "" if violation.refused else "only shown: "
            key = violation.tool, cause(violation) if violation.by_rule else violation.limit
            found.setdefault(key, []).append(link)
            reasons.setdefault(key, start + cause(violation))
    rows = [
        (tool, reasons[tool, limit], len(where), len(set(where)), Counter(where).most_common(1)[0][0])
        for (tool, limit), where in sorted(found.items(), key=lambda pair: -len(pair[1]))
    ]
    return Section("Would be refused", "violation", ("tool", "because", "times", "runs", "most in"), rows)


def _loops(links: Links) -> Section:
    looped = sorted(
        ((link, run) for link, run in links if run.loops),
        key=lambda pair: (-(pair[1].usd_in_loops or 0), -(pair[1].tokens_in_loops or 0), -pair[1].calls_in_loops),
    )
    rows = [
        (
            link,
            describe(max(run.loops, key=lambda loop: loop.calls)),
            run.calls_in_loops,
            known(run.tokens_in_loops),
            money(run.usd_in_loops),
        )
        for link, run in looped
    ]
    inside = _total((run.calls_in_loops, run.tokens_in_loops, run.usd_in_loops) for _, run in looped)
    stretches = [run.after_first_loop for _, run in looped if run.after_first_loop]
    after = _total((stretch.calls, stretch.tokens, stretch.usd) for stretch in stretches)
    remark = f"Spent inside loops: {inside}. Spent after a loop began: {after}."
    return Section("Loops", "loop", ("run", "longest loop", "calls", "tokens", "money"), rows, remark)


def _total(parts: Iterable[tuple[int, int | None, float | None]]) -> str:
    listed = list(parts)
    calls, tokens, usd = (sum(part[column] or 0 for part in listed) for column in range(3))
    return spent(int(calls), int(tokens), usd)


def _tools(links: Links) -> Section:
    sums: dict[str, _Sum] = {}
    for link, run in links:
        for tool, count in run.tools.items():
            total = sums.setdefault(tool, _Sum())
            total.calls, total.failed = total.calls + count.calls, total.failed + count.failures
        for step in run.timeline:
            for tool in [call.tool for call in step.calls] or [_NO_CALL] * bool(step.tokens):
                sums.setdefault(tool, _Sum()).add(link, step)
    ranked = sorted(sums.items(), key=lambda pair: (-pair[1].calls, pair[0]))
    rows = [(tool, total.calls, total.failed, len(total.runs), *total.spent) for tool, total in ranked]
    remark = "A step's tokens and money are shared among its calls." * any(total.tokens for total in sums.values())
    return Section("Calls", "", ("tool", "calls", "failed", "runs", "tokens", "money"), rows, remark)


def _commands(links: Links) -> Section:
    return commands(run for _, run in links)


def _models(links: Links) -> Section:
    uses: dict[str, list[ModelUse]] = {}
    for _, run in links:
        for use in run.usage:
            uses.setdefault(use.model, []).append(use)
    tokens = Counter({model: sum(use.input + use.output for use in own) for model, own in uses.items()})
    rows: list[Sequence[Cell]] = []
    for model, total in tokens.most_common():
        own = uses[model]
        logged = [use for use in own if not use.estimated]
        cached = Figure(share(sum(use.cached for use in logged), sum(use.input for use in logged))) if logged else ""
        usd = sum(use.usd or 0 for use in own) or None
        rows.append((excerpt(model, 60) or "(not named)", len(own), total, cached, money(usd)))
    return Section("Models", "", ("model", "runs", "tokens", "cached", "money"), rows)


def _costliest(links: Links) -> Section:
    measured = [(link, run) for link, run in links if run.total_tokens]
    measured.sort(key=lambda pair: (-(pair[1].usd or 0), -(pair[1].total_tokens or 0)))
    rows = [(link, run.steps, *_cost(run)) for link, run in measured[:_COSTLIEST]]
    return Section("Costliest runs", "", ("run", "steps", "tokens", "money"), rows if measured[_COSTLIEST:] else [])


def _unfinished(links: Links) -> Section:
    left = sorted(((link, run) for link, run in links if run.open_todos), key=lambda pair: -len(pair[1].open_todos))
    rows = [
        (link, Figure(f"{len(run.open_todos)}/{len(run.todos)}"), excerpt(run.open_todos[0].content, 120))
        for link, run in left
    ]
    return Section("Lists left unfinished", "", ("run", "open", "first open item"), rows)


def _errors(links: Links) -> Section:
    found: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for link, run in links:
        for error in run.errors:
            found.setdefault((error.tool, error.kind), []).append((link.number, error.message))
    rows = [
        (
            f"{tool}: {kind}",
            len(errors),
            len({number for number, _ in errors}),
            Counter(message for _, message in errors).most_common(1)[0][0],
        )
        for (tool, kind), errors in sorted(found.items(), key=lambda pair: -len(pair[1]))
    ]
    return Section("Commonest errors", "error", ("error", "times", "runs", "commonest message"), rows, sentences=1)
