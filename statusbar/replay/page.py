"""A replay as one HTML page. It has no script, and its policy forbids any, and any request."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from statusbar.replay.chart import chart, marks
from statusbar.replay.findings import (
    LOOP_NAMES,
    At,
    Cell,
    Figure,
    Link,
    Section,
    about,
    headline,
    sections,
    verdict,
)
from statusbar.replay.markup import Child, Markup, tag
from statusbar.replay.overview import links_to, overview, summary
from statusbar.replay.report import CallMade, Replay, RunReport, Step
from statusbar.replay.text import counted

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OPEN_ROWS = 6
_OPEN_RUNS = 25
_MOST_ROWS = 500
_MOST_STEPS = 10_000  # once the page holds these, further runs show their findings alone
_MOST_LINKS = 3
_STEPS_IN_A_BLOCK = 25  # the browser lays out only the blocks in view
_SHORT_TEXT = 160


def render_page(replay: Replay) -> str:
    links = links_to(replay)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Replay of {replay.source}"),
        tag("style", Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))),
    )
    problems = dict.fromkeys([*replay.not_understood, *replay.unreadable])
    body = tag(
        "body",
        (tag("p.flag.loop", tag("b", "not counted"), problem) for problem in problems),
        (tag("p.flag.loop", tag("b", "not checked"), problem) for problem in replay.unchecked),
        _overview(replay) if links[1:] else None,
        _runs(links),
        _notes(replay.notes),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _overview(replay: Replay) -> Markup:
    first, *rest = summary(replay)
    runs, *others = overview(replay)
    tasks = [run.task for run in replay.ranked()]
    rows = [(name, task, *figures) for task, (name, *figures) in zip(tasks, runs.rows, strict=True)]
    runs = runs._replace(columns=(runs.columns[0], "task", *runs.columns[1:]), rows=rows)
    return tag(
        "header",
        tag("h1", replay.source),
        tag("p.headline", first),
        tag("p.note", " ".join(rest)),
        tag("div.findings", (_section(section, "") for section in others)),
        _section(runs, "", open_rows=_OPEN_RUNS, most=len(runs.rows)),
        id="runs",
    )


def _notes(notes: Sequence[str]) -> Child:
    return (tag("p.note", note) for note in notes)


def _runs(links: list[tuple[Link, RunReport]]) -> Iterator[Markup]:
    named = {run.name: link for link, run in links}
    below: dict[str | None, list[Link]] = {}
    for link, run in links:
        below.setdefault(run.parent, []).append(link)
    steps = 0
    for link, run in links:
        ways = [tag("a", "all runs", href="#runs")] if links[1:] else []
        ways += [_link(named[run.parent], "started by ")] if run.parent in named else []
        ways += [_link(subagent, "subagent ") for subagent in below.get(run.name, ())]
        yield _run(run, link, ways, with_timeline=steps < _MOST_STEPS)
        steps += len(run.timeline)


def _link(link: Link, before: str = "") -> Markup:
    return tag("a", before, link.label, href=f"#run{link.number}")


def _run(run: RunReport, link: Link, ways: list[Markup], with_timeline: bool) -> Markup:
    anchor = f"run{link.number}"
    left_out = "The steps of the calmer runs are left out, to keep this page small. Replay this file alone to see them."
    return tag(
        "article",
        tag("p.ways", ways) if ways else None,
        tag("h1", link.label, tag("small", about(run))),
        tag("p.headline", headline(run)),
        chart(run, anchor) if with_timeline else None,
        tag("div.findings", (_section(section, anchor if with_timeline else "") for section in sections(run))),
        _notes(run.notes),
        _timeline(run, anchor) if with_timeline else _notes([left_out]),
        id=anchor,
    )


def _timeline(run: RunReport, anchor: str) -> Iterator[Markup]:
    rows = [_step(step, anchor) for step in run.timeline]
    marked = sum(bool(marks(step)) for step in run.timeline)
    only_marked = tag("label", tag("input.only-marked", type="checkbox"), f" only the {counted(marked, 'marked step')}")
    yield tag("nav", tag("h2", "Timeline"), only_marked, tag("a", "back to the chart", href=f"#{anchor}"))
    for start in range(0, len(rows), _STEPS_IN_A_BLOCK):
        yield tag("div.block", rows[start : start + _STEPS_IN_A_BLOCK])


def _section(section: Section, anchor: str, open_rows: int = _OPEN_ROWS, most: int = _MOST_ROWS) -> Markup:
    rest = section.rows[open_rows:most]
    left_out = len(section.rows) - most
    more = tag(
        "details",
        tag("summary", f"{len(section.rows) - open_rows:,} more"),
        _table(section, rest, anchor),
        f"and {left_out:,} more; --json lists all" if left_out > 0 else None,
    )
    return tag(
        f"section.{section.tone}",
        tag("h2", section.title),
        _table(section, section.rows[:open_rows], anchor),
        more if rest else None,
        tag("p.note", section.remark) if section.remark else None,
    )


def _table(section: Section, rows: Sequence[Sequence[Cell]], anchor: str) -> Markup:
    aligned = [".number" if section.is_numeric(index) else "" for index in range(len(section.columns))]
    heading = tag("tr", (tag(f"th{kind}", name) for name, kind in zip(section.columns, aligned, strict=True)))
    table = "table.sentences" if section.sentences else "table"
    return tag(table, heading, (tag("tr", (_cell(cell, anchor) for cell in row)) for row in rows))


def _cell(cell: Cell, anchor: str) -> Markup:
    if isinstance(cell, Link):
        return tag("td.run", _link(cell))
    if isinstance(cell, At) and not anchor:
        return tag("td.steps", str(cell))
    if isinstance(cell, At):
        links = [
            (", " if index else None, tag("a", str(number), href=f"#{anchor}-{number}"))
            for index, number in enumerate(cell.steps[:_MOST_LINKS])
        ]
        return tag("td.steps", links, ", …" if len(cell.steps) > _MOST_LINKS else None)
    if isinstance(cell, int):
        cell = Figure(f"{cell:,}")
    return tag("td.number" if isinstance(cell, Figure) else "td", cell)


def _step(step: Step, anchor: str) -> Markup:
    found = marks(step)
    place = {"id": f"{anchor}-{step.number}"} if step.model else {}
    number = tag("a", f"{step.number}", href=f"#{place['id']}") if step.model else None
    return tag(
        ".".join(["div.step", *found, "marked" if found else ""]),
        tag("div.count", number),
        tag("div.events", _events(step)),
        tag("div", _bars(step)),
        **place,
    )


def _events(step: Step) -> Iterator[Child]:
    if step.said:
        yield _text("said", step.said)
    yield map(_call, step.calls)
    for error in step.late_errors:
        yield tag("p.flag.error", tag("b", error.kind), f"an earlier call to {error.tool}: {error.hint}")
    if step.loop:
        yield tag("p.flag.loop", tag("b", "loop"), LOOP_NAMES[step.loop])
    if step.past_budget:
        yield tag("p.flag.violation", tag("b", "budget"), "the run would have ended before this step")
    if step.todos:
        yield tag("p.flag", tag("b", "todo"), f"{step.todos[0]}/{step.todos[1]} completed")
    if step.user:
        yield _text("user", step.user)


def _call(call: CallMade) -> Iterator[Child]:
    yield _text("call", f"{call.tool} {call.arguments}")
    yield tag("p.note", "no result") if call.result is None else _text("result", call.result)
    if call.refused:
        yield tag("p.flag", tag("b", "refused"), "in the recording, so not counted")
    if call.error:
        yield tag("p.flag.error", tag("b", call.error.kind), call.error.hint)
    if call.violation:
        yield tag("p.flag.violation", tag("b", "limit"), verdict(call.violation))


def _text(kind: str, text: str) -> Markup:
    if len(text) <= _SHORT_TEXT and text.count("\n") < 3:
        return tag(f"pre.{kind}", text)
    return tag(f"details.{kind}", tag("summary", " ".join(text[:_SHORT_TEXT].split())), tag("pre", text))


def _bars(step: Step) -> Iterator[Child]:
    if step.bar:
        size = {} if step.bar_tokens is None else {"data_size": counted(step.bar_tokens, "token")}
        yield tag("pre.bar", step.bar, **size)
    if step.recorded_bar and step.recorded_bar != step.bar:
        yield tag("details", tag("summary", "the recording had another bar"), tag("pre.recorded", step.recorded_bar))
