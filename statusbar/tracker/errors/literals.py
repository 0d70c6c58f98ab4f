"""Read the structure out of text: JSON, or a Python repr, or the start of either when it was cut short."""

import json
import re
from collections.abc import Iterator

from statusbar.tracker.errors.model import WINDOW

MAX_JSON = 50_000
MAX_TOKENS = 300
MAX_DEPTH = 12
SHORT = 400

# Not "[Errno 2] ...", "[File: a.py]" or "{}: not found".
OPENING = re.compile(
    r"""\{\s*(?:["'\\]|\w+ ?:|\}$)|\[\s*(?:[{\[("']|\]$|-?[\d.]+(?:,|\]$))|\[?"""
    r"[A-Za-z]\w{0,40}\(\w{1,30}=|(?:meta|content)=(?:None |\[|\{)"
)
_TOKEN = re.compile(
    r"""(?:b?"((?:[^"\\]++|\\.)*+)"?|b?'((?:[^'\\]++|\\.)*+)'?|([\w.+-]++)(?!\())( ?[:=])?|([{\[(])|([}\])])|[\w.]++""",
    re.DOTALL,
)
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
# Reading a long repr is slow, and most hold none of the words that a failure needs.
_SIGNS = (
    "fail", "exception", "exit", "returncode", "status", "message", "msg", "detail", "ok'", "success'", 'success"',
    "not ", "invalid", "denied", "timed", "busy", "失败", "错误",
)  # fmt: skip
_CLOSING_FIELD = re.compile(
    r"""(?<!\w)(isError|is_error|exit_?[cC]ode|returncode)\\{0,4}["']?[:=] ?([Tt]rue|-?\d{1,9})[^{\[]{0,80}$"""
)


def parse(text: str) -> object:
    """The value that `text` spells, as far as it can be read cheaply; None if there is nothing to learn from it."""
    if len(text) <= MAX_JSON and text[0] in "{[" and text[1:2] not in "'(":
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    head = text[:WINDOW]
    closing = _CLOSING_FIELD.search(text[-150:]) if len(text) > WINDOW // 4 else None
    low = head.lower()
    skim = len(text) > SHORT or text.startswith(("[(", "[["))
    if skim and not closing and low.count("err") == low.count("iserror") and not _has_sign(low):
        return None
    value = _collect(_TOKEN.finditer(head), [MAX_TOKENS], 0)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    # An exit code counts only as a field of the outermost object, not of the last record in it.
    if closing and isinstance(value, dict) and ("rror" in closing[1] or closing[0].count("}") < 2):
        value[closing[1]] = _word(closing[2])
    return value


def _has_sign(low: str) -> bool:
    return 'iserror": true' in low or "iserror=true" in low or "iserror': true" in low or any(s in low for s in _SIGNS)


def _collect(tokens: Iterator[re.Match[str]], budget: list[int], depth: int) -> object:
    """Read up to the closing bracket: a dict if anything had a key, as in `Name(key=value)`, else a list."""
    fields: dict[str, object] = {}
    items: list[object] = []
    key: str | None = None
    for token in tokens:
        budget[0] -= 1
        double, single, word, is_key, opens, closes = token.groups()
        if closes or budget[0] < 0 or depth > MAX_DEPTH:
            break
        quoted = single if double is None else double
        if opens:
            value = _collect(tokens, budget, depth + 1)
        elif quoted is None and word is None:
            continue  # a class name
        elif is_key:
            key = word or quoted
            continue
        else:
            value = _word(word) if quoted is None else unescape(quoted)
        if key is None:
            items.append(value)
        else:
            fields[key], key = value, None
    return fields or items


def _word(word: str) -> object:
    return int(word) if len(word) < 12 and word.removeprefix("-").isdecimal() else _CONSTANTS.get(word, word)


def unescape(text: str) -> str:
    if "\\" not in text:
        return text
    text = text.replace("\\\\", "\0")
    for escape, character in (("\\n", "\n"), ("\\r", "\r"), ("\\t", "\t"), ("\\'", "'"), ('\\"', '"')):
        text = text.replace(escape, character)
    return _UNICODE_ESCAPE.sub(lambda found: chr(int(found[1], 16)), text).replace("\0", "\\")
