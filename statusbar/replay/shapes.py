"""Telling which API a history is written for, and finding the slips that would make it read wrongly.

A live request must pass over what is unknown. In a report that would be a silent miscount.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from statusbar.apis import api_named

HISTORY_KEYS = {"openai_chat": "messages", "openai_responses": "input", "anthropic": "messages", "gemini": "contents"}

ROLES = ("system", "developer", "user", "assistant", "tool", "function", "model")
_KEYS = ("role", "content", "parts", "tool_calls", "tool_call_id", "function_call")
_ITEM_TYPES = ("message", "reasoning", "item_reference", "compaction")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use", "thinking", "redacted_thinking")
# How APIs and frameworks name a call inside a message, be it by a part's type or by its key.
_CALL_NAME = re.compile(r"(tool|function)[-_]?(use|call)|tool-(?!result|approval).+|dynamic-tool", re.IGNORECASE)
_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or _is_responses_item(value))


def _is_responses_item(message: dict[str, Any]) -> bool:
    kind = message.get("type")
    return "role" not in message and (kind in _ITEM_TYPES or str(kind).endswith(("_call", "_call_output")))


def detect_api(messages: list[Any]) -> str | None:
    """None when the history is plain text, which several APIs write alike."""
    for message in messages:
        if not isinstance(message, dict):
            continue
        if "parts" in message:
            return "gemini"
        if _is_responses_item(message):
            return "openai_responses"
        if message.get("role") in ("tool", "function") or message.get("tool_calls") or message.get("function_call"):
            return "openai_chat"
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            kind = block.get("type") if isinstance(block, dict) else None
            if kind in _ANTHROPIC_BLOCKS:
                return "anthropic"
            if kind in ("input_text", "output_text"):
                return "openai_responses"
    return None


@lru_cache(maxsize=1024)
def near_miss(word: str, known: tuple[str, ...]) -> str | None:
    close = [] if word in known or len(word) > 40 else get_close_matches(word.lower(), known, n=1, cutoff=0.85)
    return close[0] if close else None


def expected(wanted: str, found: Any) -> str:
    return f"expected {wanted}, not {_TYPE_NAMES.get(type(found), 'a number')}"


def slips(message: Any, api: str) -> Iterator[tuple[str, str]]:
    """(the path inside the message, what is wrong there)."""
    if not isinstance(message, dict):
        if not (api == "gemini" and isinstance(message, str)):
            yield "", expected("a message object", message)
        return
    yield from _misspelt("", message, _KEYS)
    role = message.get("role")
    if role is None:
        if api in ("openai_chat", "anthropic") or message.get("type") == "message":
            yield "", "the message has no 'role'"
    elif not isinstance(role, str):
        yield ".role", expected("text", role)
    elif meant := near_miss(role.lower() if api == "gemini" else role, ROLES):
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
    if (where := next(_signs_of_calls(message), None)) is not None and not api_named(api).read(message).calls:
        yield where, f"a tool call that cannot be read as {api}; {_remedy(message, api)}"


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
    """Each place that should hold a tool's name and arguments."""
    if message.get("type") in ("function_call", "custom_tool_call"):
        yield "", message
    for index, entry in _entries(message, "tool_calls"):
        if not isinstance(entry, dict):
            yield f".tool_calls[{index}]", entry
        elif entry.get("type") in (None, "function", "custom", "tool_call"):
            key = "custom" if entry.get("custom") else "function"
            yield f".tool_calls[{index}].{key}", entry.get(key)
    for index, block in _entries(message, "content"):
        if isinstance(block, dict) and block.get("type") == "tool_use":
            yield f".content[{index}]", block
    for index, part in _entries(message, "parts"):
        if isinstance(part, dict) and part.get("functionCall") is not None:
            yield f".parts[{index}].functionCall", part["functionCall"]


def _entries(message: dict[str, Any], key: str) -> Iterable[tuple[int, Any]]:
    return enumerate(message[key]) if isinstance(message.get(key), list) else ()
