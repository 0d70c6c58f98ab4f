"""List prices, from the data that ships inside genai-prices. Nothing is fetched.

The library is slow to load, so it is imported only when a price is asked for.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from math import inf
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_MILLION = 1_000_000
PERIOD = 900  # seconds; a price changes only on a quarter of an hour

# Kinds of input that a request pays for only if its JSON has one of these marks.
_MARKS = {
    "cache_write_mtok": (b'"cache_control"', b'"cachePoint"'),
    "cache_write_1h_mtok": (b'"1h"',),
    "input_audio_mtok": (b'audio"', b'"audio/', b'"video/', b'"fileUri"', b'"file_uri"'),
}

# The largest output cap of each family, which genai-prices does not list. The first match counts.
_LONGEST_REPLIES = (
    (r"gpt-3\.?5|gpt-4(-|:|$)|gpt-4o-2024-05-13|claude-3-(haiku|sonnet|opus)", 4096),
    (r"claude-3-5|gemini-(1\.5|2\.0)|deepseek-chat", 8192),
    (r"gpt-4o|gpt-audio|gpt-[\d.]+-chat", 16_384),
    (r"claude-(opus-4(-[01])?(-\d{8}|@|$)|4-opus)", 32_000),
    (r"gpt-4\.1|gemini-.*-image", 32_768),
    (r"claude-(3-7|4-sonnet|(haiku|sonnet|opus)-4(-[05])?(-\d{8}|@|$))", 64_000),
    (r"gemini-(2\.5|3|(flash|pro)[a-z-]*latest)|deepseek-reasoner", 65_536),
    (r"o[134](-|:|$)", 100_000),
    (r"gpt-5-pro", 272_000),
    (r"gpt-[56]|claude-[a-z]+-(4-[678]|5)", 128_000),
    (r"deepseek-(v4|flash)", 393_216),
    (r"gemini-4", 1_048_576),
)


class UnknownModel(LookupError):
    pass


class Billed(NamedTuple):
    """What one model used, under genai-prices' names."""

    model: str
    units: Mapping[str, int | float]  # input_tokens includes the cache, and output_tokens includes reasoning
    context: Mapping[str, str] = MappingProxyType({})  # selects a price, as a service tier does


def price(billed: Billed, provider: str = "", at: float | None = None) -> Decimal:
    """US dollars. `provider` is the request's URL, a provider's id in genai-prices, or "". `at` is a Unix time."""
    rates = rates_of(billed.model, provider, billed.context, time.time() if at is None else at)
    units = {name: count for name, count in billed.units.items() if 0 < count < inf}
    # A count that the reply does not give, such as audio in the cache, is taken to be zero. That is the dearer guess.
    none = {kind.replace("_mtok", "_tokens"): 0 for kind in vars(rates)}
    with suppress(ValueError):
        return rates.calc_price({**none, **units})["total_price"]
    # The parts overlap, or exceed their total. Paying for each on top of the total is never too little.
    tokens = {name: units.pop(name) for name in list(units) if name.endswith("_tokens")}
    prompt = sum(count for name, count in tokens.items() if not name.startswith("output"))
    dollars = rates.calc_price({name: units[name] for name in units if name.endswith("searches")})["total_price"]
    for name, count in tokens.items():
        plain = rates.output_mtok if name.startswith("output") else rates.input_mtok
        dollars += _rate(vars(rates).get(name.replace("_tokens", "_mtok")) or plain, prompt) * Decimal(count)
    return dollars


