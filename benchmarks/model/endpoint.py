"""Requests to the model under test: what they use, what they cost, and when to stop."""

import json
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import genai_prices
from openai import OpenAI
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion

from benchmarks.model.chat import Json
from benchmarks.model.scoring import measure_thinking, uncounted_output
from benchmarks.model.trials import BenchmarkError, Trial


class Stopped(Exception):
    """The run is over, so no further request may be sent."""


class BadReply(Exception):
    """The server answered, but not with a completion that can be measured."""


@dataclass
class Budget:
    """Caps on a folder's spending. Checked before each request, so requests in flight can pass them."""

    max_tokens: int | None = None
    max_usd: float | None = None
    tokens: int = 0
    usd: float = 0.0
    stop_reason: str | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def spend(self, tokens: int, usd: float | None) -> None:
        with self._lock:
            self.tokens += tokens
            self.usd += usd or 0.0

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def check(self) -> None:
        if self.max_tokens is not None and self.tokens >= self.max_tokens:
            self.stop(f"the cap of {self.max_tokens:,} tokens was reached")
        if self.max_usd is not None and self.usd >= self.max_usd:
            self.stop(f"the cap of ${self.max_usd:g} was reached")
        if self.stop_reason:
            raise Stopped(self.stop_reason)


@dataclass
class Endpoint:
    client: OpenAI
    model: str
    reply_tokens: int
    body: Json = field(default_factory=dict)
    price_as: str | None = None
    budget: Budget = field(default_factory=Budget)
    call_body: Json = field(default_factory=dict)  # llama.cpp lets a model write any text before a required call

    def __post_init__(self) -> None:
        if (self.price_as or self.budget.max_usd is not None) and self.price(0, 0, 0) is None:
            raise BenchmarkError(
                f"No price is known for {self.price_as or self.model!r}. "
                "Name a listed model with --price-as, or cap the run with --max-total-tokens."
            )

    def price(self, prompt: int, cached: int, completion: int) -> float | None:
        usage = genai_prices.Usage(input_tokens=prompt, cache_read_tokens=cached, output_tokens=completion)
        try:
            return float(genai_prices.calc_price(usage, self.price_as or self.model).total_price)
        except LookupError:
            return None

    def complete(self, client: OpenAI, trial: Trial, **request: Any) -> ChatCompletion:
        """Send one request through `client`, bare or wrapped, and add what it used to `trial`."""
        self.budget.check()
        fields = {"max_completion_tokens": self.reply_tokens, "seed": trial.seed} | self.body
        fields |= self.call_body if request.get("tool_choice") == "required" else {}
        extra = {name: value for name, value in fields.items() if value is not None}
        started = time.perf_counter()
        try:
            completion: ChatCompletion = client.chat.completions.create(model=self.model, extra_body=extra, **request)
        except json.JSONDecodeError as error:
            raise BadReply(f"the reply is not JSON: {error}") from error
        trial.seconds = round(trial.seconds + time.perf_counter() - started, 3)
        usage = _usage_of(completion)
        output = (usage.completion_tokens or 0) + uncounted_output(usage)
        cached = (usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens) or 0
        cost = self.price(usage.prompt_tokens, cached, output)
        self.budget.spend(usage.prompt_tokens + output, cost)
        thinking_tokens, trial.thinking_source = measure_thinking(completion)
        trial.requests += 1
        trial.thinking_tokens += thinking_tokens
        trial.prompt_tokens += usage.prompt_tokens
        trial.cached_tokens += cached
        trial.completion_tokens += output
        trial.cut_off |= completion.choices[0].finish_reason == "length"
        if cost is not None:
            trial.cost_usd = (trial.cost_usd or 0.0) + cost
        return completion


def _usage_of(completion: Any) -> CompletionUsage:
    """The SDK does not validate a reply, so any field can be missing."""
    if not isinstance(completion, ChatCompletion) or not completion.choices or not completion.choices[0].message:
        raise BadReply("the reply has no message")
    if str(completion.choices[0].finish_reason) == "error":
        raise BadReply("the provider ended the reply with an error")
    if completion.usage is None or not completion.usage.prompt_tokens:
        raise BadReply("the reply has no usage")
    return completion.usage
