"""Deciding whether one call may run, charging every limit that applies or none.

Some limits are checked by the store, in the same atomic write that charges them: those that are shared or have a window
("live" limits), and all those of a named conversation. The others are checked against the journal in memory. If another
worker has written in between, the store calls the write stale, and the decision is made again.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from statusbar.conversation.agent import Agent
from statusbar.conversation.budgeting import part_that_stops_tools
from statusbar.conversation.obstacles import NO_TENANT, Decision, Obstacle, PassedLimit
from statusbar.conversation.pins import check_pins
from statusbar.conversation.readings import grants_of
from statusbar.journal.editing import with_seals
from statusbar.journal.format import AgentEvent
from statusbar.journal.journal import ATTEMPTS, TOO_BUSY, new_id
from statusbar.stores import StoreError, seals
from statusbar.stores.protocol import Admission as Answer
from statusbar.stores.protocol import Charge
from statusbar.tracker import refusals
from statusbar.tracker.amounts import amount_of, number_of
from statusbar.tracker.events import Answered, CallSummary, Cancelled, Key, Ran, Refused, TrackerEvent, TurnEnded, Use
from statusbar.tracker.limits import Limit
from statusbar.tracker.refusals import QuotaExceeded, not_run, over_limit

if TYPE_CHECKING:
    from statusbar.conversation.ruling import Ruling

# This starts the ticket of a call whose guard will take in its result, so that `record` leaves that call alone.
BY_GUARD = "g"
_Result = TypeVar("_Result")


class Ticket(NamedTuple):
    """An admitted call."""

    agent: Agent
    id: str
    call: CallSummary
    charged: bool
    is_heard: bool = False  # someone listens for events, so its outcome is reported


class Demand(NamedTuple):
    """What a call asks of one limit, for one target."""

    limit: Limit
    use: Use
    key: Key


class Admission:
    """The decision on one call."""

    def __init__(
        self,
        agent: Agent,
        call: CallSummary,
        arguments: Any,
        received: Any = None,
        *,
        replaces: Ticket | None = None,
        by_guard: bool = False,
    ) -> None:
        """Prepare the decision, which `admit` then makes.

        `received` is the arguments with the tool's defaults filled in. `replaces` is an outer guard's charge for the
        same call, which is given back first. A call that comes `by_guard` lets the earlier calls of its batch go first.
        """
        self._agent, self._call, self._replaces = agent, call, replaces
        self.ticket = BY_GUARD + new_id() if by_guard else new_id()
        self.has_run = False  # set for a call that is reported only after it ran, when it is too late to refuse it
        # Set for a call that is not about to run, so that it can only lead to a request for approval.
        self.only_asks = False
        self._demands = _demands_of(agent, call)
        # What a loop rule or the budget does to a call.
        self._action = "refuse" if agent.runtime.settings.mode == "enforce" else "show"
        # The grants on live limits, which are read only when a call does not fit without them.
        self._granted: dict[Key, int] | None = None
        self._obstacles: list[Obstacle] = []
        self._issued: Ticket | None = None
        self._is_abandoned = False
        self._ruling: Ruling | None = None
        if not agent.runtime.ruled.isdisjoint(call.uses):
            from statusbar.conversation import ruling

            self._ruling = ruling.Ruling(agent, call, arguments, received, by_guard=by_guard)
        batch = agent.batch if by_guard and self._demands else None
        self.place = batch.place_of(call) if batch else None

    def must_wait(self) -> bool:
        """Whether there may be no room for this call after the earlier ones of its batch. It changes nothing."""
        if not (self.place and (extra := self.place.asked_before)):
            return False
        agent, live = self._agent, [one for one in self._demands if one.limit.live]
        with agent.journal.lock:
            used = {one.key: agent.journal.totals.counts[one.key].used for one in self._demands}
        with suppress(StoreError):  # admission itself will say so
            usage = seals.usage(agent.runtime.store, [self._charge(one, 0) for one in live]) if live else ()
            used |= {one.key: amount_of(found.used) for one, found in zip(live, usage, strict=True)}
        return any(one.limit.refuses and self._over(one, used[one.key] + extra[one.key]) for one in self._demands)

    def admit(self) -> tuple[Decision, Ticket | None]:
        try:
            if self._ruling:
                self._ruling.ask_conditions()
            return self._admit()
        finally:
            if self.place:
                self.place.leave()

    async def aask_conditions(self) -> None:
        """Await the application's checks first, so that `admit` need not wait for them. This charges nothing."""
        if self._ruling:
            await self._ruling.aask_conditions()

    async def off_loop(self, admit: Callable[[], _Result]) -> _Result:
        """Wait for this call's turn, and then run `admit`, with the event loop left free."""
        try:
            must_wait = self.place is not None and await self._agent.off_loop(self.must_wait)
            if self.place and must_wait:
                import asyncio

                while pause := self.place.pause():
                    await asyncio.sleep(pause)
            await self.aask_conditions()
            return await self._agent.off_loop(admit)
        except BaseException as error:
            if not isinstance(error, Exception):
                self._abandon()
            raise

    def _abandon(self) -> None:
        """The caller was cancelled while it waited, so the tool will never start, and the call must cost nothing."""
        agent, self._is_abandoned = self._agent, True
        if self.place:
            self.place.leave()
        # A retry may reach the lock before this thread does, so whichever comes first gives the call back.
        agent.abandoned.append(self._take_back)
        agent.runtime.threads.leave(partial(agent.write, partial(_give_back_abandoned, agent), self._call.tool))

    def _take_back(self) -> None:
        if ticket := self._issued:
            withdraw(ticket)

    def _admit(self) -> tuple[Decision, Ticket | None]:
        agent, call = self._agent, self._call
        fault = None
        with agent.journal.lock:
            if self._is_abandoned:
                return Decision(False), None
            try:
                if agent.abandoned:
                    _give_back_abandoned(agent)
                if outer := self._replaces:
                    withdraw(outer)
                self._obstacles = self._decide_with(self._ruling) if self._ruling else self._decide()
            except StoreError as error:
                fault, agent.journal.failing = error, True
                self._obstacles = self._decide_without_store()
            if self.only_asks and not (self._ruling and self._ruling.approval):
                return Decision(False), None
            stopped = next(filter(self._stops, self._obstacles), None)
            if stopped:
                agent.add(Refused(self.ticket, call, 1, stopped.passed.name, stopped.state))
                agent.add(Answered(self.ticket, call, stopped.outcome, refused=True))
                if fault:
                    agent.journal.owes = agent.journal.name is not None
                else:
                    with suppress(StoreError):  # if this write fails, the refusal is stored with the next entry
                        agent.journal.save()
            else:
                self._issued = Ticket(agent, self.ticket, call, fault is None)
            news = agent.take_news()
        if news:
            agent.conclude(news)
        if fault:
            agent.store_failed(fault, call.tool)
        return self._announce(stopped)

    def _announce(self, stopped: Obstacle | None) -> tuple[Decision, Ticket | None]:
        agent, call = self._agent, self._call
        if not self._obstacles and not agent.runtime.reporter.is_heard("admitted"):
            return Decision(True), self._issued
        passed = tuple([one.passed for one in self._obstacles])
        labels = ", ".join({use.label: None for _, use in call.each_use() if use.label})
        if stopped:
            refusal, (name, target, reason) = not_run(stopped.passed.reason), stopped.passed
            said = str(refusal) if stopped.outcome else reason
            refusal._signature = call.signature
            if approval := self._ruling and self._ruling.approval:
                refusal.approval = approval
            told = {"limit": name, "target": target, "approval": approval or None}
            told |= agent.about(call, name)
            agent.report("refused", reason=said, content=labels, outcome="waiting" if approval else None, **told)
            if stopped.action == "raise":
                raise QuotaExceeded(refusal)
            return Decision(False, refusal, passed), None
        self._issued = self._issued and self._issued._replace(is_heard=True)
        agent.report("admitted", content=labels, **agent.about(call), **(self._ruling.consent if self._ruling else {}))
        for (name, target, reason), action, *_ in self._obstacles:
            told = {"limit": name, "target": target, **agent.about(call, name)}
            agent.report("would_refuse", reason=reason, content=labels, **told)
            if action != "show":
                message = f"A call to {call.tool!r} ran past the limit {name!r}. Ask chat.admit before running a call."
                agent.warn((name, "unadmitted"), message)
        return Decision(True, None, passed), self._issued

    def _stops(self, obstacle: Obstacle) -> bool:
        return obstacle.refuses and not self.has_run

    def _decide_with(self, ruling: "Ruling") -> list[Obstacle]:
        for _ in range(ATTEMPTS):
            self._agent.journal.catch_up()
            obstacles = self._decide()
            if (found := obstacles if self.has_run else ruling.ask(obstacles)) is not None:
                return found
        raise StoreError(TOO_BUSY)

    def _decide(self) -> list[Obstacle]:
        agent, journal, call, ruling = self._agent, self._agent.journal, self._call, self._ruling
        if not journal.loaded or agent.runtime.settings.budget or agent.runtime.rules.loop_rule(call.tool).block:
            journal.catch_up()
        stored: list[Demand] = []  # the store checks these demands
        own: list[Demand] = []  # the journal in memory checks these
        for one in self._demands:
            if in_store := one.limit.live or journal.name is not None:
                stored.append(one)
            # A named quota whose window was edited has moved to a new counter in the store. The journal still has the
            # calls from before the edit, so it is checked as well.
            if not in_store or (one.limit.name and one.limit.refuses and not (one.limit.live or self.has_run)):
                own.append(one)
            if one.limit.scope == "tenant" and journal.tenant is None:
                agent.warn("tenant", NO_TENANT)
        if (unchecked := agent.runtime.unchecked_names) and any(one.limit.id in unchecked for one in stored):
            check_pins(agent.runtime, journal.whose, [one.limit for one in stored])
        for _ in range(ATTEMPTS):
            agent.prepare()
            if journal.owes:
                journal.save()
            if journal.totals.seals and (sealed := with_seals(call, journal.totals.seals)) != call:
                self._call, self._demands = sealed, _demands_of(agent, sealed)  # a target has been erased
                if ruling:
                    ruling.take(sealed)
                return self._decide()
            if agent.tally.starts_turn(call):
                agent.add(TurnEnded(model=not agent.tally.meter.steps_paid))
            obstacles = (ruling.obstacles() if ruling else []) + self._own_obstacles(own)
            stopping = {one.action for one in obstacles if self._stops(one)} if obstacles else None
            if stopping and own and journal.catch_up():
                continue
            if stopping and stopping != {"ask"}:
                return obstacles
            # The counter of a conversation's own limit does not hold the calls that no guard saw.
            outside = [0 if one.limit.live else journal.totals.counts[one.key].uncharged for one in stored]
            charges = list(map(self._charge, stored, outside))
            events: list[AgentEvent] = [(agent.path, Ran(self.ticket, call, True))]
            if stopping or self.only_asks:  # nobody is asked about a call that a limit in the store would refuse
                admission = Answer(seals.usage(agent.runtime.store, charges) if charges else (), refused_by=0)
            elif ruling:
                admission = ruling.admit(charges, self.ticket, events, has_run=self.has_run)
            else:
                admission = journal.admit(charges, self.ticket, events)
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
            # Another worker may have granted more.
            has_grants = self._read_grants(stored)
            if refused and (journal.catch_up() or has_grants):
                continue
            return obstacles + [one for one in map(self._over, stored, before) if one and one not in obstacles]
        raise StoreError(TOO_BUSY)

    def _decide_without_store(self) -> list[Obstacle]:
        """Decide while the store is down. The refusal omits the fault's cause, which may name a path or a host."""
        agent, runtime = self._agent, self._agent.runtime
        settings, named = runtime.settings, agent.journal.name is not None
        if agent.tally.starts_turn(self._call):
            agent.add(TurnEnded(model=not agent.tally.meter.steps_paid))
        unchecked = any(one.limit.refuses and (one.limit.live or named) for one in self._demands)
        if named and settings.mode == "enforce":
            unchecked |= settings.budget is not None or runtime.rules.loop_rule(self._call.tool).block
        ruling = self._ruling
        if (
            (unchecked and settings.on_store_error == "refuse") or (ruling and ruling.needs_store)
        ) and not self.has_run:
            return [_obstacle("store", f"{refusals.OUTAGE}: the store is unavailable")]
        obstacles = ruling.obstacles(with_store=False) if ruling else []
        obstacles += self._own_obstacles([one for one in self._demands if not one.limit.live])
        if not (self.only_asks or any(map(self._stops, obstacles))):
            for event in (Ran(self.ticket, self._call), *(ruling.marks(self.ticket) if ruling else ())):
                agent.add(event)
            agent.journal.owes = named
        return obstacles

    def _own_obstacles(self, demands: list[Demand]) -> list[Obstacle]:
        """The obstacles that need no store: a blocked loop, the budget, a bad amount, and these demands."""
        agent, call, tally = self._agent, self._call, self._agent.tally
        obstacles = []
        if (
            (loop := tally.outcomes.watch.loop)
            and call.likeness in loop.calls
            and agent.runtime.rules.loop_rule(call.tool).block
        ):
            obstacles.append(_obstacle("loop", refusals.LOOP, self._action))
        elif tally.outcomes.is_stuck(call, tally.rules) and agent.runtime.rules.loop_rule(call.tool).block:
            obstacles.append(_obstacle("loop", refusals.STUCK, self._action))
        if agent.runtime.settings.budget and (part := part_that_stops_tools(agent)):
            obstacles.append(Obstacle(PassedLimit("budget", part, refusals.NO_BUDGET), self._action))
        for limit, use, _ in self._demands:
            if not use.valid:
                passed = PassedLimit(limit.id, use.label or None, over_limit(limit, 0, 0, use))
                obstacles.append(Obstacle(passed, "refuse" if limit.refuses else "show"))
        for one in demands:
            if obstacle := self._over(one, tally.totals.counts[one.key].used):
                obstacles.append(obstacle)
        return obstacles

    def _cap(self, demand: Demand) -> int:
        limit, _, key = demand
        if limit.live:
            return (limit.cap or 0) + (self._granted.get(key, 0) if self._granted else 0)
        return (limit.cap or 0) + self._agent.journal.totals.counts[key].granted

    def _charge(self, demand: Demand, outside: int) -> Charge:
        journal, (limit, use, _) = self._agent.journal, demand
        is_held = limit.refuses and not (self.has_run or (self._ruling and limit.id in self._ruling.approved))
        room = number_of(self._cap(demand) - outside) if is_held else None
        return Charge(journal.counter(limit, use.key), room, number_of(use.amount))

    def _over(self, demand: Demand, used: int) -> Obstacle | None:
        (limit, use, _), cap = demand, self._cap(demand)
        if used + use.amount <= cap or not use.valid or (self._ruling and limit.id in self._ruling.approved):
            return None
        passed = PassedLimit(limit.id, use.label or None, over_limit(limit, cap, used, use))
        return Obstacle(passed, limit.action, "refused", limit.id)

    def _read_grants(self, demands: list[Demand]) -> bool:
        """Read the grants on live limits once, and return True if that found any.

        A grant only adds room, so it need not be read in the same atomic step as the charge.
        """
        live = [one for one in demands if one.limit.live]
        if self._granted is not None or not live:
            return False
        self._granted = {}
        with suppress(StoreError):  # the limit as it is set stands
            grants = [Charge(grants_of(self._charge(one, 0).counter), None) for one in live]
            usage = seals.usage(self._agent.runtime.store, grants)
            self._granted = {one.key: amount_of(used) for one, (used, _) in zip(live, usage, strict=True)}
        return any(self._granted.values())


