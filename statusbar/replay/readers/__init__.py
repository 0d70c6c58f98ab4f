"""One module for each format of log. A reader tells what a log says, and holds no rule about what that means."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from statusbar.logs.node import Node
from statusbar.replay.readers import (
    atif,
    claude_code,
    codex,
    codex_exec,
    gemini_cli,
    gemini_stream,
    langchain,
    mini_swe_agent,
    opencode,
    openhands,
    opentelemetry,
    proxy,
    pydantic_ai,
    swe_agent,
    tau,
    tau2,
)
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log

_MODULES = (
    proxy,
    tau,
    tau2,
    atif,
    claude_code,
    codex,
    codex_exec,
    gemini_cli,
    gemini_stream,
    opencode,
    openhands,
    swe_agent,
    mini_swe_agent,
    langchain,
    pydantic_ai,
    opentelemetry,
)
READERS: tuple[Reader, ...] = tuple(module.READER for module in _MODULES)
GLANCE = 50  # how many of the first records tell the format
_DEEPEST_WRAPPER = 3
_MESSAGE_KEYS = "role content messages tool_calls tool_call_id"


def recognise(head: Sequence[Node]) -> tuple[Reader, tuple[str, ...]] | None:
    """The reader for a file that begins with these values, and the keys under which each value keeps its records."""
    level: list[tuple[tuple[str, ...], Sequence[Node]]] = [((), head)]
    for _ in range(_DEEPEST_WRAPPER + 1):
        for keys, values in level:
            objects = (record for record in islice(_records(values), GLANCE) if isinstance(record.value, dict))
            if found := next((reader for record in objects for reader in READERS if reader.recognises(record)), None):
                return found, keys
        holders = ((keys, record) for keys, values in level for record in islice(_records(values), 1))
        level = [
            ((*keys, key), [holder[key]])
            for keys, holder in holders
            if isinstance(holder.value, dict) and "role" not in holder
            for key in islice(holder.fields, GLANCE)
            if isinstance(holder.fields[key], dict | list)
        ]
    return None


def read_logs(reader: Reader, keys: tuple[str, ...], values: Iterable[Node]) -> list[Log]:
    """Raises Mismatch."""
    values = iter(values)
    first = next(values)
    parts: Iterable[Iterable[Node]] = [chain([first], values)]
    if keys:
        parts = _under(keys, _records(chain([first], values)))
    elif isinstance(first.value, list):
        parts = ([value] for value in chain([first], values))
    if reader is opentelemetry.READER:  # an exporter cuts a trace wherever its batch is full
        parts = [chain.from_iterable(parts)]
    return _last_saves([log for part in parts for log in reader.read(_records(part))])


def nearest(head: Sequence[Node]) -> str:
    """The title of the format with which a file shares the most keys."""
    level, keys = list(head), set[str]()
    for _ in range(_DEEPEST_WRAPPER + 2):
        objects = [record for record in islice(_records(level), 4 * GLANCE) if isinstance(record.value, dict)]
        keys.update(key for record in objects for key in record.fields)
        level = [
            record[key] for record in objects for key in record.fields if isinstance(record.fields[key], dict | list)
        ]
    formats = [("a list of messages", _MESSAGE_KEYS), *((reader.title, reader.keys) for reader in READERS)]
    return max(formats, key=lambda format: len(keys.intersection(format[1].split())))[0]


def _records(values: Iterable[Node]) -> Iterator[Node]:
    for value in values:
        yield from _records(value) if isinstance(value.value, list) else [value]


def _under(keys: tuple[str, ...], holders: Iterable[Node]) -> Iterator[list[Node]]:
    for holder in holders:
        if keys[0] not in holder:
            raise holder[keys[0]].wrong("the records that the first entry has here")
        if keys[1:]:
            yield from _under(keys[1:], _records([holder[keys[0]]]))
        elif holder[keys[0]]:
            yield [holder[keys[0]]]


def _last_saves(logs: list[Log]) -> list[Log]:
    """A program that saves its whole history after each turn leaves every earlier save in the file too."""
    if len(logs) == 1:
        return logs
    kept: list[tuple[Log, list[str]]] = []
    beginning_with: dict[tuple[str, str], int] = {}
    for log in logs:
        turns = [reply.identity for reply in log.replies if not log.trial and any(call.id for call in reply.calls)]
        index = beginning_with.get((log.label, turns[0])) if turns else None
        if index is not None and turns[: len(kept[index][1])] == kept[index][1]:
            kept[index] = log, turns
            continue
        if turns:
            beginning_with[log.label, turns[0]] = len(kept)
        kept.append((log, turns))
    return [log for log, _ in kept]
