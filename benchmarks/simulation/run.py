"""Plays one case, step by step, and checks each answer of the product. It stops at the first that is wrong."""

import asyncio
import json
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.simulation import checks
from benchmarks.simulation.budget_checks import BudgetChecks, says_last_turn
from benchmarks.simulation.case import Case, Step
from benchmarks.simulation.checks import Invariant, Violation
from benchmarks.simulation.figures import Figures
from benchmarks.simulation.ledger import Account
from benchmarks.simulation.limits import BUDGET_UNITS, KINDS, TODO_ITEM, WAIT
from benchmarks.simulation.member import Member, Sent
from benchmarks.simulation.model import MODEL, Script
from benchmarks.simulation.product import OFFERED, MakeBar, Product, ToolFailed, arguments_of
from benchmarks.simulation.proof import Proof
from benchmarks.simulation.reference import Agent, Call, Reference
from benchmarks.simulation.requests import Requests
from benchmarks.simulation.transcript import Message, Transcript, marker
from benchmarks.simulation.unsettled import NoOneAnswer, Unsettled
from statusbar import StatusBar

EPOCH = 1_800_000_000.0


class Finding(NamedTuple):
    invariant: Invariant
    step: int  # past the case's last step, it is one of the closing checks
    user: str | None
    detail: str


class Outcome(NamedTuple):
    finding: Finding | None
    tally: Counter[str]  # how much was checked


def run(case: Case, url: str = "memory://", make_bar: MakeBar = StatusBar) -> Outcome:
    """`url` is that of an empty store. A server keeps its own time, so there a wait does nothing to a window."""
    reference, clock_moves = Reference(case), not url.startswith(("redis", "postgres"))
    clock = patch("time.time", lambda: EPOCH + reference.now)
    with clock, closing(Product(case, url, make_bar)) as product, warnings.catch_warnings(action="ignore"):
        return _Simulation(reference, product, clock_moves).play()


