"""Reading the limits that only the store can count: those with a window, or a scope wider than a conversation."""

from collections.abc import Sequence

from statusbar.journal.journal import Journal
from statusbar.projector.counts import Reading, Readings
from statusbar.stores import StoreError, seals
from statusbar.stores.protocol import Charge, Counter
from statusbar.tracker.amounts import amount_of, number_of
from statusbar.tracker.events import Key
from statusbar.tracker.limits import Limit

GRANTS = "~granted "


def grants_of(counter: Counter) -> Counter:
    """The counter that holds the grants on this one. It has the same window, so a grant expires as a call does."""
    return counter._replace(quota=GRANTS + counter.quota)


def read_live(journal: Journal, keys: Sequence[Key]) -> Readings:
    runtime, counts = journal.runtime, journal.totals.counts

    def is_charged(key: Key) -> bool:
        count = counts[key]
        return key[0] in runtime.charged_limits or not count.uncharged or count.used > count.uncharged

    # History does not say when a call was made, so a window that no guard charges has no number to show.
    live = {
        key: limit for key in keys if (limit := runtime.limits[key[0]]).live and (not limit.window or is_charged(key))
    }
    if not live:
        return {}
    counters = [journal.counter(limit, key[1]) for key, limit in live.items()]
    caps = [limit.cap or 0 for limit in live.values()]
    try:
        charges = [
            _smallest(counter, limit, cap) for counter, limit, cap in zip(counters, live.values(), caps, strict=True)
        ]
        both = seals.usage(runtime.store, [*charges, *[Charge(grants_of(counter), None) for counter in counters]])
        usage, grants = both[: len(live)], [amount_of(granted.used) for granted in both[len(live) :]]
        if any(grants):
            raised = zip(counters, live.values(), caps, grants, strict=True)
            usage = seals.usage(
                runtime.store, [_smallest(counter, limit, cap + more) for counter, limit, cap, more in raised]
            )
    except StoreError as error:
        journal.store_failed(error)
        return dict.fromkeys(live)
    readings = {}
    for key, (used, opens_in), granted in zip(live, usage, grants, strict=True):
        # If no guard charges the store, its count may be too low. It is at least this conversation's own calls.
        certain = 0 if is_charged(key) else counts[key].used
        readings[key] = Reading(max(amount_of(used), certain), granted, opens_in)
    return readings


def _smallest(counter: Counter, limit: Limit, cap: int) -> Charge:
    """The smallest charge that a call could make. The store uses it to tell when a full window has room again."""
    return Charge(counter, number_of(cap), 1 if limit.amount is None else number_of(1))
