"""Runs in the APIs' own forms: a list of messages, requests with or without their responses, or a harness trace."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.apis.openai_responses.messages import is_item
from statusbar.logs.node import Node, expected
from statusbar.replay.exchanges import Exchange, api_of_response, join_exchanges, response_in
from statusbar.replay.files import NotATranscript, NotUnderstood, Record, Unreadable
from statusbar.replay.readers.log import Usage
from statusbar.replay.readers.signs import UNKNOWN_PART, find_call, unread_parts
from statusbar.replay.recordings import Recording
from statusbar.replay.shapes import FOREIGN_CALL, HISTORY_KEYS, detect_api, is_message, near_miss, slips

_TRACE_FORMAT = "statusbar-agent-trace"
_TRACE_VERSION = 1
_TRACE_RECORDS = ("run", "message", "step", "outcome")
_KEYS = {"messages": "openai_chat", "input": "openai_responses", "contents": "gemini"}
_WANTED = "expected an agent's log, a list of messages, or a request body with 'messages', 'input' or 'contents'"
_TOOL_LISTS = ("tools", "functions")
_NOT_THE_MODELS = ("system", "developer", "user", "tool", "function")


def read_histories(path: Path, first: Record, rest: Iterable[Record], api: str | None) -> list[Recording]:
    """Raises Unreadable, naming the file and the place. `api` overrides detection."""
    reader, records = _Reader(path, api), chain([first], rest)
    if _starts_a_trace(first.value):
        runs = list(reader.trace(records))
    elif isinstance(first.value, list) and first.value and _starts_a_trace(first.value[0]):
        runs = list(reader.trace(_unpacked(records)))
    elif is_message(first.value) and not api_of_response(first.value):
        runs = [reader.message_lines(list(records), {})]
    else:
        runs = join_exchanges(reader.exchanges(records))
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
        runs: list[tuple[Record, list[Record], list[tuple[int, Node]]]] = []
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
                runs.append((record, [], []))
            _, messages, steps = runs[-1]
            if kind == "message":
                messages.append(record._replace(value=value.get("message")))
            elif kind == "step":
                steps.append((len(messages), Node(value, record.place)))
        for header, messages, steps in runs:
            run = self.message_lines(messages, {"model": header.value.get("model")})
            for index, step in steps:
                if isinstance(step["bar"].value, str):
                    run.sent_bars[index - 1] = step["bar"].value
                if usage := step["usage"]:
                    prompt, output, cached = (
                        usage[f"{name}_tokens"].count for name in ("prompt", "completion", "cached")
                    )
                    run.usage[index] = [Usage(prompt, output, cached)]
            yield replace(run, line=header.line, format="trace")

    def exchanges(self, records: Iterable[Record]) -> Iterator[Exchange]:
        problem: type[Unreadable] = NotATranscript  # until one request has been read
        for value, line, _ in records:
            at = f", line {line}: " if line > 1 or problem is Unreadable else ": "
            if isinstance(value, dict) and isinstance(value.get("exchanges"), list):
                value, at = value["exchanges"], f"{at}exchanges"
            several = isinstance(value, list) and value and _is_exchange(value[0])
            for index, entry in enumerate(value if several else [value]):
                body, place = _body(entry), f"{at}[{index}]." if several else at
                response = response_in(entry)
                if not _history_key(body) and (api := api_of_response(response)):
                    request = Recording(str(self._path), api_named(api), {HISTORY_KEYS[api]: []}, line)
                    yield Exchange(request, response, Node(entry, ""), asked=False)
                else:
                    request = replace(self._request(body, place, problem, api_of_response(response)), line=line)
                    yield Exchange(request, response, Node(entry if isinstance(entry, dict) else None, ""))
                problem = Unreadable

    def _request(self, body: Any, at: str, problem: type[Unreadable], answered_by: str | None) -> Recording:
        if isinstance(body, list) and any(map(is_message, body)):
            return self._recording({}, body, (f"{at}[{index}]" for index in range(len(body))), "openai_chat")
        key = _history_key(body)
        if key is None:
            for other, value in body.items() if isinstance(body, dict) else ():
                if isinstance(value, list) and value and (is_message(value[0]) or near_miss(other, tuple(_KEYS))):
                    meant = near_miss(other, tuple(_KEYS)) or "messages"
                    kind = problem
                    if is_message(value[0]):
                        kind = Unreadable if near_miss(other, tuple(_KEYS)) else NotUnderstood
                    raise kind(f"{self._path}{at}unknown key {other!r}; did you mean {meant!r}?")
            raise problem(f"{self._path}{at}not a transcript; {_WANTED}")
        history = body[key]
        usual = answered_by if answered_by and HISTORY_KEYS[answered_by] == key else None
        usual = usual or ("anthropic" if key == "messages" and ("system" in body or "thread" in body) else _KEYS[key])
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
        unread: list[str] = []
        for message, place in zip(messages, places, strict=True):
            for inside, why in slips(message, api):
                kind = NotUnderstood if why.startswith(FOREIGN_CALL) else Unreadable
                raise kind(f"{self._path}{place}{inside}: {why}")
            unread += _hidden_calls(Node(message, place.lstrip(",: ")), api)
        recording = Recording(str(self._path), api_named(api), {**envelope, HISTORY_KEYS[api]: messages}, unread=unread)
        lists = {key: value for key, value in envelope.items() if isinstance(value, list) and key not in _TOOL_LISTS}
        if (beside := find_call(Node(lists, ""))) and not recording.has_calls():
            unread.append(f"{beside.lstrip(': ')}: this looks like a tool call, outside the messages")
        return recording


def _hidden_calls(message: Node, api: str) -> Iterator[str]:
    if not isinstance(message.value, dict):
        return
    item = api_named(api).read(message.value)
    # A message with no role is the user's, except for an item of the Responses API that is of an unknown type.
    if item.calls or item.results or message.value.get("role", item.role) in _NOT_THE_MODELS:
        return
    if find_call(message) and not is_item(message.value):
        yield f"{message.place}: this looks like a tool call, in a form that {api} does not have"
    elif item.role == "model" and not item.text and any(unread_parts(message.first("content", "parts"), False)):
        yield f"{message.place}: {UNKNOWN_PART}"


def _is_exchange(entry: Any) -> bool:
    return bool(_history_key(_body(entry)) or api_of_response(response_in(entry)))


def _history_key(body: Any) -> str | None:
    return next((key for key in _KEYS if key in body), None) if isinstance(body, dict) else None


def _body(entry: Any) -> Any:
    """Request logs and batch files keep the body under a key."""
    if isinstance(entry, dict) and not _history_key(entry):
        for key in ("request", "body", "request_body"):
            if isinstance(entry.get(key), dict) and _history_key(body := _body(entry[key])):
                return body
    return entry
