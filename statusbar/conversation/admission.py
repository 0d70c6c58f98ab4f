"""Deciding whether one call may run, charging every limit that applies or none, and taking in how it came out."""

from contextlib import suppress
from typing import Any, NamedTuple

from statusbar.conversation.agent import Agent
from statusbar.conversation.pins import check_pins
from statusbar.conversation.readings import counter_of, grants_of
from statusbar.journal.journal import ATTEMPTS, TOO_BUSY, new_id
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge
from statusbar.tracker import refusals
from statusbar.tracker.amounts import amount_of, number_of
from statusbar.tracker.events import Adjusted, Answered, CallSummary, Key, Ran, Refused, TurnEnded, Use
from statusbar.tracker.limits import Limit
from statusbar.tracker.refusals import QuotaExceeded, Refusal, not_run, over_limit


class PassedLimit(NamedTuple):
    """A limit that a call goes past."""

    name: str
    target: str | None
    reason: str


class Decision(NamedTuple):
    """Whether a call may run. If not, hand `refusal` to the model as its result."""

    allowed: bool
    refusal: Refusal | None = None
    passed: tuple[PassedLimit, ...] = ()

    def __bool__(self) -> bool:
        return self.allowed


class Ticket(NamedTuple):
    """An admitted call."""

    agent: Agent
    id: str
    call: CallSummary
    charged: bool


class Obstacle(NamedTuple):
    passed: PassedLimit
    action: str  # "refuse", "raise" or "show"
    outcome: str = ""  # what its refusal is to the watch for loops; a blocked loop must stay blocked

    @property
    def refuses(self) -> bool:
        return self.action != "show"


class Demand(NamedTuple):
    """What a call asks of one limit, for one target."""

    limit: Limit
    use: Use
    key: Key


