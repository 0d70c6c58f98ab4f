"""Plays one case, step by step, and checks each answer of the product."""

import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import statusbar
from benchmarks.simulation import checks
from benchmarks.simulation.budgets import Spending
from benchmarks.simulation.case import Case, Step
from benchmarks.simulation.checks import Invariant, Violation
from benchmarks.simulation.identity import Identities
from benchmarks.simulation.limits import KINDS, MODEL, TODO_ITEM
from benchmarks.simulation.product import OFFERED, MakeBar, Product
from benchmarks.simulation.reference import Call, Reference
from benchmarks.simulation.transcript import Message, Transcript, marker


class Finding(NamedTuple):
    invariant: Invariant
    step: int  # past the case's last step, it is one of the closing requests
    user: str | None
    detail: str


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)  # how much was checked, and how much excused


class _Sent(NamedTuple):
    messages: list[Message]
    bars: list[str]
    bar: object
    in_outage: bool


def run(case: Case, url: str = "memory://", make_bar: MakeBar = statusbar.StatusBar) -> Outcome:
    """`url` is that of an empty store."""
    with closing(Product(case, url, make_bar)) as product, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        simulation = _Simulation(case, product)
        simulation.play()
    category = getattr(statusbar, "LimitWarning", None)
    # That a conversation has no tenant says nothing about whose call is whose.
    warned = any(
        category and issubclass(one.category, category) and "no tenant" not in str(one.message) for one in caught
    )
    outcome = simulation.outcome
    if warned and any(str(event.kind) == "warning" for event in product.events):
        outcome.tally["excused by a warning"] += len(simulation.unless_warned)
    else:
        outcome.findings = sorted(outcome.findings + simulation.unless_warned, key=lambda finding: finding.step)
    return outcome


