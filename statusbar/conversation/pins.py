"""Noticing that a limit was edited between restarts in a way that moves it to new counters in the store."""

from collections.abc import Collection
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


def check_once_pins(runtime: Runtime, title: str, editions: Collection[str]) -> None:
    """Raise ValueError if a `Once` has replaced another of the same title, whose done targets it could not see.

    `editions` describe this bar's rules of that title. The store has a pin for each edition that it has seen, and a
    count of those pins. A rule may be added or removed, but doing both at once is an edit.
    """
    store, count = runtime.store, Counter(PINS, f"once: {title}")
    pins = [Counter(PINS, f"once: {title} {digest(edition)}") for edition in editions]
    known, *stored = [usage.used for usage in store.usage([Charge(one, None) for one in (count, *pins)])]
    new = [pin for pin, is_stored in zip(pins, stored, strict=True) if not is_stored]
    if new and known > len(pins) - len(new):
        raise ValueError(
            f"The call was not run, because the Once rule {title!r} is not the one that this store has seen. With its "
            "present settings it would forget which targets are done, and they could run again. Put its settings "
            "back, or give it a new name to start afresh."
        )
    for pin in new:
        store.admit([Charge(pin, 1), Charge(count, None)], new_id())  # it does nothing if another worker came first
