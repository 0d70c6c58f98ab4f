"""A replay as one HTML page. It has no script, and its policy forbids any, and any request."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from statusbar.replay.chart import chart, marks
from statusbar.replay.findings import (
    LOOP_NAMES,
    At,
    Cell,
    Figure,
    Section,
    headline,
    ranking,
    sections,
    short_name,
    verdict,
)
from statusbar.replay.markup import Child, Markup, tag
from statusbar.replay.report import CallMade, Replay, RunReport, Step
from statusbar.replay.text import counted, excerpt

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OPEN_ROWS = 6
_MOST_ROWS = 500
_MOST_LINKS = 3
_STEPS_IN_A_BLOCK = 25  # the browser lays out only the blocks in view
_SHORT_TEXT = 160


def render_page(replay: Replay) -> str:
    several = len(replay.runs) > 1
    runs = replay.ranked()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Replay of {replay.source}"),
        tag("style", Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))),
    )
    body = tag(
        "body",
        _index(replay) if several else None,
        (_run(run, short_name(run, replay), f"run{number}") for number, run in enumerate(runs, 1)),
        _notes([*replay.notes, *(f"Not read: {problem}" for problem in replay.unreadable)]),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _index(replay: Replay) -> Markup:
    section = ranking(replay)
    rows = [(tag("a", str(name), href=f"#run{number}"), *rest) for number, (name, *rest) in enumerate(section.rows, 1)]
    return tag("header", tag("h1", section.title), tag("p", section.remark), _table(section, rows, ""))


def _notes(notes: Sequence[str]) -> Child:
    return (tag("p.note", note) for note in notes)


def _run(run: RunReport, name: str, anchor: str) -> Markup:
    rows = [_step(step, anchor) for step in run.timeline]
    marked = sum(bool(marks(step)) for step in run.timeline)
    blocks = (rows[start : start + _STEPS_IN_A_BLOCK] for start in range(0, len(rows), _STEPS_IN_A_BLOCK))
    only_marked = tag("label", tag("input.only-marked", type="checkbox"), f" only the {counted(marked, 'marked step')}")
    return tag(
        "article",
        tag("h1", name, tag("small", run.api, f", {excerpt(run.model, 80)}" if run.model else None)),
        tag("p.headline", headline(run)),
        chart(run, anchor),
        tag("div.findings", (_section(section, anchor) for section in sections(run))),
        _notes(run.notes),
        tag("nav", tag("h2", "Timeline"), only_marked, tag("a", "back to the chart", href=f"#{anchor}")),
        (tag("div.block", block) for block in blocks),
        id=anchor,
    )


def _section(section: Section, anchor: str) -> Markup:
    rest = section.rows[_OPEN_ROWS:_MOST_ROWS]
    left_out = len(section.rows) - _MOST_ROWS
    more = tag(
        "details",
        tag("summary", f"{len(section.rows) - _OPEN_ROWS:,} more"),
        _table(section, rest, anchor),
        f"and {left_out:,} more; --json lists all" if left_out > 0 else None,
    )
    return tag(
        f"section.{section.tone}",
        tag("h2", section.title),
        _table(section, section.rows[:_OPEN_ROWS], anchor),
        more if rest else None,
        tag("p.note", section.remark) if section.remark else None,
    )


def _table(section: Section, rows: Sequence[Sequence[Cell]], anchor: str) -> Markup:
    aligned = [".number" if section.is_numeric(index) else "" for index in range(len(section.columns))]
    heading = tag("tr", (tag(f"th{kind}", name) for name, kind in zip(section.columns, aligned, strict=True)))
    return tag("table", heading, (tag("tr", (_cell(cell, anchor) for cell in row)) for row in rows))


def _cell(cell: Cell, anchor: str) -> Markup:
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