class _Simulation:
    def __init__(self, case: Case, product: Product) -> None:
        self.case, self.product = case, product
        self.outcome = Outcome()
        self.unless_warned: list[Finding] = []
        self.reference = Reference(case)
        self.spending = Spending(self.reference)
        self.identities = Identities(case, self.reference)
        self.transcripts = {name: Transcript(name, user) for name, user in case.users.items()}
        self._last: dict[str, _Sent] = {}
        self._last_stored: dict[str, _Sent] = {}  # the latest with no outage
        self._asked_at: dict[str, int] = {}  # the step of each user's latest request
        self._told: dict[str, list[str]] = defaultdict(list)  # the bars of a conversation that has no history
        self._edited: set[str] = set()
        self._retried: set[str] = set()  # since the user's last request
        self._stopped: set[str] = set()  # by the budget
        self._position = 0
        self._actions = 0  # the steps so far that could change a bar, other than a request's own history
        self._latest_user: str | None = None
        self._acted: dict[str, int] = {}  # how many there had been at each user's last request

    def play(self) -> None:
        # One more request from each user shows the last calls, and lets the product notice a mix-up.
        last_requests = [Step(do="ask", user=name) for name in self.case.users]
        for position, step in enumerate((*self.case.steps, *last_requests)):
            self._position = position
            try:
                self._take(step)
            except Exception:
                self._note(step.user, [Violation(Invariant.CRASH, traceback.format_exc(limit=-4))])
                return

    def _take(self, step: Step) -> None:
        self._actions += step.do != "look" and (step.do != "ask" or step.user != self._latest_user)
        self._latest_user = step.user
        if step.do in ("down", "up"):
            self.product.store.down = step.do == "down"
        elif step.do == "restart":
            self._restart(step.worker)
        elif step.user in self.transcripts and step.user not in self._stopped:
            transcript = self.transcripts[step.user]
            actions = {
                "ask": self._ask,
                "work": self._work,
                "side": self._side,
                "look": self._look,
                "grant": self._grant,
            }
            if step.do == "abandon":
                self._abandon(transcript)
            else:
                actions.get(step.do, self._answer)(transcript, step)

    def _note(self, user: str | None, violations: Iterable[Violation]) -> None:
        for invariant, detail, per_conversation in violations:
            if per_conversation and user in self.identities.confused:
                detail += " (users could be confused here, but no warning came)"
                self.unless_warned.append(Finding(invariant, self._position, user, detail))
            else:
                self.outcome.findings.append(Finding(invariant, self._position, user, detail))

    def _calls_of(self, name: str) -> list[Call]:
        return [call for call in self.reference.calls if call.user == name]

    # Requests

    def _ask(self, transcript: Transcript, step: Step) -> None:
        name, user = transcript.name, transcript.user
        for call in transcript.open_calls():
            call.result = transcript.words("Declined by the operator.")
        self._retried.discard(name)
        self._asked_at[name] = self._position
        calls = transcript.new_calls(step.calls)
        if user.kind == "events":
            self._next_bar(name, step.worker)
            transcript.reply(calls)
        else:
            self._request(transcript, step, calls)
        if name not in self._stopped:
            self.reference.calls += calls
        self.outcome.tally["requests"] += 1

    def _next_bar(self, name: str, worker: int) -> None:
        text = self._take_turn(name, worker, lambda: self.product.next_bar(name, worker), str)
        if text is None:
            return
        if self.case.mode == "observe":
            self._note(name, checks.untouched("", text))
            return
        self._told[name].append(text)
        self._note(name, checks.numbers(self.reference, name, self._told[name], not self.product.store.down))
        self._check_markers(name, text)

    def _request(self, transcript: Transcript, step: Step, calls: list[Call]) -> None:
        name, product = transcript.name, self.product
        edited = transcript.prepare(step.edit, step.keep)
        messages, faults = transcript.messages(), product.store.faults
        turns = () if transcript.user.results_as_text else transcript.turns
        shown = {call: turn.cleared for turn in turns for call in turn.calls}
        proven = self.identities.request(name, product.thread(name), messages, calls)
        request = {"model": MODEL, "messages": messages, "tools": OFFERED}
        send = partial(
            product.send, name, step.worker, {**request, "messages": messages.copy()}, transcript.reply(calls)
        )
        is_new = name not in self._last or self._last[name].messages != messages
        sent = self._take_turn(name, step.worker, send, _newest_bar if is_new else None)

        in_outage = product.store.faults > faults
        self._history_was_sent(transcript, shown, edited, in_outage)
        if sent is None:
            return
        if self.case.mode == "observe":
            self._note(name, checks.untouched(request, sent))
            return
        now = _Sent(messages, checks.bars_in(sent["messages"]), product.bar(name, step.worker), in_outage)
        last, self._last[name] = self._last.get(name), now
        self._check_markers(name, sent)
        self._note(name, checks.unchanged(request, sent))
        if last and self._must_keep_bars(name, last, now, proven, edited):
            kept = _kept_bars(last, now, transcript.user.ids == "unique")
            # No turn of the model follows the last message, so its bar may change once it is no longer true.
            if last.in_outage:  # a bar that could not be read comes back
                stored = self._last_stored.get(name, now)
                back = {at for at, old, new in _kept_bars(stored, now, False) if old == new and stored is not now}
                kept = [one for one in kept if one[1] and one[0] not in back]
            stale = edited or self._acted[name] != self._actions
            self._note(name, checks.same_bars([one for one in kept if one[0] < len(messages) - 1 or not stale]))
        self._acted[name] = self._actions
        if not in_outage:
            self._last_stored[name] = now
        if is_new:  # a request that is sent again keeps its old bar
            self._note(name, checks.numbers(self.reference, name, now.bars, complete=not in_outage))

    def _take_turn(
        self, name: str, worker: int, send: Callable[[], Any], newest_bar: Callable[[Any], str] | None
    ) -> Any:
        """What `send` gives, or None if the budget ends the run. The reply is paid for."""
        product, user, sent = self.product, self.case.users[name], None
        if not self.case.budget:
            return send()
        faults, events = product.store.faults, len(product.events)
        try:
            sent = send()
        except statusbar.BudgetExceeded:
            self._stopped.add(name)
            self.outcome.tally["runs ended by a budget"] += 1
            if self.case.mode != "enforce":
                self._note(name, [Violation(Invariant.MODE, "BudgetExceeded was raised")])
        in_outage = product.store.faults > faults
        stopped = sent is None or any(one.limit == "budget" for one in self._would_refuse(events))
        # Subagents under one id are one agent to the product.
        agent = user.parent if user.parent and user.kind == "named" else name
        self._note(name, self.spending.request(agent, stopped, in_outage))
        if sent is not None:
            if newest_bar and not in_outage and self.case.mode != "observe":
                self._note(name, self.spending.bar(name, newest_bar(sent)))
            if user.kind == "events" or not user.wrapped:
                product.spend(name, worker)
            self.spending.paid(name, product.store.faults > faults)
        return sent

    def _would_refuse(self, since: int) -> list[Any]:
        return [event for event in self.product.events[since:] if event.kind == "would_refuse"]

    def _history_was_sent(self, transcript: Transcript, shown: dict[Call, bool], edited: bool, in_outage: bool) -> None:
        unnamed = transcript.user.kind == "unnamed"
        if edited:
            self._edited.add(transcript.name)
        for call in self._calls_of(transcript.name):
            call.visible, call.cleared = call in shown, shown.get(call, False)
            call.before_break |= unnamed and edited
            if call.visible:
                call.blurred |= not call.shown and edited and not unnamed and transcript.user.ids != "unique"
                call.blurred |= not (call.shown or call.attempted) and self.reference.may_be_another_attempt(call)
                call.sent, call.hidden = True, False
                call.shown |= unnamed or not in_outage
            elif not call.shown:
                call.hidden = True

    def _must_keep_bars(self, name: str, last: _Sent, now: _Sent, proven: bool, edited: bool) -> bool:
        if self.case.users[name].kind != "unnamed":  # bars reach another process only through the store
            return (last.bar is now.bar and not edited) or not (last.in_outage or now.in_outage)
        if edited:
            return False
        can_be_rebuilt = not (
            self.case.own_row
            or (self.case.names and last.bar is not now.bar)  # a restart has edited the settings
            or name in self._edited | self.identities.confused
            or any(KINDS[limit].scope != "conversation" for limit in self.case.limits)
            or any(call.hidden and call.attempted for call in self._calls_of(name))
        )
        return can_be_rebuilt or (proven and last.bar is now.bar)

    def _check_markers(self, name: str, sent: object) -> None:
        owner, private = self.reference.owner, []
        for other, user in self.case.users.items():
            if owner(other) != owner(name):
                private.append(marker(other))
            elif other != name and user.kind != "named":  # a child shares its parent's targets, but not its TODO list
                private.append(TODO_ITEM.format(marker=marker(other)))
        self._note(name, checks.no_marker(private, sent))

    def _side(self, transcript: Transcript, step: Step) -> None:
        if transcript.user.kind != "events":
            request = {"model": MODEL, "messages": [{"role": "user", "content": transcript.words("Is it safe?")}]}
            reply = {"role": "assistant", "content": "Yes."}
            send = partial(self.product.send, transcript.name, step.worker, request, reply)
            sent = self._take_turn(transcript.name, step.worker, send, None)
            self._check_markers(transcript.name, sent)

    def _look(self, transcript: Transcript, step: Step) -> None:
        name = transcript.name
        if transcript.user.kind != "unnamed" and not self.product.store.down:
            state = self.product.state(name, step.worker)
            self._note(name, checks.state(self.reference, name, state))
            self._note(name, self.spending.state(name, state))
            self._check_markers(name, repr(state))

    def _grant(self, transcript: Transcript, step: Step) -> None:
        if self.case.names and step.calls and transcript.user.kind != "unnamed" and not self.product.store.down:
            for key in self.reference.keys(transcript.example(step.calls[0])):
                if KINDS[key.limit].scope == "tenant" and not self.reference.owner(transcript.name, "tenant"):
                    continue  # the product asks for a tenant
                self.product.grant(transcript.name, step.worker, key)
                self.reference.grants.append((transcript.name, key))
                self.outcome.tally["grants"] += 1

    # Calls

    def _answer(self, transcript: Transcript, step: Step) -> None:
        call, user = next(iter(transcript.open_calls()), None), transcript.user
        if call is None:
            return
        if step.do in ("run", "fail", "retry"):
            self._run(transcript, call, step)
        elif step.do == "unguarded":
            call.result = transcript.words("Done.")
            if user.kind == "events":
                self.product.record(call, step.worker)
                call.recorded = True
                call.sent, call.shown, call.blurred = True, not self.product.store.down, user.ids != "unique"
        else:
            # A late run can be told from a new call only under a name, and where the model's replies are seen.
            alone = sum(self.reference.owner(name) == self.reference.owner(call.user) for name in self.case.users) == 1
            call.queued = step.do == "queue" and user.wrapped and user.kind not in ("unnamed", "events") and alone
            call.result = transcript.words("queued" if call.queued else "Declined by the operator.")

    def _run(self, transcript: Transcript, call: Call, step: Step) -> None:
        name, retry = call.user, step.do == "retry"
        thread = self.product.thread(name, for_tool=True)
        suspects = self.identities.suspects(call, thread, True)
        if retry:
            suspects |= self.identities.suspects(call, thread, False)
        if any(self.case.users[suspect].kind != "unnamed" for suspect in suspects):
            return  # it would look exactly like a named conversation's tool, run outside its `with` block
        self.identities.confused |= suspects
        if retry:
            self._retried.add(name)
        ahead = transcript.batch if name in self._retried else transcript.batch[: transcript.batch.index(call)]
        reserved = [other for other in ahead if transcript.user.wrapped and other is not call and not other.attempted]
        if retry:
            first = Call(name, call.tool, call.arguments, call.id, hidden=True)
            self.reference.calls.append(first)
            self._attempt(first, step.worker, f"Error: no line for {marker(name)}", reserved)
        result = transcript.words("Error: the line is busy" if step.do == "fail" else "Done.")
        call.result = self._attempt(call, step.worker, result, reserved)

    def _work(self, transcript: Transcript, step: Step) -> None:
        self._ask(transcript, Step(do="ask", user=step.user))
        for call in self._calls_of(transcript.name) if transcript.name not in self._stopped else ():
            if call.queued and call.shown and not call.attempted:
                self._attempt(call, step.worker, "Done.", [])
                return

    def _attempt(self, call: Call, worker: int, result: str, reserved: list[Call]) -> str:
        reference, product, tally = self.reference, self.product, self.outcome.tally
        counts = {key: reference.count_before(call, key, reserved) for key in reference.keys(call)}
        faults, events = product.store.faults, len(product.events)
        executions, answer, refused = product.execute(call, worker, result)
        if executions != (0 if refused else 1):
            raise AssertionError(f"the tool ran {executions} times, and the guard gave {answer!r}")
        in_outage = product.store.faults > faults
        announced = in_outage and any(event.kind == "store_error" for event in product.events[events:])
        enforcing, told = self.case.mode == "enforce", self._would_refuse(events)
        by_budget = (refused and "the budget is spent" in answer) or any(one.limit == "budget" for one in told)
        when_down = self.case.on_store_error if enforcing else "allow"
        if refused and not enforcing:
            self._note(call.user, [Violation(Invariant.MODE, f"{call.tool} got {answer!r}")])
        elif announced and (counts or self.case.budget) and when_down == ("refuse" if refused else "allow"):
            tally["decided by an outage"] += 1
        elif not enforcing:
            told = [one for one in told if one.limit != "budget"]
            self._note(
                call.user, [*checks.reported(reference, call, counts, told), *self.spending.call(call.user, by_budget)]
            )
            tally["calls reported in a dry run"] += bool(told)
        elif by_budget:
            self._note(call.user, self.spending.call(call.user, True))
        elif refused:
            self._note(call.user, checks.refused(reference, call, counts, answer))
            call.refused_by = checks.may_be_full(reference, call, counts)
        else:
            self._note(call.user, [*checks.admitted(reference, call, counts), *self.spending.call(call.user, False)])
        call.attempted, call.refused, call.charged = True, refused, not refused and not in_outage
        tally["calls refused" if refused else "calls run"] += 1
        exact = checks.is_full(reference, call, counts) or not checks.may_be_full(reference, call, counts)
        tally["calls with one right answer"] += exact and not in_outage and call.user not in self.identities.confused
        return answer

    # Interruptions

    def _abandon(self, transcript: Transcript) -> None:
        if not transcript.batch:
            return
        if transcript.user.kind == "unnamed":
            calls = self._calls_of(transcript.name)
            for call in calls[calls.index(transcript.batch[0]) :]:
                call.before_break = True
        transcript.abandon()

    def _restart(self, worker: int) -> None:
        self.product.restart(worker)
        if worker != 0:
            return
        self.identities.restart()
        # A mix-up shows only in the users' next requests, and the process has not lived to see those.
        heard = min((self._asked_at.get(name, 0) for name in self.identities.confused), default=0)
        self.outcome.tally["excused by a restart"] += sum(one.step >= heard for one in self.unless_warned)
        self.unless_warned = [one for one in self.unless_warned if one.step < heard]
        for transcript in self.transcripts.values():
            if transcript.user.kind == "unnamed":
                if transcript.open_calls():  # the loop died with its process, and starts again from its last request
                    transcript.abandon()
                for call in self._calls_of(transcript.name):
                    call.before_break = True


def _newest_bar(sent: dict[str, Any]) -> str:
    return checks.bars_in(sent["messages"][-1:])[0]


def _kept_bars(last: _Sent, now: _Sent, unique_ids: bool) -> list[tuple[int, str, str]]:
    """The old and new bar of each message in the common prefix, and of each result that a compaction kept."""
    common = 0
    while common < min(len(last.messages), len(now.messages)) and last.messages[common] is now.messages[common]:
        common += 1
    before = {id(message): bar for message, bar in zip(last.messages, last.bars, strict=False)}
    return [
        (position, before[id(message)], bar)
        for position, (message, bar) in enumerate(zip(now.messages, now.bars, strict=False))
        if position < common or (unique_ids and message["role"] == "tool" and id(message) in before)
    ]
