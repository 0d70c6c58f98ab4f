"""`statusbar log`: what ran, was refused or waits, and what people did about it."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from statusbar.commands.listing import print_records
from statusbar.commands.logbook import Logbook
from statusbar.commands.records import Record
from statusbar.commands.stored import (
    BarFlag,
    ConfigFlag,
    JsonFlag,
    OnlyConversationFlag,
    OnlyTenantFlag,
    StoreFlag,
    fail,
    opened,
    stored_agent,
)
from statusbar.commands.typed import TypedTarget, is_called
from statusbar.runtime import Runtime

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def log(
    conversation: OnlyConversationFlag = None,
    tenant: OnlyTenantFlag = None,
    target: Annotated[
        str | None, Option(help="List only the records on this target, in any spelling that its rule accepts.")
    ] = None,
    rule: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="List only the records on this rule or quota. Give its name as listed, or its tool's name.",
        ),
    ] = None,
    since: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="List only the records since an age such as 90m, 12h or 7d, or since a time such as "
            "2026-05-01T09:00. A time with no zone is in UTC.",
        ),
    ] = None,
    last: Annotated[int | None, Option(min=1, metavar="N", help="List only the latest N records that match.")] = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the calls in a store, and what people did about them, oldest first.

    The log shows each call that ran, was refused or waits for approval. It also shows each grant, reset, approval,
    rejection and settlement. Calls in a conversation that has no id are not listed.
    """
    with opened(store, config, bar) as runtime:
        start = None if since is None else _time_of(since, runtime.clock())
        stored_agent(runtime, conversation, tenant)
        book = Logbook(runtime, conversation, tenant)
        records: Iterable[Record] = (record for name in book.names() for record in book.records(name))
        if start is not None:
            records = (record for record in records if record.time is not None and record.time >= start)
        records = matching(runtime, records, rule, target)
        print_records(records, "records", as_json=as_json, none="Nothing in the log matches.", last=last)
    if book.faults:
        fail("\n".join(book.faults), 1)


def matching(runtime: Runtime, records: Iterable[Record], rule: str | None, target: str | None) -> Iterator[Record]:
    typed = None if target is None else TypedTarget(runtime, target)
    for record in records:
        if rule is not None and not any(is_called(runtime, id, rule) for id in record.rules):
            continue
        if typed is None or any(typed.is_(id, use.key, use.label) for id, use in record.uses):
            yield record
        elif record.kind == "reset" and not record.uses[0][1].key:
            yield record  # this reset covered every target, including the one that was asked for


def _time_of(text: str, now: float) -> float:
    if found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text.strip()):
        return now - float(found[1]) * _SECONDS[found[2]]
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        fail(f"--since takes an age such as 90m, 12h or 7d, or a time such as 2026-05-01T09:00, not {text!r}.", 2)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
