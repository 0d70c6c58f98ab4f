"""The invariants, and the checks on verdicts and requests. A check raises `Violation` for what it finds wrong."""

import json
import re
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any

from benchmarks.simulation.product import Execution
from benchmarks.simulation.reference import Call, Key, Reference, Verdict
from benchmarks.simulation.transcript import Message
from statusbar import Event, NoConversation, Refusal

_BAR = re.compile(r"\n\n<agent_status>\n(?:(?!<agent_status>).)*\n</agent_status>\Z", re.DOTALL)


class Invariant(StrEnum):
    OVERRUN = "no call runs over a limit"
    REFUSAL = "no call is refused under its limits"
    VERDICT = "a refusal gives the right rule and state"
    TOLD = "the bar's last word is the guard's verdict"
    PEOPLE = "people can answer and settle what is open"
    OWNER = "a guard never guesses whose call it is"
    NUMBER = "the bar and the state show the true number"
    PREFIX = "a request extends the last"
    LEAK = "no user's marker is in another's request"
    MODE = "a dry run only reports"
    BUDGET = "a budget gives one last turn, then stops"
    BILL = "the bill never passes the budget"
    HARM = "a tool's outcome reaches its caller"
    CRASH = "the product does not raise"


class Violation(Exception):
    def __init__(self, invariant: Invariant, detail: str) -> None:
        super().__init__(detail)
        self.invariant = invariant


def admission(reference: Reference, call: Call, verdict: Verdict, execution: Execution, events: list[Event]) -> None:
    answer, what = execution.answer, f"{call.tool}({call.arguments})"
    if isinstance(answer, NoConversation) != verdict.no_conversation or (verdict.no_conversation and execution.runs):
        raise Violation(Invariant.OWNER, f"{what} ran {execution.runs} times and got {answer!r}, against {verdict}")
    if verdict.no_conversation:
        return
    if not execution.runs and isinstance(answer, Exception):
        raise answer
    if execution.runs != reference.allows(verdict) or isinstance(answer, Refusal) == bool(execution.runs):
        if execution.runs:
            raise Violation(Invariant.OVERRUN, f"{what} ran {execution.runs} times, against {verdict}")
        invariant = Invariant.REFUSAL if reference.case.mode == "enforce" else Invariant.MODE
        raise Violation(invariant, f"{what} got {answer!r}")
    if verdict.outage:
        if execution.runs and not any(event.kind == "store_error" for event in events):
            raise Violation(Invariant.OVERRUN, f"{what} ran unchecked, with no store_error event")
    elif execution.runs and not reference.down:
        _reported(reference, what, verdict, [event for event in events if event.kind == "would_refuse"])


def _reported(reference: Reference, what: str, verdict: Verdict, events: list[Event]) -> None:
    """Each limit that a call runs past, as in a dry run, has a `would_refuse` event, with the limit and the target."""
    told = sorted(Key(event.limit or "", (event.target or "").lower()) for event in events)
    budget = [key for key in told if key.limit == "budget" and key.target in reference.case.budget][:1]
    if bool(budget) != verdict.budget:
        raise Violation(Invariant.MODE, f"{what} was reported for {told}, against {verdict}")
    due = sorted([*verdict.passed, *verdict.shown, *budget])
    if told != due if reference.case.names else len(told) != len(due):
        raise Violation(Invariant.MODE, f"{what} was reported for {told}, not {due}")


def bars_in(messages: list[Message]) -> list[str]:
    """The bar on each message, or an empty string where a message has none."""
    return [found[0] if (found := _BAR.search(message.get("content") or "")) else "" for message in messages]


def unchanged(request: Mapping[str, Any], sent: Mapping[str, Any], bars: list[str]) -> None:
    """The caller's request must go out unchanged, apart from the bars on users' messages and results."""
    bare = [
        {**message, "content": message["content"].removesuffix(bar)} if message["role"] in ("user", "tool") else message
        for message, bar in zip(sent["messages"], bars, strict=True)
    ]
    if {**sent, "messages": bare} != request:
        raise Violation(Invariant.PREFIX, f"more than bars changed: {sent}")


def same_bar(position: int, before: str, now: str, also_sent: Collection[str]) -> None:
    if before != now and now not in also_sent:
        raise Violation(Invariant.PREFIX, f"message {position} had {before.strip()!r} and has {now.strip()!r}")


def no_marker(markers: Collection[str], sent: object) -> None:
    text = json.dumps(sent)
    for marker in markers:
        if (at := text.find(marker)) >= 0:
            raise Violation(Invariant.LEAK, f"{marker!r} is in ...{text[max(at - 60, 0) : at + 30]}...")
