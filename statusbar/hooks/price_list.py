"""The rates of the models that the hooks have met, kept in a file because loading genai-prices takes too long."""

import json
import os
import time
from bisect import bisect_left
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from importlib.machinery import PathFinder
from math import inf
from typing import Any

from statusbar import private
from statusbar.hooks import places
from statusbar.prices import Billed, UnknownModel, price
from statusbar.rates import FEE, is_a_sum_of_rates, next_change, rates_above, tiers_of

_FILE = "hook-rates-1.json"  # the number is the format's version
_KEPT = 50


class PriceList:
    def __init__(self) -> None:
        self._path, self._now = os.path.join(places.state_folder(), _FILE), time.time()

    def price(self, billed: Billed) -> Decimal:
        """The same figure as `prices.price` gives. Raises UnknownModel."""
        key = f"{billed.model} {sorted(billed.context.items())} {self._edition}"
        if key not in self._known or self._known[key]["until"] <= self._now:
            self._keep(key, self._look_up(billed))
        if not (entry := self._known[key])["rates"]:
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

    @cached_property
    def _known(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError), open(self._path, "rb") as file:
            return dict(json.load(file))
        return {}

    def _look_up(self, billed: Billed) -> dict[str, Any]:
        terms = billed.model, "", billed.context, self._now
        try:
            tiers = tiers_of(*terms)
        except UnknownModel:
            return {"until": inf, "rates": []}
        rates = [{unit: str(rate) for unit, rate in rates_above(start, *terms).items()} for start in (0, *tiers)]
        return {"until": next_change(billed.model, "", self._now), "tiers": tiers, "rates": rates}

    def _keep(self, key: str, entry: dict[str, Any]) -> None:
        """If the file cannot be written, or another hook replaces it, a later event only has to look again."""
        self._known.pop(key, None)
        self._known[key] = entry
        with suppress(OSError):
            private.make_folder(places.state_folder())
            with open(draft := f"{self._path}.{os.getpid()}", "w", encoding="utf-8", opener=private.opener) as file:
                json.dump(dict(list(self._known.items())[-_KEPT:]), file)
            os.replace(draft, self._path)
