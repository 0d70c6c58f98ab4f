"""List prices, from the data that ships inside genai-prices. Nothing is fetched."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache


class PriceUnavailable(LookupError):
    pass


class Price:
    def __init__(self, model: str) -> None:
        try:
            import genai_prices
        except ImportError as error:
            raise PriceUnavailable('prices need an extra: pip install "agent-statusbar[prices]"') from error
        # Some prices follow the clock. A fixed hour keeps a report the same all day.
        noon = datetime.now(UTC).replace(hour=12, minute=0)
        try:
            # Gateways put the maker in front, as in openai/gpt-4o.
            found = genai_prices.calc_price(
                genai_prices.Usage(), model.rpartition("/")[2], genai_request_timestamp=noon
            )
        except LookupError as error:
            raise PriceUnavailable(f"genai-prices has no price for {model!r}; name another with --model") from error
        self.name = f"{found.provider.id}/{found.model.id}"
        self.source = f"genai-prices {genai_prices.__version__}"
        self._prices = found.model_price
        self._usage = genai_prices.Usage
        # The lengths of prompt above which some rate changes.
        self.tiers = sorted({tier.start for rate in vars(self._prices).values() for tier in getattr(rate, "tiers", ())})

    def of_request(
        self, prompt: int, output: int, cache_read: int = 0, cache_write: int = 0, for_an_hour: int = 0
    ) -> float:
        return float(self.exactly(prompt, output, cache_read, cache_write, for_an_hour))

    def exactly(
        self, prompt: int, output: int, cache_read: int = 0, cache_write: int = 0, for_an_hour: int = 0
    ) -> Decimal:
        """US dollars. `prompt` includes the tokens that are read from the cache and written to it."""
        usage = self._usage(
            input_tokens=prompt, output_tokens=output, cache_read_tokens=cache_read, cache_write_tokens=cache_write
        )
        if for_an_hour:
            usage.cache_write_1h_tokens = for_an_hour
        return self._prices.calc_price(usage)["total_price"]


price_of = lru_cache(maxsize=256)(Price)
