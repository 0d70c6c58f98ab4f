"""Seeing through what changes by itself: a result's ids, clocks and durations, and a client's own reminders."""

import re
from functools import cache
from typing import Any

from statusbar.patterns import lazy
from statusbar.tracker.digests import canonical, digest

_SHORT = 4000  # characters
_EDGE = 12  # lines at each end of a longer result, where a tool puts its ids and timings
_DIGIT = lazy(r"\d")
_OPAQUE = lazy(r'"<[\w.<> ]{1,200} at 0x[0-9a-fA-F]+>"')  # how Python shows an object that has no repr of its own

_NUMBER = r"\d+(?:\.\d+)?"
_LABEL_END = r"""\\?["']?\s?[:=#]?\s?\\?["']?"""
_UNIT = (
    r"(?:_?(?:taken|spent|used|total|api|in|unix|utc|epoch|[mnu]?s(?<!times)|secs?|(?:milli|nano)?seconds|millis)){0,3}"
)
_TO_COME = r"(?:eta|remaining|left|to go)"
# Figures that look like a clock or a duration, but say how far a job has come.
_PROGRESS = (
    rf"(?:[a-z]+_){{0,3}}{_TO_COME}(?:[_ ]?(?:time|duration|seconds|secs|m?s))?{_LABEL_END}\d[\d:.hms]*",
    r"\d[\d:.hms]{0,20} ?[a-z]{0,12} (?:remaining|left|to go)\b",
    r"\d+ ?(?:bytes|of \d|/\d)",
    rf"\w{{0,20}}(?:bytes|size|offset)(?:_[a-z]+)?{_LABEL_END}\d+",
)
_NOISE = (
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:z|[+-]\d\d:?\d\d)?",
    r"\d\d?:\d\d:\d\d(?:[.,]\d+)?",
    r"1[5-9]\d{8}(?:\d{3}|\.\d+)?\b",  # seconds or milliseconds since 1970
    r"0x[0-9a-f]{6,}",
    r"(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{16,}\b",
    r"(?!media_)[a-z]{2,10}[_-](?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{12,}\b",  # such as req_011CSHoEeq
    rf"(?:\d+m\s?)?{_NUMBER}\s?(?:[mnuµ]?s|secs?|(?:milli)?seconds?)\b",
    rf"\w{{0,20}}(?:duration|elapsed|latency|took|time|timestamp|_ms|_at){_UNIT}{_LABEL_END}{_NUMBER}",
    rf"(?:pg?id|ppid|process(?:[ _]?id)?){_LABEL_END}\d+\b(?! of \d|/\d)",
    rf"(?:request|req|trace|span|chunk|correlation|session|call|execution|run)[ _-]?id{_LABEL_END}[\w-]+",
)
# The tag's name is read once, with no backtracking: any user can write this text.
_TAGGED_REMINDER = lazy(
    r"(?:\s*+<(?=[\w-]*(?:reminder|system|context|notification|hook))([\w-]++)[^<>]*+>(?:(?!</\1>).)*+</\1>)++\s*",
    re.I | re.S,
)


@cache
def _noise() -> re.Pattern[str]:
    return re.compile(rf"\b(?:({'|'.join(_PROGRESS)})|{'|'.join(_NOISE)})", re.IGNORECASE)


def steady_digest(value: Any) -> str:
    """Equal for results that differ only in noise. Any other number, such as a progress figure, tells them apart.

    It is empty, which says nothing about loops, for a result whose content cannot be seen.
    """
    text = value if isinstance(value, str) else canonical(value)
    if not isinstance(value, str | BaseException) and (text.startswith("<") or _OPAQUE.search(text)):
        return ""
    if not _DIGIT.search(text):
        return digest(text)
    lines = text.split("\n")
    last = len(lines) - _EDGE
    for index in (
        range(len(lines)) if len(text) < _SHORT else {*range(min(_EDGE, len(lines))), *range(max(last, 0), len(lines))}
    ):
        if _DIGIT.search(lines[index]):
            lines[index] = _noise().sub(r"\1~", lines[index])
    return digest("\n".join(lines))


def is_reminder(text: str) -> bool:
    """Whether the user message is nothing but a program's tags. A label such as "Reminder:" may be a person's."""
    return text.lstrip().startswith("<") and _TAGGED_REMINDER.fullmatch(text) is not None
