"""Telling which API a history is written for, and finding the slips that would make it read wrongly.

A live request must pass over what is unknown. In a report that would be a silent miscount.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from statusbar.apis import APIS, api_named
from statusbar.apis.content import entries_of
from statusbar.apis.openai_responses.messages import is_item
from statusbar.logs.node import expected

HISTORY_KEYS = {name: api_named(name).history_key for name in APIS}

ROLES = ("system", "developer", "user", "assistant", "tool", "function", "model")
_KEYS = ("role", "content", "parts", "tool_calls", "tool_call_id", "function_call")
# How APIs and frameworks name a call inside a message, be it by a part's type or by its key.
_CALL_NAME = re.compile(r"(tool|function)[-_]?(use|call)|tool-(?!result|approval).+|dynamic-tool", re.IGNORECASE)
FOREIGN_CALL = "a tool call that cannot be read as"


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or is_item(value))


def is_unknown(message: dict[str, Any]) -> bool:
    """For a message from which its API read nothing: whether it is anything but an instruction or a known item."""
    return str(message.get("role")).lower() not in ("system", "developer", "user") and not is_item(message)


def detect_api(messages: list[Any]) -> str | None:
    """None when the history is plain text, which several APIs write alike."""
    objects = (message for message in messages if isinstance(message, dict))
    return next((name for message in objects for name in APIS if api_named(name).recognizes(message)), None)


@lru_cache(maxsize=1024)
def near_miss(word: str, known: tuple[str, ...]) -> str | None:
    close = [] if word in known or len(word) > 40 else get_close_matches(word.lower(), known, n=1, cutoff=0.85)
    return close[0] if close else None


def slips(message: Any, api: str) -> Iterator[tuple[str, str]]:
    """(the path inside the message, what is wrong there)."""
    reader = api_named(api)
    if not isinstance(message, dict):
        if not (reader.takes_bare_text and isinstance(message, str)):
            yield "", expected("a message object", message)
        return
    yield from _misspelt("", message, _KEYS)
    role = message.get("role")
    if role is None:
        if reader.needs_role(message):
            yield "", "the message has no 'role'"
    elif not isinstance(role, str):
        yield ".role", expected("text", role)
    elif meant := near_miss(reader.normal_role(role), ROLES):
        yield ".role", f"unknown role {role!r}; did you mean {meant!r}?"
    elif role != "assistant" and message.get("tool_calls"):
        yield ".role", f"expected 'assistant' on a message with tool_calls, not {role[:40]!r}"
    # Many loops put a tool's JSON value straight into its result.
    if role not in ("tool", "function") and not isinstance(message.get("content"), str | list | None):
        yield ".content", expected("text or a list of parts", message["content"])
    for key, allowed in (("tool_calls", list | None), ("parts", list | dict | None)):
        if not isinstance(message.get(key), allowed):
            yield f".{key}", expected("a list", message[key])
    # Saving with `default=str` turns an SDK's blocks, and so its calls, into text.
    for index, block in _entries(message, "content") if role == "assistant" else ():
        if not isinstance(block, dict):
            yield f".content[{index}]", expected("an object", block)
    for place, call in _calls(message):
        if not isinstance(call, dict):
            yield place, expected("an object", call)
            continue
        yield from _misspelt(place, call, ("name", "arguments"))
        if not isinstance(call.get("name"), str):
            yield f"{place}.name", expected("the tool's name", call.get("name"))
    if (where := next(_signs_of_calls(message), None)) is not None and not reader.read(message).calls:
        yield where, f"{FOREIGN_CALL} {api}; {_remedy(message, api)}"


def _signs_of_calls(message: dict[str, Any]) -> Iterator[str]:
    """The places that hold a call in any API's or framework's form."""
    yield from (place for place, _ in _calls(message))
    for key in ("content", "parts") if message.get("role") not in ("tool", "function") else ():
        for index, part in _entries(message, key):
            if isinstance(part, dict):
                names = [part.get("type"), part.get("part_kind"), *(name for name in part if part[name])]
                if any(_CALL_NAME.fullmatch(name) for name in names if isinstance(name, str)):
                    yield f".{key}[{index}]"


def _remedy(message: dict[str, Any], api: str) -> str:
    if (own := detect_api([message])) not in (None, api):
        return f"it looks like {own}"
    return "save the history in the form that is sent to OpenAI, Anthropic or Gemini"


def _misspelt(place: str, value: dict[str, Any], known: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for key in value:
        if (meant := near_miss(key, known)) and meant not in value and value[key]:
            yield place, f"unknown key {key!r}; did you mean {meant!r}?"


def _calls(message: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """In every API's form, since a call in the wrong one is a slip too."""
    for name in APIS:
        yield from api_named(name).call_places(message)


def _entries(message: dict[str, Any], key: str) -> Iterable[tuple[int, Any]]:
    return enumerate(entries_of(message, key))