def _demands_of(agent: Agent, call: CallSummary) -> list[Demand]:
    limits = agent.runtime.limits  # a worker with other settings may have admitted the call
    return [
        Demand(limits[id], use, (id, use.key))
        for id, use in call.each_use()
        if id in limits and limits[id].cap is not None
    ]


def _obstacle(name: str, reason: str, action: str = "refuse") -> Obstacle:
    return Obstacle(PassedLimit(name, None, reason), action)


def _give_back_abandoned(agent: Agent) -> None:
    while agent.abandoned:
        agent.abandoned.pop()()


def withdraw(ticket: Ticket) -> None:
    """Take back all of a call's charges and claims, because it will not run under this ticket."""
    claims = []
    if ticket.charged and ticket.agent.runtime.rulebook:
        from statusbar.conversation.marking import claims_of

        claims = claims_of(ticket.agent, ticket.call)
    give_back(ticket, ticket.call.uses, [Cancelled(ticket.id, ticket.call, ticket.charged)], claims)


def give_back(
    ticket: Ticket, limits: Collection[str], events: Sequence[TrackerEvent], claims: Sequence[Charge] = ()
) -> None:
    """Take the call's charges on these limits off the store's counters, in one step with the events."""
    agent, journal = ticket.agent, ticket.agent.journal
    charges = [
        Charge(journal.counter(limit, use.key), None, number_of(use.amount))
        for limit, use, _ in _demands_of(agent, ticket.call)
        if limit.id in limits and ticket.charged and (limit.live or journal.name is not None)
    ]
    journal.refund([*charges, *claims], ticket.id, [(agent.path, event) for event in events])
