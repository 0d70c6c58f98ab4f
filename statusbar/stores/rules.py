"""Small rules that the stores share.

Inside a store an amount is a whole number of billionths. `Decimal` arithmetic would round to the caller's context.
"""

import os
from collections.abc import Iterable, Sequence
from decimal import Decimal

from statusbar.stores.protocol import Amount, Charge, Counter

ONE = 10**9


def to_billionths(amount: Amount) -> int:
    if isinstance(amount, int):
        return amount * ONE
    numerator, denominator = amount.as_integer_ratio()
    return numerator * ONE // denominator


def to_digits(billionths: int) -> str:
    """The amount as plain decimal text, with no point if it is whole."""
    whole, fraction = divmod(billionths, ONE)
    return f"{whole}.{fraction:09}".rstrip("0") if fraction else str(whole)


def to_amount(billionths: int) -> Amount:
    return Decimal(to_digits(billionths)) if billionths % ONE else billionths // ONE


def ceiling(charge: Charge) -> int | None:
    """The most billionths that a counter may hold for the charge to fit. Below zero, it never fits."""
    _, room, amount = charge
    if isinstance(room, int) and isinstance(amount, int):
        return (room - amount) * ONE
    return None if room is None else to_billionths(room) - to_billionths(amount)


def first_full(ceilings: Iterable[int | None], used: Iterable[int]) -> int | None:
    """The index of the first charge that does not fit."""
    for index, (most, held) in enumerate(zip(ceilings, used, strict=True)):
        if most is not None and held > most:
            return index
    return None


def opening(calls: Iterable[tuple[float, int]], excess: int) -> float | None:
    """When `excess` billionths will have left a window, given each call's expiry and amount, oldest first."""
    for expires, amount in calls:
        excess -= amount
        if excess <= 0:
            return expires
    return None


def amounts_of(charges: Sequence[Charge]) -> dict[Counter, int]:
    """The billionths that a step moves on each counter, leaving out those that it does not change."""
    return {counter: to_billionths(amount) for counter, _, amount in charges if amount}


def new_epoch() -> str:
    return os.urandom(8).hex()


def to_bytes(text: str) -> bytes:
    # JSON from a model can hold half of a surrogate pair, which strict UTF-8 rejects.
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
