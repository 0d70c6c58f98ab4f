"""List prices, from the data that ships inside genai-prices. Nothing is fetched."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

NEEDS_EXTRA = 'prices need an extra: pip install "agent-statusbar[prices]"'


class PriceUnavailable(LookupError):
    pass


class UnknownModel(PriceUnavailable):
    pass


class Price:
    def __init__(self, model: str) -> None:
        try:
            import genai_prices
        except ImportError as error:
            raise PriceUnavailable(NEEDS_EXTRA) from error
        # Some prices follow the clock. A fixed hour keeps a report the same all day.
        noon = datetime.now(UTC).replace(hour=12, minute=0)
        # Gateways put the maker in front, as in openai/gpt-4o. A fine-tuned or Bedrock name needs its provider.
        name = model.rpartition("/")[2]
        provider = "openai" if name.startswith("ft:") else "aws" if "anthropic." in name else None
        try:
            found = genai_prices.calc_price(
                genai_prices.Usage(), name, provider_id=provider, genai_request_timestamp=noon
            )
        except LookupError as error:
            raise UnknownModel(f"genai-prices has no price for {model!r}") from error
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