class Admission:
    """The decision on one call."""

    def __init__(self, agent: Agent, call: CallSummary, *, given: CallSummary | None = None) -> None:
        """`given` is the call as the loop gave it, if it may be one that a history has counted as queued."""
        self._agent, self._call, self._given = agent, call, given
        self.ticket = new_id()
        self._demands = [one for one in _demands_of(agent, call) if one.limit.cap is not None]
        self._action = "refuse" if agent.runtime.settings.mode == "enforce" else "show"  # of all but quotas
        self._granted: dict[Key, int] | None = None  # on the limits that only the store counts; read once it matters
        self._obstacles: list[Obstacle] = []
        self.has_run = False  # it is too late to refuse it

    def admit(self, error_before: StoreError | None = None, refusal: str = "") -> tuple[Decision, Ticket | None]:
        """`error_before` is the store's latest error from before the call began to wait for a thread or a lock."""
        agent, call, runtime = self._agent, self._call, self._agent.runtime
        fault = None
        with agent.journal.lock:
            try:
                # Calls queued behind one that has just timed out would otherwise each wait as long again.
                if runtime.latest_store_error is not error_before and runtime.latest_store_error and self._uses_store():
                    raise StoreError(str(runtime.latest_store_error))
                self._obstacles = (
                    [_obstacle("conversation", refusal)] if refusal and self._action == "refuse" else self._decide()
                )
            except StoreError as error:
                if runtime.latest_store_error is error_before:
                    runtime.latest_store_error = error
                fault, agent.journal.failing = error, True
                self._obstacles = self._decide_without_store(error)
            stopped = next((one for one in self._obstacles if self._stops(one)), None)
            if stopped:
                agent.add(Refused(self.ticket, call))
                agent.add(Answered(self.ticket, call, stopped.outcome, refused=True))
                if fault:
                    agent.journal.owes = agent.journal.name is not None
                else:
                    with suppress(StoreError):  # it goes with the next entry
                        agent.journal.save()
            news = agent.take_news()
        agent.report_all(news)
        if fault:
            runtime.store_failed(fault, agent.journal.id, call.tool)
        return self._announce(stopped, charged=fault is None)

    def _announce(self, stopped: Obstacle | None, *, charged: bool) -> tuple[Decision, Ticket | None]:
        agent, call = self._agent, self._call
        if not self._obstacles and not agent.runtime.reporter.is_heard("admitted"):
            return Decision(True), Ticket(agent, self.ticket, call, charged)
        passed = tuple([one.passed for one in self._obstacles])
        labels = ", ".join({use.label: None for _, use in call.each_use() if use.label})
        if stopped:
            refusal, (name, target, reason) = not_run(stopped.passed.reason), stopped.passed
            said = str(refusal) if stopped.outcome else reason
            agent.report("refused", tool=call.tool, reason=said, content=labels, limit=name, target=target)
            if stopped.action == "raise":
                raise QuotaExceeded(refusal)
            return Decision(False, refusal, passed), None
        agent.report("admitted", tool=call.tool, content=labels)
        for (name, target, reason), action, _ in self._obstacles:
            agent.report("would_refuse", tool=call.tool, reason=reason, content=labels, limit=name, target=target)
            if action != "show":
                message = f"A call to {call.tool!r} ran past the limit {name!r}. Ask chat.admit before running a call."
                agent.warn((name, "unadmitted"), message)
        return Decision(True, None, passed), Ticket(agent, self.ticket, call, charged)

    def _stops(self, obstacle: Obstacle) -> bool:
        return obstacle.refuses and not self.has_run

    def _in_store(self, limit: Limit) -> bool:
        return limit.live or self._agent.journal.name is not None

    def _uses_store(self) -> bool:
        return self._agent.journal.name is not None or any(one.limit.live for one in self._demands)

    def _queued(self) -> CallSummary | None:
        """An id that we inferred may be out of date, so it cannot rule out a like call that was asked for since."""
        tally = self._agent.tally
        return tally.queued_like(self._call) if self._given and tally.queued_like(self._given) else None

    def _decide(self) -> list[Obstacle]:
        agent, journal, call = self._agent, self._agent.journal, self._call
        if not journal.loaded or agent.runtime.settings.budget or agent.runtime.rules.loop_rule(call.tool).block:
            journal.catch_up()
        stored = [one for one in self._demands if self._in_store(one.limit)]
        unstored = [one for one in self._demands if not self._in_store(one.limit)]
        # A named quota may have had another window, and so another counter. Its journal has the calls of both.
        pinned = [
            one for one in stored if one.limit.name and one.limit.refuses and not (one.limit.live or self.has_run)
        ]
        if (unchecked := agent.runtime.unchecked_names) and any(one.limit.id in unchecked for one in stored):
            check_pins(agent.runtime, [one.limit for one in stored])
        if journal.tenant is None and any(one.limit.scope == "tenant" for one in stored):
            agent.warn(
                "tenant",
                "A quota has scope='tenant', but this conversation has no tenant, so it shares one count with all "
                "others that have none. Give it one: bar.conversation(id, tenant=...).",
            )
        for _ in range(ATTEMPTS):
            agent.catch_up_limits()
            if journal.owes:
                journal.save()
            if agent.tally.starts_turn(call):
                agent.add(TurnEnded(model=not agent.tally.steps_paid))
            queued = self._queued()
            obstacles = self._own_obstacles(unstored + pinned, queued)
            if any(map(self._stops, obstacles)):
                if pinned and journal.catch_up():
                    continue
                return obstacles
            outside = [self._outside_store(one, queued) for one in stored]
            charges = list(map(self._charge, stored, outside))
            admission = journal.admit(charges, self.ticket, [(agent.path, Ran(self.ticket, call, True, bool(queued)))])
            refused = admission.refused_by is not None
            if admission.stale:
                journal.catch_up()
                continue
            if not refused and all(charge.room is not None for charge in charges):
                return obstacles  # the store has checked every one
            before = [
                amount_of(usage.used) + more - (0 if refused else one.use.amount)
                for one, more, usage in zip(stored, outside, admission.usage, strict=True)
            ]
            if not refused and not any(map(self._over, stored, before)):
                return obstacles
            # Another worker may have granted more, or run a queued call.
            has_grants = self._read_grants(stored)
            if refused and (journal.catch_up() or has_grants):
                continue
            return obstacles + [one for one in map(self._over, stored, before) if one]
        raise StoreError(TOO_BUSY)

    def _decide_without_store(self, error: StoreError) -> list[Obstacle]:
        agent, runtime = self._agent, self._agent.runtime
        settings, named = runtime.settings, agent.journal.name is not None
        unchecked = any(one.limit.refuses and self._in_store(one.limit) for one in self._demands)
        if named and settings.mode == "enforce":
            unchecked |= settings.budget is not None or runtime.rules.loop_rule(self._call.tool).block
        if unchecked and settings.on_store_error == "refuse" and not self.has_run:
            return [_obstacle("store", f"{refusals.OUTAGE}: {error}")]
        queued = self._queued()
        obstacles = self._own_obstacles([one for one in self._demands if not one.limit.live], queued)
        if not any(map(self._stops, obstacles)):
            agent.add(Ran(self.ticket, self._call, False, bool(queued)))
            agent.journal.owes = named
        return obstacles

    def would_meet(self, extra: dict[Key, int]) -> list[Obstacle]:
        """What would stand in the call's way if `extra` were spent first. It changes nothing."""
        agent, journal = self._agent, self._agent.journal
        with journal.lock:
            obstacles = self._own_obstacles([one for one in self._demands if not one.limit.live], None, extra)
        live = [one for one in self._demands if one.limit.live]
        with suppress(StoreError):  # admission itself will say so
            usage = agent.runtime.store.usage([self._charge(one, 0) for one in live]) if live else ()
            before = [amount_of(used) + extra.get(one.key, 0) for one, (used, _) in zip(live, usage, strict=True)]
            if any(map(self._over, live, before)):
                self._read_grants(live)
                obstacles += filter(None, map(self._over, live, before))
        return obstacles

    def _own_obstacles(
        self, demands: list[Demand], queued: CallSummary | None, extra: dict[Key, int] | None = None
    ) -> list[Obstacle]:
        """All that can be told without the store: a loop, the budget, a bad amount, and these demands."""
        agent, call, tally = self._agent, self._call, self._agent.tally
        obstacles = []
        if (
            (loop := tally.watch.loop)
            and call.likeness in loop.calls
            and agent.runtime.rules.loop_rule(call.tool).block
        ):
            obstacles.append(_obstacle("loop", refusals.LOOP, self._action))
        # The turn that asked for this call counts, even if no reply or history has shown it yet.
        if agent.runtime.settings.budget and any(one.spent for one in agent.allowances(not tally.steps_paid)):
            obstacles.append(_obstacle("budget", refusals.NO_BUDGET, self._action))
        for limit, use, _ in self._demands:
            if not use.valid:
                passed = PassedLimit(limit.id, use.label or None, over_limit(limit, 0, 0, use))
                obstacles.append(Obstacle(passed, "refuse" if limit.refuses else "show"))
        for one in demands:
            used = tally.count(one.key).used - _queued_use(queued, one.key) + (extra.get(one.key, 0) if extra else 0)
            if obstacle := self._over(one, used):
                obstacles.append(obstacle)
        return obstacles

    def _outside_store(self, demand: Demand, queued: CallSummary | None) -> int:
        """The use of a conversation's own limit that its counter does not hold, such as calls that no guard saw."""
        if demand.limit.live:
            return 0
        return self._agent.tally.count(demand.key).uncharged - _queued_use(queued, demand.key)

    def _cap(self, demand: Demand) -> int:
        limit, _, key = demand
        if limit.live:
            return (limit.cap or 0) + (self._granted.get(key, 0) if self._granted else 0)
        return (limit.cap or 0) + self._agent.tally.count(key).granted

    def _charge(self, demand: Demand, outside: int) -> Charge:
        journal, (limit, use, _) = self._agent.journal, demand
        room = number_of(self._cap(demand) - outside) if limit.refuses and not self.has_run else None
        return Charge(counter_of(limit, use.key, journal.owner, journal.tenant), room, number_of(use.amount))

    def _over(self, demand: Demand, used: int) -> Obstacle | None:
        (limit, use, _), cap = demand, self._cap(demand)
        if used + use.amount <= cap or not use.valid:
            return None
        passed = PassedLimit(limit.id, use.label or None, over_limit(limit, cap, used, use))
        return Obstacle(passed, limit.action, "refused")

    def _read_grants(self, demands: list[Demand]) -> bool:
        """True if there are any, the first time. Grants only add room, so they need no atomic step of their own."""
        live = [one for one in demands if one.limit.live]
        if self._granted is not None or not live:
            return False
        self._granted = {}
        with suppress(StoreError):  # the limit as it is set stands
            grants = [Charge(grants_of(self._charge(one, 0).counter), None) for one in live]
            usage = self._agent.runtime.store.usage(grants)
            self._granted = {one.key: amount_of(used) for one, (used, _) in zip(live, usage, strict=True)}
        return any(self._granted.values())


