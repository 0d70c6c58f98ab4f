"""Pairing the calls in a history with the calls that were admitted. This is the only code that does so.

Ids are not enough, because an application may leave them out, renumber them or use them twice. So `match` tries a list
of comparisons, from the strictest to the loosest. Calls that a comparison cannot tell apart are paired in order.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from statusbar.tracker.events import CallSummary

_Name = TypeVar("_Name")
Likeness = Callable[[CallSummary], Hashable]

_COUNT = re.compile(r"\D*(?:\d{1,6}\D?)?|.*[:_.-]\d{1,3}")
_SEPARATOR = re.compile(r"[\W_]")
_WORD_OR_COUNT = re.compile(r"[A-Za-z]{0,19}0{0,8}\d{0,6}")  # as in "call_3_transfer" or "call_00000003"


def looks_unique(call_id: str) -> bool:
    """Whether an id looks random, as opposed to a serial number such as "call_3" that any conversation could have."""
    if len(call_id) >= 20 and call_id[-20:].isalpha():
        return True
    is_spelt_out = all(len(part) < 8 or _WORD_OR_COUNT.fullmatch(part) for part in _SEPARATOR.split(call_id))
    return len(call_id) >= 9 and not is_spelt_out and not _COUNT.fullmatch(call_id)


def may_be_among(call_id: str, ids: Collection[str]) -> bool:
    """Whether an execution with this id may be one of the calls with those ids. An application may renumber calls."""
    return not call_id or call_id in ids or (looks_unique(call_id) and not any(map(looks_unique, ids)))


def is_same_batch(asked: Sequence[CallSummary], shown: Sequence[CallSummary]) -> bool:
    ids = {call.id for call in shown}
    is_alike = sorted([call.signature for call in asked]) == sorted([call.signature for call in shown])
    return is_alike and all(may_be_among(call.id, ids) for call in asked)


def is_same_call(admitted: CallSummary, told: CallSummary) -> bool:
    """Whether two paired calls agree on their targets. `told` may lack a target that its tool's default supplies."""
    return all(id not in admitted.uses or use.key in ("", admitted.uses[id].key) for id, use in told.uses.items())


def _same_id_and_arguments(call: CallSummary) -> Hashable:
    return call.id, call.signature


def _same_id(call: CallSummary) -> Hashable:
    return call.id, call.tool


def _same_arguments(call: CallSummary) -> Hashable:
    return call.signature


def _same_targets(call: CallSummary) -> Hashable:
    return call.tool, *[(limit, use.key, use.amount) for limit, use in call.uses.items()]


def _same_id_unless_reused(call: CallSummary) -> Hashable:
    """A serial id may belong to another call by now, so the targets must match as well."""
    return call.id, call.tool if looks_unique(call.id) else _same_targets(call)


def _same_tool(call: CallSummary) -> Hashable:
    return call.tool


# An application may change a call's id, or add to its arguments, before it runs the call. So each list goes from the
# strictest comparison to the loosest.
EXACTLY: tuple[Likeness, ...] = (_same_id_and_arguments, _same_arguments, _same_id)
BY_ARGUMENTS: tuple[Likeness, ...] = (_same_arguments,)
BY_TARGET = (_same_id_and_arguments, _same_arguments, _same_id_unless_reused, _same_targets, _same_id)
LOOSELY = (*BY_TARGET, _same_tool)


def match(
    calls: Mapping[int, CallSummary], candidates: Mapping[_Name, CallSummary], how: Sequence[Likeness]
) -> dict[int, _Name]:
    """For as many calls as possible, the candidate that is that call. Both are in order, and none is used twice."""
    found: dict[int, _Name] = {}
    calls, candidates = dict(calls), dict(candidates)
    for likeness in how:
        if not calls or not candidates:
            break
        alike: dict[Hashable, list[_Name]] = {}
        for name in reversed(candidates):
            alike.setdefault(likeness(candidates[name]), []).append(name)
        shared_ids = Counter(map(likeness, calls.values())) if likeness is _same_id else {}
        for position, call in list(calls.items()):
            key = likeness(call)
            if likeness is _same_id and (not call.id or shared_ids[key] > 1 or len(alike.get(key, ())) > 1):
                continue
            if names := alike.get(key):
                found[position] = name = names.pop()
                del calls[position], candidates[name]
    return found
