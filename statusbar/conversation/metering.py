"""Turning a model's usage into what a budget counts. What cannot be known is estimated high, never as free."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from statusbar.conversation.agent import Agent
from statusbar.prices import Billed, UnknownModel, dearest, price
from statusbar.tracker.amounts import ONE, read_amount
from statusbar.tracker.events import Cost, Reserved, Settled, Spent

if TYPE_CHECKING:
    from statusbar.apis.billing import Terms

# Dollars for a million tokens of a model with no known price: those of the dearest models in wide use.
_DEAR_INPUT, _DEAR_OUTPUT = 15, 75
DEAR = _DEAR_INPUT * ONE // 10**6, _DEAR_OUTPUT * ONE // 10**6


def spend(agent: Agent, model: str, tokens: tuple[int, int, int, int], usd: Any) -> None:
    """Settle a request that `project` reserved, or else add a cost for which nothing was reserved."""
    if not isinstance(model, str) or not all(type(count) is int and count >= 0 for count in tokens):
        raise ValueError("chat.spend takes the model's name as a string, and each token count as a whole number >= 0")
    if tokens[2] + tokens[3] > tokens[0]:
        raise ValueError("input_tokens must include the tokens that were read from or written to the cache")
    if usd is not None and read_amount(usd) is None:
        raise ValueError(f"usd must be a number, zero or more, not {usd!r:.60}")
    if usd is None and not any(tokens) and agent.runtime.needs_usage:
        agent.warn(
            "no usage",
            "chat.spend was given no tokens and no usd, so the budget cannot count that turn's cost. "
            "Pass input_tokens and output_tokens from the response's usage, or pass usd.",
        )
    is_turn = bool(model or any(tokens))
    units = dict(zip(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), tokens, strict=True))
    dollars, estimated = (
        _dollars(agent, [Billed(model, units)], "") if is_turn and usd is None else (read_amount(usd), False)
    )
    cost = Cost(int(is_turn), tokens[0] + tokens[1], dollars or 0)

    def add() -> None:
        waiting = [one for one in agent.tally.meter.open.values() if not one.awaits_reply]
        if is_turn and waiting:
            # `spend` does not say which request it is for. Settling the smallest keeps enough reserved for the rest.
            request, prompt = min(waiting, key=lambda one: one.cost), tokens[0] if len(waiting) == 1 else 0
            settled = Settled(request.id, cost._replace(steps=request.cost.steps), estimated, prompt, tokens[1])
            agent.add(settled._replace(has_calls=may_go_on(agent)))
        else:
            agent.add(Spent(*cost, estimated))

    agent.tell(add)


def may_go_on(agent: Agent) -> bool:
    """Whether to keep the room for this agent's last turn, when no reply shows whether the agent has finished.

    The room is kept only for the first agent, whose answer is the point of the run. There may be many children, and
    they may end unnoticed.
    """
    return agent.parent is None


def settlement(agent: Agent, reserved: Reserved, parts: Sequence[Billed], provider: str) -> Settled:
    prompt, output = (sum(int(part.units.get(key, 0)) for part in parts) for key in ("input_tokens", "output_tokens"))
    usd, estimated = _dollars(agent, parts, provider)
    return Settled(reserved.id, Cost(reserved.cost.steps, prompt + output, usd), estimated, prompt, output)


def rates(agent: Agent, model: str, provider: str, terms: "Terms", prompt: int, text: bytes) -> tuple[float, float]:
    """The most that one token of input and one of output can cost in a request."""
    if not _counts_dollars(agent):
        return 0, 0
    try:
        input, output = dearest(model, provider, terms.context, prompt, text, agent.runtime.clock())
        if terms.fees:  # fixed fees are spread over the prompt's tokens
            input += price(Billed(model, terms.fees, terms.context), provider, agent.runtime.clock()) / max(prompt, 1)
    except UnknownModel:  # the name may be an alias, so the warning waits for the reply
        return DEAR
    return float(input * ONE), float(output * ONE)


def no_price(model: str) -> str:
    return (
        f"genai-prices has no price for {model!r}, so the budget counts ${_DEAR_INPUT} for a million input tokens and "
        f"${_DEAR_OUTPUT} for output."
    )


def warn_of_missing_usage(agent: Agent) -> None:
    if agent.runtime.needs_usage and not (agent.parent or agent).reads_usage:
        agent.warn(
            "no usage",
            "The usage of a turn of the model was not reported, so a budget of tokens or dollars cannot be exact. "
            "Send requests through chat.wrap(client), or report each response with chat.spend(...).",
        )


def _counts_dollars(agent: Agent) -> bool:
    budget = agent.runtime.settings.budget
    return bool(budget and budget.usd)


def _dollars(agent: Agent, parts: Sequence[Billed], provider: str) -> tuple[int, bool]:
    listed = partial(price, provider=provider, at=agent.runtime.clock())
    return dollars(agent, parts, listed, "Budget in tokens, or report costs with chat.spend(usd=...).")


def dollars(
    agent: Agent, parts: Sequence[Billed], listed: Callable[[Billed], Decimal], advice: str
) -> tuple[int, bool]:
    """The price of these parts of a reply, and whether that is an estimate.

    `listed` gives a part's list price. If it knows none, the user is warned, and the warning ends with `advice`.
    """
    total, estimated = 0, False
    for part in parts if _counts_dollars(agent) else ():
        try:
            total += read_amount(listed(part)) or 0
        except UnknownModel:
            total += int(part.units.get("input_tokens", 0) * DEAR[0] + part.units.get("output_tokens", 0) * DEAR[1])
            estimated = True
            agent.warn(("price", part.model), f"{no_price(part.model)} {advice}")
    return total, estimated
