"""Finding the runs in a file: a message list, request bodies, or a harness trace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from statusbar.apis import api_named
from statusbar.apis.base import Api, Json
from statusbar.ledger.history import Unseen, read_message
from statusbar.replay.files import NotATranscript, Record, Unreadable, read_records
from statusbar.replay.shapes import HISTORY_KEYS, detect_api, expected, is_message, near_miss, slips
from statusbar.tracker.digests import canonical, digest

_TRACE_FORMAT = "statusbar-agent-trace"
_TRACE_VERSION = 1
_TRACE_RECORDS = ("run", "message", "step", "outcome")
_KEYS = {"messages": "openai_chat", "input": "openai_responses", "contents": "gemini"}
_WANTED = "expected a list of messages, a request body with 'messages', 'input' or 'contents', or a harness trace"


@dataclass(slots=True)
class Recording:
    name: str
    api: Api
    request: Json  # the run's last request, which holds all of its history
    line: int = 1
    sent_bars: dict[int, str] = field(default_factory=dict)  # a trace's, by the index of the message that carried each

    @property
    def model(self) -> str | None:
        model = self.request.get("model")
        return model if isinstance(model, str) and model else None

    def history(self) -> list[Any]:
        parent = self.api.parent(self.request)
        return [*([Unseen(parent)] if parent else []), *self.api.messages(self.request)]


def read_recordings(path: Path, api: str | None = None) -> list[Recording]:
    """Raises Unreadable, naming the file and the place. `api` overrides detection."""
    reader, records = _Reader(path, api), read_records(path)
    first = next(records, None)
    if first is None:
        raise NotATranscript(f"{path}: the file is empty")
    records = chain([first], records)
    if _starts_a_trace(first.value):
        runs = list(reader.trace(records))
    elif isinstance(first.value, list) and first.value and _starts_a_trace(first.value[0]):
        runs = list(reader.trace(_unpacked(records)))
    elif is_message(first.value):
        runs = [reader.message_lines(list(records), {})]
    else:
        runs = _longest_of_each(reader.requests(records))
    if len(runs) == 1:
        return runs
    return [replace(run, name=f"{path}, run {number} (line {run.line})") for number, run in enumerate(runs, 1)]


def _starts_a_trace(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") == _TRACE_FORMAT


def _unpacked(records: Iterable[Record]) -> Iterator[Record]:
    """For a trace whose lines were gathered into a JSON list."""
    for value, line, _ in records:
        for index, entry in enumerate(value if isinstance(value, list) else [value]):
            yield Record(entry, line, f"[{index}]")


class _Reader:
    def __init__(self, path: Path, api: str | None) -> None:
        self._path = path
        self._api = api

    def message_lines(self, records: list[Record], envelope: Json) -> Recording:
        places = (f", {record.place}: message" for record in records)
        return self._recording(envelope, [record.value for record in records], places, "openai_chat")

    def trace(self, records: Iterable[Record]) -> Iterator[Recording]:
        runs: list[tuple[Record, list[Record], dict[int, str]]] = []
        for record in records:
            value, where = record.value, f"{self._path}, {record.place}"
            kind = value.get("type") if isinstance(value, dict) else None
            if not isinstance(kind, str) or not (runs or kind == "run"):
                raise Unreadable(f"{where}: expected a trace record, with a 'type' such as 'run' or 'message'")
            # A later release may add kinds of record, but one that holds a message must not be passed over.
            meant = "message" if is_message(value.get("message")) else near_miss(kind, _TRACE_RECORDS)
            if meant and meant != kind:
                raise Unreadable(f"{where}: unknown record type {kind!r}; did you mean {meant!r}?")
            if kind == "run":
                if type(value.get("version")) is not int:
                    raise Unreadable(f"{where}: version: {expected('a number', value.get('version'))}")
                if value["version"] != _TRACE_VERSION:
                    raise Unreadable(
                        f"{where}: this release reads version {_TRACE_VERSION} traces, "
                        f"not {value.get('version')!r}; upgrade agent-statusbar"
                    )
                runs.append((record, [], {}))
            _, messages, bars = runs[-1]
            if kind == "message":
                messages.append(record._replace(value=value.get("message")))
            elif kind == "step" and isinstance(value.get("bar"), str):
                bars[len(messages) - 1] = value["bar"]
        for header, messages, bars in runs:
            run = self.message_lines(messages, {"model": header.value.get("model")})
            yield replace(run, line=header.line, sent_bars=bars)

    def requests(self, records: Iterable[Record]) -> Iterator[Recording]:
        problem: type[Unreadable] = NotATranscript  # until one request has been read
        for value, line, _ in records:
            at = f", line {line}: " if line > 1 or problem is Unreadable else ": "
            several = isinstance(value, list) and value and _history_key(_body(value[0]))
            for index, entry in enumerate(value if several else [value]):
                yield replace(self._request(_body(entry), f"{at}[{index}]." if several else at, problem), line=line)
                problem = Unreadable

    def _request(self, body: Any, at: str, problem: type[Unreadable]) -> Recording:
        if isinstance(body, list) and any(map(is_message, body)):
            return self._recording({}, body, (f"{at}[{index}]" for index in range(len(body))), "openai_chat")
        key = _history_key(body)
        if key is None:
            for other, value in body.items() if isinstance(body, dict) else ():
                if isinstance(value, list) and value and (is_message(value[0]) or near_miss(other, tuple(_KEYS))):
                    meant = near_miss(other, tuple(_KEYS)) or "messages"
                    kind = Unreadable if is_message(value[0]) else problem
                    raise kind(f"{self._path}{at}unknown key {other!r}; did you mean {meant!r}?")
            raise problem(f"{self._path}{at}not a transcript; {_WANTED}")
        history = body[key]
        usual = "anthropic" if key == "messages" and ("system" in body or "thread" in body) else _KEYS[key]
        if key != "messages" and "model" in body and isinstance(history, str):
            history = [api_named(usual).user_message(history)]
        elif key == "contents" and is_message(history):
            history = [history]
        if not isinstance(history, list):
            raise problem(f"{self._path}{at}{key}: {expected('a list of messages', history)}")
        if history and not any(map(is_message, history)):
            _, why = next(slips(history[0], "openai_chat"))
            raise problem(f"{self._path}{at}{key}[0]: {why}")
        envelope = {name: value for name, value in body.items() if name != key}
        return self._recording(envelope, history, (f"{at}{key}[{index}]" for index in range(len(history))), usual)

    def _recording(self, envelope: Json, messages: list[Any], places: Iterable[str], usual: str) -> Recording:
        api = self._api or detect_api(messages) or usual
        for message, place in zip(messages, places, strict=True):
            for inside, why in slips(message, api):
                raise Unreadable(f"{self._path}{place}{inside}: {why}")
        return Recording(str(self._path), api_named(api), {**envelope, HISTORY_KEYS[api]: messages})


def _history_key(body: Any) -> str | None:
    return next((key for key in _KEYS if key in body), None) if isinstance(body, dict) else None


def _body(entry: Any) -> Any:
    """Request logs and batch files keep the body under a key."""
    if isinstance(entry, dict) and not _history_key(entry):
        return next((entry[key] for key in ("request", "body") if _history_key(entry.get(key))), entry)
    return entry


def _longest_of_each(requests: Iterator[Recording]) -> list[Recording]:
    """A request that extends an earlier one takes its place, even with other conversations' lines between them."""
    first, second = next(requests), next(requests, None)
    if second is None:
        return [first]
    runs: list[Recording] = []
    ending_in: dict[str, int] = {}
    for request in chain([first, second], requests):
        prefixes = _prefix_digests(request)
        known = next((prefix for prefix in reversed(prefixes) if prefix in ending_in), None)
        if known is None:
            ending_in[prefixes[-1]] = len(runs)
            runs.append(request)
        else:
            index = ending_in[prefixes[-1]] = ending_in.pop(known)
            runs[index] = replace(request, line=runs[index].line)
    return runs


def _prefix_digests(request: Recording) -> list[str]:
    """Of items, not messages, since bars and cache markers come and go between requests."""
    digests = [""]
    for message in request.history():
        item, _ = read_message(request.api, message)
        if item.role != "bar":
            digests.append(digest(digests[-1] + canonical(item)))
    return digests
