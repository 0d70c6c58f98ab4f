"""Plays one case, step by step, and checks each answer of the product. It stops at the first that is wrong."""

import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from math import inf
from unittest.mock import patch

from benchmarks.simulation.checks import Invariant, Violation, bars_in
from benchmarks.simulation.rules import checks
from benchmarks.simulation.rules.case import Case, Step
from benchmarks.simulation.rules.member import Asked, Member
from benchmarks.simulation.rules.menu import CALLS, Once, Quota
from benchmarks.simulation.rules.product import SOFTENED, STEADY, Attempt, Deferred, Paused, Product, Worker, outcome_of
from benchmarks.simulation.rules.reference import Chat, Reference, Run
from benchmarks.simulation.run import EPOCH, Finding, Outcome
from statusbar import Refusal

_WAIT = 40  # seconds; every span in the menu is a multiple, so that the clock often stops at the very end of one


def run(case: Case, url: str = "memory://") -> Outcome:
    """`url` is that of an empty store. A server keeps its own time, so a case that needs its clock never waits."""
    reference = Reference(case)
    is_timed = any(isinstance(one, Once) or getattr(one, "window", inf) < inf for one in reference.rules.values())
    wait = 0 if is_timed and url.startswith(("redis", "postgres")) else _WAIT
    with (
        patch("time.time", lambda: EPOCH + reference.now),
        warnings.catch_warnings(action="ignore"),
        closing(Product(case, url, lambda: reference.is_day)) as product,
    ):
        return _Simulation(case, reference, product, wait).play()


