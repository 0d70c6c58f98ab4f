"""List prices for requests that were never sent, such as a run's requests with bars added.

Each step needs several such prices, and looking one up is slow. Within a tier a price is a sum of rates, so the rates
of each tier are worked out once.
"""

from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from operator import mul

from statusbar.prices import listing
from statusbar.rates import FEE, rates_above, tiers_of

_UNITS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def noon_today() -> float:
    """The time to assume where a log has none. Some prices follow the clock, and noon keeps a report stable."""
    return datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0).timestamp()


@cache
def _source() -> str:
    return f"genai-prices {version('genai-prices')}"


class Rates:
    def __init__(
        self, model: str, provider: str = "", context: Mapping[str, str] | None = None, at: float | None = None
    ) -> None:
        """Raises UnknownModel."""
        host, listed = listing(model, provider)
        self.name, self.source = f"{host.id}/{listed.id}", _source()
        self._model, self._provider, self._context, self._at = model, provider, context or {}, at or noon_today()
        self.tiers = tiers_of(model, provider, self._context, self._at)
        self._known: dict[int, tuple[float, list[float]]] = {}

    def of_request(self, prompt: int, output: int, cache_read: int = 0, cache_write: int = 0) -> float:
        """Price a request from the kept rates. `prompt` includes what is read from the cache and written to it."""
        tier = bisect_left(self.tiers, prompt)
        fee, rates = self._known.get(tier) or self._known.setdefault(tier, self._work_out(tier))
        return fee + sum(map(mul, rates, (prompt, output, cache_read, cache_write)))

    def _work_out(self, tier: int) -> tuple[float, list[float]]:
        rates = rates_above(self.tiers[tier - 1] if tier else 0, self._model, self._provider, self._context, self._at)
        return float(rates[FEE]), [float(rates[unit]) for unit in _UNITS]
