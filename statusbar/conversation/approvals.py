"""Calls that wait for a person.

A request is a mark in its conversation's journal, so the bar shows it and `forget` deletes it. To be found by its id
alone it is also listed in the store, as a counter whose window is its life.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from statusbar.conversation.agent import Agent
from statusbar.conversation.obstacles import Obstacle
from statusbar.journal.format import dumps
from statusbar.journal.journal import APPROVALS, ATTEMPTS, TOO_BUSY, new_id
from statusbar.masking import mask, mask_all
from statusbar.rules.requests import state_of
from statusbar.runtime import Runtime
from statusbar.stores import StoreError, seals
from statusbar.stores.protocol import Charge, Counter
from statusbar.tracker.events import CallSummary, Marked
from statusbar.tracker.marks import APPROVAL, Mark

# This prefix marks an answered request in the store's list, so listing need not open its conversation.
_ANSWERED = "answered "
_LONGEST_REASON = 200

Opener = Callable[[str, str | None], Agent]  # gives the conversation with this id and tenant


class ApprovalRequest(NamedTuple):
    """A call that waits for a person's approval.

    Attributes:
        id: The id to give to `approve` or `reject`. It stays the same when the model asks again.
        tool: The tool's name.
        arguments: The arguments that the model gave, with secrets masked.
        conversation: The id of the conversation, if it has one.
        tenant: The conversation's tenant, if it has one.
        rule: The names of the rules and quotas that ask for the approval.
        reason: Why they ask.
        asked_at: When the model first made the call.
        expires_at: When the request lapses if nobody has answered it.
    """

    id: str
    tool: str
    arguments: Any
    conversation: str | None
    tenant: str | None
    rule: str
    reason: str
    asked_at: datetime
    expires_at: datetime


def ask(
    agent: Agent, call: CallSummary, arguments: Any, asking: list[Obstacle], approved: Sequence[str], lasts: float
) -> bool:
    """Store a request for approval. Return False if another worker has written first.

    `approved` names the limits that an earlier approval of this call covers, which the new one will cover too.
    """
    journal, id = agent.journal, new_id()
    note = {
        "tool": call.tool,
        "arguments": mask_all(arguments),
        "rules": [*approved, *[one.id for one in asking]],
        "rule": ", ".join({one.passed.name: None for one in asking}),
        "reason": "; ".join({one.passed.reason: None for one in asking}),
        "lasts": float(lasts),  # as a float, this cannot be mistaken for a customer's number and erased
    }
    mark = Marked(APPROVAL, call.signature, "", "waiting", id, agent.runtime.clock(), note, begins=True)
    if journal.admit(_listing(agent, id, lasts), id, [(agent.path, mark)], in_order=True).stale:
        journal.catch_up()
        return False
    if journal.name is None:
        while agent.parent:  # the application may drop a child while it still holds the conversation
            agent = agent.parent
        agent.runtime.unstored_requests[id] = agent
    return True


def waiting(runtime: Runtime, open_: Opener, agent: Agent | None) -> list[ApprovalRequest]:
    """The waiting requests of one conversation, or of all if `agent` is None. The oldest comes first."""
    if agent:
        agents = {agent}
    else:
        names = {one.quota for one, _ in runtime.store.counters(APPROVALS) if not one.target.startswith(_ANSWERED)}
        agents = {*runtime.unstored_requests.values(), *[open_(*json.loads(name)) for name in names]}
    found = []
    for one in agents:
        with one.journal.lock:
            one.journal.catch_up()
            found += [_public(one, mark) for _, mark in _requests(one) if state_of(mark, runtime.clock()) == "waiting"]
    return sorted(found, key=lambda request: (request.asked_at, request.id))


def answer(runtime: Runtime, open_: Opener, agent: Agent | None, id: str, state: str, by: str, why: str = "") -> None:
    """Make the request "approved" or "rejected". The same answer again changes nothing."""
    for name, value in {"the id of an approval": id, "by": by, "a reason": why}.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} is a string, not {type(value).__name__}")
    agent = agent or runtime.unstored_requests.get(id) or _listed(runtime, open_, id)
    with agent.journal.lock:
        answered = _answer(agent, id, state, {"by": mask(by), "why": mask(why)[:_LONGEST_REASON]})
    if answered and agent.journal.name:
        with suppress(StoreError):  # it only makes listing quicker
            seals.reset(runtime.store, [one.counter for one in _listing(agent, id, answered["lasts"])])
    if answered:
        agent.report(state, tool=answered["tool"], limit=answered["rule"], approval=id, by=by, reason=why)


def _answer(agent: Agent, id: str, state: str, said: dict[str, str]) -> dict[str, Any] | None:
    """Store the answer, and give the request's note. Give None if the request had this answer already."""
    journal = agent.journal
    for _ in range(ATTEMPTS):
        journal.catch_up()
        found = [one for one in _requests(agent) if id in (one[1].ticket, one[1].note.get("id"))]
        if not found:
            raise _not_found(id)
        (signature, mark), now = found[0], agent.runtime.clock()
        if (was := state_of(mark, now)) == state:
            return None
        if was not in ("waiting", "approved"):
            past = {"used": "has run", "lapsed": "has expired"}.get(was, "was rejected")
            raise ValueError(f"The call with the approval id {id!r} {past}, so it cannot be {state}.")
        event = Marked(APPROVAL, signature, "", state, id, now, mark.note | said)
        listed = _listing(agent, _ANSWERED + id, mark.note["lasts"])  # an answer outlives the request's own listing
        if not journal.admit(listed, new_id(), [(agent.path, event)], in_order=True).stale:
            return dict(mark.note)
    raise StoreError(TOO_BUSY)


def _listing(agent: Agent, key: str, lasts: float) -> list[Charge]:
    journal = agent.journal
    return [Charge(Counter(dumps([journal.id, journal.tenant]), key, APPROVALS, lasts), None)] if journal.name else []


def _listed(runtime: Runtime, open_: Opener, id: str) -> Agent:
    for counter, _ in runtime.store.counters(APPROVALS):
        if counter.target.removeprefix(_ANSWERED) == id:
            return open_(*json.loads(counter.quota))
    raise _not_found(id)


def _not_found(id: str) -> ValueError:
    return ValueError(f"No call waits under the approval id {id!r:.60}. It may have expired.")


def _requests(agent: Agent) -> Iterator[tuple[str, Mark]]:
    return (
        (key[1], mark) for key, mark in agent.journal.totals.marks.whole().items() if key[0] == APPROVAL and mark.state
    )


def _public(agent: Agent, mark: Mark) -> ApprovalRequest:
    note, journal = json.loads(dumps(mark.note)), agent.journal  # a copy, since the caller may change the arguments
    times = [datetime.fromtimestamp((mark.at or 0) + after, UTC) for after in (0, note["lasts"])]
    fields = note["tool"], note["arguments"], journal.id, journal.tenant, note["rule"], note["reason"]
    return ApprovalRequest(mark.ticket, *fields, times[0], times[1])
