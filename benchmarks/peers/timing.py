"""The CPU time that each set of middleware adds to a step of one LangChain agent."""

import json
import time
from collections.abc import Callable, Generator
from math import ceil
from statistics import median
from typing import Any, NamedTuple
from uuid import uuid4

import httpx2
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware, ToolCallLimitMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import SecretStr

from benchmarks.peers.langchain_rig import ScriptedModel
from benchmarks.peers.rig import Turn
from statusbar import Quota, StatusBar
from statusbar.integrations.langchain import StatusBarMiddleware

# The limits are never reached, so every arm does the same work.
_ARMS: dict[str, Callable[[int], list[Any]]] = {
    "bare": lambda steps: [],
    "ours": lambda steps: [StatusBarMiddleware(StatusBar([Quota("dial", steps, per="merchant")]))],
    "langchain": lambda steps: [TodoListMiddleware(), ToolCallLimitMiddleware(tool_name="dial", thread_limit=steps)],
}


class Setup(NamedTuple):
    name: str
    real_client: bool  # ChatOpenAI on a mock transport, or else a model class that does no work
    saved: bool  # with a checkpointer and a thread


# LangChain's thread limit needs a checkpointer, so the first is how its docs set it up.
SETUPS = (
    Setup("ChatOpenAI, checkpointer", real_client=True, saved=True),
    Setup("ChatOpenAI, no checkpointer", real_client=True, saved=False),
    Setup("Stub model, no checkpointer", real_client=False, saved=False),
)


class StepTime(NamedTuple):
    """Milliseconds: the bare agent's step, and what each arm adds to it."""

    bare: float
    ours: float
    langchain: float


def _chat_openai(next_turn: Callable[[], Turn]) -> ChatOpenAI:
    def answer(request: httpx2.Request) -> httpx2.Response:
        calls = [
            {"id": uuid4().hex, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            for tool, arguments in next_turn()
        ]
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
        return httpx2.Response(200, json={"id": uuid4().hex, "model": "scripted", "choices": [choice]})

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    return ChatOpenAI(model="scripted", api_key=SecretStr("none"), base_url="http://model.test/v1", http_client=client)


def _steps(middleware: list[Any], setup: Setup) -> Generator[Any, None, None]:
    """A run that goes on by one model request and one tool call each time it is asked."""
    dialled: list[str] = []

    def dial(merchant: str) -> str:
        """Phone a merchant."""
        dialled.append(merchant)
        return f"{merchant} took the call and opened case {len(dialled)}."

    def next_turn() -> Turn:
        return [("dial", {"merchant": f"Shop {len(dialled) % 7}"})]

    model = _chat_openai(next_turn) if setup.real_client else ScriptedModel(reply=lambda messages: next_turn())
    agent: Any = create_agent(
        model, [dial], middleware=middleware, checkpointer=InMemorySaver() if setup.saved else None
    )
    # Checkpoints are written before the next node, or their time would fall on another arm.
    options = {"config": {"configurable": {"thread_id": "ann"}}, "durability": "sync"} if setup.saved else {}
    updates = agent.stream({"messages": [("user", "Get my refunds.")]}, stream_mode="updates", **options)
    return (update for update in updates if "tools" in update)


def _round(steps: int, setup: Setup) -> list[dict[str, float]]:
    """The arms take turns step by step, so that a busy machine slows them alike."""
    runs = [(name, _steps(make(steps), setup)) for name, make in _ARMS.items()]
    times: list[dict[str, float]] = []
    for _ in range(steps):
        times.append({})
        for name, run in runs:
            started = time.process_time()
            next(run)
            times[-1][name] = (time.process_time() - started) * 1000
        runs.append(runs.pop(0))
    for _, run in runs:
        run.close()
    return times


def step_time(steps: int, samples: int, setup: Setup) -> StepTime:
    """Medians over at least `samples` steps, from runs of `steps` steps."""
    _round(2, setup)  # to warm up
    times = [one for _ in range(ceil(samples / steps)) for one in _round(steps, setup)]
    ours, langchain = (median(one[name] - one["bare"] for one in times) for name in ("ours", "langchain"))
    return StepTime(median(one["bare"] for one in times), ours, langchain)
