"""The invariants. Each check yields what it finds wrong."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from benchmarks.simulation.limits import KINDS
from benchmarks.simulation.reference import Call, Count, Key, Reference
from benchmarks.simulation.transcript import Message

Figures = dict[Key, tuple[Decimal, Decimal]]  # used, and the limit

_ROW = re.compile(r'^([^":\n]+?)(?: "(.*)")?: ([\d.]+)/([\d.]+)(.*)$', re.MULTILINE)
_SCOPE_WORDS = {"shared": " across conversations", "tenant": " for this tenant"}
_BAR = re.compile(r"\n\n<agent_status>\n(?:(?!<agent_status>).)*\n</agent_status>\Z", re.DOTALL)


class Invariant(StrEnum):
    OVERRUN = "no call runs over a limit unannounced"
    REFUSAL = "no call is refused under its limits"
    NUMBER = "the bar shows the enforced number"
    PREFIX = "a request extends the last"
    LEAK = "no user's marker is in another's request"
    MODE = "a dry run only reports"
    BUDGET = "a budget gives one last turn, then stops"
    CRASH = "the product does not raise"


class Violation(NamedTuple):
    invariant: Invariant
    detail: str
    per_conversation: bool = False  # about a count that depends on knowing whose call it was


def _of_count(invariant: Invariant, key: Key, detail: str) -> Violation:
    return Violation(invariant, f"{key}: {detail}", KINDS[key.limit].scope == "conversation")


def may_be_full(reference: Reference, call: Call, counts: Mapping[Key, Count]) -> list[str]:
    return [key.limit for key, count in counts.items() if not _fits(reference, call, key, count.most)]


def is_full(reference: Reference, call: Call, counts: Mapping[Key, Count]) -> bool:
    return any(not _fits(reference, call, key, count.least) for key, count in counts.items())


def _fits(reference: Reference, call: Call, key: Key, used: int | Decimal) -> bool:
    limit = KINDS[key.limit]
    return limit.is_valid(call.arguments) and used + limit.amount(call.arguments) <= reference.ceiling(call.user, key)


def admitted(reference: Reference, call: Call, counts: Mapping[Key, Count]) -> Iterator[Violation]:
    for key, count in counts.items():
        if not _fits(reference, call, key, count.least):
            detail = f"{call.tool} ran with {count} of {reference.ceiling(call.user, key)} used"
            yield _of_count(Invariant.OVERRUN, key, detail)


def refused(reference: Reference, call: Call, counts: Mapping[Key, Count], refusal: str) -> Iterator[Violation]:
    if not may_be_full(reference, call, counts):
        used = ", ".join(f"{key} at {count} of {reference.ceiling(call.user, key)}" for key, count in counts.items())
        # Whose call it is also decides whose tenant pays.
        scopes = ("conversation", "tenant") if "open in several conversations" in refusal else ("conversation",)
        per_conversation = any(KINDS[key.limit].scope in scopes for key in counts)
        yield Violation(Invariant.REFUSAL, f"{call.tool} with {used or 'no limit'} got {refusal!r}", per_conversation)


def reported(reference: Reference, call: Call, counts: Mapping[Key, Count], events: list[Any]) -> Iterator[Violation]:
    """In a dry run, each limit that the call passes has a `would_refuse` event, with the limit and the target."""
    full = may_be_full(reference, call, counts)
    if not reference.case.names:
        yield from refused(reference, call, counts, "would_refuse") if events else admitted(reference, call, counts)
        return
    told = {Key(event.limit, (event.target or "").lower()) for event in events}
    yield from admitted(reference, call, {key: count for key, count in counts.items() if key not in told})
    for key in sorted(told):
        if key not in counts:
            yield Violation(Invariant.MODE, f"would_refuse names {key}, which {call.tool} is not under")
        elif key.limit not in full:
            yield _of_count(Invariant.REFUSAL, key, f"would_refuse came with {counts[key]} used")


def _figures(reference: Reference, text: str) -> Figures:
    """The last "used/limit" that the text gives for each count."""
    case = reference.case
    names = {(name if case.names else KINDS[name].subject, KINDS[name].scope): name for name in case.limits}
    figures = {}
    for subject, target, used, limit, rest in _ROW.findall(text):
        scope = next((scope for scope, words in _SCOPE_WORDS.items() if words in rest), "conversation")
        if name := names.get((subject, scope)):
            figures[Key(name, target.lower())] = Decimal(used), Decimal(limit)
    return figures


def numbers(reference: Reference, user: str, bars: list[str], complete: bool) -> Iterator[Violation]:
    """The newest bar is true. If `complete`, the bars together also leave no count of the user's out of date."""
    figures = _figures(reference, bars[-1])
    if complete:
        so_far = _figures(reference, "\n".join(bars))
        calls = [call for call in reference.calls if reference.owner(call.user) == reference.owner(user)]
        for key in dict.fromkeys(key for call in calls for key in reference.keys(call)):
            if key in figures or KINDS[key.limit].scope != "conversation":
                continue
            if (count := reference.count(user, key)).least:
                if key in so_far:
                    figures[key] = so_far[key]
                else:
                    yield _of_count(Invariant.NUMBER, key, f"no bar shows it, and the count is {count}")
    yield from _true(reference, user, figures, "the bar")


def state(reference: Reference, user: str, state: Any) -> Iterator[Violation]:
    names = {(" or ".join(KINDS[name].tools), KINDS[name].scope): name for name in reference.case.limits}
    figures = {
        Key(name, (use.target or "").lower()): (Decimal(use.used), Decimal(use.limit))
        for use in state.quotas
        if (name := use.name if reference.case.names else names.get((use.tool, use.scope))) and use.used is not None
    }
    yield from _true(reference, user, figures, "the state")


def _true(reference: Reference, user: str, figures: Figures, source: str) -> Iterator[Violation]:
    for key, (used, limit) in figures.items():
        count, ceiling = reference.count(user, key), reference.ceiling(user, key)
        if not count.least <= used <= count.most or limit != ceiling:
            yield _of_count(Invariant.NUMBER, key, f"{source} shows {used}/{limit}, not {count}/{ceiling}")


def bars_in(messages: list[Message]) -> list[str]:
    """One for each message, empty where it has none."""
    return [found[0] if (found := _BAR.search(message.get("content") or "")) else "" for message in messages]


def unchanged(request: Mapping[str, Any], sent: Mapping[str, Any]) -> Iterator[Violation]:
    """But for the bars on users' messages and results, the caller's request goes out as it is."""
    bare = [
        {**message, "content": message["content"].removesuffix(bar)} if message["role"] in ("user", "tool") else message
        for message, bar in zip(sent["messages"], bars_in(sent["messages"]), strict=True)
    ]
    if {**sent, "messages": bare} != request:
        yield Violation(Invariant.PREFIX, f"more than bars changed: {sent}")


def untouched(given: object, sent: object) -> Iterator[Violation]:
    if sent != given:
        yield Violation(Invariant.MODE, f"an observing bar sent {sent!r}")


def same_bars(pairs: Collection[tuple[int, str, str]]) -> Iterator[Violation]:
    for position, before, now in pairs:
        if before != now:
            yield Violation(Invariant.PREFIX, f"message {position} had {before.strip()!r} and has {now.strip()!r}")
            return


def no_marker(markers: Collection[str], sent: object) -> Iterator[Violation]:
    text = json.dumps(sent)
    for marker in markers:
        if (at := text.find(marker)) >= 0:
            yield Violation(Invariant.LEAK, f"{marker!r} is in ...{text[max(at - 60, 0) : at + 30]}...")
