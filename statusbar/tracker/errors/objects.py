"""Objects that tools return, seen as plain fields or as text."""

import json
from collections.abc import Mapping
from itertools import islice

from statusbar.tracker.errors.exceptions import line_of
from statusbar.tracker.errors.model import WINDOW, clip

MAX_FIELDS = 60

# Attributes that may be properties or slots, as on HTTP responses.
_ATTRIBUTES = ("status_code", "status", "returncode", "exit_code", "isError", "is_error", "error", "success")


def decode(data: bytes | bytearray) -> str:
    ends = data if len(data) <= 16 * WINDOW else data[:WINDOW] + b"\n" + data[-WINDOW:]
    return ends.decode(errors="replace")


def fields_of(value: object) -> Mapping[object, object]:
    """A mapping's items or an object's attributes. A response's body is taken only if it has been read already."""
    if isinstance(value, dict | Mapping):
        return value
    stored = getattr(value, "__dict__", {})
    fields: dict[object, object] = {k: v for k, v in islice(stored.items(), MAX_FIELDS) if not k.startswith("_")}
    if not hasattr(type(value), "model_fields"):
        fields |= {name: found for name in _ATTRIBUTES if (found := getattr(value, name, None)) is not None}
    if isinstance(body := stored.get("_content"), bytes):  # httpx and requests
        return {"status_code": fields.get("status_code"), "body": body}
    return fields


def text_of(result: object) -> str:
    """What a user's pattern is searched in: the ends of the text, or of the value written as JSON."""
    try:
        if isinstance(result, str):
            return clip(result)
        if isinstance(result, BaseException):
            return line_of(result)
        if isinstance(result, bytes | bytearray):
            return clip(decode(result))
        return clip(json.dumps(_trimmed(result, [200], 0), ensure_ascii=False))
    except Exception:  # an object's own code can raise anything
        return type(result).__name__


def _trimmed(value: object, budget: list[int], depth: int) -> object:
    budget[0] -= 1
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | bytes | bytearray | BaseException):
        return text_of(value)
    if budget[0] < 0 or depth > 8:
        return "…"
    if isinstance(value, list | tuple):
        return [_trimmed(item, budget, depth + 1) for item in value[:MAX_FIELDS]]
    fields = islice(fields_of(value).items(), MAX_FIELDS)
    return {str(key): _trimmed(item, budget, depth + 1) for key, item in fields}
