"""What the rules must decide: a list of the calls that ran and of the requests for approval, read again each time.

It is written from the rules' contracts and shares no code with the product. Every question has one answer.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.simulation.rules.case import Case, Ending
from benchmarks.simulation.rules.menu import A_DAY, RULES, Approval, Call, Condition, Once, Prerequisite, Quota

ALLOWING = ("free", "passed", "met")
_SUCCESSES = ("ok", "negative")


@dataclass(eq=False)
class Chat:
    """One conversation, with its children."""

    tenant: str | None
    is_private: bool


@dataclass(eq=False)
class Request:
    """For a person's approval of one exact call."""

    chat: Chat
    call: Call
    covers: set[str]  # the rules and quotas that an approval lets it pass
    lasts: float
    since: float  # when it was made, or answered
    answer: str = "waiting"
    id: str = ""  # the product chooses it


@dataclass(eq=False)
class Run:
    """A call that was let through, or that ran with no guard."""

    chat: Chat
    call: Call
    began: float
    used: Request | None = None
    receipt: str = ""
    ending: Ending | None = None  # as far as the store has heard
    ended: float | None = None  # None where a history does not tell when
    is_cut_short: bool = False  # the worker whose guard let it through has died
    is_refunded: bool = False
    settled: dict[str, bool] = field(default_factory=dict)  # by rule: whether a person has found it done
    settled_here: set[str] = field(default_factory=set)  # those of them that were told in its own conversation
    reclaimed: dict[str, float] = field(default_factory=dict)  # by rule: when its late success claimed its target
    precedes: "list[Run]" = field(default_factory=list)  # calls that its history puts after it


class Verdict(NamedTuple):
    state: str  # "runs", "waits anew", "waits still", or else why it is refused
    rule: str = ""

    def __str__(self) -> str:
        return f"{self.state} ({self.rule})" if self.rule else self.state


