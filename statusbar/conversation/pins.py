"""Noticing that a named quota's scope or window was edited, which moves it to a new count in the store."""

from contextlib import suppress
from zlib import crc32

from statusbar.journal.journal import new_id
from statusbar.reporting import Whose
from statusbar.runtime import Runtime
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge, Counter
from statusbar.tracker.limits import Limit

# A counter for each name, whose value is a checksum of the settings. Only a shared counter never expires.
PINS = "~pinned"


def check_pins(runtime: Runtime, whose: Whose, limits: list[Limit]) -> None:
    """Once in a process for each named limit, or again later if the store is down."""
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
