"""A trial is one run, under one arm and one provider's rules."""

from collections.abc import Callable, Iterator
from functools import cache

from pydantic import BaseModel

from benchmarks.cost.arms import ARMS, model_turns, prompt_of, requests_of, text_of
from benchmarks.cost.caches import RULES, size
from statusbar.apis.base import Json
from statusbar.replay.rates import Rates

_MILLION = 1_000_000


class Trial(BaseModel):
    run: str
    source: str
    arm: str
    rule: str
    priced_as: str
    price_source: str
    computed: bool = True
    history_calls: int
    steps: int
    prompt_tokens: int  # these five are summed over the run's requests
    bar_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    dollars: float
    dollars_per_thinking_token: float
    thinking_tokens: None = None  # no model runs
    correct: None = None


def trials_of(name: str, source: str, run: Json, settings: Json, count_tokens: Callable[[str], int]) -> Iterator[Trial]:
    count = cache(count_tokens)
    turns = [run["messages"][index] for index in model_turns(run)]
    outputs = [count(text_of(turn)) for turn in turns]
    for arm in ARMS:
        prompts = [prompt_of(request, count) for request in requests_of(run, arm, settings)]
        sizes = [size(prompt) for prompt in prompts]
        for rule, (model, use) in RULES.items():
            price, uses = Rates(model), list(use(prompts))
            yield Trial(
                run=name,
                source=source,
                arm=arm,
                rule=rule,
                priced_as=price.name,
                price_source=price.source,
                history_calls=sum(len(turn.get("tool_calls") or ()) for turn in turns),
                steps=len(turns),
                prompt_tokens=sum(sizes),
                bar_tokens=sum(piece.tokens for prompt in prompts for piece in prompt if piece.bar),
                cache_read_tokens=sum(used.read for used in uses),
                cache_write_tokens=sum(used.written for used in uses),
                output_tokens=sum(outputs),
                dollars=sum(
                    price.of_request(prompt, output, *used)
                    for prompt, output, used in zip(sizes, outputs, uses, strict=True)
                ),
                dollars_per_thinking_token=price.of_request(0, _MILLION) / _MILLION,
            )
