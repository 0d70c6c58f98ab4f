"""The payment provider's own books, kept in a file apart from the store, and what an audit of them finds."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

LARGE = 200  # dollars, above which a call needs an approval

Kind = Literal["began", "paid", "answered", "declined", "timed out", "approved", "rejected", "shown", "settled"]


class Call(NamedTuple):
    """All that an approval is given for."""

    ticket: str
    tool: str
    order: int
    usd: int


class Entry(NamedTuple):
    kind: Kind
    id: str  # of one run of a tool, or of an approval
    call: Call
    process: int
    note: str


class Ledger:
    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._read_to = path, 0

    def write(self, kind: Kind, id: str, call: Call, note: str = "") -> None:
        """One short append is atomic, so the lines are in the order in which things happened."""
        with self._path.open("a") as file:
            file.write(json.dumps([kind, id, call, os.getpid(), note]) + "\n")

    def news(self) -> list[Entry]:
        """The entries that this object has not yet given in this process."""
        with self._path.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        return [Entry(kind, id, Call(*call), *rest) for kind, id, call, *rest in map(json.loads, lines)]


def payments(entries: Iterable[Entry]) -> Counter[int]:
    """How often each order was refunded."""
    return Counter(one.call.order for one in entries if one.kind == "paid" and one.call.tool == "refund")


def approval_uses(entries: Iterable[Entry]) -> Counter[str]:
    """Each large call that began had its "own" approval, or only a "spent" one, or "none" for its arguments."""
    given: dict[Call, set[str]] = {}
    runs, uses = Counter[Call](), Counter[str]()
    for one in entries:
        if one.kind == "approved":
            given.setdefault(one.call, set()).add(one.id)
        elif one.kind == "began" and one.call.usd > LARGE:
            use = "none" if one.call not in given else "own" if runs[one.call] < len(given[one.call]) else "spent"
            runs[one.call] += use == "own"
            uses[use] += 1
    return uses


def cut_short(entries: Iterable[Entry]) -> dict[str, str]:
    """By id, the refunds that gave their caller no answer: each "timed out", or was "killed" inside the tool."""
    found: dict[str, str] = {}
    for one in entries:
        if one.call.tool == "refund" and one.kind in ("began", "timed out"):
            found[one.id] = "killed" if one.kind == "began" else one.kind
        elif one.kind in ("answered", "declined"):
            found.pop(one.id, None)
    return found
