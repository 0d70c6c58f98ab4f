"""Amounts are held as whole billionths, so that sums are exact whatever the caller's decimal context is."""

from decimal import ROUND_UP, Context, Decimal
from functools import lru_cache
from typing import Any

ONE = 10**9
_LARGEST = 10**18
_EXACT = Context(prec=60, rounding=ROUND_UP, traps=[])


def read_amount(value: Any) -> int | None:
    """Returns the value in billionths, or None unless it is a finite number that is not negative.

    A part that is finer than a billionth rounds up, so that no amount is free.
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str | Decimal):
        return None
    if isinstance(value, int):
        return value * ONE if 0 <= value < _LARGEST else None
    # A float holds only fifteen digits. Reading no more than those makes 0.1 + 0.2 exactly 0.3.
    text = f"{value:.15g}" if isinstance(value, float) else str(value).strip()
    number = _EXACT.create_decimal(text[:200])
    if len(text) > 200 or not number.is_finite() or not 0 <= number < _LARGEST:
        return None
    return int(number.scaleb(9, _EXACT).to_integral_value(ROUND_UP))


@lru_cache(maxsize=4096)
def number_of(amount: int) -> int | Decimal:
    return Decimal(text_of(amount)) if amount % ONE else amount // ONE


def amount_of(number: int | Decimal) -> int:
    return number * ONE if isinstance(number, int) else int(number.scaleb(9, _EXACT))


@lru_cache(maxsize=4096)
def text_of(amount: int) -> str:
    """Writes an amount as money is written: either whole, or with at least two decimals."""
    if not amount % ONE:
        return str(amount // ONE)
    whole, part = divmod(abs(amount), ONE)
    sign = "-" if amount < 0 else ""
    return f"{sign}{whole}.{f'{part:09}'.rstrip('0'):0<2}"
