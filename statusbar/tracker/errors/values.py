"""See any result as fields or as text: objects, JSON, a Python repr, or the start of either when it was cut short."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from re import Match

from statusbar.masking import mask
from statusbar.patterns import lazy
from statusbar.tracker.errors.text import WINDOW, clip, decode, head_of

Fields = dict[str, object]

MAX_FIELDS = 60
MAX_JSON = 50_000
MAX_TOKENS = 300
MAX_DEPTH = 12
# Values looked at in one result, which also cuts off deep nesting and cycles.
MAX_VISITS = 40

# The fields by which results report how they went, in lower case without underscores: `exitCode` is `exit_code`.
EXIT_CODES = ("exitcode", "returncode", "exitstatus", "rc")
OUTPUTS = ("stdout", "output", "content", "result", "stderr", "error")
HTTP_STATUSES = ("statuscode", "httpstatus", "httpcode", "status", "code")
SUCCESS_FLAGS = ("success", "ok", "successful", "succeeded")
ERRORS = ("error", "errors", "err", "exception", "errormessage", "errormsg", "errmsg", "errorcode", "errcode", "错误")
STATUSES = ("status", "outcome", "result", "type", "状态")
MESSAGES = ("message", "msg", "detail", "details", "reason", "errordescription", "description", "info", "title")
WRAPPED = (
    "content", "text", "result", "response", "output", "body", "observation", "structuredcontent", "data", "llmcontent"
)  # fmt: skip
# A result with no other fields is only an envelope, so the text inside is the tool's own reply rather than data.
ENVELOPE = frozenset(
    {*WRAPPED, *MESSAGES, *ERRORS, *HTTP_STATUSES, *SUCCESS_FLAGS, "iserror", "stdout", "stderr", "type", "meta"}
    | {"metadata", "annotations", "jsonrpc", "role", "toolcallid", "tooluseid", "requestid", "documentationurl"}
    | {"resulttype", "cachecontrol", "timestamp", "messages", "traceid", "hint", "suggestion", "returndisplay"}
) - {"title", "description"}
# Attributes that may be properties or slots, as on HTTP responses.
_ATTRIBUTES = ("status_code", "status", "returncode", "exit_code", "isError", "is_error", "error", "success")

# Not "[Errno 2] ...", "[File: a.py]" or "{}: not found".
LITERAL = lazy(
    r"""\{\s*(?:["'\\]|\w+ ?:|\}$)|\[\s*(?:[{\[("']|\]$|-?[\d.]+(?:,|\]$))|\[?"""
    r"[A-Za-z]\w{0,40}\(\w{1,30}=|(?:meta|content)=(?:None |\[|\{)"
)
_TOKEN = lazy(r"""(?:b?"([^"]*)"?|b?'([^']*)'?|([\w.+-]++)(?!\())( ?[:=])?|([{\[(])|([}\])])|[\w.]++""")
_CLOSING_FIELD = lazy(
    r"""(?<!\w)(isError|is_error|exit_?[cC]ode|returncode)\\{0,4}["']?[:=] ?([Tt]rue|-?\d{1,9})[^{\[]{0,80}$"""
)
_UNICODE_ESCAPE = lazy(r"\\u([0-9a-fA-F]{4})")
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
# Reading a long printed collection is slow, and most hold none of the words that a failure needs.
_CUES = ("err", "fail", "exception", "exit", "code", "status", "message", "msg", "detail", "ok'", "success", "not ")


def fields_of(value: object) -> Fields:
    items = _items(value)
    return dict(zip(map(_name, islice(items, MAX_FIELDS)), items.values(), strict=False))


@lru_cache(maxsize=1024)
def _name(key: object) -> str:
    return key[:40].lower().replace("_", "") if isinstance(key, str) else ""


def _items(value: object) -> Mapping[object, object]:
    """A mapping's items or an object's attributes. A response's body is taken only if it has been read already."""
    if isinstance(value, (dict, Mapping)):
        return value
    stored = getattr(value, "__dict__", {})
    fields: dict[object, object] = {k: v for k, v in islice(stored.items(), MAX_FIELDS) if not k.startswith("_")}
    if not hasattr(type(value), "model_fields"):
        fields |= {name: found for name in _ATTRIBUTES if (found := getattr(value, name, None)) is not None}
    if isinstance(body := stored.get("_content"), bytes):  # httpx and requests
        return {"status_code": fields.get("status_code"), "body": body}
    return fields


def number(fields: Fields, names: tuple[str, ...]) -> int | None:
    for name in names:
        if name in fields:
            value = fields[name]
            value = _word(value) if isinstance(value, str) else value
            if isinstance(value, int) and not isinstance(value, bool):
                return value
    return None


def line_of(error: BaseException) -> str:
    message = mask(clip(str(error)))
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def message_of(value: object, budget: Iterator[int] | None = None) -> str:
    """The words of a failed result, without its wrapping."""
    budget = budget or iter(range(MAX_VISITS, 0, -1))
    if value is None or isinstance(value, int | float) or not next(budget, 0):
        return ""
    if isinstance(value, str | bytes | bytearray):
        text = clip(value if isinstance(value, str) else decode(value)).strip()
        return (message_of(parse(text), budget) if LITERAL.match(text) else "") or text
    if isinstance(value, BaseException):
        return line_of(value)
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, (message_of(item, budget) for item in value[:2])))
    fields = fields_of(value)
    # A code such as "rate_limit_exceeded" often says more than the message beside it.
    labels = [code for name in ("code", "type") if isinstance(code := fields.get(name), str) and len(code) <= 40]
    codes = [code for code in labels if ("_" in code or code.isupper()) and not code.endswith(("_result", "_text"))]
    for names in ((*ERRORS, *MESSAGES, "messages"), ("stderr", *WRAPPED, "stdout"), ("status", "outcome", "状态")):
        present = [fields[name] for name in names if fields.get(name)][:2]
        if found := [text for inner in present if (text := message_of(inner, budget))]:
            return ": ".join(dict.fromkeys(codes + found))
    return ": ".join(codes)


