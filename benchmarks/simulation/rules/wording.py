"""Reads what the product tells a model, as a model would: by its words."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from benchmarks.simulation.rules.menu import CALLS, Approval, Call, Condition, Once, Prerequisite, Quota, Rule

# The first phrase that fits gives the state.
_REFUSALS = {
    "is already running": "running",
    "is already done": "done",
    "is unknown, so": "unknown",
    "is waiting for a person": "waits",
    "has rejected this call": "rejected",
    "has no result yet": "pending",
    "did not pass the check": "unmet",
    "because the latest": "failed",
    "ran after it": "stale",
    "is too old": "old",
    "is not allowed until": "missing",
    "is not allowed": "forbidden",
    "could not be checked": "unchecked",
    "the limit of": "over",
}
_ROWS: dict[str, tuple[type[Rule], str]] = {
    "running,": (Once, "running"),
    "done,": (Once, "done"),
    "outcome unknown": (Once, "unknown"),
    "allowed again": (Once, "free"),
    "waiting for": (Approval, "waiting"),
    "approved,": (Approval, "approved"),
    "rejected by": (Approval, "rejected"),
    "its approval has expired": (Approval, "lapsed"),
    "has run": (Approval, "used"),
    "each call waits": (Approval, ""),
    "not allowed until .* for the same": (Prerequisite, ""),
    "not allowed yet": (Prerequisite, "pending"),
    "not allowed, the latest": (Prerequisite, "failed"),
    "not allowed, .* did not pass": (Prerequisite, "unmet"),
    "not allowed until .* since": (Prerequisite, "stale"),
    "not allowed until .* too old": (Prerequisite, "old"),
    "not allowed until": (Prerequisite, "missing"),
    "allowed, ": (Prerequisite, "passed"),
    "not allowed": (Condition, "forbidden"),
    "allowed now": (Condition, "met"),
    "may be allowed": (Condition, ""),
    r"\d+/\d+": (Quota, ""),
}
_ROW = re.compile(r'(?P<subject>[\w-]+)(?: \([^)]*\))?(?: (?P<target>"(?:[^"\\]|\\.)*"))?: (?P<says>.*)')
_OTHER = re.compile(r"</?agent_status>|$|error |loop: |[^:]*: (\d+ calls?|limit \d+|unknown, the store)")


class Row(NamedTuple):
    kind: type[Rule]
    subject: str  # a tool, or a quota's name
    target: str
    state: str  # empty if it gives no verdict; for a quota, how much is used

    def is_about(self, rules: Mapping[str, Rule]) -> Iterator[tuple[str, str]]:
        """Each rule and call of the menu that it speaks of. A request for approval has "" for its rule."""
        for key, call in CALLS.items():
            if call.tool == self.subject and self.kind is Approval:
                yield from [("", key)] if self.target and json.loads(self.target) == call.arguments else []
            elif call.tool == self.subject:
                yield from ((name, key) for name, rule in rules.items() if self._fits(rule, call))

    def _fits(self, rule: Rule, call: Call) -> bool:
        target = rule.own.target(call)
        return isinstance(rule, self.kind) and target is not None and self.target.lower() in ("", target)


def state_in(refusal: str) -> str:
    return next((state for phrase, state in _REFUSALS.items() if phrase in refusal), refusal)


@lru_cache(4096)
def rows_in(bar: str) -> list[Row]:
    """Raises ValueError for a row that it does not know."""
    rows = []
    for line in bar.splitlines():
        if _OTHER.match(line):
            continue
        found = _ROW.fullmatch(line)
        meaning = next((one for words, one in _ROWS.items() if re.match(words, found["says"])), None) if found else None
        if not (found and meaning):
            raise ValueError(f"the reference has no such row as {line!r}")
        state = found["says"].partition("/")[0] if meaning[0] is Quota else meaning[1]
        rows.append(Row(meaning[0], found["subject"], json.loads(found["target"] or '""'), state))
    return rows
