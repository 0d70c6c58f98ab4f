"""Printing records in the order of their times, as a table or as JSON, however many there are."""

import json
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import typer
from rich.cells import cell_len

from statusbar.commands.records import Record
from statusbar.commands.stored import Verbatim, json_text, padded, quoted
from statusbar.reporting import time_text
from statusbar.tracker.amounts import number_of, text_of

VERSION = 1  # Adding a field or a kind of record does not change the JSON's version.
_WIDEST = 48
_COLUMNS = (
    *("time", "kind", "conversation", "tenant", "tool", "target", "amount", "outcome"),
    *("call", "approval", "by", "reason", "rules"),
)


def fields_of(record: Record) -> dict[str, Any]:
    limits = [
        {"name": id, "target": use.label or None, "amount": number_of(use.amount) if use.valid else None}
        for id, use in record.uses
    ]
    return {
        "time": None if record.time is None else Verbatim(time_text(record.time)),
        "kind": Verbatim(record.kind),
        "conversation": record.conversation,
        "tenant": record.tenant,
        "tool": record.tool or None,
        "call_id": record.call_id or None,
        "target": _target(record) or None,
        "amount": None if record.amount is None else number_of(record.amount),
        "outcome": Verbatim(record.outcome) or None,
        "reason": record.reason or None,
        "approval": Verbatim(record.approval) or None,
        "by": record.by or None,
        "rules": record.rules,
        "limits": limits,
    }


def _target(record: Record) -> str:
    return next((use.label for _, use in record.uses if use.label), "")


def _cells(record: Record) -> list[str]:
    when = "" if record.time is None else time_text(record.time)[:19] + "Z"
    whose = [record.conversation, record.tenant, record.tool, _target(record)]
    amount = "" if record.amount is None else text_of(record.amount)
    call, by, reason = _texts([record.call_id, record.by, record.reason])
    rules = ", ".join(_texts(record.rules))
    return [when, record.kind, *_texts(whose), amount, record.outcome, call, record.approval, by, reason, rules]


def _texts(texts: Iterable[str | None]) -> list[str]:
    return [quoted(text) if text else "" for text in texts]


def print_records(records: Iterable[Record], key: str, *, as_json: bool, none: str, last: int | None = None) -> None:
    """Journals are not in the order of time, so SQLite sorts the lines, in a private file once they outgrow memory."""
    line: Callable[[Record], str] = _json_line if as_json else _table_line
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE lines (time REAL, text TEXT)")
        db.executemany("INSERT INTO lines VALUES (?, ?)", ((record.time, line(record)) for record in records))
        (count,) = db.execute("SELECT count(*) FROM lines").fetchone()
        skipped = max(count - (last or count), 0)

        def lines() -> Iterator[str]:
            query = "SELECT text FROM lines ORDER BY time, rowid LIMIT -1 OFFSET ?"
            return (text for (text,) in db.execute(query, [skipped]))

        if as_json:
            print_json(key, lines())
        elif count:
            _print_table(lambda: map(json.loads, lines()))
        else:
            typer.echo(none)


def _json_line(record: Record) -> str:
    return json_text(fields_of(record))


def _table_line(record: Record) -> str:
    return json.dumps(_cells(record))


def print_json(key: str, items: Iterable[str]) -> None:
    """One object, with each item on a line of its own."""
    sys.stdout.write(f'{{"version": {VERSION}, "{key}": [')
    sys.stdout.writelines(f"{',' if at else ''}\n{item}" for at, item in enumerate(items))
    sys.stdout.write("\n]}\n")


def _print_table(rows: Callable[[], Iterable[list[str]]]) -> None:
    """A column that no row fills is left out."""
    widths = [0] * len(_COLUMNS)
    for row in rows():
        widths = list(map(max, widths, map(cell_len, row)))
    shown = {at: min(max(width, len(_COLUMNS[at])), _WIDEST) for at, width in enumerate(widths) if width}
    for part in ([list(_COLUMNS)], rows()):
        for row in part:
            typer.echo("  ".join([padded(row[at] or "-", width) for at, width in shown.items()]).rstrip())
