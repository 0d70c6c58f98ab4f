"""Takes a request through the budget, in the product and in the ledger alike: its verdict, reservation and outcome."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from benchmarks.simulation.budget_checks import BudgetChecks
from benchmarks.simulation.case import Step
from benchmarks.simulation.checks import Invariant, Violation, bars_in
from benchmarks.simulation.ledger import Outlook
from benchmarks.simulation.member import Member
from benchmarks.simulation.model import Script, Usage, cap_of, prompt_of
from benchmarks.simulation.product import Product
from benchmarks.simulation.reference import Agent, Reference
from benchmarks.simulation.transcript import Message
from benchmarks.simulation.unsettled import Unsettled
from statusbar import BudgetExceeded, StoreError

_Sent = TypeVar("_Sent")
_BAR = 80  # the most tokens that the bars of a history have, on average


class Requests:
    def __init__(self, reference: Reference, product: Product, unsettled: Unsettled, tally: Counter[str]) -> None:
        self._reference, self._case, self._product = reference, reference.case, product
        self._unsettled, self._tally, self._checks = unsettled, tally, BudgetChecks(tally)

    def send(self, member: Member, agent: Agent, worker: int, request: Message, script: Script) -> Message | None:
        """The request as the model gets it, or None if the budget refuses it."""
        send = partial(self._product.send, member.name, worker, request, _as_played(member, script))
        messages = request["messages"]

        def outlook() -> Outlook:
            replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
            agent.account.has_sent = True
            agent.account.close_unreported(messages, lambda length: max(replies, default=-1) >= length)
            return agent.account.outlook(prompt_of(request), _BAR * (len(replies) + 1), request.get("max_tokens"))

        return self._judge(agent, worker, send, outlook, lambda sent: bars_in(sent["messages"][-1:])[0])

    def next_bar(self, member: Member, worker: int) -> str | None:
        agent, send = member.agent, self._product.chat(member.name, worker).next_bar
        is_blind = self._reference.cannot_read(agent.book)
        return self._judge(agent, worker, send, None if is_blind else agent.account.next_bar, str)

    def spend(self, member: Member, step: Step) -> None:
        """For a turn whose request is not seen."""
        usage = Usage(400 + 200 * len(step.calls), 1000 if step.rambles else 30)
        self._product.spend(member.name, step.worker, usage)
        member.agent.account.spend(usage)

    def reserve(
        self, member: Member, agent: Agent, worker: int, history: list[Message], sent: Message, script: Script
    ) -> Callable[[], None]:
        """Enters a request that has been sent. Gives the function that hands its outcome to the bar."""
        user, account, script = member.user, agent.account, _as_played(member, script)
        if not self._case.budget:
            return partial(self._product.deliver, member.name)
        self._tally["requests sent beside another"] += any(
            one.awaits_reply for other in agent.book.ledger.accounts for one in other.open
        )
        request = account.send(history, script.usage(sent), cap_of(sent), "tools" in sent, user.via != "project")
        self._checks.bill(agent.book.ledger)

        def deliver() -> None:
            self._product.deliver(member.name)
            if script.fate:
                self._tally["requests with no reply"] += 1
            if script.fate == "lost" or (user.via == "project" and (script.fate or not user.reports)):
                return
            self._unsettled.served(agent.book, worker)
            if script.fate == "rejected":
                account.give_back(request)
            elif script.fate:
                account.time_out(request)
            else:
                account.settle(request, "tool_calls" in script.reply)

        if user.via != "wrap":
            return deliver
        deliver()
        return lambda: None

    def read_reservation(self, member: Member, worker: int) -> None:
        """What has just been reserved must cover the request, and is an exact number from now on."""
        if self._case.budget and not self._reference.down:
            self._checks.state(member.agent.account, self._product.chat(member.name, worker).state())

    def _judge(
        self,
        agent: Agent,
        worker: int,
        send: Callable[[], _Sent],
        outlook: Callable[[], Outlook] | None,
        bar_of: Callable[[_Sent], str],
    ) -> _Sent | None:
        """There is no `outlook` for a turn that the budget lets pass unchecked."""
        reference, mode, sent, error = self._reference, self._case.mode, None, None
        self._product.events.clear()
        try:
            sent = send()
        except BudgetExceeded as refusal:
            error = refusal
        self._tally["requests refused" if error else "requests"] += 1
        if error and (mode != "enforce" or not self._case.budget):
            raise Violation(Invariant.MODE, "BudgetExceeded was raised")
        if isinstance(error, StoreError) != reference.refuses_in_outage(agent.book):
            raise Violation(Invariant.BUDGET, f"a request got {error!r}, and the store is down: {reference.down}")
        if isinstance(error, StoreError):
            return None
        self._unsettled.served(agent.book, worker)
        if not reference.down:
            self._unsettled.stored(agent.book)
        if self._case.budget and outlook:
            events = [event for event in self._product.events if event.limit == "budget"]
            is_refused = error is not None if mode == "enforce" else any(one.kind == "would_refuse" for one in events)
            bar = None if sent is None or mode == "observe" else bar_of(sent)
            agent.account.begin_turn(self._checks.verdict(agent.account, outlook(), is_refused, bar))
        elif error:
            raise error
        return sent


def _as_played(member: Member, script: Script) -> Script:
    """A wrapped client always tells the bar of a failure, and `project` never does."""
    user = member.user
    if user.via == "project":
        return Script(script.reply, script.fate and "rejected", script.rambles and user.reports)
    return script._replace(fate="timeout") if user.via == "wrap" and script.fate == "lost" else script
