"""Ignoring what changes by itself, so that loop detection can see that two results are the same.

Noise is a result's ids, clock times and durations. A figure that shows progress, such as the time that is left, is not
noise. This module also recognises the reminders that a client program writes as user messages.
"""

import re
from typing import Any

from statusbar.patterns import lazy
from statusbar.tracker.digests import canonical, digest

_SHORT = 4000  # characters
_LONGEST_LINE = 100_000  # a longer one is data, and would take seconds to search
_EDGE = 12  # lines at each end of a longer result, where a tool puts its ids and timings
_DIGIT = lazy(r"\d")
_OPAQUE = lazy(r'"<[\w.<> ]{1,200} at 0x[0-9a-fA-F]+>"')  # how Python shows an object that has no repr of its own

_NUMBER = r"\d+(?:\.\d+)?"
_LABEL_END = r"""\\?["']?\s?[:=#]?\s?\\?["']?"""
_UNIT = (
    r"(?:_?(?:taken|spent|used|total|api|in|unix|utc|epoch|[mnu]?s(?<!times)|secs?|(?:milli|nano)?seconds|millis)){0,3}"
)
_TO_COME = "eta|remaining|left|to go"
_SIZES = "bytes|size|offset"
_TIMES = "duration|elapsed|latency|took|time|timestamp|_ms|_at"
_PROCESSES = "pid|pgid|ppid|process"
_RUNS = "request|req|trace|span|chunk|correlation|session|call|execution|run"
# Figures that look like a clock or a duration, but say how far a job has come.
_PROGRESS = (
    rf"(?:[a-z]+_){{0,3}}(?:{_TO_COME})(?:[_ ]?(?:time|duration|seconds|secs|m?s))?{_LABEL_END}\d[\d:.hms]*",
    r"\d[\d:.hms]{0,20} ?[a-z]{0,12} (?:remaining|left|to go)\b",
    r"\d+ ?(?:bytes|of \d|/\d)",
    rf"\w{{0,20}}(?:{_SIZES})(?:_[a-z]+)?{_LABEL_END}\d+",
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
    rf"\w{{0,20}}(?:{_TIMES}){_UNIT}{_LABEL_END}{_NUMBER}",
    rf"(?:{_PROCESSES})(?:(?<=process)[ _]?id)?{_LABEL_END}\d+\b(?! of \d|/\d)",
    rf"(?:{_RUNS})[ _-]?id{_LABEL_END}[\w-]+",
)
_FIGURE = lazy(rf"\b(?=\w)(?:({'|'.join(_PROGRESS)})|{'|'.join(_NOISE)})", re.IGNORECASE)

# `_FIGURE` is slow, so it is run only on the phrases that hold a cue, which is a quick sign that it may match. Cues are
# searched for in the text's outline. There, letters are in lower case, every digit is "0", white space is " ", anything
# beyond ASCII is "?", and whatever ends a phrase is "|". Each pattern above needs a cue here, and must not match a
# character that ends a phrase.
_OUTLINE = bytes(
    ord("0" if c.isdigit() else c.lower() if c.isalpha() or c in "\\\"':=#.,+-/_?" else " " if c.isspace() else "|")
    if c.isascii() and c != "\n"
    else ord("|")
    for c in map(chr, range(256))
)
_WORD_CUES = "|".join((_TO_COME, _SIZES, _TIMES, _PROCESSES, _RUNS, "?")).split("|")
_NUMBER_CUE = lazy(r"0(?:0{9}|0*+(?:x|:00| ?(?:[mnu]?s\b|sec|milli|of 0|/0)))[^|]*+")
# An id is a long run of letters and digits. That is quickest to find once they have all been turned into "0".
_ALIKE = bytes.maketrans(b"abcdefghijklmnopqrstuvwxyz-", b"0" * 26 + b"_")
_ID_CUES = ("_" + "0" * 12, "0" * 16)

# Any user can write this text, so the pattern must not be slow on it. It reads a tag's name once, with no backtracking.
_TAGGED_REMINDER = lazy(
    r"(?:\s*+<(?=[\w-]*(?:reminder|system|context|notification|hook))([\w-]++)[^<>]*+>(?:(?!</\1>).)*+</\1>)++\s*",
    re.I | re.S,
)


def steady_digest(value: Any) -> str:
    """A digest that is equal for results that differ only in noise. Any other number tells them apart.

    It is empty for a result whose content cannot be seen, and loop detection then ignores that result.
    """
    text = str.__str__(value) if issubclass(type(value), str) else canonical(value)  # a subclass's methods may raise
    if not issubclass(type(value), str | BaseException) and (text.startswith("<") or _OPAQUE.search(text)):
        return ""
    if len(text) < _SHORT and "\n" not in text:
        return digest(_without_noise(text) if _DIGIT.search(text) else text)
    lines = text.split("\n")
    read = range(len(lines))
    edges = read if len(text) < _SHORT or len(lines) <= 2 * _EDGE else (*read[:_EDGE], *read[-_EDGE:])
    numbered = [index for index in edges if len(lines[index]) < _LONGEST_LINE and _DIGIT.search(lines[index])]
    if numbered:
        steadied = _without_noise("\n".join(map(lines.__getitem__, numbered)))
        for index, line in zip(numbered, steadied.split("\n"), strict=True):
            lines[index] = line
    return digest("\n".join(lines))


def _without_noise(text: str) -> str:
    encoded = text.encode("ascii", "replace").translate(_OUTLINE) + b"|"
    # A comma ends a phrase, unless it may be a decimal point.
    encoded = encoded.replace(b",0", b".0").replace(b",?", b".?").replace(b",", b"|")
    outline, alike = encoded.decode(), encoded.translate(_ALIKE).decode()  # `in` is much quicker on a string
    # Where each phrase ends, and where its cue is.
    phrases = {cued.end(): cued.start() for cued in _NUMBER_CUE.finditer(outline)}
    for searched, cues in ((outline, _WORD_CUES), (alike, _ID_CUES)):
        for cue in [one for one in cues if one in searched]:
            end = 0
            while (at := searched.find(cue, end)) >= 0:
                end = outline.find("|", at)
                phrases[end] = at
    parts: list[str] = []
    done = 0
    for end, at in sorted(phrases.items()):
        for found in _FIGURE.finditer(text, outline.rfind("|", 0, at) + 1, end):
            parts += text[done : found.start()], found[1] or "", "~"
            done = found.end()
    return "".join(parts) + text[done:]


def is_reminder(text: str) -> bool:
    """Whether the user message is nothing but a program's tags. A label such as "Reminder:" may be a person's."""
    return text.lstrip().startswith("<") and _TAGGED_REMINDER.fullmatch(text) is not None
