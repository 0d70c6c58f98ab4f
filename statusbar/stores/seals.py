"""Counting a target whose text may not be kept, because it holds a secret or has been erased.

Such a target is counted under its seal, which is a digest. A worker cannot know that a target has been erased, or that
an earlier release has counted a secret under its text. So a step asks about both names, in the same atomic step.
"""

from collections.abc import Sequence

from statusbar.stores.protocol import Admission, Charge, Counter, Entry, Store, StoreError, Usage
from statusbar.stores.rules import to_amount, to_billionths, to_bytes

try:
    from _blake2 import blake2b  # hashlib's own, without the time that loading OpenSSL costs a hook
except ImportError:
    from hashlib import blake2b

SEAL = "~hidden "
_ATTEMPTS = 10


class Sealed(str):
    """A seal that still knows its text. Only the seal is ever stored."""

    text: str


def seal(key: str) -> str:
    if not key or key.startswith(SEAL):
        return key
    sealed = Sealed(SEAL + blake2b(to_bytes(key), digest_size=10).hexdigest())
    sealed.text = key
    return sealed


def admit(store: Store, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> Admission:
    """Admit as the store does, but only while each counter's other name is empty. If not, find it and retry."""
    for _ in range(_ATTEMPTS):
        checks = []
        for counter, _, _ in charges:
            # A conversation's journal says which of its own targets are sealed, so most calls need no check.
            is_own = counter.conversation and not counter.window and type(counter.target) is str
            if not is_own and (other := _other_name(counter)):
                checks.append(Charge(other, 0, 0))
        admission = store.admit([*checks, *charges], ticket, entry)
        if not checks or admission.stale:
            return admission
        if (index := admission.refused_by) is None or index >= len(checks):
            return Admission(admission.usage[len(checks) :], None if index is None else index - len(checks))
        charges = _located(store, charges)
    raise StoreError("a count kept moving while it was being erased; try again once the erasure has finished")


def refund(store: Store, charges: Sequence[Charge], ticket: str, entry: Entry | None = None) -> None:
    store.refund(_located(store, charges), ticket, entry)


def reset(store: Store, counters: Sequence[Counter]) -> None:
    store.reset([*counters, *filter(None, map(_other_name, counters))])


def usage(store: Store, charges: Sequence[Charge]) -> Sequence[Usage]:
    """What each counter holds under both of its names."""
    others = {at: one._replace(counter=other) for at, one in enumerate(charges) if (other := _other_name(one.counter))}
    found = list(store.usage([*charges, *others.values()]))
    for at, more in zip(others, found[len(charges) :], strict=True):
        if more.used:
            used = to_amount(to_billionths(found[at].used) + to_billionths(more.used))
            found[at] = Usage(used, more.opens_in or found[at].opens_in)
    return found[: len(charges)]


def _other_name(counter: Counter) -> Counter | None:
    quota, target, conversation, window = counter
    other = target.text if isinstance(target, Sealed) else seal(target)
    return None if other == target else Counter(quota, other, conversation, window)


def _located(store: Store, charges: Sequence[Charge]) -> list[Charge]:
    """The charges under the names that hold their counts. Where both do, the text's count moves to the seal."""
    located = list(charges)
    others = {at: other for at, one in enumerate(charges) if (other := _other_name(one.counter))}
    found = store.usage([Charge(other, None) for other in others.values()]) if others else ()
    for (at, other), (used, _) in zip(others.items(), found, strict=True):
        if used and isinstance(other.target, Sealed):
            located[at] = charges[at]._replace(counter=other)
        elif used:
            store.rename(other, charges[at].counter)
    return located
