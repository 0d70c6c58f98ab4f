"""Deciding on a call, and noting a denial so that `statusbar allow` can lift it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from statusbar import Conversation, QuotaExceeded
from statusbar.agents import ASKING, command_of
from statusbar.conversation.gate import Gate
from statusbar.conversation.obstacles import Obstacle
from statusbar.conversation.waiving import LOOP, WaivingAdmission
from statusbar.hooks.answers import Answer
from statusbar.hooks.event import Call, HookEvent
from statusbar.hooks.notes import Notes
from statusbar.masking import mask
from statusbar.tracker.digests import digest_value
from statusbar.tracker.refusals import not_run, reason_of

# This sentence must stay short, because `read_refusal` accepts a result only if it holds little besides the refusal.
WAY_OUT = "The user can lift this with `statusbar allow`."
# The person reads the question in a prompt. In a run with no prompts, the model reads it as the call's result.
_IF_UNASKED = "In a run with no permission prompts, `statusbar allow` gives the approval."


class Denial(NamedTuple):
    """What `statusbar allow` needs in order to lift a denial.

    It holds no text from the call, because the notes are out of the reach of `erase` and `forget`. The refused call
    and its targets are in the conversation's journal, under `ticket`.
    """

    by: Sequence[str]  # the names of the limits and rules that denied the call
    call: str = ""  # the digest of what the call does
    ticket: str = ""
    grants: Sequence[tuple[int, int]] = ()  # for each full quota: its place in the call's `each_use()`, and the amount
    waivers: Sequence[str] = ()  # the ids of rules
    approval: str | None = None
    budget: bool = False


def admit(chat: Conversation, event: HookEvent, notes: Notes) -> Answer:
    agent, (call,) = chat._agent, event.calls
    arguments, summary = Gate(agent.runtime, agent)._read(agent, call.tool, call.arguments, str(call.id or ""), None)
    digest = _digest(call)
    agent.runtime.charged_limits.update(summary.uses)
    # A waiver from `statusbar allow` is read and deleted in one step, so only one of several equal calls gets it.
    waived = notes.take(event.conversation, waiver_topic(digest))
    can_ask = event.fields.get("permission_mode") in event.dialect.asking_modes
    admission = WaivingAdmission(agent, summary, arguments, waived, can_ask)
    try:
        decision = admission.admit()[0]
        refusal, approval, halts = str(decision.refusal or ""), decision.approval, False
    except QuotaExceeded as error:
        refusal, approval, halts = str(error), None, True
    if not (refusal or admission.asked):
        return Answer()
    if not refusal:
        waivers = [*waived, *[one.id for one in admission.asked]]
        note_denial(event, notes, Denial(_names(admission.asked), digest, waivers=waivers))
        return Answer(ask=f"{ASKING}{_reasons(admission.asked)}. {_IF_UNASKED}")
    for id in waived:  # something else has denied the call, so its waivers are kept for the next try
        notes.add(event.conversation, waiver_topic(digest), id)
    if not ((denial := _denial(admission, digest, approval)) and note_denial(event, notes, denial)):
        return Answer(deny=refusal, halt=refusal * halts)
    refusal = f"{refusal} {WAY_OUT}"
    return Answer(deny=refusal, halt=refusal * halts, tell=_request(call, admission) if approval else "")


def _request(call: Call, admission: WaivingAdmission) -> str:
    """Tell the person which call waits for them, and why."""
    line = command_of(call.tool, call.arguments) or call.tool
    shown = json.dumps(mask(line if isinstance(line, str) else " ".join(line))[:200])
    why = _reasons(admission.needing_approval)
    return f"{shown} needs your approval: {why}. To let it run, run this in a terminal: statusbar allow"


def _reasons(obstacles: list[Obstacle]) -> str:
    return reason_of(not_run("; ".join({one.passed.reason: None for one in obstacles})))  # masked, and on one line


def note_denial(event: HookEvent, notes: Notes, denial: Denial) -> bool:
    """Keep the denial for `statusbar allow`. Return False if the notes cannot be written."""
    notes.deny(event.conversation, event.calls[0].key if event.moment == "before" else "", json.dumps(denial))
    return notes.fault is None


def waiver_topic(call: str) -> str:
    return f"waiver {call}"


def _digest(call: Call) -> str:
    """For a shell call only the command counts, since a model that tries again may change the description."""
    return digest_value([call.tool, command_of(call.tool, call.arguments) or call.arguments])


def _denial(admission: WaivingAdmission, call: str, approval: str | None) -> Denial | None:
    """Return None if no person could lift the denial, as when the store is down or an amount is not a number."""
    obstacles = [one for one in admission.stopped_by if one.action != "ask"] or admission.stopped_by
    if approval:
        return Denial(_names(obstacles), call, approval=approval)
    grants, waivers, budget = [], [], False
    for one in obstacles:
        if one in admission.lacking:
            grants.append(admission.lacking[one])
        elif one.id or one.passed.name == LOOP:
            waivers.append(one.id or LOOP)
        elif one.passed.name == "budget":
            budget = True
        else:
            return None
    return Denial(_names(obstacles), call, admission.ticket, grants, waivers, budget=budget)


def _names(obstacles: list[Obstacle]) -> list[str]:
    return list({one.id or one.passed.name: None for one in obstacles})
