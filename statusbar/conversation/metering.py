"""Turning a model's usage into what a budget counts. What cannot be known is estimated high, never as free."""

from decimal import Decimal
from typing import Any

from statusbar.apis.base import TokenUsage
from statusbar.conversation.agent import Agent
from statusbar.journal.format import dumps
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Spent

# Dollars for a million tokens of a model with no known price: those of the dearest models in wide use.
_DEAR_INPUT, _DEAR_OUTPUT = 15, 75
_CHARACTERS_A_TOKEN = 3


def cost_of(agent: Agent, model: str, usage: TokenUsage, *, estimated: bool = False) -> Spent:
    budget, usd = agent.runtime.settings.budget, 0
    if budget and budget.usd:
        from statusbar.prices import PriceUnavailable, price_of

        try:
            dollars = price_of(model).exactly(usage.input, usage.output, usage.cached, usage.cache_write)
        except PriceUnavailable as error:
            dollars, estimated = Decimal(f"{usage.input * _DEAR_INPUT + usage.output * _DEAR_OUTPUT}E-6"), True
            agent.warn(
                ("price", model),
                f"The budget has no price to go by ({error}), so it counts ${_DEAR_INPUT} for a million input "
                f"tokens and ${_DEAR_OUTPUT} for output. Budget in tokens, or report costs with chat.spend(usd=...).",
            )
        usd = read_amount(dollars) or 0
    return Spent(tokens=usage.input + usage.output, usd=usd, estimated=estimated)


def estimate(agent: Agent, model: str, request: Any, reply: Any) -> Spent:
    budget = agent.runtime.settings.budget
    if not (budget and (budget.tokens or budget.usd)):
        return Spent()
    agent.warn(
        "no usage",
        "A response came with no usage, so the budget counts a high estimate from its length. Read streams to "
        "their end, have the server send usage, or report it with chat.spend(...).",
    )
    sent, received = (len(dumps(part)) // _CHARACTERS_A_TOKEN + 1 for part in (request, reply))
    return cost_of(agent, model, TokenUsage(input=sent, output=received), estimated=True)
