"""A report as titled tables, which the terminal and the page both show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from statusbar.replay.report import CallError, LoopSeen, RunReport, Violation
from statusbar.replay.text import counted, dollars, excerpt, listed, share

LOOP_NAMES = {
    "repeat": "same call and result",
    "cycle": "cycle",
    "same_error": "same error",
    "same_call": "same call, changing results",
}


class At(NamedTuple):
    """Step numbers, which the page turns into links."""

    steps: Sequence[int]

    def __str__(self) -> str:
        return listed(self.steps, 3)


class Figure(str):
    """A number that is already written out, such as money."""

    __slots__ = ()


class Link(NamedTuple):
    """A run in the overview, which the page turns into a link."""

    label: str
    number: int  # its place in the ranking, from 1

    def __str__(self) -> str:
        return self.label


Cell = str | int | At | Link


def money(usd: float | None) -> Cell:
    return "" if usd is None else Figure(dollars(usd))


def known(number: int | None) -> Cell:
    return "" if number is None else number


class Section(NamedTuple):
    title: str
    tone: str  # "violation", "loop", "error" or ""
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    remark: str = ""
    sentences: int = 0  # how many of the last columns hold long text

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], int | Figure) for row in self.rows)

    def without_empty_columns(self) -> "Section":
        kept = [index for index in range(len(self.columns)) if any(row[index] != "" for row in self.rows)]
        rows = [[row[index] for index in kept] for row in self.rows]
        return self._replace(columns=[self.columns[index] for index in kept], rows=rows)


def headline(run: RunReport) -> str:
    parts = [counted(run.steps, "step"), counted(sum(run.calls.values()), "call")]
    if run.refused:
        parts.append(f"{run.refused:,} more refused in the recording")
    parts += [counted(len(run.violations), "violation"), counted(len(run.loops), "loop")]
    parts.append(counted(len(run.errors), "error"))
    if run.total_tokens and not any(use.estimated for use in run.usage):
        parts += [counted(run.total_tokens, "token"), *([] if run.usd is None else [dollars(run.usd)])]
    if run.reward is not None:
        parts.append(f"reward {run.reward:g} ({run.outcome})")
    return ", ".join(parts)


def about(run: RunReport) -> str:
    """The format and the model."""
    return ", ".join(filter(None, [run.format if run.api == "log" else run.api, excerpt(run.model or "", 80)]))


def sections(run: RunReport) -> list[Section]:
    tools = [(tool, count.calls, count.failures) for tool, count in run.tools.items()]
    found = [
        Section("Calls", "", ("tool", "calls", "failed"), tools),
        commands([run]),
        Section(
            "Targets", "", ("tool", "target", "calls", "failed", "quota"), list(_targets(run))
        ).without_empty_columns(),
        *_violations(run),
        _loops(run),
        _errors(run),
        _todos(run),
        _cost(run),
    ]
    return [section for section in found if section.rows]


def commands(runs: Iterable[RunReport]) -> Section:
    calls = [call for run in runs for step in run.timeline for call in step.calls if not call.refused]
    ran = Counter(name for call in calls for name in call.commands)
    failed = Counter(name for call in calls if call.error for name in call.commands)
    rows = [(name, times, failed[name]) for name, times in ran.most_common()]
    return Section("Commands", "", ("command", "calls", "failed"), rows)


def _targets(run: RunReport) -> Iterator[Sequence[Cell]]:
    uses: dict[tuple[str, str | None], list[str]] = {}
    tools = Counter(use.tool for use in {use.name: use for use in run.quotas}.values())
    for use in run.quotas:
        uses.setdefault((use.tool, use.target), []).append(
            f"{f'{use.name}: ' * (tools[use.tool] > 1)}{use.used}/{use.limit}"
        )
    for (tool, target), readings in uses.items():
        if target is None:
            yield tool, "(in total)", "", "", ", ".join(readings)
    for count in run.targets:
        quota = ", ".join(uses.get((count.tool, count.target), ()))
        yield count.tool, excerpt(count.target, 80) or "(missing)", count.calls, count.failures, quota


def verdict(violation: Violation) -> str:
    what = "would be put to a person" if violation.asks else "would be refused" if violation.refused else "only shown"
    return f"{what}: {violation.reason}"


def cause(violation: Violation) -> str:
    """A rule's reason without the target and the result that it quotes, so that like refusals go together."""
    if not violation.by_rule:
        return violation.reason
    return violation.reason.partition(". Its result was: ")[0].replace(f' "{violation.target}"', "")