def _demands_of(agent: Agent, call: CallSummary) -> list[Demand]:
    limits = agent.runtime.limits  # a worker with other settings may have admitted the call
    return [Demand(limits[id], use, (id, use.key)) for id, use in call.each_use() if id in limits]


def _obstacle(name: str, reason: str, action: str = "refuse") -> Obstacle:
    return Obstacle(PassedLimit(name, None, reason), action)


def _queued_use(queued: CallSummary | None, key: Key) -> int:
    return sum(use.amount for id, use in queued.each_use() if (id, use.key) == key) if queued else 0


def report_unguarded(agent: Agent, call: CallSummary, limit: Limit, use: Use) -> None:
    """A call that only a history shows has just been counted. Say so if it went past the limit."""
    count = agent.tally.count((limit.id, use.key))
    cap = (limit.cap or 0) + count.granted
    if count.used <= cap and use.valid:
        return
    if not limit.refuses and agent.journal.writes:
        reason = over_limit(limit, cap, count.used - use.amount, use)
        agent.report("would_refuse", tool=call.tool, reason=reason, limit=limit.id, target=use.label)
    elif use.valid:
        agent.warn(
            (limit.id, "unguarded"),
            f"A call to {call.tool!r} went past the quota {limit.id!r}, and no guard of this conversation saw it. "
            "The bar only informs: guard the tool with chat.guard(tool), or ask chat.admit before running it.",
        )


