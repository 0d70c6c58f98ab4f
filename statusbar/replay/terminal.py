"""A replay in the terminal. Every string goes in as `Text`, so that none of it is read as markup."""

from collections import Counter

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from statusbar.replay.findings import Cell, Section, about, headline, sections
from statusbar.replay.overview import overview, subagents, summary
from statusbar.replay.report import Replay, RunReport
from statusbar.replay.text import counted, excerpt, visible

_MOST_ROWS = 15
_MOST_RUNS_IN_FULL = 3
_TONES = {"": "bold", "violation": "bold magenta", "loop": "bold yellow", "error": "bold red"}


def show(replay: Replay, console: Console, *, in_full: bool) -> None:
    in_full &= sum(run.parent is None for run in replay.runs) <= _MOST_RUNS_IN_FULL
    if in_full and len(replay.runs) > _MOST_RUNS_IN_FULL:
        for run in replay.runs:
            if run.parent is None:
                _show_run(run, console)
        _show_section(subagents(replay, longest_name=max(console.width - 56, 24)), console)
    elif in_full:
        for run in replay.runs:
            _show_run(run, console)
    else:
        console.print(Text(" ".join(summary(replay)) + "\n"))
        for section in overview(replay, longest_name=max(console.width - 56, 24)):
            _show_section(section, console, most=10)
        notes = Counter(note for run in replay.runs for note in run.notes)
        for note, runs in notes.most_common(_MOST_ROWS):
            _show_note(f"{counted(runs, 'run')}: {note}", console)
    unknown = set(replay.not_understood)
    for problem in replay.not_understood[:_MOST_ROWS]:
        console.print(Text(visible(f"Not counted: {problem}"), "yellow"), soft_wrap=True)
    for problem in replay.unchecked:
        console.print(Text(visible(f"Not checked: {problem}"), "yellow"), soft_wrap=True)
    others = [skipped for skipped in replay.skipped if skipped not in unknown]
    for skipped in others[:_MOST_ROWS]:
        _show_note(f"Skipped {skipped.partition('; expected')[0]}", console)
    if len(others) > _MOST_ROWS:
        _show_note(f"Skipped {len(others) - _MOST_ROWS:,} more; --json lists all.", console)
    for note in replay.notes:
        _show_note(note, console)


def _show_run(run: RunReport, console: Console) -> None:
    console.print(Text.assemble((visible(run.name), "bold"), (visible(f"  {about(run)}"), "dim")), soft_wrap=True)
    console.print(Text(headline(run) + "\n"))
    for section in sections(run):
        _show_section(section, console)
    for note in run.notes:
        _show_note(note, console)
    if run.notes:
        console.print()


def _show_section(section: Section, console: Console, most: int = _MOST_ROWS) -> None:
    console.print(Text(section.title, _TONES[section.tone]))
    if section.sentences:
        _show_as_paragraphs(section, console, most)
    else:
        _show_as_table(section, console, most)
    if len(section.rows) > most:
        console.print(Text(f"  and {len(section.rows) - most:,} more; --json lists all", "dim"))
    if section.remark:
        console.print(Padding.indent(Text(visible(section.remark)), 2))
    console.print()


def _show_as_table(section: Section, console: Console, most: int) -> None:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for index, column in enumerate(section.columns):
        numeric = section.is_numeric(index)
        table.add_column(column, justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
    for row in section.rows[:most]:
        table.add_row(*(Text(_text(cell)) for cell in row))
    console.print(Padding.indent(table, 2))


def _show_as_paragraphs(section: Section, console: Console, most: int) -> None:
    """Sentences side by side are hard to read in 80 columns."""
    short = len(section.columns) - section.sentences
    for row in section.rows[:most]:
        subject, *labelled = [
            ((f"{name} ", "dim"), _text(cell)) for name, cell in zip(section.columns, row, strict=True)
        ]
        figures = [Text.assemble(*pair) for pair in labelled[: short - 1]]
        console.print(Padding.indent(Text("  ").join([Text(subject[1], "bold"), *figures]), 2))
        for name, cell in zip(section.columns[short:], row[short:], strict=True):
            console.print(Padding.indent(Text.assemble((f"{name}: ", "dim"), _text(cell)), 4))


def _text(cell: Cell) -> str:
    return f"{cell:,}" if isinstance(cell, int) else visible(excerpt(str(cell), 300))


def _show_note(note: str, console: Console) -> None:
    console.print(Text(visible(note), "dim"), soft_wrap=True)
