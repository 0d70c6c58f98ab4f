"""The rules' share of one admission.

`Ruling` gives the rules' verdicts on a call as obstacles. If the call is admitted, it adds the rules' claims and marks
to the admission's one write. If only a person's approval is missing, it stores a request for that.
"""

from collections.abc import Collection, Sequence
from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.conversation.claims import charges_to_begin, claim_of, read_claims
from statusbar.conversation.marking import marks_to_begin, parts_of
from statusbar.conversation.obstacles import NO_TENANT, Obstacle, PassedLimit
from statusbar.conversation.pins import check_once_pins
from statusbar.journal.format import AgentEvent
from statusbar.projector.verdicts import refusal_of, sentence
from statusbar.rules.base import OWN, Verdict, View
from statusbar.rules.book import Part, known_by
from statusbar.rules.requests import A_DAY, SENTENCES, state_of
from statusbar.stores.protocol import Admission, Charge
from statusbar.tracker.amounts import ONE
from statusbar.tracker.events import HIDES_ALL, HIDES_CODE, CallSummary, Marked
from statusbar.tracker.marks import APPROVAL, HANDED_OUT, RUNNING
from statusbar.tracker.refusals import NOT_YET, over_limit
from statusbar.tracker.uses import places_in_line


class Ruling:
    def __init__(
        self, agent: Agent, call: CallSummary, arguments: Any, received: Any = None, *, by_guard: bool
    ) -> None:
        self._agent, self._arguments, self._by_guard = agent, arguments, by_guard
        self._received = received or arguments  # what the tool would get is what a check judges
        self._enforcing = agent.runtime.settings.mode == "enforce"
        self._answers: dict[str, Verdict | None] = {}  # each condition's answer, by its id
        self.approved: Sequence[str] = ()  # the ids of the limits and rules that a person has let this call pass
        # The ids of those that it may pass whatever their verdict, with no stored request.
        self.waived: Collection[str] = ()
        self.approval: str | None = None  # the id of the request for which it waits
        # The approval that the call uses up, and who gave it, for the `admitted` event.
        self.consent: dict[str, str | None] = {}
        self.take(call)

    def take(self, call: CallSummary) -> None:
        self._call, self._parts = call, parts_of(self._agent, call)
        self._own = [part for part in self._parts if part.role == OWN]
        known = self._agent.runtime.rulebook.conditions if self._agent.runtime.rulebook else {}
        self._conditions = {one.id: known[one.id] for one in self._own if one.id in known}
        self._is_ordered = any(one.entry.rule.IN_ORDER for one in self._parts)
        self._is_ordered |= not self._agent.runtime.asking.isdisjoint(call.uses)

    @property
    def needs_store(self) -> bool:
        """Whether a verdict could be wrong while the store is down, in which case the call is always refused."""
        is_named = self._agent.journal.name is not None
        # An `after` call counts too: if it failed unrecorded, other workers would go by the pass before it.
        rules = [one.entry.rule for one in self._parts if self._enforcing]
        return any(rule.CLAIMS or (is_named and rule.IN_ORDER) for rule in rules)

    def ask_conditions(self) -> None:
        for id in self._conditions.keys() - self._answers.keys():
            from statusbar.conversation import conditions

            self._answers[id] = conditions.ask(
                self._agent.journal, self._conditions[id], self._call.tool, self._received
            )

    async def aask_conditions(self) -> None:
        for id, rule in self._conditions.items():
            from statusbar.conversation import conditions

            self._answers[id] = await conditions.aask(self._agent.journal, rule, self._call.tool, self._received)

    def obstacles(self, *, with_store: bool = True) -> list[Obstacle]:
        journal, now = self._agent.journal, self._agent.runtime.clock()
        request = journal.totals.marks[APPROVAL, self._call.signature]
        self.approved = request.note["rules"] if state_of(request, now) == "approved" else ()
        self.approved = [*self.approved, *self.waived] if self.waived else self.approved
        if with_store and (book := self._agent.runtime.rulebook) and book.unpinned:
            names = {name for part in self._own if part.entry.rule.CLAIMS for name in known_by(part.entry.rule)}
            editions = {name: ours for name in sorted(names) if (ours := book.unpinned.get(name))}
            check_once_pins(self._agent.runtime, editions)
            for name in editions:
                book.unpinned.pop(name, None)
        claims = read_claims(journal, [(part.entry, part.use.key) for part in self._own]) if with_store else {}
        if journal.tenant is None and any(part.entry.limits[OWN].scope == "tenant" for part in self._own):
            self._agent.warn("tenant", NO_TENANT)
        found = [self._obstacle(part, View(journal.totals.marks, now, claims)) for part in self._own]
        return [obstacle for obstacle in found if obstacle and obstacle.id not in self.waived]

    def _obstacle(self, part: Part, view: View) -> Obstacle | None:
        (rule, limits, ids), _, id, use = part
        view = view._replace(hides_outcome=use.hidden in (HIDES_CODE, HIDES_ALL), earlier=self._earlier(part))
        verdict = self._answers.get(id) if id in self._conditions else rule.verdict(ids, use.key, view)
        if not (use.valid and verdict):
            state, reason = (
                "unchecked",
                over_limit(limits[OWN], 0, 0, use._replace(unchecked=use.unchecked or use.valid)),
            )
        else:
            verdict = Verdict("twice") if verdict.state == "free" and use.amount > ONE else verdict
            state, reason = verdict.state, refusal_of(part.entry, use, verdict)
        if not reason or (state == "needed" and id in self.approved):
            return None
        action = "show" if not self._enforcing else "ask" if state == "needed" else "refuse"
        outcome = NOT_YET if state in rule.NOT_YET else "refused"
        return Obstacle(PassedLimit(rule.title, use.label or None, reason), action, outcome, id, state)

    def _earlier(self, own: Part) -> tuple[str, ...]:
        """One line can edit a file and then commit it, and then no mark of the edit exists yet."""
        places = self._places(own)
        mine = places.pop(OWN, [])
        # What undoes a pass counts before any run of the command. What mends a failure must come before the first.
        ends = {"since": max(mine, default=0), "after": min(mine, default=0)}
        return tuple(role for role in places if any(at < ends[role] and at not in mine for at in places[role]))

    def _undoes_its_line(self, part: Part) -> bool:
        """Whether it is a `since` call that comes after the `after` call in one line, as an edit after the tests."""
        places = self._places(part) if part.role == "since" else {}
        return bool(places.get("after")) and max(places["since"], default=0) > max(places["after"])

    def _places(self, part: Part) -> dict[str, list[int]]:
        """For a shell line that has several roles in this part's rule: which of its commands have each role."""
        roles = {one.role for one in self._parts if one.entry is part.entry}
        limits, tool = part.entry.limits, self._call.tool
        return {role: places_in_line(limits[role], tool, self._arguments) for role in roles} if len(roles) > 1 else {}

    def admit(self, charges: list[Charge], ticket: str, events: list[AgentEvent], *, has_run: bool) -> Admission:
        """Make the admission's one write, with the rules' claims and marks in it.

        If another call has claimed a target first, the answer is stale, so the caller reads the verdicts again.
        """
        agent, must_be_free = self._agent, self._enforcing and not has_run
        claims = [
            charge
            for part in self._own
            if part.entry.rule.CLAIMS
            for claim in [claim_of(agent.journal, part.entry, part.use.key)]
            for charge in charges_to_begin(
                claim, must_be_free=must_be_free and part.id not in self.waived, runs_here=self._by_guard
            )
        ]
        marks = [(agent.path, mark) for mark in self.marks(ticket)]
        found = agent.journal.admit([*claims, *charges], ticket, [*events, *marks], in_order=self._is_ordered)
        is_claimed = found.refused_by is not None and found.refused_by < len(claims)
        return Admission(found.usage[len(claims) :], found.refused_by, found.stale or is_claimed)

    def marks(self, ticket: str) -> list[Marked]:
        """The marks to write if the call is admitted. The call uses up its approval, even one that it does not need."""
        now, signature = self._agent.runtime.clock(), self._call.signature
        marks = marks_to_begin(self._parts, ticket, RUNNING if self._by_guard else HANDED_OUT, now)
        last = {part.id for part in self._parts if self._undoes_its_line(part)}
        marks.sort(key=lambda mark: mark.rule in last)
        if state_of(request := self._agent.journal.totals.marks[APPROVAL, signature], now) in ("waiting", "approved"):
            marks.append(Marked(APPROVAL, signature, "", "used", ticket, now, {"id": request.ticket}, begins=True))
            self.consent = {"approval": request.ticket, "by": request.note.get("by")}
        return marks

    def ask(self, obstacles: list[Obstacle]) -> list[Obstacle] | None:
        """Store a request for approval if nothing else stops the call, and give the obstacles in the order to report.

        The result is None if another worker has written first, so that the call must be decided again.
        """
        asking = [one for one in obstacles if one.action == "ask"]
        if not asking or any(one.refuses and one.action != "ask" for one in obstacles):
            return sorted(obstacles, key=lambda one: one.action == "ask")
        agent, key = self._agent, (APPROVAL, self._call.signature)
        if state_of(agent.journal.totals.marks[key], agent.runtime.clock()) not in ("waiting", "rejected"):
            from statusbar.conversation import approvals

            lasts = [getattr(part.entry.rule, "expires", A_DAY) for part in self._own if part.entry.rule.ASKS_A_PERSON]
            if not approvals.ask(agent, self._call, self._arguments, asking, self.approved, min(lasts, default=A_DAY)):
                return None
        request = agent.journal.totals.marks[key]
        self.approval = request.ticket if request.state == "waiting" else None
        verdict = Verdict(request.state, request.note.get("why", ""), request.ticket)
        passed = asking[0].passed._replace(reason=sentence(SENTENCES[request.state].refusal, {}, verdict))
        return [
            asking[0]._replace(passed=passed, state=request.state),
            *[one for one in obstacles if one is not asking[0]],
        ]


def judge_unguarded(agent: Agent, call: CallSummary, arguments: Any) -> None:
    """Judge a call that has run with no guard, before it is counted.

    A dry run reports each rule that the call has broken. Otherwise the request raises an error with the cure.
    """
    ruling = Ruling(agent, call, arguments, by_guard=False)
    # A condition may have been met when the call ran, so asking it now is no ground for an error.
    if agent.runtime.settings.mode != "enforce":
        ruling.ask_conditions()
    for (name, target, reason), action, _, _, state in ruling.obstacles(with_store=False):
        if action == "show":
            agent.report("would_refuse", reason=reason, limit=name, target=target, **agent.about(call, name))
        elif state != "unchecked":
            agent.unheld = (
                f"A call to {call.tool!r} has run although the rule {name!r} forbids it, because no guard saw it. "
                "Guard the tool with chat.guard(tool) or ask chat.admit. If another process does that, name the tool "
                "in StatusBar(guarded=[...]). If the bar need only inform, set mode='show'."
            )
