"""List prices, held to the library's own and to the makers' published rates."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from statusbar.prices import Billed, UnknownModel, dearest, listing, longest_reply, price

WHEN = datetime(2026, 12, 15, 12, tzinfo=UTC)
AT = WHEN.timestamp()
PLAIN = {"input_tokens": 10_000, "output_tokens": 1000}


@pytest.mark.parametrize(
    ("model", "units", "context"),
    [
        ("gpt-5.5", {}, {"service_tier": "priority"}),
        ("gpt-5.5", {}, {"service_tier": "flex"}),
        ("gpt-5.5", {"input_tokens": 300_000}, {}),
        ("claude-opus-5-5", {}, {"speed": "fast"}),
        ("claude-haiku-4-5", {"web_searches": 5}, {}),
        ("gpt-audio", {"input_audio_tokens": 9000, "output_audio_tokens": 900}, {}),
    ],
)
def test_a_price_is_the_librarys_own_in_its_context(model, units, context):
    own = calc_price(Usage(**PLAIN | units), model, price_context=context, genai_request_timestamp=WHEN).total_price
    assert price(Billed(model, PLAIN | units, context), at=AT) == own != price(Billed(model, PLAIN), at=AT)


@pytest.mark.parametrize(
    ("model", "provider", "host"),
    [
        ("openai/gpt-oss-120b", "https://api.groq.com/openai/v1/chat/completions", "groq"),
        ("openai/gpt-4o", "https://openrouter.ai/api/v1/chat/completions", "openrouter"),
        ("gpt-4o", "azure", "azure"),
        ("gpt-4o", "http://127.0.0.1:9/v1", "openai"),
        ("gpt-4o", "a-gateway", "openai"),
        ("claude-sonnet-4-5", "https://api.openai.com/v1", "anthropic"),
        ("team/gpt-4o", "", "openai"),
        ("groq/llama-3.3-70b-versatile", "", "groq"),
        ("openrouter/openai/gpt-4o", "", "openrouter"),
        ("ft:gpt-4o-mini-2024-07-18:acme::1", "", "openai"),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", "", "aws"),
        ("models/gemini-2.5-pro", "", "google"),
    ],
)
def test_the_host_sets_the_price_and_otherwise_the_name_does(model, provider, host):
    assert listing(model, provider)[0].id == host


@pytest.mark.parametrize("model", ["", "scripted", "a/b/"])
def test_an_unknown_model_has_no_price(model):
    with pytest.raises(UnknownModel):
        price(Billed(model, PLAIN))
    with pytest.raises(UnknownModel):
        dearest(model, "", {}, 10, b"{}", AT)


def test_prices_follow_the_date_and_the_hour():
    june, july = (datetime(2025, month, 1, tzinfo=UTC).timestamp() for month in (6, 7))
    assert [price(Billed("o3", PLAIN), at=at) for at in (june, july)] == [Decimal("0.14"), Decimal("0.028")]
    assert len({price(Billed("deepseek-chat", PLAIN), at=july + hour * 3600) for hour in range(24)}) == 2


def test_every_price_changes_on_a_quarter_of_an_hour():
    models = [model for provider in providers for model in provider.models if isinstance(model.prices, list)]
    limits = [one.constraint for model in models for one in model.prices if hasattr(one.constraint, "start_time")]
    times = [time for limit in limits for time in (limit.start_time, limit.end_time)]
    assert times and not any(time.minute % 15 or time.second for time in times)


KINDS = "input output cache_read cache_write cache_write_1h input_audio cache_audio_read output_audio output_reasoning"


@settings(max_examples=60, deadline=None)
@given(
    st.sampled_from(["gemini-2.5-flash", "claude-sonnet-4-5", "gpt-audio", "gpt-5.5"]),
    st.dictionaries(st.sampled_from([f"{kind}_tokens" for kind in KINDS.split()]), st.integers(0, 300_000)),
)
def test_any_usage_has_a_price_that_covers_its_output(model, units):
    output = Billed(model, {"output_tokens": units.get("output_tokens", 0)})
    assert price(Billed(model, units), at=AT) >= price(output, at=AT)


def test_parts_above_their_total_cost_no_less_than_if_the_total_had_left_them_out():
    odd = {"input_tokens": 10, "cache_read_tokens": 5000, "cache_write_tokens": 900, "web_searches": 2}
    whole = price(Billed("claude-sonnet-4-5", odd | {"input_tokens": 5910}))
    assert whole <= price(Billed("claude-sonnet-4-5", odd)) < 2 * whole


def test_an_unknown_overlap_is_priced_at_its_dearest():
    at = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
    units = PLAIN | {"cache_read_tokens": 4000, "input_audio_tokens": 3000}
    known = [price(Billed("gemini-2.5-flash", units | {"cache_audio_read_tokens": n}), at=at) for n in (1, 3000)]
    assert max(known) < price(Billed("gemini-2.5-flash", units), at=at) < max(known) * Decimal("1.01")


@pytest.mark.parametrize(
    ("model", "context", "prompt", "text", "a_million"),
    [
        ("claude-opus-5-5", {}, 10, b"{}", (4, 20)),
        ("claude-opus-5-5", {}, 10, b'{"cache_control":{}}', (5, 20)),
        ("claude-opus-5-5", {}, 10, b'{"cache_control":{"ttl":"1h"}}', (8, 20)),
        ("claude-opus-5-5", {"speed": "fast"}, 10, b"{}", (8, 40)),
        ("gpt-6.2-sol", {}, 10, b"{}", (2.5, 10)),
        ("gpt-5.5", {"service_tier": "flex"}, 10, b"{}", (5, 30)),
        ("gemini-3.1-pro-preview", {}, 200_000, b"{}", (2, 12)),
        ("gemini-3.1-pro-preview", {}, 200_001, b"{}", (4, 18)),
        ("gpt-audio", {}, 10, b"{}", (2.5, 64)),
        ("gpt-audio", {}, 10, b'{"type":"input_audio"}', (32, 64)),
        ("gemini-3-pro-image-preview", {}, 0, b"{}", (2, 120)),
        ("perplexity/sonar", {}, 1000, b"{}", (13, 1)),
    ],
)
def test_the_dearest_rates_that_a_request_can_meet(model, context, prompt, text, a_million):
    assert tuple(rate * 10**6 for rate in dearest(model, "", context, prompt, text, AT)) == a_million


def test_no_listed_model_bills_more_than_its_dearest_rates():
    for provider in (one for one in providers if one.id in ("openai", "anthropic", "google", "deepseek", "x-ai")):
        for model in (one.id for one in provider.models if one.is_match(one.id)):
            for prompt in (1000, 400_000):
                reading, writing = dearest(model, provider.id, {}, prompt, b'"cache_control"', AT)
                units = {"input_tokens": prompt, "cache_write_tokens": prompt, "output_tokens": 50}
                assert price(Billed(model, units), provider.id, AT) <= prompt * reading + 50 * writing, model


LONGEST = {
    "gpt-4o-2024-05-13": 4096,
    "openai/gpt-4o-mini": 16_384,
    "ft:gpt-4.1-mini-2025-04-14:acme::1": 32_768,
    "gpt-5.1-chat-latest": 16_384,
    "gpt-5.5": 128_000,
    "o4-mini": 100_000,
    "claude-opus-4-20250514": 32_000,
    "anthropic/claude-opus-4.5": 64_000,
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0": 64_000,
    "claude-opus-4-6": 128_000,
    "gemini-2.5-pro": 65_536,
    "gpt-oss-120b": None,
    "scripted": None,
}


def test_the_longest_reply_goes_by_the_models_family():
    assert {model: longest_reply(model) for model in LONGEST} == LONGEST
