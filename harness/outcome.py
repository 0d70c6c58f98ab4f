"""How a run can end."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from statusbar import State


class Outcome(StrEnum):
    """How a run ended. Each member is a string, which is its name in lower case.

    Attributes:
        ANSWERED: The model gave its answer.
        ERROR: The model's server or the store failed.
        UNFINISHED: The model answered, but the answer was cut off, TODO items are open, or a call waits for approval.
        FORCED_ANSWER: The model answered on its last step, in which it could call no tools.
        STEP_LIMIT: The steps ran out with no answer.
        NO_ANSWER: The model declined, or several replies in a row held neither a call nor an answer.
        QUOTA_EXCEEDED: A call went past a quota with `on_limit="raise"`.
        BUDGET_EXCEEDED: The budget could not pay for the next request.
        INTERRUPTED: The user stopped the run. Only the trace has this outcome, since `KeyboardInterrupt` is raised
            again.
    """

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
    """A finished run, from `Agent.run`.

    Attributes:
        outcome: How the run ended.
        answer: The model's answer, or `""` if it gave none.
        detail: Why the run ended, if the outcome is not a plain answer.
        steps: How many turns the model took.
        usage: The token counts that the server reported, summed over the run.
        messages: The history, without bars.
        state: The conversation's final counts. It is `None` if the run had no bar, or if the store failed.
    """

    outcome: Outcome
    answer: str
    detail: str
    steps: int
    usage: dict[str, int]
    messages: list[dict[str, Any]] = field(repr=False)
    state: State | None = field(repr=False)
