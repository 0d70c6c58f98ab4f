"""The scripted model. It bills what it is sent, at four characters a token, and obeys an output cap."""

import json
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import httpx2
from openai import OpenAI

from benchmarks.simulation.case import Fate

# Only these are real: the model's name, its list prices for a token, and its longest reply.
MODEL, INPUT_PRICE, OUTPUT_PRICE, LONGEST_REPLY = "gpt-4o", Decimal("0.0000025"), Decimal("0.00001"), 16_384

_numbers = count()


class Usage(NamedTuple):
    prompt: int
    output: int

    def cost(self, kind: str) -> int | Decimal:
        return self.prompt * INPUT_PRICE + self.output * OUTPUT_PRICE if kind == "usd" else self.prompt + self.output


def tokens_in(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"))) // 4


def prompt_of(request: Mapping[str, Any]) -> int:
    return tokens_in([request["messages"], request.get("tools")])


def cap_of(request: Mapping[str, Any]) -> int:
    return int(request.get("max_tokens", LONGEST_REPLY))


class Script(NamedTuple):
    """What the model does with one request."""

    reply: dict[str, Any]
    fate: Fate | None = None  # of a request that gets no reply
    rambles: bool = False  # it reasons until its cap stops it

    def usage(self, request: Mapping[str, Any]) -> Usage:
        return Usage(prompt_of(request), min(LONGEST_REPLY if self.rambles else tokens_in(self.reply), cap_of(request)))

    def response(self, request: Mapping[str, Any]) -> dict[str, Any]:
        reason = "tool_calls" if "tool_calls" in self.reply else "stop"
        usage = dict(zip(("prompt_tokens", "completion_tokens"), self.usage(request), strict=True))
        choices = [{"index": 0, "message": self.reply, "finish_reason": reason}]
        return {"id": f"chatcmpl-{next(_numbers)}", "model": MODEL, "choices": choices, "usage": usage}


class Server:
    """Follows a script behind the real SDK. No socket is opened."""

    def __init__(self) -> None:
        self.script = Script({})
        self.received: dict[str, Any] = {}
        http = httpx2.Client(transport=httpx2.MockTransport(self._answer), trust_env=False)
        self.client = OpenAI(api_key="none", base_url="http://model.invalid/v1", http_client=http, max_retries=0)

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        self.received = json.loads(request.content)
        if self.script.fate is None:
            return httpx2.Response(200, json=self.script.response(self.received))
        if self.script.fate == "rejected":
            return httpx2.Response(503)
        raise httpx2.ReadTimeout("no reply came", request=request)


server = cache(Server)
