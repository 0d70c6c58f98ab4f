"""From files to recordings, in whichever format they are. A file that may hold calls never passes as one with none."""

from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

from statusbar.logs.node import Mismatch, Node
from statusbar.replay.files import (
    NotATranscript,
    NotUnderstood,
    Record,
    UnknownFormat,
    Unreadable,
    holds_a_log,
    read_records,
)
from statusbar.replay.histories import read_histories
from statusbar.replay.readers import GLANCE, nearest, read_logs, recognise
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log
from statusbar.replay.readers.signs import (
    UNKNOWN_PART,
    UNKNOWN_ROLE,
    answered_call_in_text,
    call_in_text,
    find_call,
    find_model_turn,
    unread_parts,
)
from statusbar.replay.recordings import Recording, agent_of, from_log, item_of
from statusbar.replay.sessions import Source, with_subagents
from statusbar.replay.shapes import is_unknown
from statusbar.replay.text import counted
from statusbar.turns import Item

_CUT_OFF = "its last line is cut off and may hold a call; check it again once the log is complete"


def read_recordings(file: Path) -> list[Recording]:
    """Raises Unreadable, naming the file and the place."""

    def refuse(error: Unreadable) -> None:
        raise error

    return load(with_subagents(file), None, refuse)


def load(group: list[Source], api: str | None, report: Callable[[Unreadable], None]) -> list[Recording]:
    """The runs of files that belong together. Each file that cannot be read goes to `report`."""
    recordings: list[Recording] = []
    logs: list[tuple[Log, str, str]] = []
    first_logs: dict[Source | None, Log] = {}
    turns: set[str] = set()
    started: set[str] = set()
    for source in group:
        try:
            reader, found, histories = _read(source, api)
        except Unreadable as error:
            report(error)
            continue
        recordings += histories
        for number, log in enumerate(found, 1):
            if source.origin and (copied := log.drop_copied(turns)):
                log.notes.append(f"Left out: {counted(copied, 'step')} copied from {source.origin.path.name}.")
                log.started = [id for id in log.started if id not in started]  # they were counted with that session
            if group[1:]:
                turns.update(reply.identity for reply in log.replies)
                started.update(log.started)
            first_logs.setdefault(source, log)
            if parent := first_logs.get(source.parent):
                log.file = str(source.path)
                parent.subagents.append(log)
            else:
                which = log.trial or (f"run {number}" if found[1:] else "")
                logs.append((log, f"{source.path}, {which}" if which else str(source.path), reader))
    recordings += [from_log(*named) for named in logs]
    understood = []
    for recording in recordings:
        try:
            _check(recording)
            for member in recording.family():
                member.gaps += _doubts(member)
            understood.append(recording)
        except NotUnderstood as error:
            report(error)
    return understood


def _read(source: Source, api: str | None) -> tuple[str, list[Log], list[Recording]]:
    path = source.path
    notes: list[str] = []
    records = _records(source, notes)
    head: list[Record] = list(islice(records, GLANCE))
    if not head:
        raise NotATranscript(f"{path}: the file is empty")
    nodes = [Node(record.value, record.place) for record in head]
    if known := recognise(nodes):
        reader, keys = known
        logs = _logs(path, reader, keys, chain(nodes, (Node(record.value, record.place) for record in records)))
        if not logs:
            # Only a part of the file may have been of that format.
            empty = NotATranscript(f"{path}: a log of {reader.title} with no message in it")
            raise (_unknown(path, nodes) if keys else None) or empty
        logs[-1].notes += notes
        logs[-1].gaps += [_CUT_OFF] if notes else []
        return reader.name, logs, []
    try:
        histories = read_histories(path, head[0], chain(head[1:], records), api)
    except Mismatch as error:
        raise Unreadable(f"{path}, {error}") from error
    except NotUnderstood as error:
        raise NotUnderstood(f"{error}. Not understood; the nearest format is {nearest(nodes)}.") from error
    except NotATranscript as error:
        raise _unknown(path, nodes) or error from None
    histories[-1].notes += notes
    histories[-1].gaps += [_CUT_OFF] if notes else []
    return "", [], histories


def _records(source: Source, notes: list[str]) -> Iterator[Record]:
    for file in source.files:
        for record in read_records(file, notes):
            yield record if file == source.path else record._replace(entry=file.name)


def _logs(path: Path, reader: Reader, keys: tuple[str, ...], nodes: Iterator[Node]) -> list[Log]:
    try:
        return [log for log in read_logs(reader, keys, nodes) if log.entries or log.unread or log.trial]
    except Mismatch as error:
        raise NotUnderstood(f"{path}, {error}. Not understood; the nearest format is {reader.title}.") from error


def _unknown(path: Path, nodes: list[Node]) -> UnknownFormat | None:
    if place := next(filter(None, map(find_call, nodes)), None):
        sign = "this looks like a tool call"
    elif place := next(filter(None, map(find_model_turn, nodes)), None):
        sign = "this looks like a model's turn"
    elif isinstance(nodes[0].value, str) and any(holds_a_log(str(node.value)) for node in nodes):
        place, sign = nodes[0].place, "this looks like a log that was encoded as JSON twice"
    elif nodes[1:] and isinstance(nodes[0].value, dict):
        place, sign = nodes[0].place, "these lines look like a log"
    else:
        return None
    return UnknownFormat(f"{path}, {place}: {sign}. Not understood; the nearest format is {nearest(nodes)}.")


def _check(recording: Recording) -> None:
    """A run in which no call was read must show no sign of one."""
    if recording.api.parent(recording.request) or any(member.has_calls() for member in recording.family()):
        return
    if recording.unread:
        raise NotUnderstood(f"{recording.name}, {recording.unread[0]}. Not understood{_nearest_to(recording)}.")
    messages = [message for message in recording.history() if isinstance(message, dict)]
    for number, item in enumerate(map(recording.api.read, messages), 1):
        if not agent_of(recording.format) and (words := call_in_text(item)):
            raise NotUnderstood(
                f"{recording.name}, message {number}: {words!r} shows that calls are written as text. "
                f"Not understood{_nearest_to(recording)}, with each call in a field of its own."
            )


def _doubts(recording: Recording) -> list[str]:
    """The first place of each kind where the run may have a call beside those that were read."""
    found: dict[str, int] = {}
    history = recording.history()
    items = [item_of(recording.api, message) for message in history]
    for number, (message, (item, following)) in enumerate(
        zip(history, pairwise([*items, Item("other")]), strict=True), 1
    ):
        if not isinstance(message, dict):
            continue
        if item.role == "other" and is_unknown(message):
            found.setdefault(UNKNOWN_ROLE, number)
        if item.role == "model" and any(unread_parts(Node(message, "").first("content", "parts"), bool(item.calls))):
            found.setdefault(UNKNOWN_PART, number)
        if not agent_of(recording.format) and (words := answered_call_in_text(item, following)):
            found.setdefault(f"{words!r} looks like a call that is written as text, which is not counted", number)
    return [f"message {number}: {why}" for why, number in found.items()]


def _nearest_to(recording: Recording) -> str:
    return f"; the nearest format is {recording.format if recording.converted else recording.api.name}"
