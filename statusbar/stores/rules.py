"""Small rules that the stores share."""

from collections.abc import Iterable, Sequence

from statusbar.stores.protocol import Charge, Counter, Entry


def first_full(charges: Sequence[Charge], used: Iterable[int]) -> int | None:
    """The index of the first charge with no room."""
    for index, (charge, count) in enumerate(zip(charges, used, strict=True)):
        if charge.room is not None and count >= charge.room:
            return index
    return None


def blocking_call(charge: Charge, used: int) -> int | None:
    """In a full window, which call must expire before another fits, counting from the oldest."""
    if charge.counter.window and charge.room is not None and 0 < charge.room <= used:
        return used - charge.room
    return None


def conversations_of(counters: Iterable[Counter], entry: Entry | None) -> set[str]:
    """The named conversations that a step touches."""
    names = {counter.conversation for counter in counters if counter.conversation}
    return names if entry is None else names | {entry.conversation}


def to_bytes(text: str) -> bytes:
    # JSON from a model can hold half of a surrogate pair, which strict UTF-8 rejects.
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