def dearest(
    model: str, provider: str, context: Mapping[str, str], prompt: int, text: bytes, at: float
) -> tuple[Decimal, Decimal]:
    """The most dollars that one input token and one output token can cost in the request whose JSON is `text`."""
    tiers, fee = _ceilings(model, provider, tuple(context.items()), int(at // PERIOD))
    reading, marked, writing = next(tier for start, tier in tiers if prompt > start)
    reading = next((rate for rate, marks in marked if any(mark in text for mark in marks)), reading)
    # A fee for each request is spread over the prompt.
    return reading + fee / max(prompt, 1) if fee else reading, writing


@lru_cache(maxsize=256)
def longest_reply(model: str) -> int | None:
    """The largest output cap that the provider accepts for this model, if it is known."""
    name = model.lower()
    name = re.sub(r"(?<=\d)\.(?=\d)", "-", name) if "claude" in name else name  # gateways write claude-opus-4.5
    return next((most for family, most in _LONGEST_REPLIES if re.search(f"(^|[/:.])({family})", name)), None)


def rates_of(model: str, provider: str, context: Mapping[str, str], at: float) -> "ModelPrice":
    return listing(model, provider)[1].get_prices(datetime.fromtimestamp(at, UTC), context)


def listing(model: str, provider: str = "") -> "tuple[Provider, ModelInfo]":
    """Whose price list applies, and the model's entry in it."""
    if found := _find(model, provider):
        return found
    raise UnknownModel(f"genai-prices has no price for {model!r}")


@lru_cache(maxsize=256)
def _find(model: str, provider: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    # A gateway puts the host or the maker in front, as in groq/llama-3.3-70b-versatile or openai/gpt-4o.
    (prefix, _, rest), name = model.partition("/"), model.rpartition("/")[2]
    # A fine-tuned or Bedrock name does not find its own provider.
    maker = (
        "openai"
        if name.startswith(("ft:", "text-embedding-3", "text-embedding-ada"))
        else "aws"
        if "anthropic." in name
        else ""
    )
    hosted = [(provider, model), (provider, name)] if provider else []
    for host, known_as in [*hosted, *([(prefix, rest)] if rest else []), (maker, name)]:
        by_id, by_url = (None, host) if "://" in host else (host or None, None)
        with suppress(LookupError):
            return get_snapshot().find_provider_model(known_as, None, by_id, by_url)
    return None


def _rate(listed: Any, prompt: float) -> Decimal:
    """Dollars for one token, in a request whose prompt has this length."""
    passed = [tier.price for tier in getattr(listed, "tiers", ()) if prompt > tier.start]
    return Decimal(passed[-1] if passed else getattr(listed, "base", listed) or 0) / _MILLION


class _Ceiling(NamedTuple):
    reading: Decimal
    marked: list[tuple[Decimal, tuple[bytes, ...]]]  # the dearer rates for input, dearest first, with their marks
    writing: Decimal


@lru_cache(maxsize=256)
def _ceilings(
    model: str, provider: str, context: tuple[tuple[str, str], ...], period: int
) -> tuple[list[tuple[int, _Ceiling]], Decimal]:
    """The ceiling above each length of prompt, longest first, and the fee for a request."""
    # A provider may serve a request in its standard tier after all, and the reply may come in the next period.
    lists = [
        rates_of(model, provider, asked, when * PERIOD)
        for asked in (dict(context), {})
        for when in (period, period + 1)
    ]
    listed = [(kind, rate) for rates in lists for kind, rate in vars(rates).items() if kind.endswith("_mtok")]
    # Only Claude writes to its cache on request. Any other model may do so unasked, so that rate always applies.
    marks = {kind: _MARKS[kind] for kind in _MARKS if kind != "cache_write_mtok" or "claude" in model.lower()}
    tiers = []
    for start in sorted({-1, *(tier.start for _, rate in listed for tier in getattr(rate, "tiers", ()))}, reverse=True):
        most = {kind: rate for rate, kind in sorted((_rate(rate, start + 1), kind) for kind, rate in listed)}
        writing = max([Decimal(0), *(most.pop(kind) for kind in list(most) if kind.startswith("output"))])
        reading = max([Decimal(0), *(rate for kind, rate in most.items() if kind not in marks)])
        marked = sorted(((rate, marks[kind]) for kind, rate in most.items() if rate > reading), reverse=True)
        tiers.append((start, _Ceiling(reading, marked, writing)))
    return tiers, max(rates.calc_price({})["total_price"] for rates in lists)