def refundable(ticket: Ticket) -> list[Demand]:
    return [one for one in _demands_of(ticket.agent, ticket.call) if one.limit.refunds]


def finish(
    ticket: Ticket,
    arguments: Any,
    result: Any,
    failed: bool | None = None,
    *,
    may_wait: bool = False,
    is_guess: bool = False,
) -> None:
    """Take in a call's result or exception. One that `may_wait` is written with the conversation's next entry."""
    agent, journal, call = ticket.agent, ticket.agent.journal, ticket.call
    with journal.lock:
        answer = agent.answer(ticket.id, call, arguments, result, failed)
        # The call may be a stranger's, so its words wait until this conversation's history shows them.
        if is_guess and answer.failure:
            answer = answer._replace(failure=answer.failure._replace(excerpt="", hint="", frame="", detail=None))
        agent.add(answer)
        wrote_todos = not (answer.failure or is_guess) and agent.update_todos(ticket.id, call.tool, arguments, result)
        try:
            if answer.failure and refundable(ticket):
                refund(ticket)
            elif wrote_todos or not may_wait or agent.runtime.rules.loop_rule(call.tool).block:
                journal.save()
            return
        except StoreError as error:  # the call stays spent, which is the safe side
            fault = error
    agent.runtime.store_failed(fault, journal.id, call.tool)


def refund(ticket: Ticket) -> None:
    agent, journal = ticket.agent, ticket.agent.journal
    demands = refundable(ticket)
    charges = [
        Charge(counter_of(limit, use.key, journal.owner, journal.tenant), None, number_of(use.amount))
        for limit, use, _ in demands
        if ticket.charged and (limit.live or journal.name is not None)
    ]
    events = [Adjusted(*key, use.label, used=-use.amount, charged=ticket.charged) for _, use, key in demands]
    journal.refund(charges, ticket.id, [(agent.path, event) for event in events])
