"""The sentences that stand for a call that did not run.

Saved histories hold these sentences and we read them back, so the wording of version 1 must never change.
"""

from typing import Any, NamedTuple

from statusbar.agents import word
from statusbar.masking import mask
from statusbar.patterns import lazy
from statusbar.tracker.amounts import ONE, text_of
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import Use
from statusbar.tracker.limits import Limit, condition_of
from statusbar.tracker.targets import name_of

_MARK = "(statusbar refusal v1)."
_SENTENCE = lazy(r"Not run: (?:the limit of (\d{1,18}) calls? to (.+?) was reached|(.+?)) \(statusbar refusal v1\)\.")
_SCOPES = {"conversation": "in this conversation", "tenant": "for this tenant", "shared": "across conversations"}
_LONGEST = 1000
_ROOM_FOR_A_WRAPPER = 120  # such as {"error": "..."} or an exception's name

LOOP = "this call would continue a loop"
STUCK = f"{LOOP}; these tests keep failing, so edit a file before you run them again"
OUTAGE = "its limit could not be checked"
NO_BUDGET = "the budget is spent; the next turn is the last, and is for the answer"
# This stands as the result of a refusal that the model can lift by its own work, so that the agent does not count as
# blocked.
NOT_YET = "not yet"


class Refusal(str):
    """The string that a guarded tool returns instead of running. Give it to the model unchanged, as the call's result.

    Use `isinstance(result, Refusal)` to tell it from a result of the tool's own.

    Attributes:
        approval: The id to give to `approve` or `reject`, if the call waits for a person.
    """

    approval: str | None = None
    # Which call it stands for, since a tool may pass on the refusal of another tool that it has called.
    _signature = ""


class QuotaExceeded(Exception):
    """Raised instead of running a call, for a quota with `on_limit="raise"`. Its message is the refusal."""


class Claim(NamedTuple):
    """What a result that reads as a refusal says about a limit, if anything."""

    limit: int | None
    subject: str  # what the limit is on, or the whole reason if `limit` is None


def subject_of(limit: Limit) -> str:
    subject = " or ".join("all tools" if tool == "*" else word(tool) for tool in limit.tools)
    if limit.command is not None:
        subject += f" running {limit.command}"
    if limit.when is not None:
        subject += " of this kind" if callable(limit.when) else f" where {condition_of(limit.when)}"
    if limit.per is not None:
        subject += f" per {'target' if callable(limit.per) else word(name_of(limit.per))}"
    if limit.window:
        subject += f" in {limit.window:.12g} seconds"
    return f"{subject} {_SCOPES[limit.scope]}"


def over_limit(limit: Limit, cap: int, used: int, use: Use) -> str:
    """Why a call does not fit. `cap` includes what has been granted."""
    if use.unchecked:  # The exception is not quoted, since it may hold a host, a path or another customer's data.
        return f"{OUTAGE}; correct the arguments if they are wrong, or else try again later"
    if limit.amount is None and not use.valid:
        return "the arguments are not valid JSON, so a limit on this tool could not be checked; call again"
    if limit.amount is None and used >= cap:
        return f"the limit of {text_of(cap)} call{'' if cap == ONE else 's'} to {subject_of(limit)} was reached"
    unit = "calls" if limit.amount is None else "in all" if callable(limit.amount) else limit.amount
    if not use.valid:
        what = "the amount" if callable(limit.amount) else f"the argument {limit.amount}"
        return f"{what} must be a plain number, zero or more, such as 12.50; call again with one"
    limited = f"the limit of {text_of(cap)} {unit} for {subject_of(limit)}"
    return f"this call's {text_of(use.amount)} would pass {limited}; {text_of(max(cap - used, 0))} is left"


def not_run(reason: str) -> Refusal:
    return Refusal(f"Not run: {' '.join(mask(reason).split())[:600]} {_MARK}")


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
    return Claim(int(sentence[1]), sentence[2]) if sentence[1] else Claim(None, sentence[3])
