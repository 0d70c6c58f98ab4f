"""A model's price as plain rates, for callers that cannot ask genai-prices each time.

Within a tier, a price is a fee plus a rate for each unit. The rates are measured by asking `price` what one more of
each unit costs, so nothing here knows how the library arrives at a figure.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from math import inf

from statusbar.prices import PERIOD, Billed, listing, price, rates_of

FEE = "request"
# The units that have a rate, each with the unit that includes it.
_PART_OF = {
    "input_tokens": "",
    "output_tokens": "",
    "web_searches": "",
    "output_reasoning_tokens": "output_tokens",
    "cache_read_tokens": "input_tokens",
    "cache_write_tokens": "input_tokens",
    "cache_write_5m_tokens": "cache_write_tokens",
    "cache_write_1h_tokens": "cache_write_tokens",
}


def tiers_of(model: str, provider: str, context: Mapping[str, str], at: float) -> list[int]:
    """The lengths of prompt above which some rate changes. Raises UnknownModel."""
    rates = vars(rates_of(model, provider, context, at)).values()
    return sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})


def rates_above(start: int, model: str, provider: str, context: Mapping[str, str], at: float) -> dict[str, Decimal]:
    """What a request costs by itself, and what one more of each unit adds, in the tier that begins above `start`."""

    def with_one(unit: str) -> Decimal:
        units = {"input_tokens": start + 1}
        while unit:
            units[unit], unit = units.get(unit, 0) + 1, _PART_OF[unit]
        return price(Billed(model, units, context), provider, at)

    prices = {unit: with_one(unit) for unit in ("", *_PART_OF)}
    rates = {unit: prices[unit] - prices[whole] for unit, whole in _PART_OF.items()}
    return {FEE: prices[""] - (start + 1) * rates["input_tokens"], **rates}


def is_a_sum_of_rates(units: Mapping[str, int | float]) -> bool:
    """False for a unit with no rate, or for parts that exceed their whole. Only `price` can judge those."""
    room = dict(units)
    for unit, count in units.items():
        if count and unit not in _PART_OF:
            return False
        if whole := _PART_OF.get(unit):
            room[whole] = room.get(whole, 0) - count
    return units.get("input_tokens", 0) > 0 and min(room.values()) >= 0


def next_change(model: str, provider: str, at: float) -> float:
    """The first time after `at` when this model's listed price may be another."""
    listed = listing(model, provider)[1]
    lists = [*(listed.prices if isinstance(listed.prices, list) else ()), *(listed.price_variants or ())]
    changes = []
    for constraint in filter(None, (one.constraint for one in lists)):
        if day := getattr(constraint, "start_date", None):
            changes.append(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())
        else:  # it follows the time of day
            changes.append((at // PERIOD + 1) * PERIOD)
    return min((change for change in changes if change > at), default=inf)
