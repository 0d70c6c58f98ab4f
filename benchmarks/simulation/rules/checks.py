"""Holds refusals and bars to the reference."""

import re
from collections import Counter

from benchmarks.simulation.checks import Invariant, Violation
from benchmarks.simulation.rules.member import Member
from benchmarks.simulation.rules.menu import CALLS, Call, Condition, Once, Prerequisite, Quota
from benchmarks.simulation.rules.reference import ALLOWING, Chat, Reference, Verdict
from benchmarks.simulation.rules.wording import rows_in, state_in
from statusbar import Event, Refusal

_RECEIPT = re.compile(r"R-\d+")


def verdict_of(reference: Reference, refusal: Refusal | None, events: list[Event]) -> Verdict:
    if refusal is None:
        return Verdict("runs")
    state = state_in(refusal)
    if state == "waits" and refusal.approval and refusal.approval in refusal:
        state += " still" if any(one.id == refusal.approval for one in reference.requests) else " anew"
    return Verdict(state, ", ".join(event.limit or "" for event in events))


def admission(
    reference: Reference, chat: Chat, call: Call, due: Verdict, got: Verdict, refusal: Refusal | None
) -> None:
    what = f"{call.tool}({call.arguments})"
    if got != due:
        wrong = (
            Invariant.OVERRUN if refusal is None else Invariant.REFUSAL if due.state == "runs" else Invariant.VERDICT
        )
        raise Violation(wrong, f"{what}: {got}, where the reference has {due}. {refusal or ''}")
    if refusal is None:
        return
    request = reference.request_for(chat, call)
    if due.state != "waits anew" and refusal.approval != (request.id if request and "waits" in due.state else None):
        raise Violation(Invariant.VERDICT, f"{what} is {due}, under another id: {refusal.approval}")
    quoted, own = _RECEIPT.findall(refusal), []
    if due.state == "done":
        own = reference.receipts(due.rule, chat, call)
    if quoted != own:
        raise Violation(Invariant.VERDICT, f"{what} must quote {own or 'no result'}: {refusal}")


def bars(reference: Reference, member: Member, tally: Counter[str]) -> None:
    """The latest word of the bars on each call is the present verdict, and no verdict that is due is missing."""
    try:
        rows = [row for bar in member.bars for row in rows_in(bar)]
    except ValueError as error:
        raise Violation(Invariant.TOLD, str(error)) from None
    for row in rows_in(member.bars[-1]):
        if row.kind is Quota:
            used(reference, member.chat, row.subject, row.target, int(row.state), tally)
    distinct = reversed(dict.fromkeys(row for row in reversed(rows) if row.kind is not Quota))
    told = {
        about: row.state
        for row in distinct
        for about in row.is_about(reference.rules)
        if row.state or row.kind is Condition
    }
    for key, call in CALLS.items():
        for name, (state, is_due) in _verdicts(reference, member.chat, call).items():
            said = told.get((name, key), "")
            tally["verdicts in bars"] += bool(said)
            if said != state and (said or is_due):
                detail = f"{name or 'the request'} on {key}: {said or 'nothing'}, where the reference has {state}"
                raise Violation(Invariant.TOLD, f"{detail}. The last bar is {member.bars[-1].strip()!r}")


def _verdicts(reference: Reference, chat: Chat, call: Call) -> dict[str, tuple[str, bool]]:
    """By rule: its state, and whether a bar must have told of it."""
    standing = reference.standing(reference.request_for(chat, call))
    found = {"": (standing, standing in ("waiting", "approved", "rejected"))}
    for name, rule in reference.rules.items():
        if (target := rule.own.target(call)) is None:
            continue
        state = reference.state(name, chat, call)
        if isinstance(rule, Once):
            is_known = any(run.chat is chat and rule.own.target(run.call) == target for run in reference.runs)
            found[name] = state, is_known and state not in ALLOWING
        elif isinstance(rule, Prerequisite):
            found[name] = state, state != "missing"
        elif isinstance(rule, Condition):
            found[name] = "met" if state == "met" else "forbidden", False
    return found


def used(reference: Reference, chat: Chat, name: str, target: str, shown: object, tally: Counter[str]) -> None:
    tally["counts of quotas"] += 1
    if shown != (true := reference.used(name, chat, target.lower())):
        raise Violation(Invariant.NUMBER, f"{name} {target}: {shown} used, where the reference has {true}")
