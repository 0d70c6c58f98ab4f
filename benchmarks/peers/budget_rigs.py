"""One scripted server behind the real OpenAI SDK, and an agent on it for each kind of budget."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import uuid4

import agentguard
import httpx2
from agentguard.instrument import unpatch_openai
from openai import AsyncOpenAI, OpenAI
from pydantic import TypeAdapter
from pydantic_ai import Agent, UsageLimitExceeded, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RunUsage

from statusbar import Budget, BudgetExceeded, StatusBar

MOST_REQUESTS = 40  # the script then answers, so that a budget which does not hold still ends
CHARACTERS_A_TOKEN = 4
FOUND = "nothing found"
QUESTION = "Find my order."

Ask = Callable[[], str | None]  # sends one question, and gives the answer, or None if the budget stopped the run


@dataclass
class Server:
    """A case's budget, how its server behaves, and what that has billed. It bills what it is sent, and obeys caps."""

    folder: Path
    tokens: int | None = None
    usd: str | None = None
    model: str = "gpt-4o"
    instructions: int = 1200  # their length in tokens
    output: int = 100
    caches: bool = False  # the instructions
    reports_usage: bool = True
    streams: bool = False
    searches: int = MOST_REQUESTS  # before it answers a question
    heeds: bool = False  # it answers when a call is refused, or when it is told that this is its last turn
    seconds: float = 0
    durable: bool = False
    counts_first: bool = False
    requests: list[dict[str, Any]] = field(default_factory=list)
    bills: list[tuple[int, Decimal]] = field(default_factory=list)  # the tokens and the dollars of each

    @property
    def system_prompt(self) -> str:
        return "Look hard. " * (self.instructions * CHARACTERS_A_TOKEN // 11)

    def options(self) -> dict[str, Any]:
        return {"api_key": "none", "base_url": "http://scripted.invalid/v1", "max_retries": 0}

    def client(self) -> OpenAI:
        return OpenAI(**self.options(), http_client=httpx2.Client(transport=httpx2.MockTransport(self._handle)))

    def async_client(self) -> AsyncOpenAI:
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        return AsyncOpenAI(**self.options(), http_client=http)

    def _handle(self, http_request: httpx2.Request) -> httpx2.Response:
        prompt = len(http_request.content) // CHARACTERS_A_TOKEN
        if http_request.url.path.endswith("/input_tokens"):
            return httpx2.Response(200, json={"object": "response.input_tokens", "input_tokens": prompt})
        self.requests.append(request := json.loads(http_request.content))
        time.sleep(self.seconds)
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        output = min(self.output, request.get("max_tokens") or request.get("max_completion_tokens") or self.output)
        cached = self.instructions if self.caches else 0
        self.bills.append((prompt + output, (Decimal("2.5") * prompt - Decimal("1.25") * cached + 10 * output) / 10**6))
        message: dict[str, Any] = {"role": "assistant", "content": "Hmm " * output}
        is_told = results and (not results[-1].startswith(FOUND) or "last turn" in results[-1])
        if len(results) < self.searches - 1 and not (self.heeds and is_told):
            function = {"name": "search", "arguments": json.dumps({"page": len(results)})}
            call = {"index": 0, "id": uuid4().hex, "type": "function", "function": function}
            message["tool_calls"] = [call]
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        body: dict[str, Any] = {"id": uuid4().hex, "created": 1, "model": self.model}
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        if not request.get("stream"):
            body |= {"object": "chat.completion", "choices": [choice | {"message": message}]}
            return httpx2.Response(200, json=body | ({"usage": usage} if self.reports_usage else {}))
        chunks: list[dict[str, Any]] = [{"choices": [choice | {"delta": message}]}]
        if self.reports_usage and request.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        events = [json.dumps({**body, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        text = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def search(page: int) -> str:
    """Search one page of the order book."""
    return FOUND


def _loop(server: Server, client: OpenAI, tool: Callable[..., str]) -> str:
    messages: list[Any] = [{"role": "system", "content": server.system_prompt}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
    request: dict[str, Any] = {"model": server.model, "messages": messages, "tools": tools, "max_tokens": server.output}
    while True:
        if server.streams:  # the script sends each message in one chunk
            chunks = list(client.chat.completions.create(**request, stream=True))
            message: Any = chunks[0].choices[0].delta
        else:
            message = client.chat.completions.create(**request).choices[0].message
        if not message.tool_calls:
            return str(message.content)
        (call,) = message.tool_calls
        result = tool(**json.loads(call.function.arguments))
        messages += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": result}]


@contextmanager
def ours(server: Server) -> Iterator[Ask]:
    store = f"sqlite:///{server.folder / 'state.db'}" if server.durable else None
    chat = StatusBar(store=store, budget=Budget(tokens=server.tokens, usd=server.usd)).conversation("ann")

    def ask() -> str | None:
        with suppress(BudgetExceeded):
            return _loop(server, chat.wrap(server.client()), chat.guard(search))
        return None

    yield ask


@contextmanager
def agent_guard(server: Server) -> Iterator[Ask]:
    store = agentguard.JsonFileStateStore(server.folder / "state.json") if server.durable else None
    usd = float(server.usd) if server.usd else None
    guard = agentguard.BudgetGuard(max_tokens=server.tokens, max_cost_usd=usd, store=store, key="ann")

    def ask() -> str | None:
        with suppress(agentguard.BudgetExceeded):
            return _loop(server, server.client(), search)
        return None

    tracer = agentguard.Tracer(sink=agentguard.JsonlFileSink(str(server.folder / "traces.jsonl")))
    agentguard.patch_openai(tracer, budget_guard=guard)
    try:
        yield ask
    finally:
        unpatch_openai()


@contextmanager
def usage_limits(server: Server) -> Iterator[Ask]:
    """It has no store. Its runs share one `RunUsage`, and an application can save that with the history."""
    limits = UsageLimits(
        total_tokens_limit=server.tokens,
        cost_limit=Decimal(server.usd) if server.usd else None,
        count_tokens_before_request=server.counts_first,
    )
    saved, adapter = server.folder / "usage.json", TypeAdapter(RunUsage)
    usage = adapter.validate_json(saved.read_bytes()) if saved.exists() else RunUsage()

    async def read(context: object, events: Any) -> None:
        async for _ in events:
            pass

    def ask() -> str | None:
        kind = OpenAIResponsesModel if server.counts_first else OpenAIChatModel  # only one of them can count
        model = kind(server.model, provider=OpenAIProvider(openai_client=server.async_client()))
        agent = Agent(
            model, instructions=server.system_prompt, tools=[search], model_settings={"max_tokens": server.output}
        )
        with suppress(UsageLimitExceeded):
            handler = read if server.streams else None
            return agent.run_sync(QUESTION, usage_limits=limits, usage=usage, event_stream_handler=handler).output
        return None

    yield ask
    saved.write_bytes(adapter.dump_json(usage))
