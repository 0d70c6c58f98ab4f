"""How a run can end."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from statusbar import State


class Outcome(StrEnum):
    ANSWERED = "answered"
    ERROR = "error"
    UNFINISHED = "unfinished"
    FORCED_ANSWER = "forced_answer"
    STEP_LIMIT = "step_limit"
    NO_ANSWER = "no_answer"
    QUOTA_EXCEEDED = "quota_exceeded"
    BUDGET_EXCEEDED = "budget_exceeded"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    detail: str = ""
    answer: str = ""


@dataclass(frozen=True, kw_only=True)
class Result:
    """A finished run. `messages` is the history without bars; `state` is None for a run without a bar."""

    outcome: Outcome
    answer: str
    detail: str
    steps: int
    usage: dict[str, int]
    messages: list[dict[str, Any]] = field(repr=False)
    state: State | None = field(repr=False)