def text_of(result: object) -> str:
    """What a user's pattern is searched in: the ends of the text, or of the value written as JSON."""
    try:
        value = _trimmed(result, iter(range(200, 0, -1)), 0)
        return value if isinstance(value, str) else clip(json.dumps(value, ensure_ascii=False))
    except Exception:  # an object's own code can raise anything
        return type(result).__name__


def _trimmed(value: object, budget: Iterator[int], depth: int) -> object:
    left = next(budget, 0)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | bytes | bytearray):
        return clip(value if isinstance(value, str) else decode(value))
    if isinstance(value, BaseException):
        return line_of(value)
    if not left or depth > 8:
        return "…"
    if isinstance(value, list | tuple):
        return [_trimmed(item, budget, depth + 1) for item in value[:MAX_FIELDS]]
    return {str(key): _trimmed(item, budget, depth + 1) for key, item in islice(_items(value).items(), MAX_FIELDS)}


def parse(text: str) -> object:
    """The value that `text` spells, as far as it can be read cheaply; None if there is nothing to learn from it."""
    if text.startswith(("[(", "[[")):
        return None  # rows of data
    if len(text) <= MAX_JSON and text[0] in "{[" and text[1:2] != "'":
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    head, tail = head_of(text) if len(text) > WINDOW else text, text[-150:] if len(text) > WINDOW // 4 else ""
    closing = _CLOSING_FIELD.search(tail) if "rue" in tail or "ode" in tail else None
    if len(text) > 400 and text[0] in "{[" and not closing and head.isascii():
        low = head.lower()
        if not any(cue in low for cue in _CUES):
            return None
    value = _collect(islice(_TOKEN.finditer(_masked(head)), MAX_TOKENS), 0)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    # An exit code counts only as a field of the outermost object, not of the last record in it.
    if closing and isinstance(value, dict) and ("rror" in closing[1] or closing[0].count("}") < 2):
        value[closing[1]] = _word(closing[2])
    return value


def _collect(tokens: Iterator[Match[str]], depth: int) -> object:
    """Read up to the closing bracket: a dict if anything had a key, as in `Name(key=value)`, else a list."""
    fields: Fields = {}
    items: list[object] = []
    key: str | None = None
    for token in tokens:
        double, single, word, is_key, opens, closes = token.groups()
        quoted = single if double is None else double
        if closes or depth > MAX_DEPTH:
            break
        if is_key:
            key = word or quoted
        elif opens or word or quoted is not None:  # and not a class name
            value = _collect(tokens, depth + 1) if opens else _word(word) if word else _unmasked(quoted)
            if key is None:
                items.append(value)
            else:
                fields[key], key = value, None
    return fields or items


def _word(word: str) -> object:
    return int(word) if len(word) < 12 and word.removeprefix("-").isdecimal() else _CONSTANTS.get(word, word)


def unescape(text: str) -> str:
    return _unmasked(_masked(text))


def _masked(text: str) -> str:
    """With escaped quotes swapped for control characters, a string ends at the next quote, which is quick to find."""
    return text.replace("\\\\", "\0").replace("\\'", "\1").replace('\\"', "\2") if "\\" in text else text


def _unmasked(text: str) -> str:
    if "\\" in text:
        text = text.replace("\\n", "\n")
    if "\\" in text:
        text = _UNICODE_ESCAPE.sub(lambda found: chr(int(found[1], 16)), text.replace("\\r", "\r").replace("\\t", "\t"))
    return text.replace("\0", "\\").replace("\1", "'").replace("\2", '"')
