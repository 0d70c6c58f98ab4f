"""Holds each count and limit of a bar or a state to the reference."""

import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from benchmarks.simulation import budget_checks
from benchmarks.simulation.checks import Invariant, Violation
from benchmarks.simulation.limits import KINDS, SPARE_TOOL, TOOLS, Amount, Limit
from benchmarks.simulation.reference import Agent, Key, Reference
from benchmarks.simulation.unsettled import figures_for, may_lack_figure
from statusbar import State

_SUBJECT = r'(?P<subject>[^":]+?)(?: "(?P<target>.*)"| \(no \w+\))?: '
_REACH = r"(?: in 1h)?(?P<scope> across conversations| for this tenant)?"
_QUOTA = re.compile(
    rf"{_SUBJECT}(?P<used>[\d.]+)/(?P<limit>[\d.]+)(?: calls| usd)?{_REACH}, "
    r"(?:(?P<left>[\d.]+) more allowed|limit (?P<end>reached|exceeded)(?:, next in (?P<wait>.+))?)"
)
_UNUSED = re.compile(rf"{_SUBJECT}limit (?P<limit>\d+) (?:calls|usd) per \w+{_REACH}")
_FORBIDDEN = re.compile(rf"{_SUBJECT}not allowed")
_CALLS = re.compile(
    rf"{_SUBJECT}(?P<calls>\d+) calls?(?P<total> in total)?(?:, (?P<own>\d+) by this agent)?(?:, \d+ failed)?"
)
# Errors, loops and the TODO list come from reading results, which the reference does not do.
_OTHER = re.compile(r"</?agent_status>|$|error |loop: |todo |in progress|matching call|no matching|account: |budget: ")
_UNKNOWN = re.compile(r".*: (count )?unknown, the store is unavailable")
_SCOPES = {None: "conversation", " across conversations": "shared", " for this tenant": "tenant"}


