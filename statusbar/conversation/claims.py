"""Keeping a `Once` rule's targets in the store, where every conversation and worker can see them.

Each target has three counters, and an admission charges all three in its one atomic step:

- The claim stays charged unless the call fails firmly. While it is charged, no other call is admitted.
- "Open" is given back once the call is known to be done.
- "Running" is given back when the call ends in any way, and expires by itself after the rule's timeout.

So a call that is cut short becomes unknown without any write. All three counters have a window, because the store gives
back a windowed charge by its ticket. An outcome that comes twice, or late, then cannot take back another call's claim.
"""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast
from zlib import crc32

from statusbar.journal.journal import Journal
from statusbar.rules.base import OWN
from statusbar.rules.book import Entry
from statusbar.stores import Store, seals
from statusbar.stores.protocol import Charge, Counter
from statusbar.tracker.events import Key

if TYPE_CHECKING:
    from statusbar.rules.once import Once

OPEN, RUNNING = "~open ", "~running "
FOR_EVER = 100 * 365 * 86_400
_PROCESS_IDS = 2**22


class Claim(NamedTuple):
    claim: Counter
    open: Counter
    running: Counter


class Release(NamedTuple):
    """How a call has ended, which the store has yet to be told."""

    claim: Claim
    state: str
    ticket: str
    began: float | None
    ran_here: bool  # behind a guard of this process, so it cannot have counted as unknown before its timeout


def claim_of(journal: Journal, entry: Entry, key: str) -> Claim:
    counter = journal.counter(entry.limits[OWN], key)
    return claim_on(counter._replace(window=counter.window or FOR_EVER), cast(float, cast("Once", entry.rule).timeout))


def claim_on(counter: Counter, timeout: float) -> Claim:
    running = counter._replace(quota=RUNNING + counter.quota, window=min(timeout, counter.window or timeout))
    return Claim(counter, counter._replace(quota=OPEN + counter.quota), running)


def charges_to_begin(claim: Claim, *, must_be_free: bool, runs_here: bool) -> list[Charge]:
    """The charges that claim a target.

    The amount in "running" identifies the process, so the other workers on its machine can see at once if it dies.
    """
    process = _machine() + os.getpid() if runs_here and os.name == "posix" else 1
    return [
        Charge(claim.claim, 1 if must_be_free else None),
        Charge(claim.open, None),
        Charge(claim.running, None, process),
    ]


def charges_to_end(claim: Claim, state: str) -> list[Charge]:
    """The charges to give back once the call is "done", "unknown" or "free"."""
    counters = {"free": claim, "done": (claim.open, claim.running), "unknown": (claim.running,)}[state]
    return [Charge(counter, None) for counter in counters]


def states_of(store: Store, claims: Sequence[Claim]) -> Iterator[str]:
    """The state of each claim, which is "free", "running", "done" or "unknown"."""
    usage = seals.usage(store, [Charge(counter, None) for claim in claims for counter in claim]) if claims else ()
    for at in range(0, len(usage), len(Claim._fields)):
        claimed, is_open, process = [one.used for one in usage[at : at + len(Claim._fields)]]
        is_done = claimed > is_open  # some call has succeeded, even if a later one is still open
        yield "free" if not claimed else "done" if is_done else "running" if is_alive(int(process)) else "unknown"


def read_claims(journal: Journal, targets: Sequence[tuple[Entry, str]]) -> dict[Key, str]:
    """The store's state for each of these targets whose rule is a `Once`."""
    release(journal)
    claims = {(one.ids[OWN], key): claim_of(journal, one, key) for one, key in targets if one.rule.CLAIMS}
    return dict(zip(claims, states_of(journal.runtime.store, [*claims.values()]), strict=True))


def release(journal: Journal) -> None:
    """Tell the store of the calls that have ended. What it cannot be told now is kept for the next time."""
    while journal.writes and journal.releases:
        store, (claim, state, ticket, began, ran_here) = journal.runtime.store, journal.releases[0]
        seals.refund(store, charges_to_end(claim, state), ticket)
        if state == "done" and began is not None:
            # A person may have settled a slow call as not done, which freed its target. Its success claims that again.
            age = journal.runtime.clock() - began
            may_be_settled = not ran_here or age >= (claim.running.window or 0)
            if may_be_settled and age < (claim.claim.window or 0) and "done" not in states_of(store, [claim]):
                seals.admit(store, [Charge(claim.claim, None)], ticket)
        del journal.releases[0]


def is_alive(process: int) -> bool:
    """A process on another machine is taken to be alive until its call's time is up."""
    if os.name != "posix" or not 0 < process - _machine() < _PROCESS_IDS:
        return process > 0
    try:
        os.kill(process - _machine(), 0)  # this signal only asks whether the process exists
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _machine() -> int:
    """A number for this machine. It covers the namespace of process ids, since containers may share a host name."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return (crc32(f"{os.uname().nodename} {namespace}".encode()) // 16 + 1) * _PROCESS_IDS
