"""The sentences that stand for a call that did not run. Saved histories hold them, so version 1 never changes."""

import re
from typing import Any, NamedTuple

from statusbar.tracker.digests import canonical
from statusbar.tracker.quotas import Series
from statusbar.tracker.targets import name_of

_MARK = "(statusbar refusal v1)."
_SENTENCE = re.compile(
    r"Not run: (?:the limit of (\d{1,18}) calls? to (.+?) was reached|.+?) \(statusbar refusal v1\)\."
)
_LONGEST = 1000
_ROOM_FOR_A_WRAPPER = 120  # such as {"error": "..."} or an exception's name


class Refusal(str):
    """What a guarded tool returns instead of running. Hand it to the model like any other result."""

    __slots__ = ()


class QuotaExceeded(Exception):
    """Raised instead of running, for a quota with `on_limit="raise"`. Its text is the refusal."""


class Claim(NamedTuple):
    """What a result that reads as a refusal says about a limit, if anything."""

    limit: int | None
    subject: str


def subject_of(series: Series) -> str:
    assert series.quota
    subject = "all tools" if series.tool == "*" else series.tool
    if series.per is not None:
        subject += f" per {'target' if callable(series.per) else name_of(series.per)}"
    if series.window:
        subject += f" in {series.window:.12g} seconds"
    return subject + (" across conversations" if series.quota.scope == "shared" else " in this conversation")


def over_limit(series: Series) -> Refusal:
    assert series.quota
    limit = series.quota.limit
    return not_run(f"the limit of {limit} call{'' if limit == 1 else 's'} to {subject_of(series)} was reached")


def not_run(reason: str) -> Refusal:
    return Refusal(f"Not run: {' '.join(reason.split())[:400]} {_MARK}")


def reason_of(refusal: Refusal) -> str:
    return refusal.removeprefix("Not run: ").removesuffix(f" {_MARK}")


def read_refusal(value: Any) -> Claim | None:
    text = value if isinstance(value, str) else canonical(value)
    if len(text) > _LONGEST or _MARK not in text:
        return None
    sentence = _SENTENCE.search(text)
    # MCP results repeat their text as structured content.
    if sentence is None or len(text.replace(sentence[0], "")) > _ROOM_FOR_A_WRAPPER:
        return None
    return Claim(int(sentence[1]), sentence[2]) if sentence[1] else Claim(None, "")
