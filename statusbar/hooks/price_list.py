"""The rates of the models that the hooks have met, kept in a file because loading genai-prices takes too long."""

import os
import time
from bisect import bisect_left
from decimal import Decimal
from functools import cached_property
from importlib.machinery import PathFinder
from math import inf
from typing import Any

from statusbar.hooks.cache import Cache
from statusbar.prices import Billed, UnknownModel, price
from statusbar.rates import FEE, is_a_sum_of_rates, next_change, rates_above, tiers_of

_FILE = "hook-rates-1.json"  # the number is the format's version


class PriceList:
    def __init__(self) -> None:
        self._cache, self._now = Cache(_FILE), time.time()

    def price(self, billed: Billed) -> Decimal:
        """The same figure as `prices.price` gives. Raises UnknownModel."""
        key = f"{billed.model} {sorted(billed.context.items())} {self._edition}"
        known = self._cache.entries
        if key not in known or known[key]["until"] <= self._now:
            self._cache.keep(key, self._look_up(billed))
        if not (entry := known[key])["rates"]:
            raise UnknownModel(billed.model)
        if not is_a_sum_of_rates(billed.units):
            return price(billed, at=self._now)
        rates = entry["rates"][bisect_left(entry["tiers"], billed.units["input_tokens"])]
        parts = (Decimal(rates[unit]) * Decimal(count) for unit, count in billed.units.items() if count)
        return sum(parts, Decimal(rates[FEE]))

    @cached_property
    def _edition(self) -> str:
        """It changes when genai-prices is installed again, and is found without importing that."""
        found = PathFinder.find_spec("genai_prices")
        return str(os.stat(found.origin).st_ctime_ns) if found and found.origin else ""

    def _look_up(self, billed: Billed) -> dict[str, Any]:
        terms = billed.model, "", billed.context, self._now
        try:
            tiers = tiers_of(*terms)
        except UnknownModel:
            return {"until": inf, "rates": []}
        rates = [{unit: str(rate) for unit, rate in rates_above(start, *terms).items()} for start in (0, *tiers)]
        return {"until": next_change(billed.model, "", self._now), "tiers": tiers, "rates": rates}
