"""Keeping outside text short and inert, and sizing a bar without a tokenizer."""

import re
from functools import lru_cache
from math import ceil

from statusbar.masking import mask
from statusbar.patterns import lazy

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "<": "&lt;", "＜": "&lt;"}
_NEEDS_ESCAPE = lazy(r'["\\<＜]')
_PLAIN_NAME = lazy(r"[\w.*?/-]{1,64}", re.ASCII)
_PIECE = lazy(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]{1,3}| (?=[^A-Za-z\"(])|[^ ]")
_UNPRONOUNCEABLE = lazy(r"[^aeiouy]{4}|^[^aeiouy]+$|[jqxz]", re.IGNORECASE)
# Words of our own that are one token each. A longer list would change which rows fit, and so the bars that are rebuilt.
_OWN_WORDS = (
    "TODO The across adds agent ago all allowed an and another answer application approach at block call calls "
    "cancelled completed conversations count counts cycle different earlier end error errors exact exceeded "
    "failed failures figures for frame in is kind last left limit limits list loop made matching may messages "
    "more name newest next no not of older one ones open pending per progress question reached replace result row "
    "run same shown some status steps store streak the these time times to todo tools total unavailable unknown "
    "updated used will with work yet "
)
_OWN_CHARACTERS = (
    "、。一上不个为于以会位余作储入全共具内再准出分列剩办加单取另可合同后和在块失字存完少尾工已序应待循息成所"
    "执换效数新方早显更最有未末果次步每法消清环用的相知确示种程答结给续缺能行计话误调败超达连部错附限项额（）"
    "，；"
)
_OWN_PIECES = frozenset([*_OWN_WORDS.split(), *_OWN_CHARACTERS])


def _clip(text: str, width: int) -> str:
    """Keeps both ends, since paths and numbers differ at the end. Wide characters count for more."""
    if len(text) > width or not text.isascii():
        size = len(text.encode("utf-8", "replace"))
        if size > width:
            keep = max(len(text) * width // size, 6)
            return f"{text[: keep - keep // 3]}…{text[-(keep // 3) :]}" if keep < len(text) else text
    return text


def _escape(text: str) -> str:
    if text.isprintable() and not _NEEDS_ESCAPE.search(text):
        return text
    return "".join(_ESCAPES.get(char) or (char if char.isprintable() else ascii(char)[1:-1]) for char in text)


@lru_cache(maxsize=1024)
def quote(text: str, width: int = 48) -> str:
    return f'"{_escape(_clip(mask(text), width))}"'


def one_line(text: str, width: int) -> str:
    """For text that the application wrote, which needs no quotes but may still hold anything."""
    text = _clip(" ".join(mask(text).split()), width).replace("<", "&lt;").replace("＜", "&lt;")
    return text if text.isprintable() else _escape(text)


@lru_cache(maxsize=1024)
def name(text: str) -> str:
    return text if _PLAIN_NAME.fullmatch(text) and mask(text) == text else quote(text)


def duration(seconds: float) -> str:
    """Rounded up to at most two units."""
    whole = max(ceil(seconds), 1)
    if whole < 120:
        return f"{whole}s"
    minutes = ceil(whole / 60)
    if minutes < 60:
        return f"{minutes}min"
    return f"{minutes // 60}h" + (f" {minutes % 60}min" if minutes % 60 else "")


@lru_cache(maxsize=4096)
def most_tokens(text: str) -> int:
    """A pessimistic count, so that the size limit needs no vocabulary."""
    total = 0
    for piece in _PIECE.findall(text):
        if piece in _OWN_PIECES or len(piece) == 1 == len(piece.encode()) or (piece.isascii() and piece.isdigit()):
            total += 1
        elif not piece.isascii():
            total += len(piece.encode("gb2312", "ignore") or piece.encode())  # common Chinese takes two at most
        elif piece.isupper() or _UNPRONOUNCEABLE.search(piece):
            total += ceil(len(piece) * 0.7)
        else:
            total += ceil(len(piece) / 2.7)
    return total