class Reference:
    def __init__(self, case: Case) -> None:
        self.rules = {name: rule for name, rule in RULES.items() if name in case.rules}
        self.now, self.is_day = 0.0, True
        self.runs: list[Run] = []
        self.requests: list[Request] = []

    # One call

    def verdict(self, chat: Chat, call: Call, has_store: bool) -> Verdict:
        if not has_store and self._needs_store(call):
            return Verdict("unchecked", "store")
        states = self._states(chat, call)
        for name, state in states.items():
            if state not in (*ALLOWING, "asks"):
                return Verdict(state, name)
        if not (asking := self._asking(chat, call)):
            return Verdict("runs")
        standing = self.standing(self.request_for(chat, call))
        return Verdict({"waiting": "waits still", "rejected": "rejected"}.get(standing, "waits anew"), asking[0])

    def ask(self, chat: Chat, call: Call, id: str) -> None:
        rules = [self.rules[name] for name in self._states(chat, call)]
        lasts = min((rule.expires for rule in rules if isinstance(rule, Approval)), default=A_DAY)
        covers = {*self._asking(chat, call), *self._approved(chat, call)}
        self.requests.append(Request(chat, call, covers, lasts, self.now, id=id))

    def begin(self, chat: Chat, call: Call) -> Run:
        """It uses up its request, even one that it no longer needs."""
        request = self.request_for(chat, call)
        used = request if self.standing(request) in ("waiting", "approved") else None
        self.runs.append(run := Run(chat, call, self.now, used))
        return run

    def end(self, run: Run, ending: Ending, at: float | None) -> None:
        if ending == "pause":
            self.runs.remove(run)
        run.ending, run.ended = ending, at
        for name in [name for name, done in run.settled.items() if not done and ending in _SUCCESSES]:
            # A success outranks a person's word that the call did nothing, and claims its target afresh.
            rule = self.rules[name]
            assert isinstance(rule, Once)
            if self.now < run.began + rule.window:
                run.reclaimed[name] = self.now

    def end_by_history(self, run: Run, ending: Ending) -> None:
        """A history gives nothing back to a quota, and does not overrule whoever has told the conversation before."""
        if run.ending is None and not any(run.settled[name] for name in run.settled_here):
            self.end(run, ending, self.now)

    def refund(self, run: Run, ending: Ending) -> None:
        run.is_refunded = ending in ("firm", "raise")

    def _needs_store(self, call: Call) -> bool:
        rules = [rule for rule in self.rules.values() if not isinstance(rule, Condition)]
        return any(picker.target(call) is not None for rule in rules for picker in rule.pickers)

    def _states(self, chat: Chat, call: Call) -> dict[str, str]:
        return {
            name: self.state(name, chat, call) for name, rule in self.rules.items() if rule.own.target(call) is not None
        }

    def _asking(self, chat: Chat, call: Call) -> list[str]:
        approved = self._approved(chat, call)
        return [name for name, state in self._states(chat, call).items() if state == "asks" and name not in approved]

    # Each rule

    def state(self, name: str, chat: Chat, call: Call) -> str:
        """What one rule says to a call that it picks."""
        rule = self.rules[name]
        target = rule.own.target(call) or ""
        if isinstance(rule, Once):
            # A conversation that has seen its own call succeed knows it to be done, whatever a person said elsewhere.
            own = [run for run in self._in_reach(rule, chat, target) if run.chat is chat][-1:]
            if any(run.ending in _SUCCESSES and name not in run.settled_here for run in own):
                return "done"
            run = self.holder(name, chat, target)
            return self._claim(name, rule, run) if run else "free"
        if isinstance(rule, Prerequisite):
            return self._prerequisite(rule, chat, target)
        if isinstance(rule, Condition):
            try:
                return "met" if rule.check(self.is_day, chat.tenant, call.arguments) is True else "forbidden"
            except KeyError:
                return "unchecked"
        if isinstance(rule, Quota):
            if self.used(name, chat, target) + _amount(rule, call) <= rule.limit:
                return "free"
            return "asks" if rule.asks else "over"
        return "asks"

    def used(self, name: str, chat: Chat, target: str) -> int:
        rule = self.rules[name]
        assert isinstance(rule, Quota)
        runs = self._in_reach(rule, chat, target)
        return sum(_amount(rule, run.call) for run in runs if not (rule.refunds and run.is_refunded))

    def holder(self, name: str, chat: Chat, target: str) -> Run | None:
        """The call that keeps a `Once` rule's target from running again."""
        rule = self.rules[name]
        assert isinstance(rule, Once)
        holding = [run for run in self._in_reach(rule, chat, target) if self._claim(name, rule, run) != "free"]
        return min(holding, key=lambda run: self._claim(name, rule, run) != "done", default=None)

    def receipts(self, name: str, chat: Chat, call: Call) -> list[str]:
        """What a refusal as done quotes: the result of this conversation's own call, if the tool gave one."""
        rule = self.rules[name]
        assert isinstance(rule, Once)
        own = [run for run in self._in_reach(rule, chat, rule.own.target(call) or "") if run.chat is chat][-1:]
        return [run.receipt for run in own if run.ending in _SUCCESSES and name not in run.settled_here]

    def _claim(self, name: str, rule: Once, run: Run) -> str:
        if run.ending == "firm" or (run.settled.get(name) is False and name not in run.reclaimed):
            return "free"
        if run.ending in _SUCCESSES or run.settled.get(name):
            return "done"
        return "unknown" if run.ending or run.is_cut_short or self.now >= run.began + rule.timeout else "running"

    def _in_reach(self, rule: Once | Quota, chat: Chat, target: str) -> list[Run]:
        name = next(name for name, one in self.rules.items() if one is rule)
        return [
            run
            for run in self.runs
            if rule.own.target(run.call) == target
            and self.now < run.reclaimed.get(name, run.began) + rule.window
            and {"conversation": run.chat is chat, "tenant": run.chat.tenant == chat.tenant, "shared": True}[rule.scope]
        ]

    def _prerequisite(self, rule: Prerequisite, chat: Chat, target: str) -> str:
        runs = [run for run in self.runs if run.chat is chat]
        latest = next((run for run in reversed(runs) if rule.after.target(run.call) == target), None)
        if latest is None or latest.ending is None:
            return "pending" if latest else "missing"
        state = {"ok": "passed", "negative": rule.if_negative}.get(latest.ending, "failed")
        if state != "passed":
            return state
        later = [run for run in runs if run in latest.precedes] + runs[runs.index(latest) + 1 :]
        if rule.since and any(rule.since.target(run.call) in (target, "") for run in later):
            return "stale"
        if "within" in rule.settings and (latest.ended is None or self.now >= latest.ended + rule.within):
            return "old"
        return "passed"

    # People

    def settle(self, name: str, chat: Chat, call: Call, done: bool) -> bool:
        """False if there is nothing to settle."""
        run = self.holder(name, chat, self.rules[name].own.target(call) or "")
        if run is None or self.state(name, chat, call) != "unknown":
            return False
        run.settled[name] = done
        run.settled_here |= {name} if chat is run.chat else set()
        return True

    def request_for(self, chat: Chat, call: Call) -> Request | None:
        return next((one for one in reversed(self.requests) if one.chat is chat and one.call == call), None)

    def standing(self, request: Request | None) -> str:
        if request is None or request is not self.request_for(request.chat, request.call):
            return "none"
        if any(run.used is request for run in self.runs):
            return "used"
        return "lapsed" if self.now >= request.since + request.lasts else request.answer

    def answer(self, request: Request, answer: str) -> bool:
        """False if it is too late. The same answer again changes nothing."""
        standing = self.standing(request)
        if standing in ("waiting", "approved") and standing != answer:
            request.answer, request.since = answer, self.now
        return self.standing(request) == answer

    def _approved(self, chat: Chat, call: Call) -> set[str]:
        request = self.request_for(chat, call)
        return request.covers if request and self.standing(request) == "approved" else set()


def _amount(rule: Quota, call: Call) -> int:
    return int(call.arguments[rule.amount]) if rule.amount else 1
