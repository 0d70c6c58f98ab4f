"""List prices for requests that were never sent, such as a run's with bars added. There are several for each step.

Within a tier a price is a sum of rates, so each tier's are worked out once.
"""

from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from importlib.metadata import version
from operator import mul

from statusbar.prices import Billed, listing, price, rates_of

_UNITS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def noon_today() -> float:
    """For a request whose time is unknown. Some prices follow the clock, and this keeps a report the same all day."""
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
        rates = vars(rates_of(model, provider, self._context, self._at)).values()
        # The lengths of prompt above which some rate changes.
        self.tiers = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
        self._known: dict[int, tuple[float, list[float]]] = {}

    def of_request(self, prompt: int, output: int, cache_read: int = 0, cache_write: int = 0) -> float:
        """As `price`, a hundred times as fast. `prompt` includes what is read from the cache and written to it."""
        tier = bisect_left(self.tiers, prompt)
        fee, rates = self._known.get(tier) or self._known.setdefault(tier, self._work_out(tier))
        return fee + sum(map(mul, rates, (prompt, output, cache_read, cache_write)))

    def _exactly(self, *counts: int) -> Decimal:
        units = dict(zip(_UNITS, counts, strict=False))
        return price(Billed(self._model, units, self._context), self._provider, self._at)

    def _work_out(self, tier: int) -> tuple[float, list[float]]:
        """What a request costs by itself, and what one more token of each kind adds."""
        prompt = self.tiers[tier - 1] + 1 if tier else 1
        base = self._exactly(prompt)
        more = [(prompt + 1,), (prompt, 1), (prompt, 0, 1), (prompt, 0, 0, 1)]
        rates = [self._exactly(*counts) - base for counts in more]
        return float(base - prompt * rates[0]), list(map(float, rates))
