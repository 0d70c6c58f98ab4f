"""The plain counter that the product is compared with: a list of calls, added up again for every question.

It is written from the documented rules and shares no code with the product. Every answer is one exact number.
The budget has a reference of its own, in `ledger`.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.simulation.case import Case, User
from benchmarks.simulation.ledger import Account, Ledger
from benchmarks.simulation.limits import KINDS, TOOLS, WINDOW, Amount, Arguments


@dataclass(eq=False)
class Call:
    """One call that the model asked for."""

    tool: str
    arguments: Arguments
    id: str | None
    result: str | None = None
    failed: bool = False
    refused: bool = False  # its result is the product's own refusal


class Key(NamedTuple):
    limit: str
    target: str

    def __str__(self) -> str:
        return f"{self.limit} {self.target}".strip()


@dataclass(eq=False)
class Book:
    """One conversation, with its children."""

    ledger: Ledger
    tenant: str | None = None
    is_stored: bool = False
    guarded: set[str] = field(default_factory=set)
    is_opened: bool = False  # its first history has been read
    known: set[Call] = field(default_factory=set)  # admitted here, or read from a history


@dataclass(eq=False)
class Agent:
    book: Book
    account: Account
    refused: int = 0


@dataclass(eq=False)
class Use:
    """One counted call."""

    agent: Agent | None
    tool: str
    amounts: dict[Key, Amount]
    at: float
    reached_store: bool  # a history's calls never do, nor do those that run in an outage
    is_refunded: bool = False  # by the limits that give failures back


class Verdict(NamedTuple):
    """What stands in a call's way."""

    passed: list[Key]  # the enforced limits that it does not fit
    shown: list[Key]  # those that it does not fit, and that enforce nothing
    budget: bool | None  # None if either answer is right
    outage: bool
    no_conversation: bool


def _is_given_back(use: Use, key: Key) -> bool:
    return use.is_refunded and "refund_failures" in KINDS[key.limit].quota