class _Simulation:
    def __init__(self, reference: Reference, product: Product, clock_moves: bool) -> None:
        self.case, self.reference, self.product = reference.case, reference, product
        self.figures, self.unsettled = Figures(reference, clock_moves), Unsettled(reference)
        self.tally: Counter[str] = Counter()
        self.members: dict[str, Member] = {}
        self._tail_bars: dict[int, set[str]] = defaultdict(set)  # by message: of each history that was sent twice
        self._first_sent: dict[Agent, list[Sent]] = defaultdict(list)  # each history, as it first went out
        self._wait = WAIT if clock_moves or not any("window" in KINDS[name].quota for name in self.case.limits) else 0
        self.budget = BudgetChecks(self.tally)
        self.requests = Requests(reference, product, self.unsettled, self.tally)
        self._unsent: list[tuple[Agent, Message]] = []  # the last message of each history that the budget has refused
        for name, user in self.case.cast().items():
            if user.parent is None:
                agent = reference.new_agent(user)
            else:
                parent = self.members[user.parent].agent
                agent = parent if user.role == "tab" else Agent(parent.book, Account(parent.book.ledger, is_child=True))
            self.members[name] = Member(name, user, Transcript(name, user), agent, Proof(user))

    def play(self) -> Outcome:
        # Each user asks once more, which shows the last calls, and a new process then reads what was stored.
        closing_steps = [
            Step(do="up"),
            *(Step(do="ask", user=name) for name in self.members),
            Step(do="restart", worker=1),
            *(Step(do="look", user=name, worker=1) for name in self.members),
        ]
        finding = None
        for position, step in enumerate((*self.case.steps, *closing_steps)):
            try:
                self._take(step)
            except NoOneAnswer:
                self.tally["cases ended at an open place"] += 1
                break
            except Violation as violation:
                finding = Finding(violation.invariant, position, step.user, str(violation))
                break
            except Exception:
                finding = Finding(Invariant.CRASH, position, step.user, traceback.format_exc(limit=-4))
                break
        return Outcome(finding, self.tally + self.figures.checked)

    def _take(self, step: Step) -> None:
        if step.user is None:
            self._change_the_world(step)
            return
        member = self.members.get(step.user)
        if member is None:
            return
        self._finish(member)
        settled = self.unsettled.settle(member, step)
        if settled is None or (settled.do, settled.calls, settled.edit) != (step.do, step.calls, step.edit):
            self.tally["steps steered round an open place"] += 1
        if settled is None or (member.is_stopped and step.do != "look"):
            return
        actions: dict[str, Callable[[Member, Step], None]] = {
            "ask": self._ask,
            "resend": self._ask,
            "double": self._double,
            "unseen": self._unseen,
            "side": self._side,
            "look": self._look,
            "grant": self._grant,
            "add": self._add_budget,
            "work": self._work,
            "abandon": self._abandon,
        }
        actions.get(settled.do, self._answer)(member, settled)

    def _change_the_world(self, step: Step) -> None:
        if step.do == "wait":
            self.reference.now += self._wait
            return
        for member in self.members.values():
            self._finish(member)
        if step.do in ("down", "up"):
            self.product.store.down = self.reference.down = step.do == "down"
        elif step.do == "restart" and self.unsettled.may_restart(step.worker):
            self.product.restart(step.worker)
            self.unsettled.restarted(step.worker)
            for member in self.members.values() if step.worker == 0 else ():
                member.proof = Proof(member.user)

    # Requests

    def _ask(self, member: Member, step: Step) -> None:
        self._close_batch(member)
        if member.user.kind == "events":
            self._next_bar(member, step)
        else:
            self._request(member, step)

    def _double(self, member: Member, step: Step) -> None:
        parent = self.members.get(member.user.parent or "")
        if parent and member.user.role == "tab" and parent.last and not parent.is_stopped:
            member.transcript.take_over(parent.transcript)
            member.last = parent.last
            self.tally["double submits"] += 1
        self._ask(member, step)

    def _unseen(self, member: Member, step: Step) -> None:
        user = member.user
        if user.kind in ("events", "adapter") or user.parent or (user.has_no_name and member.last):
            self._ask(member, step)
            return
        self._close_batch(member)
        member.transcript.prepare(None, 0)
        member.transcript.reply(step.calls)

    def _close_batch(self, member: Member) -> None:
        for call in member.transcript.open_calls():
            call.result = member.transcript.words("The operator chose otherwise.")

    def _next_bar(self, member: Member, step: Step) -> None:
        text = self.requests.next_bar(member, step.worker)
        if text is None:
            return
        member.told.append(text)
        if self.case.mode != "observe":
            self._check_bars(member, member.told)
        elif text:
            raise Violation(Invariant.MODE, f"an observing bar gave {text!r}")
        self._check_markers(member, text)
        member.transcript.reply(step.calls)
        self.requests.spend(member, step)

    def _request(self, member: Member, step: Step) -> None:
        reference, transcript, user = self.reference, member.transcript, member.user
        edited = transcript.prepare(step.edit, step.keep)
        member.was_edited |= edited
        messages, last = transcript.messages(), member.last
        extends = last is not None and messages[: len(last.messages)] == last.messages
        is_proven = not user.has_no_name or member.proof.holds(transcript.turns, extends)
        if not is_proven:
            member.agent, member.proof = reference.new_agent(user), Proof(user)
            member.has_lost_proof = last is not None
        agent = member.agent
        if not reference.cannot_read(agent.book):
            self.unsettled.before_reading(member, agent, messages, transcript.shown())
            reference.read(agent, transcript.shown())
            replies = transcript.replies()
            agent.account.read(replies, [turn for turn in replies if turn.calls and not user.results_as_text])
        member.proof.note_request(transcript.turns)
        reply = transcript.reply(step.calls)

        request: Message = {"model": MODEL, "messages": messages, "tools": OFFERED}
        request |= {"max_tokens": user.cap} if user.cap else {}
        first = None
        for fate in (step.fate, None) if step.do == "resend" and is_proven else (None,):
            script = Script(reply, fate, step.rambles)
            sent = self.requests.send(member, agent, step.worker, _fresh(request), script)
            if sent is None:
                self._refused(member, messages, is_proven)
                return
            bare = self.budget.without_cap(agent.book.ledger, request, sent)
            if first is None or (bare != first and self.case.budget):  # a budget may have come to its last turn
                self._check_request(member, step, request, bare, is_proven, edited and first is None)
            if first and bare != first and says_last_turn(_tail(bare)) == says_last_turn(_tail(first)):
                raise Violation(Invariant.PREFIX, f"a retry sent {_tail(bare)!r}, after {_tail(first)!r}")
            self._pay(member, agent, step, messages, sent, script)
            first = bare
        member.proof.note_reply(transcript.batch)

    def _refused(self, member: Member, messages: list[Message], is_proven: bool) -> None:
        """The history stays as it was, and the user's next request sends it again."""
        member.transcript.abandon()
        self._unsent.append((member.agent, messages[-1]))
        if member.user.has_no_name:
            member.is_stopped = not is_proven or self.unsettled.is_open(member, Step(do="abandon"))
            member.last = member.last if is_proven else None

    def _side(self, member: Member, step: Step) -> None:
        if member.user.kind == "events":
            return
        agent = self.reference.new_agent(member.user) if member.user.has_no_name else member.agent
        messages = [{"role": "user", "content": member.transcript.words("Give this chat a title.")}]
        if not self.reference.cannot_read(agent.book):
            self.unsettled.before_reading(member, agent, messages, ())
            agent.account.read((), ())
        script = Script({"role": "assistant", "content": "Refunds"})
        sent = self.requests.send(member, agent, step.worker, {"model": MODEL, "messages": messages}, script)
        if sent is not None:
            self._check_markers(member, sent)
            self._pay(member, agent, step, messages, sent, script)

    def _pay(
        self, member: Member, agent: Agent, step: Step, messages: list[Message], sent: Message, script: Script
    ) -> None:
        member.finish = self.requests.reserve(member, agent, step.worker, messages, sent, script)
        if agent is member.agent and self._has_chat(member):
            self.requests.read_reservation(member, step.worker)
        if script.fate or not (step.slow and member.user.via == "begin"):
            self._finish(member)

    def _check_request(
        self, member: Member, step: Step, request: Message, sent: Message, is_proven: bool, edited: bool
    ) -> None:
        messages, bars, last = request["messages"], checks.bars_in(sent["messages"]), member.last
        in_outage = self.reference.cannot_read(member.agent.book)
        member.last = now = Sent(messages, bars, self.product.bar(step.worker), in_outage)
        if self.case.mode == "observe":
            if sent != request:
                raise Violation(Invariant.MODE, f"an observing bar sent {sent!r}")
            return
        self._check_markers(member, sent)
        checks.unchanged(request, sent, bars)
        if last and self._must_keep_bars(member, last, now, is_proven, edited):
            for position, before in _kept_bars(last, now, member.user.ids == "unique"):
                # No turn of the model follows the last message, so its bar may give way to a newer true one. A bar
                # that could not be read in an outage comes back.
                if position < len(messages) - 1 and (before or not last.in_outage):
                    if self._is_unsent_bar(member, messages[position], bars[position]):
                        continue
                    checks.same_bar(position, before, bars[position], self._tail_bars[id(messages[position])])
        first = next((one for one in self._first_sent[member.agent] if one.messages == messages), now)
        if first is now:
            self._first_sent[member.agent].append(now)
        # Two tabs can come to equal histories, each with messages of its own.
        versions = self._tail_bars[id(messages[-1])] = self._tail_bars[id(first.messages[-1])]
        if self._is_unsent_bar(member, messages[-1], bars[-1]):
            versions.update((first.bars[-1], bars[-1]))
            return
        if first is now:
            self._check_bars(member, bars)
            return
        versions.add(first.bars[-1])
        if bars[-1] not in versions:  # else it was checked when it was new
            self._check_bars(member, bars)
            versions.add(bars[-1])

    def _is_unsent_bar(self, member: Member, message: Message, bar: str) -> bool:
        """Whether it may be the bar of an attempt that the budget refused, which nobody has seen."""
        return (member.agent, message) in self._unsent and says_last_turn(bar)

    def _check_bars(self, member: Member, bars: list[str]) -> None:
        self.figures.bar(member.agent, bars[-1])
        if not self.reference.cannot_read(member.agent.book):
            self.figures.nothing_stale(member.agent, bars)
            self.budget.bar(member.agent.book.ledger, bars[-1])

    def _must_keep_bars(self, member: Member, last: Sent, now: Sent, is_proven: bool, edited: bool) -> bool:
        if not member.user.has_no_name:  # bars reach another process only through the store
            is_at_hand = last.sender is now.sender and not edited and not self.unsettled.has_tabs(member)
            return is_at_hand or not (last.in_outage or now.in_outage)
        if is_proven:
            return not edited
        # With no proof the bars are rebuilt, and they come out the same if they say only what the history shows.
        return not (
            member.was_edited
            or member.user.kind == "adapter"
            or self.case.own_row
            or self.case.budget
            or self.case.declares
            or (self.case.names and last.sender is not now.sender)  # a restart has edited the settings
            or any(KINDS[limit].in_store for limit in self.case.limits)
        )

    def _check_markers(self, member: Member, sent: object) -> None:
        private = []
        for other in self.members.values():
            if (other.user.parent or other.name) != (member.user.parent or member.name):
                private.append(marker(other.name))
            elif other.agent is not member.agent and self._runs_as(other) is not member.agent:
                # A child shares its parent's targets, but not its TODO list.
                private.append(TODO_ITEM.format(marker=marker(other.name)))
        checks.no_marker(private, sent)

    def _abandon(self, member: Member, step: Step) -> None:
        if member.transcript.batch:
            member.transcript.abandon()

    def _has_chat(self, member: Member) -> bool:
        return member.user.kind != "unnamed" and (member.user.kind != "adapter" or member.last is not None)

    def _look(self, member: Member, step: Step) -> None:
        if self._has_chat(member) and not self.reference.down:
            state = self.product.chat(member.name, step.worker).state()
            self.figures.state(member.agent, state)
            if self.case.budget:
                self.budget.state(member.agent.account, state)
            self._check_markers(member, state.model_dump_json())

    def _grant(self, member: Member, step: Step) -> None:
        if self.case.names and step.calls and self._has_chat(member) and not self.reference.down:
            call = member.transcript.example(step.calls[0])
            for key in self.reference.amounts(call.tool, call.arguments):
                if KINDS[key.limit].scope != "tenant" or member.user.tenant:  # else the product asks for a tenant
                    self.product.grant(member.name, step.worker, key)
                    self.reference.grant(member.agent.book, key)
                    self.tally["grants"] += 1

    def _add_budget(self, member: Member, step: Step) -> None:
        if self.case.budget and self._has_chat(member) and not self.reference.down:
            ledger = member.agent.book.ledger
            kind = min(ledger.totals, key=lambda kind: ledger.left(kind).low / Decimal(ledger.totals[kind]))
            self.product.add_budget(member.name, step.worker, kind, amount := max(step.keep, 1) * BUDGET_UNITS[kind])
            ledger.add(kind, amount)
            self.unsettled.served(member.agent.book, step.worker)
            self.tally["additions to a budget"] += 1

    # Calls

    def _runs_as(self, member: Member) -> Agent | None:
        """A call belongs to the object that its guard is bound to, or to the block that it runs in."""
        if member.user.parent and member.user.role == "borrower":
            return self.members[member.user.parent].agent
        return None if member.user.kind == "unnamed" else member.agent

    def _answer(self, member: Member, step: Step) -> None:
        call, words = next(iter(member.transcript.open_calls()), None), member.transcript.words
        if call is None:
            return
        has_guard = call.tool in self.reference.guardable
        if step.do == "skip":
            call.result = words("Cancelled by user.")
        elif step.do == "queue":
            call.result = words("queued")
            member.queued += [call] * has_guard
        elif step.do == "bypass" or not has_guard:
            self._run_unguarded(member, call, step)
        else:
            if step.do == "retry":
                first = Call(call.tool, call.arguments, call.id)
                self._attempt(member, first, Step(do="fail", worker=step.worker))
            self._attempt(member, call, step)

    def _run_unguarded(self, member: Member, call: Call, step: Step) -> None:
        call.failed = step.do in ("fail", "raise")
        call.result = _result(member, call.failed)
        if member.user.kind == "events" and self.unsettled.may_record():
            self.product.chat(member.name, step.worker).record(call.tool, call.arguments, call.result, call_id=call.id)
            self.reference.record(member.agent, call)
            self.unsettled.served(member.agent.book, step.worker)

    def _work(self, member: Member, step: Step) -> None:
        if member.queued and member.agent.book.is_opened:
            call = member.queued.pop(0)
            self._attempt(member, Call(call.tool, call.arguments, call.id), step)

    def _attempt(self, member: Member, call: Call, step: Step) -> None:
        reference, agent, fails = self.reference, self._runs_as(member), step.do in ("fail", "raise")
        text = _result(member, fails)
        result = ToolFailed(text) if step.do == "raise" else text
        reference.before_call(agent, as_run := (call.tool, arguments_of(member.user, call)))
        verdict = reference.verdict(agent, call)
        self.product.events.clear()
        execution = self.product.start(member.name, step.worker, call, result)
        self.unsettled.served(member.agent.book, step.worker)
        if verdict.budget is None:
            verdict = verdict._replace(budget=any(event.limit == "budget" for event in self.product.events))
            self.tally["calls that a budget may stop or not"] += 1
        checks.admission(reference, call, verdict, execution, self.product.events)
        if verdict.no_conversation:
            call.result = member.transcript.words("The operator chose otherwise.")
            self.tally["calls with no conversation"] += 1
            return
        if not execution.runs:
            reference.refuse(agent, call)
            reference.after_call(agent, as_run)
            # An adapter's history may be read afresh, so it tells the model in its own words.
            call.refused = member.user.kind != "adapter"
            call.result = str(execution.answer) if call.refused else member.transcript.words("Not this time.")
            self.tally["calls refused"] += 1
            return
        use, cancels = reference.admit(agent, call), step.do == "cancel" and execution.task is not None
        self.tally["calls cancelled" if cancels else "calls run"] += 1

        def finish() -> None:
            failures = self._failures(member, call, step) if cancels else None
            execution.finish(cancels)
            if cancels:
                self.product.wait()
            if failures is not None and self._failures(member, call, step) != failures + 1:
                raise Violation(Invariant.NUMBER, f"a cancelled {call.tool} is not one more than {failures} failures")
            if not (isinstance(execution.answer, asyncio.CancelledError) if cancels else execution.answer == result):
                raise Violation(Invariant.HARM, f"{call.tool} ran, and its caller got {execution.answer!r}")
            call.failed = fails
            reference.after_call(agent, as_run)
            if fails:
                reference.fail(use)
            call.result = member.transcript.words("The call was stopped.") if cancels else text

        member.finish = finish
        if not (step.slow and execution.task):
            self._finish(member)

    def _failures(self, member: Member, call: Call, step: Step) -> int | None:
        """None where it cannot be read, or where a history may give the outcome."""
        if self.reference.down or not self._has_chat(member) or self.unsettled.may_share_a_guard(member):
            return None
        count = self.product.chat(member.name, step.worker).state().tools.get(call.tool)
        return count.failures if count else 0

    def _finish(self, member: Member) -> None:
        finish, member.finish = member.finish, None
        if finish:
            finish()


def _tail(request: Message) -> str:
    return checks.bars_in(request["messages"][-1:])[0]


def _result(member: Member, failed: bool) -> str:
    words = member.transcript.words
    return json.dumps({"error": words("no such account")}) if failed else words("Done.")


def _fresh(request: Message) -> Message:
    """The same message objects in a list of their own, so that a change to the list would show."""
    return {**request, "messages": request["messages"].copy()}


def _kept_bars(last: Sent, now: Sent, unique_ids: bool) -> list[tuple[int, str]]:
    """The old bar of each message in the common prefix, and of each result that a compaction kept."""
    common = 0
    while common < min(len(last.messages), len(now.messages)) and last.messages[common] is now.messages[common]:
        common += 1
    before = {id(message): bar for message, bar in zip(last.messages, last.bars, strict=True)}
    return [
        (position, before[id(message)])
        for position, message in enumerate(now.messages)
        if position < common or (unique_ids and message["role"] == "tool" and id(message) in before)
    ]
