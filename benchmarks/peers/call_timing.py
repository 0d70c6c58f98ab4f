"""The CPU time of one guarded async call in memory, beside one under Edictum."""

import asyncio
import time
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

from edictum import Edictum, EdictumDenied, OperationLimits

from statusbar import LimitWarning, Quota, StatusBar

Tool = Callable[[str], Awaitable[Any]]

CALLS = 100  # in each conversation or session


def ours(dial: Tool, limit: int) -> Tool:
    return StatusBar([Quota("dial", limit)]).conversation("ann").guard(dial, name="dial")


def edictum(dial: Tool, limit: int) -> Tool:
    """Its limit on a tool is for a session, and has no target. Its two other limits are left out of reach."""
    limits = OperationLimits(max_attempts=2 * CALLS, max_tool_calls=2 * CALLS, max_calls_per_tool={"dial": limit})
    guard = Edictum(limits=limits)
    return lambda merchant: guard.run("dial", {"merchant": merchant}, dial, session_id="ann")


ARMS = {"ours": ours, "edictum": edictum}


class CallTime(NamedTuple):
    """Microseconds."""

    ours: float
    edictum: float


async def _session(arm: Callable[[Tool, int], Tool]) -> float:
    """The time of a call, over a session that uses up its limit. One more call shows that the limit was in force."""
    dialled: list[str] = []

    async def dial(merchant: str) -> str:
        dialled.append(merchant)
        return f"{merchant} took the call and opened case {len(dialled)}."

    guarded = arm(dial, CALLS)
    started = time.process_time()
    for number in range(CALLS):
        await guarded(f"Shop {number % 7}")
    taken = time.process_time() - started
    with suppress(EdictumDenied):
        await guarded("Shop 0")
    if len(dialled) != CALLS:
        raise RuntimeError(f"{len(dialled)} calls ran under a limit of {CALLS}")
    return taken / CALLS * 1e6


def call_time(sessions: int) -> CallTime:
    """Medians over this many sessions. The arms take turns, so that a busy machine slows them alike."""

    async def measure() -> list[dict[str, float]]:
        return [{name: await _session(arm) for name, arm in ARMS.items()} for _ in range(sessions + 1)]

    with warnings.catch_warnings(action="ignore", category=LimitWarning):  # it says that no model is shown the bar
        _warming_up, *times = asyncio.run(measure())
    return CallTime(**{name: median(one[name] for one in times) for name in ARMS})