class Reference:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.now = 0.0
        self.down = False
        self.guardable = [tool for tool in TOOLS if tool not in case.unguarded]
        self._uses: list[Use] = []
        self._grants: list[tuple[Book, Key, float]] = []  # of one each

    # Which tools are guarded

    def new_agent(self, user: User) -> Agent:
        book = Book(Ledger(self.case, lambda: self.now), user.tenant, user.is_stored)
        if self.case.declares or user.guards in ("early", "listed", "nested"):
            book.guarded.update(self.guardable)
        if user.guards == "dispatcher":
            book.guarded.update(tool for name in self.case.limits if KINDS[name].refuses for tool in KINDS[name].tools)
        if user.kind == "named":
            book.guarded.update(tool for tool in self.guardable if self._needs_conversation(self._limits_on(tool)))
        return Agent(book, Account(book.ledger))

    def _limits_on(self, tool: str) -> list[str]:
        return [name for name in self.case.limits if tool in KINDS[name].tools]

    def _needs_conversation(self, limits: Iterable[str]) -> bool:
        is_limited = any(KINDS[name].refuses and KINDS[name].scope != "shared" for name in limits)
        return self.case.mode == "enforce" and (is_limited or bool(self.case.budget))

    # Counts

    def amounts(self, tool: str, arguments: Arguments) -> dict[Key, Amount | None]:
        limits = [(name, KINDS[name]) for name in self.case.limits if KINDS[name].matches(tool, arguments)]
        return {Key(name, limit.target(arguments)): limit.amount(arguments) for name, limit in limits}

    def used(self, book: Book | None, key: Key) -> Amount:
        return sum(use.amounts[key] for use in self._charged(book, key))

    def used_here(self, book: Book, key: Key) -> Amount:
        """By one conversation, whether or not the store was charged."""
        return sum(use.amounts.get(key, 0) for use in self.uses(book) if not _is_given_back(use, key))

    def ceiling(self, book: Book | None, key: Key) -> int:
        grants = [1 for to, raised, at in self._grants if raised == key and self._applies(key, book, to, at)]
        return self.case.limits[key.limit] + len(grants)

    def opens_in(self, book: Book, key: Key) -> float | None:
        """For a window that is used up, the seconds until it no longer is."""
        used, ceiling = self.used(book, key), self.ceiling(book, key)
        if "window" in KINDS[key.limit].quota and used >= ceiling:
            for use in self._charged(book, key):
                used -= use.amounts[key]
                if used < ceiling:
                    return use.at + WINDOW - self.now
        return None

    def calls(self, agent: Agent) -> Counter[str]:
        return Counter(use.tool for use in self._uses if use.agent is agent)

    def uses(self, book: Book) -> list[Use]:
        return [use for use in self._uses if use.agent and use.agent.book is book]

    def _charged(self, book: Book | None, key: Key) -> list[Use]:
        limit = KINDS[key.limit]
        return [
            use
            for use in self._uses
            if key in use.amounts
            and self._applies(key, book, use.agent.book if use.agent else None, use.at)
            and (use.reached_store or not limit.in_store)
            and not _is_given_back(use, key)
        ]

    def _applies(self, key: Key, book: Book | None, other: Book | None, at: float) -> bool:
        """Whether what happened in `other` at that time still counts for `book`."""
        limit = KINDS[key.limit]
        if "window" in limit.quota and at + WINDOW <= self.now:
            return False
        if limit.scope == "shared":
            return True
        if book is None or other is None:
            return False
        return book is other if limit.scope == "conversation" else book.tenant == other.tenant

    # Admission: the one source for a guarded tool

    def verdict(self, agent: Agent | None, call: Call) -> Verdict:
        amounts, book = self.amounts(call.tool, call.arguments), agent.book if agent else None
        if book is None and self._needs_conversation(key.limit for key in amounts):
            return Verdict([], [], budget=False, outage=False, no_conversation=True)
        is_stored = book is not None and book.is_stored
        budget = agent.account.stops_tools() if agent else False
        outage = self.down and is_stored and bool(self.case.budget)
        passed: list[Key] = []
        shown: list[Key] = []
        for key, amount in amounts.items():
            limit = KINDS[key.limit]
            if book is None and limit.scope != "shared":
                continue
            if amount is None:
                passed.append(key)
            elif self.down and (is_stored or limit.in_store):
                outage |= limit.refuses
            elif self.used(book, key) + amount > self.ceiling(book, key):
                (passed if limit.refuses else shown).append(key)
        return Verdict(passed, shown, budget, outage, no_conversation=False)

    def allows(self, verdict: Verdict) -> bool:
        stopped = verdict.passed or verdict.budget or (verdict.outage and self.case.on_store_error == "refuse")
        return self.case.mode != "enforce" or not stopped

    def before_call(self, agent: Agent | None, as_run: object) -> None:
        """`as_run` is the tool with its arguments, as its guard gets them."""
        if agent:
            agent.account.before_call(as_run)
            if not self.refuses_in_outage(agent.book):
                agent.book.ledger.start()

    def after_call(self, agent: Agent | None, as_run: object) -> None:
        if agent:
            agent.account.answered.append(as_run)

    def admit(self, agent: Agent | None, call: Call) -> Use:
        self._claim(agent, call)
        return self._count(agent, call.tool, call.arguments, reached_store=not self.down)

    def record(self, agent: Agent, call: Call) -> None:
        """A result with no admission counts as a call, unless its tool has a guard."""
        if not (self.case.declares and call.tool in self.guardable):
            self.before_call(agent, as_run := (call.tool, call.arguments))
            use = self.admit(agent, call)
            self.after_call(agent, as_run)
            if call.failed:
                self.fail(use)

    def refuse(self, agent: Agent | None, call: Call) -> None:
        self._claim(agent, call)
        if agent:
            agent.refused += 1

    def fail(self, use: Use) -> None:
        """Only a firm failure is given back, and here each is one. If the store is down, the call stays spent."""
        use.is_refunded = not (use.agent and self.cannot_read(use.agent.book))

    def grant(self, book: Book, key: Key) -> None:
        self._grants.append((book, key, self.now))

    def _claim(self, agent: Agent | None, call: Call) -> None:
        if agent:
            agent.book.guarded.add(call.tool)
            agent.book.known.add(call)
            agent.account.is_at_work = agent.account.may_go_on

    def _count(self, agent: Agent | None, tool: str, arguments: Arguments, reached_store: bool) -> Use:
        amounts = {key: amount or 0 for key, amount in self.amounts(tool, arguments).items()}
        self._uses.append(use := Use(agent, tool, amounts, self.now, reached_store))
        return use

    # A history: the one source for other tools, and for the opening balance

    def read(self, agent: Agent, shown: dict[Call, bool]) -> None:
        """`shown` says of each call whether it has been blanked."""
        book = agent.book
        for call, is_blank in shown.items():
            if call not in book.known and not (book.is_opened and call.tool in book.guarded):
                if call.refused and not is_blank:
                    agent.refused += 1
                else:
                    use = self._count(agent, call.tool, {} if is_blank else call.arguments, reached_store=False)
                    use.is_refunded = call.failed and not is_blank
        book.known.update(shown)
        book.is_opened = True

    # Outages

    def cannot_read(self, book: Book) -> bool:
        return self.down and book.is_stored

    def refuses_in_outage(self, book: Book) -> bool:
        """Whether a budget that cannot be read stops the conversation just now."""
        case = self.case
        return (
            self.cannot_read(book) and bool(case.budget) and (case.mode, case.on_store_error) == ("enforce", "refuse")
        )
