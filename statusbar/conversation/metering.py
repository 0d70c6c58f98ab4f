"""Turning a model's usage into what a budget counts. What cannot be known is estimated high, never as free."""

from decimal import Decimal
from functools import partial
from typing import Any

from statusbar.apis.base import TokenUsage
from statusbar.conversation.agent import Agent
from statusbar.journal.format import dumps
from statusbar.patterns import lazy
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Spent

# Dollars for a million tokens of a model with no known price: those of the dearest models in wide use.
_DEAR_INPUT, _DEAR_OUTPUT = 15, 75
_CHARACTERS_A_TOKEN = 3
# An image or a file in base64 costs far less than its length says.
_ENCODED = lazy(r"(?<![\w+/-])[\w+/-]{15000,}")
_ENCODED_TOKENS = 5000


def spend(agent: Agent, model: str, tokens: tuple[int, int, int, int], usd: Any) -> None:
    if not isinstance(model, str) or not all(type(count) is int and count >= 0 for count in tokens):
        raise ValueError("spend takes a model's name, and token counts that are whole numbers, zero or more")
    usage = TokenUsage(input=tokens[0], output=tokens[1], cached=tokens[2], cache_write=tokens[3])
    if usage.cached + usage.cache_write > usage.input:
        raise ValueError("input_tokens must include the tokens that were read from or written to the cache")
    if usd is not None and read_amount(usd) is None:
        raise ValueError(f"usd must be a number, zero or more, not {usd!r:.60}")
    is_turn = bool(model or any(tokens))
    if usd is None and not any(tokens) and agent.runtime.needs_usage:
        agent.warn(
            "no usage", "chat.spend was given no tokens and no usd, so the budget cannot count that turn's cost."
        )
    if usd is None:
        spent = cost_of(agent, model, usage) if is_turn else Spent()
    else:
        spent = Spent(tokens=usage.input + usage.output, usd=read_amount(usd) or 0)
    agent.tell(partial(agent.add, spent._replace(steps=int(is_turn))))


def cost_of(agent: Agent, model: str, usage: TokenUsage, *, estimated: bool = False) -> Spent:
    budget, usd = agent.runtime.settings.budget, 0
    if usage.cached + usage.cache_write > usage.input:  # some gateways leave the cache out of the prompt's count
        usage = usage._replace(input=usage.input + usage.cached + usage.cache_write)
    if budget and budget.usd:
        from statusbar.prices import PriceUnavailable, price_of

        try:
            dollars = price_of(model).exactly(
                usage.input, usage.output, usage.cached, usage.cache_write, min(usage.hourly_write, usage.cache_write)
            )
        except PriceUnavailable as error:
            dollars, estimated = Decimal(f"{usage.input * _DEAR_INPUT + usage.output * _DEAR_OUTPUT}E-6"), True
            cause = str(error).partition(";")[0]  # the rest is advice for `statusbar replay`
            agent.warn(
                ("price", model),
                f"The budget has no price to go by ({cause}), so it counts ${_DEAR_INPUT} for a million input "
                f"tokens and ${_DEAR_OUTPUT} for output. Budget in tokens, or report costs with chat.spend(usd=...).",
            )
        usd = read_amount(dollars) or 0
    return Spent(tokens=usage.input + usage.output, usd=usd, estimated=estimated)


def estimate(agent: Agent, model: str, request: Any, reply: Any, known: TokenUsage | None = None) -> Spent:
    """`known` is the usage that a stream gave before it was cut short."""
    if not agent.runtime.needs_usage:
        return Spent()
    agent.warn(
        "no usage",
        "A response came with no usage or was cut short, so the budget counts a high estimate from its length. "
        "Read streams to their end, have the server send usage, or report it with chat.spend(...).",
    )
    usage = known if known and known.input else TokenUsage(input=_tokens_in(request))
    return cost_of(agent, model, usage._replace(output=max(usage.output, _tokens_in(reply))), estimated=True)


def _tokens_in(value: Any) -> int:
    text, files = _ENCODED.subn("", dumps(value))
    return len(text) // _CHARACTERS_A_TOKEN + files * _ENCODED_TOKENS + 1
