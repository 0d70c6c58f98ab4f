"""List prices for many requests. Within a tier a price is a sum of rates, so each tier's are worked out once."""

from bisect import bisect_left
from functools import lru_cache
from operator import mul

from statusbar.prices import Price, price_of


class Rates:
    def __init__(self, price: Price) -> None:
        self.name, self.source, self._price = price.name, price.source, price
        self._tiers = price.tiers
        self._known: dict[int, tuple[float, list[float]]] = {}

    def of_request(
        self, prompt: int, output: int, cache_read: int = 0, cache_write: int = 0, for_an_hour: int = 0
    ) -> float:
        """As `Price.of_request`, a hundred times as fast."""
        tier = bisect_left(self._tiers, prompt)
        fee, rates = self._known.get(tier) or self._known.setdefault(tier, self._work_out(tier))
        return fee + sum(map(mul, rates, (prompt, output, cache_read, cache_write, for_an_hour)))

    def _work_out(self, tier: int) -> tuple[float, list[float]]:
        """What a request costs by itself, and what one more token of each kind adds."""
        prompt, exactly = self._tiers[tier - 1] + 1 if tier else 1, self._price.exactly
        base, written = exactly(prompt, 0), exactly(prompt, 0, 0, 1)
        read, for_an_hour = exactly(prompt, 0, 1) - base, exactly(prompt, 0, 0, 1, 1) - written
        rates = [exactly(prompt + 1, 0) - base, exactly(prompt, 1) - base, read, written - base, for_an_hour]
        return float(base - prompt * rates[0]), list(map(float, rates))


_rates_for = lru_cache(maxsize=256)(Rates)


def rates_of(model: str) -> Rates:
    """Raises PriceUnavailable."""
    return _rates_for(price_of(model))