class Figures:
    def __init__(self, reference: Reference, clock_moves: bool) -> None:
        self.checked: Counter[str] = Counter()
        self._reference, self._case = reference, reference.case
        self._slack = 0 if clock_moves else 60  # seconds that may really pass, where the store has its own clock
        self._subjects = {name: name if self._case.names else KINDS[name].subject for name in self._case.limits}
        self._limits = {(subject, KINDS[name].scope): name for name, subject in self._subjects.items()}

    def bar(self, agent: Agent, text: str) -> None:
        for row in text.splitlines():
            if found := _QUOTA.fullmatch(row):
                self._quota_row(agent, found)
            elif found := _CALLS.fullmatch(row):
                self._calls_row(agent, found)
            elif found := _UNUSED.fullmatch(row):
                self._equal(row, int(found["limit"]), self._case.limits[self._key(found).limit])
            elif found := _FORBIDDEN.fullmatch(row):
                self._forbidden_row(agent, found)
            elif budget_checks.ROW.fullmatch(row):
                continue
            elif not (_OTHER.match(row) or (self._reference.down and _UNKNOWN.match(row))):
                raise Violation(Invariant.NUMBER, f"the reference has no such row as {row!r}")

    def nothing_stale(self, agent: Agent, bars: list[str]) -> None:
        """The last figure that the bars give for each of the conversation's counts is the present one."""
        reference, book = self._reference, agent.book
        rows = [found for bar in bars for row in bar.splitlines() if (found := _QUOTA.fullmatch(row))]
        latest = {self._key(found): Decimal(found["used"]) for found in rows}
        for key in dict.fromkeys(key for use in reference.uses(book) for key in use.amounts):
            if not KINDS[key.limit].in_store:
                self._equal(f"the last figure for {key}", latest.get(key, 0), reference.used(book, key))

    def state(self, agent: Agent, state: State) -> None:
        reference, book = self._reference, agent.book
        self._equal("state.calls", dict(state.calls), dict(reference.calls(agent)))
        self._equal("state.refused", state.refused, agent.refused)
        names = {(" or ".join(KINDS[name].patterns), KINDS[name].scope): name for name in self._case.limits}
        listed = set()
        for use in state.quotas:
            key = Key(use.name if self._case.names else names[use.tool, use.scope], (use.target or "").lower())
            listed.add(key)
            if use.used is None and may_lack_figure(reference, book, key):
                continue
            self._among(f"state's used of {key}", use.used, figures_for(reference, book, key))
            self._equal(f"state's limit of {key}", use.limit, reference.ceiling(book, key))
            self._wait(f"state's opens_in of {key}", use.opens_in, reference.opens_in(book, key))
        counted = {key for use in reference.uses(book) for key in use.amounts}
        self._equal("the counts that the state leaves out", counted - listed, set())

    def _key(self, found: re.Match[str]) -> Key:
        limit = self._limits.get((found["subject"], _SCOPES[found["scope"]]))
        if limit is None:
            raise Violation(Invariant.NUMBER, f"no limit has the row {found[0]!r}")
        return Key(limit, (found["target"] or "").lower())

    def _quota_row(self, agent: Agent, found: re.Match[str]) -> None:
        row, key, book = found[0], self._key(found), agent.book
        used, ceiling = Decimal(found["used"]), self._reference.ceiling(book, key)
        self._equal(row, Decimal(found["limit"]), ceiling)
        self._among(row, used, figures_for(self._reference, book, key))
        if used < ceiling:
            self._among(row, found["left"] and Decimal(found["left"]), self._allowed(agent, key, ceiling - used))
        else:
            self._equal(row, found["end"], "reached" if used == ceiling else "exceeded")
            wait = budget_checks.seconds_in(found["wait"] or "")
            self._wait(row, wait or None, self._reference.opens_in(book, key))

    def _forbidden_row(self, agent: Agent, found: re.Match[str]) -> None:
        """It stands for "0/0", and names no scope."""
        reference, book, target = self._reference, agent.book, (found["target"] or "").lower()
        keys = [Key(name, target) for name, subject in self._subjects.items() if subject == found["subject"]]
        unused = [key for key in keys if 0 in figures_for(reference, book, key)]
        self._equal(found[0], 0, min((reference.ceiling(book, key) for key in unused), default=None))

    def _allowed(self, agent: Agent, key: Key, left: Amount) -> set[Amount]:
        """A row allows fewer calls if a tighter limit counts the same ones."""
        reference, limit, allowed = self._reference, KINDS[key.limit], {left}
        for name in self._case.limits:
            other = KINDS[name]
            if name != key.limit and _counts_the_same(other, limit) and not (other.in_store and reference.down):
                other_key = Key(name, key.target if "per" in other.quota else "")
                ceiling = reference.ceiling(agent.book, other_key)
                rooms = {max(ceiling - used, 0) for used in figures_for(reference, agent.book, other_key)}
                rooms |= {left} if may_lack_figure(reference, agent.book, other_key) else set()
                # One call may take any amount, so room for a call does not lessen a sum.
                allowed = {
                    one if room and "amount" in limit.quota else min(one, room) for one in allowed for room in rooms
                }
        return allowed

    def _calls_row(self, agent: Agent, found: re.Match[str]) -> None:
        """It counts a tool's calls, or those under a window that has no figure."""
        row, subject, uses = found[0], found["subject"], self._reference.uses(agent.book)
        own = self._reference.calls(agent)[subject]
        if found["total"]:
            self._equal(row, int(found["calls"]), sum(use.tool == subject for use in uses))
            self._equal(row, int(found["own"] or found["calls"]), own)
            return
        # The same words can head a tool's row and a limit's, and each has its one number.
        true = [own] if subject in (*TOOLS, SPARE_TOOL) and row.startswith(f"{subject}:") else []
        for name in self._case.limits:
            key = Key(name, (found["target"] or "").lower())
            if self._subjects[name] == subject and may_lack_figure(self._reference, agent.book, key):
                true.append(sum(key in use.amounts for use in uses))
        self._among(row, int(found["calls"]), set(true))

    def _wait(self, what: str, shown: float | None, true: float | None) -> None:
        is_close = shown is not None and true is not None and abs(shown - true) <= self._slack
        self._equal(what, shown, shown if is_close else true)

    def _equal(self, what: str, shown: Any, true: Any) -> None:
        self._among(what, shown, [true])

    def _among(self, what: str, shown: Any, true: Collection[Any]) -> None:
        self.checked["figures with one right answer" if len(true) == 1 else "figures with two"] += 1
        if shown not in true:
            raise Violation(Invariant.NUMBER, f"{what}: {shown}, where the reference has {' or '.join(map(str, true))}")


def _counts_the_same(other: Limit, limit: Limit) -> bool:
    is_plain = not {"when", "command", "amount"} & other.quota.keys()
    has_same_targets = other.quota.get("per") in (None, limit.quota.get("per"))
    return is_plain and has_same_targets and set(limit.tools) <= set(other.tools)