def _violations(run: RunReport) -> Iterator[Section]:
    by_limit: dict[tuple[str, str], dict[tuple[str, str], list[int]]] = {}
    reasons: dict[tuple[str, bool], str] = {}  # the first of each limit's, since one on an amount words each anew
    for violation in run.violations:
        reason = reasons.setdefault((violation.limit, bool(violation.tool)), violation.reason)
        title = "Would be refused" if violation.refused else "Past a limit that is only shown"
        title = "Would be put to a person" if violation.asks else title
        calls = by_limit.setdefault((title, cause(violation) if violation.by_rule else reason), {})
        calls.setdefault((violation.tool, violation.target), []).append(violation.step)
    for (title, reason), calls in by_limit.items():
        rows = [
            (tool, excerpt(target, 80), len(steps), At(list(dict.fromkeys(steps))))
            for (tool, target), steps in calls.items()
        ]
        columns = ("tool", "target", "times", "steps")
        yield Section(title, "violation", columns, rows, f"Because {reason}.").without_empty_columns()


def describe(loop: LoopSeen) -> str:
    return f"{', '.join(dict.fromkeys(loop.tools))}: {LOOP_NAMES[loop.kind]}, {loop.count} times"


def _loops(run: RunReport) -> Section:
    rows = [
        (
            describe(loop),
            At([loop.since_step]),
            At([loop.noticed_step]),
            At([loop.until_step]),
            loop.calls,
            known(loop.tokens),
            money(loop.usd),
        )
        for loop in sorted(run.loops, key=lambda loop: -loop.calls)
    ]
    remark = ""
    if after := run.after_first_loop:
        tokens = "" if after.tokens is None else f" and {counted(after.tokens, 'token')}"
        remark = (
            f"The first began at step {after.step}. After it, the run spent {counted(after.calls, 'call')}{tokens}."
        )
    columns = ("loop", "began", "noticed", "ended", "calls", "tokens", "money")
    return Section("Loops", "loop", columns, rows, remark).without_empty_columns()


def _errors(run: RunReport) -> Section:
    alike: dict[tuple[str, str], list[CallError]] = {}
    for error in run.errors:
        alike.setdefault((error.tool, error.kind), []).append(error)
    rows = [
        (
            f"{tool}: {kind}",
            len(errors),
            At(list(dict.fromkeys(error.step for error in errors))),
            errors[-1].message,
            errors[-1].hint,
        )
        for (tool, kind), errors in sorted(alike.items(), key=lambda pair: -len(pair[1]))
    ]
    return Section("Errors", "error", ("error", "times", "steps", "latest message", "hint"), rows, sentences=2)


def _todos(run: RunReport) -> Section:
    changes: list[tuple[int, tuple[int, int]]] = []
    for step in run.timeline:
        if step.todos and (not changes or changes[-1][1] != step.todos):
            changes.append((step.number, step.todos))
    progress = ", ".join(f"{done}/{total} at step {number}" for number, (done, total) in changes[-6:])
    rows = [(todo.status, excerpt(todo.content, 200)) for todo in run.todos]
    return Section("TODO list", "", ("status", "item"), rows, f"Completed: {'…, ' * (len(changes) > 6)}{progress}.")


def _cost(run: RunReport) -> Section:
    rows: list[Sequence[Cell]] = []
    remark = ""
    if tokens := run.tokens:
        whole = tokens.prompt + tokens.output
        rows.append(("tokens, all requests", whole, tokens.bars_sent, Figure(share(tokens.bars_sent, whole))))
        remark = (
            f"The bars hold {counted(tokens.bars_written, 'token')}, and each is sent again with every later request."
        )
        estimated = any(use.estimated for use in run.usage)
        remark += " Computed with o200k_base, on text alone" if estimated else " The run's usage is the log's own"
        if bills := run.money:
            for name, bill in (("money, prompt cached", bills.cached), ("money, no cache", bills.uncached)):
                rows.append((name, *map(Figure, (dollars(bill.run), dollars(bill.bars), share(bill.bars, bill.run)))))
            remark += f", at the list price of {bills.priced_as} ({bills.source})"
    return Section("The bar's own cost", "", ("", "the run", "bars add", "share"), rows, remark + ".")
