"""Reading a tool's result for a rule, and reading the `check` that will judge it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from statusbar.checks import Checker
from statusbar.masking import mask, mask_all
from statusbar.patterns import lazy
from statusbar.plain import plain_arguments
from statusbar.tracker.digests import canonical
from statusbar.tracker.limits import by_path, is_when

_EXCERPT = 160
_READ_FOR_AN_EXCERPT = 2000  # characters, so that a secret which the cut would halve is masked whole
# These are compared without case or underscores.
_MCP_FIELDS = {"content", "structuredcontent", "iserror", "meta", "resulttype"}
_MEDIA_MARK = lazy(r"\n\[media_\w+\]$")
_LONGEST_REPR = 50_000  # characters; Python's parser is slow


def data_of(result: Any) -> Any:
    """The result as a JSON value, the same whether a guard or a history gives it. Other text stays as it is."""
    value = result.decode(errors="replace") if isinstance(result, bytes) else result
    value = _parsed(str.__str__(value)) if isinstance(value, str) else plain_arguments(value)
    if isinstance(value, dict) and value.keys() == {"result", "media"} and str(value["media"]).startswith("media_"):
        return data_of(value["result"])  # as Gemini's result with an attachment is read
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        fields = {key.replace("_", "").lower(): item for key, item in value.items()}
        if fields.keys() <= _MCP_FIELDS:
            value = fields.get("structuredcontent")
            if value is None:
                value = fields["content"]
            elif isinstance(value, dict) and [*value] == ["result"]:  # where MCP's servers put what is not an object
                return _parsed(value["result"]) if isinstance(value["result"], str) else value["result"]
    if isinstance(value, list) and all(isinstance(one, dict) and "type" in one for one in value):
        texts = [block["text"] for block in value if _is_text_block(block)]
        return _parsed("\n".join(texts)) if texts else value  # a history joins the blocks, and leaves out media
    return value


def _is_text_block(block: dict[str, Any]) -> bool:
    return block["type"] in ("text", "input_text") and isinstance(block.get("text"), str)


def _parsed(text: str) -> Any:
    """JSON, several JSON objects on lines of their own, or what `str` makes of a dict, as many loops send it."""
    text = _MEDIA_MARK.sub("", text)
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads("[" + text.replace("}\n{", "},{") + "]")
    if text.startswith(("{'", "[{'")) and len(text) <= _LONGEST_REPR:
        from ast import literal_eval

        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return plain_arguments(literal_eval(text))
    return text


def excerpt_of(result: Any) -> str:
    """A short, masked excerpt to store. An exception's message may name a host, so only its class is kept."""
    if issubclass(type(result), BaseException):
        return type(result).__name__
    data = data_of(result)
    text = "" if data is None else data if isinstance(data, str) else canonical(mask_all(data))
    text = " ".join(mask(text[:_READ_FOR_AN_EXCERPT]).split()).encode(errors="replace").decode()
    return text if len(text) <= _EXCERPT else text[: _EXCERPT - 1] + "…"


def check_of(check: Checker, given: Any) -> Any:
    """Read a rule's `check`, which is a function or a mapping by path. A file names a function as "module:name"."""
    if isinstance(given, str) and ":" in given:
        from pkgutil import resolve_name

        try:
            given = resolve_name(given)
        except Exception as error:  # importing runs the module, which may raise anything
            raise check.fail("check", f"cannot load {given!r}: {error}. Its module must be on Python's path") from None
    given = by_path(given) if isinstance(given, Mapping) else given
    check.that("check", lambda _: is_when(given), "a function, 'module:function' or a mapping such as {'ok': True}")
    return given