class _Simulation:
    def __init__(self, case: Case, reference: Reference, product: Product, wait: int) -> None:
        self.case, self.reference, self.product, self._wait = case, reference, product, wait
        self.tally: Counter[str] = Counter()
        self.members: dict[str, Member] = {}
        for name, user in case.cast().items():
            chat = self.members[user.parent].chat if user.parent else Chat(user.tenant, user.is_private)
            self.members[name] = Member(name, user, chat)
        self._numbers = count(1000)
        self._open: list[Asked] = []
        self._guarded: list[Asked] = []
        self._owed: list[tuple[Worker, Member, Callable[[], None]]] = []  # outcomes that came in an outage

    def play(self) -> Outcome:
        # A history comes first, so that no call is in an opening balance. In the end a new worker reads the store.
        asks = {name: Step(do="ask", user=name) for name in self.members}
        opening = [asks[name] for name, member in self.members.items() if member.user.has_history]
        closing_steps = [Step(do="up"), Step(do="up", worker=1), Step(do="kill"), *asks.values()]
        position, step = 0, closing_steps[0]
        try:
            for position, step in enumerate((*opening, *self.case.steps, *closing_steps), -len(opening)):  # noqa: B007
                self._take(step)
            self._look()
        except Violation as violation:
            return Outcome(Finding(violation.invariant, position, step.user, str(violation)), self.tally)
        except Exception:
            return Outcome(Finding(Invariant.CRASH, position, step.user, traceback.format_exc(limit=-4)), self.tally)
        return Outcome(None, self.tally)

    def _take(self, step: Step) -> None:
        reference = self.reference
        if member := self.members.get(step.user or ""):
            actions = {"call": self._call, "ask": self._ask, "done": self._settle, "not done": self._settle}
            actions[step.do](member, self._worker(member.chat, step.worker), step)
        elif step.do == "end" and self._open:
            asked = self._open[-1 - step.pick % len(self._open)]
            self._end(asked, self._worker(asked.member.chat, step.worker))
        elif step.do in ("approve", "reject") and reference.requests:
            self._answer(step)
        elif step.do == "wait":
            reference.now += self._wait * (1 + step.pick)
        elif step.do == "dusk":
            reference.is_day = not reference.is_day
        elif step.do == "kill":
            self._kill(step.worker)
        elif step.do == "down" or (step.do == "up" and self.product.is_down(step.worker)):
            self._connect(self.product.worker(step.worker), step.do == "up")

    # Workers

    def _worker(self, chat: Chat, number: int) -> Worker:
        return self.product.worker(STEADY if chat.is_private else number)

    def _with_store(self, worker: Worker) -> Worker:
        return self.product.worker(STEADY) if worker.store.down else worker

    def _kill(self, number: int) -> None:
        self.product.kill(number)
        for asked in self._guarded:
            if asked.run and not asked.worker.is_alive:
                asked.run.is_cut_short = True
        self._open = [one for one in self._open if one.worker.is_alive or not one.attempt]

    def _connect(self, worker: Worker, has_store: bool) -> None:
        """An outcome that came in an outage is stored with its conversation's next step, which is taken at once."""
        worker.store.down = not has_store
        owed = [one for one in self._owed if one[0] is worker and has_store]
        self._owed = [one for one in self._owed if one not in owed]
        for _, _, tell in owed:
            tell()
        for member in dict.fromkeys(member for _, member, _ in owed):
            self._ask(member, worker, Step(do="ask"))

    def _tell(self, worker: Worker, member: Member, tell: Callable[[], None]) -> None:
        self._owed.append((worker, member, tell)) if worker.store.down else tell()

    # Calls

    def _call(self, member: Member, worker: Worker, step: Step) -> None:
        reference, product, call, number = self.reference, self.product, CALLS[step.call or ""], next(self._numbers)
        has_guard = member.user.way not in ("record", "admit") and call.tool in product.guarded
        can_be = {"pause": has_guard and not step.deferred, "lost": not has_guard and call.tool in product.guarded}
        ending = step.ending if can_be.get(step.ending, True) else "ok"
        asked = Asked(member, call, f"call_{number}aB3dE6gH9jK2mN5pQ8sT", ending, worker)
        member.batch.append(asked)
        if call.tool not in product.guarded:
            self._run_unguarded(asked)
            return
        due = reference.verdict(member.chat, call, has_store=not worker.store.down)
        product.events.clear()
        if has_guard:
            asked.attempt = attempt = Attempt(Deferred() if step.deferred else outcome_of(ending, _receipt(asked)))
            product.start(worker, member.name, call, asked.id, attempt, step.slow)
            if not attempt.runs and isinstance(attempt.answer, Exception):
                raise attempt.answer
            refusal = attempt.answer if isinstance(attempt.answer, Refusal) else None
            if attempt.runs != (refusal is None):
                raise Violation(Invariant.OVERRUN, f"{call} ran {attempt.runs} times, and got {attempt.answer!r}")
        else:
            refusal = product.use(worker, member.name, "admit", *call, call_id=asked.id).refusal
        got = checks.verdict_of(reference, refusal, product.events)
        checks.admission(reference, member.chat, call, due, got, refusal)
        self.tally["calls"] += 1
        self.tally[f"verdicts of {due.state!r}"] += 1
        if refusal:
            asked.result = str(refusal)
            if due.state == "waits anew":
                reference.ask(member.chat, call, refusal.approval or "")
            return
        asked.run = reference.begin(member.chat, call)
        asked.run.receipt = _receipt(asked)
        self._guarded += [asked] * has_guard
        self._open.append(asked)
        if not step.slow:
            self._end(asked, worker)

    def _run_unguarded(self, asked: Asked) -> None:
        member, worker = asked.member, self._with_store(asked.worker)
        asked.is_unguarded, asked.result = True, _text(asked)
        if not member.user.has_history:
            self.product.use(worker, member.name, "record", *asked.call, asked.result, call_id=asked.id)
            self.reference.end(self.reference.begin(member.chat, asked.call), asked.ending, self.reference.now)

    def _end(self, asked: Asked, worker: Worker) -> None:
        self._open.remove(asked)
        if asked.attempt:
            self._end_in_guard(asked, asked.attempt)
        elif asked.ending == "lost":
            asked.result = None
        else:
            asked.result, asked.awaits_history = _text(asked), True
            if asked.member.user.way == "record":
                # With no store, only the worker that admitted a call knows of it.
                self._record(asked, worker if worker is asked.worker else self._with_store(worker))

    def _end_in_guard(self, asked: Asked, attempt: Attempt) -> None:
        member, outcome = asked.member, attempt.outcome
        self.product.finish(attempt)
        is_softened = member.user.way == "nested" and isinstance(outcome, ValueError | TimeoutError)
        if attempt.answer is not (SOFTENED if is_softened else outcome):
            raise Violation(Invariant.HARM, f"{asked.call} gave {outcome!r}, and its caller got {attempt.answer!r}")
        if isinstance(outcome, Deferred):
            if asked in member.batch or not member.user.has_history:
                asked.result = _text(asked)
                self._tell(asked.worker, member, partial(setattr, asked, "awaits_history", True))
            elif any(asked in batch for batch in member.unread):
                # Its turn is over, but an outage has kept that turn from being read. The error that the loop put in
                # the place of its result is then the first word on a call that has been handed out.
                asked.ending = "prose"
                self._tell(asked.worker, member, partial(setattr, asked, "awaits_history", True))
            if not member.user.has_history and not asked.worker.store.down:
                self._record(asked, asked.worker)
            return
        asked.result = None if asked.ending == "pause" else outcome if isinstance(outcome, str) else SOFTENED
        if not (asked.ending == "pause" and asked.worker.store.down):  # with no store, nothing is given back
            self._ended(asked, asked.worker, may_refund=True)

    def _record(self, asked: Asked, worker: Worker) -> None:
        outcome = outcome_of(asked.ending, _receipt(asked))
        self.product.use(worker, asked.member.name, "record", *asked.call, outcome, call_id=asked.id)
        self._ended(asked, worker, may_refund=not asked.attempt)

    def _ended(self, asked: Asked, worker: Worker, may_refund: bool) -> None:
        reference = self.reference
        assert asked.run
        if may_refund and not worker.store.down:
            reference.refund(asked.run, asked.ending)
        self._tell(worker, asked.member, partial(reference.end, asked.run, asked.ending, reference.now))

    # Requests

    def _ask(self, member: Member, worker: Worker, step: Step) -> None:
        if member.user.has_history:
            for asked in [one for one in self._open if one.member is member and not one.attempt]:
                self._end(asked, worker)
            for asked in self._open:  # a call whose turn is over has nobody left to pause for
                if asked.member is member and asked.attempt and isinstance(asked.attempt.outcome, Paused):
                    asked.ending, asked.attempt.outcome = "ok", outcome_of("ok", _receipt(asked))
            member.bars = bars_in(self.product.send(worker, member.name, member.next_history(step.trim)))
        else:
            member.bars.append(self.product.use(worker, member.name, "next_bar"))
        self.tally["requests"] += 1
        if not worker.store.down:
            self._read(member)
            checks.bars(self.reference, member, self.tally)

    def _read(self, member: Member) -> None:
        """A call with no guard counts from when its history is read, and only the last batch is known to be fresh."""
        reference, batches, member.unread = self.reference, [batch for batch in member.unread if batch], []
        calls = [asked for batch in batches for asked in batch]
        for at, asked in enumerate(calls):
            if asked.is_unguarded:
                later: list[Run] = [one.run for one in calls[at + 1 :] if one.run]
                (run := reference.begin(member.chat, asked.call)).precedes = later
                reference.end(run, asked.ending, reference.now if asked in batches[-1] else None)
            elif asked.awaits_history and asked.run:
                reference.end_by_history(asked.run, asked.ending)

    def _look(self) -> None:
        """A call that was refused, waits or has paused is in no count."""
        if any(isinstance(rule, Quota) for rule in self.reference.rules.values()):
            for member in self.members.values():
                for use in self.product.chat(self._worker(member.chat, 0), member.name).state().quotas:
                    checks.used(self.reference, member.chat, use.name, use.target or "", use.used, self.tally)
        has_private = any(member.chat.is_private for member in self.members.values())
        self._list(self.product.worker(STEADY if has_private else 0))

    # People

    def _settle(self, member: Member, worker: Worker, step: Step) -> None:
        call, done = CALLS[step.call or ""], step.do == "done"
        for name, rule in self.reference.rules.items():
            if isinstance(rule, Once) and (target := rule.own.target(call)) is not None:
                chat = self.product.chat(self._with_store(worker), member.name)
                due = self.reference.settle(name, member.chat, call, done)
                self._expect(due, partial(chat.settle, name, target or None, done=done), f"settling {name} {target}")

    def _answer(self, step: Step) -> None:
        request = self.reference.requests[-1 - step.pick % len(self.reference.requests)]
        worker = self._with_store(self._worker(request.chat, step.worker))
        standing = self.reference.standing(request)
        due = self.reference.answer(request, "approved" if step.do == "approve" else "rejected")
        self._expect(due, partial(getattr(worker.bar, step.do), request.id), f"to {step.do} what is {standing}")
        self._list(worker)

    def _expect(self, is_possible: bool, act: Callable[[], object], what: str) -> None:
        self.tally["acts of people that take effect" if is_possible else "acts of people that are turned down"] += 1
        try:
            act()
        except ValueError as error:
            if is_possible:
                raise Violation(Invariant.PEOPLE, f"{what} was turned down: {error}") from None
        else:
            if not is_possible:
                raise Violation(Invariant.PEOPLE, f"{what} was not turned down")

    def _list(self, worker: Worker) -> None:
        reference = self.reference
        waiting = [one for one in reference.requests if reference.standing(one) == "waiting"]
        due = {one.id: one.call for one in waiting if worker.number == STEADY or not one.chat.is_private}
        if (listed := {one.id: (one.tool, one.arguments) for one in worker.bar.approvals()}) != due:
            raise Violation(Invariant.PEOPLE, f"the calls that wait are {due}, and the list has {listed}")


def _receipt(asked: Asked) -> str:
    return f"R-{asked.id[5:9]}"


def _text(asked: Asked) -> str:
    """The result as a history has it, where an exception is only words."""
    outcome = outcome_of(asked.ending, _receipt(asked))
    return outcome if isinstance(outcome, str) else "Error: the tool stopped"
