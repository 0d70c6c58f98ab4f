"""Noticing that a limit was edited between restarts in a way that moves it to new counters in the store."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from zlib import crc32

from statusbar.journal.journal import new_id
from statusbar.reporting import Whose
from statusbar.runtime import Runtime
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge, Counter
from statusbar.tracker.digests import digest
from statusbar.tracker.limits import Limit

# The store has a "pin" for each name, which is a counter that holds a checksum of the limit's settings. Pins are shared
# counters, because those never expire.
PINS = "~pinned"


class EditedRule(ValueError):
    """A `Once` has been edited in a way that would make it forget its targets."""


def check_pins(runtime: Runtime, whose: Whose, limits: list[Limit]) -> None:
    """Warn if a named quota's scope or window has changed. Each name is checked once in a process."""
    store = runtime.store
    pins = {
        Counter(PINS, limit.id): crc32(f"{limit.scope} {limit.window or 0:.12g}".encode()) + 1
        for limit in limits
        if limit.id in runtime.unchecked_names
    }
    for (pin, checksum), (stored, _) in zip(
        pins.items(), store.usage([Charge(pin, None) for pin in pins]), strict=True
    ):
        runtime.unchecked_names.discard(pin.target)
        if stored == checksum:
            continue
        with suppress(StoreError):  # the next process will try again
            if stored:
                store.reset([pin])
            store.admit([Charge(pin, checksum, checksum)], new_id())
        if stored:
            runtime.reporter.warn(
                (pin.target, "edited"),
                f"The scope or window of the quota {pin.target!r} is not the one that the store last saw, so calls "
                "made under the other setting may not count against it. Put the setting back to keep that count, or "
                "give the quota a new name to start afresh.",
                limit=pin.target,
                **whose,
            )


def check_once_pins(runtime: Runtime, editions: Mapping[str, Collection[str]]) -> None:
    """Raise EditedRule if a `Once` has replaced another of the same name or tool, whose done targets it could not see.

    `editions` describe this bar's rules, by name or tool. The store has a pin for each edition that it has seen, and a
    count of those pins. A rule may be added or removed, but doing both at once is an edit.
    """
    store, to_pin = runtime.store, list[tuple[Counter, Counter]]()
    for name in editions:
        count = Counter(PINS, f"once: {name}")
        pins = [Counter(PINS, f"once: {name} {digest(edition)}") for edition in editions[name]]
        known, *stored = [usage.used for usage in store.usage([Charge(one, None) for one in (count, *pins)])]
        new = [pin for pin, is_stored in zip(pins, stored, strict=True) if not is_stored]
        if new and known > len(pins) - len(new):
            raise EditedRule(
                f"The call was not run, because the Once rule {name!r} is not the one that this store has seen. With "
                "its present settings it would forget which targets are done, and they could run again. Put its "
                "settings back, or give it a new name to start afresh. If it is a different rule, as in another "
                "project that shares the store, it needs a name of its own."
            )
        to_pin += [(pin, count) for pin in new]
    for pin, count in to_pin:
        store.admit([Charge(pin, 1), Charge(count, None)], new_id())  # it does nothing if another worker came first
