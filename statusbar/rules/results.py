"""Reading a tool's result for a rule, and reading the `check` that will judge it."""

import json
from collections.abc import Mapping
from typing import Any

from statusbar.checks import Checker
from statusbar.masking import mask, mask_all
from statusbar.plain import plain_arguments
from statusbar.tracker.digests import canonical
from statusbar.tracker.limits import by_path, is_when

_EXCERPT = 160
_READ_FOR_AN_EXCERPT = 2000  # characters, so that a secret which the cut would halve is masked whole
_MCP_FIELDS = {"content", "structuredContent", "isError", "_meta", "meta", "resultType"}


def data_of(result: Any) -> Any:
    """The result as a JSON value, out of MCP's envelope or a list of text blocks. Other text stays as it is."""
    value = result.decode(errors="replace") if isinstance(result, bytes) else result
    value = str.__str__(value) if isinstance(value, str) else plain_arguments(value)
    if isinstance(value, dict) and isinstance(value.get("content"), list) and value.keys() <= _MCP_FIELDS:
        structured = value.get("structuredContent")
        if structured is None:
            value = value["content"]
        else:  # MCP's structured content must be an object, so its servers put any other value under "result"
            value = structured["result"] if isinstance(structured, dict) and [*structured] == ["result"] else structured
    if isinstance(value, list) and value and all(isinstance(one, dict) and _is_text_block(one) for one in value):
        parts = [_parsed(block["text"]) for block in value]
        return parts[0] if len(parts) == 1 else parts
    return _parsed(value) if isinstance(value, str) else value


def _is_text_block(block: dict[str, Any]) -> bool:
    return block.get("type") in ("text", "input_text") and isinstance(block.get("text"), str)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def excerpt_of(result: Any) -> str:
    """Short and masked, since it is stored. An exception's message may name a host, so only its class is kept."""
    if issubclass(type(result), BaseException):
        return type(result).__name__
    data = data_of(result)
    text = "" if data is None else data if isinstance(data, str) else canonical(mask_all(data))
    text = " ".join(mask(text[:_READ_FOR_AN_EXCERPT]).split()).encode(errors="replace").decode()
    return text if len(text) <= _EXCERPT else text[: _EXCERPT - 1] + "…"


def check_of(check: Checker, given: Any) -> Any:
    """A function, or a mapping by path. A file cannot hold a function, so it names one as "module:name"."""
    if isinstance(given, str) and ":" in given:
        from pkgutil import resolve_name

        try:
            given = resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise check.fail("check", f"cannot load {given!r}: {error}. Its module must be on Python's path") from None
    given = by_path(given) if isinstance(given, Mapping) else given
    check.that("check", lambda _: is_when(given), "a function, 'module:function' or a mapping such as {'ok': True}")
    return given
