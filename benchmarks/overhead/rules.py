"""`python -m benchmarks rules`: what each kind of rule, and a fact, adds to a step that already has a quota.

A scripted model looks up an order and then refunds it, with a new order each time. So a conversation remembers more
targets as it grows, which is the hardest case for rules and facts. Each arm is one set of rules, and each way is one
way of putting the bar into a loop.
"""

import gc
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from time import process_time
from typing import Annotated, Any

import httpx2
import typer
from langchain.agents import create_agent
from langsmith import tracing_context
from openai import OpenAI
from rich.console import Console
from rich.table import Table

from benchmarks.peers.langchain_rig import ScriptedModel
from statusbar import Condition, Conversation, Fact, Once, Prerequisite, Quota, StatusBar
from statusbar.integrations.langchain import StatusBarMiddleware

Json = dict[str, Any]
Call = tuple[str, Json]
Tools = Sequence[Callable[..., str]]
# A way takes a conversation, its tools, its history and the calls to come. It runs one step each time it is advanced.
Way = Callable[[Conversation, Tools, list[Any], Iterator[Call]], Iterator[object]]

BASELINE = "only a quota"
_WARM_UP = 4  # These first steps read the opening history, and are not timed.

_ONCE = Once("refund", per="order")
_PREREQUISITE = Prerequisite("refund", after="look_up", per="order", check={"status": "paid"})
_CONDITION = Condition("refund", lambda call: call.arguments["usd"] <= 200)
_FACT = Fact("look_up", per="order", keep=["usd"], count="status", name="order")
_ON_FACT = Condition("refund", lambda call: call.facts["order"][call.arguments["order"]]["usd"] <= 200)

ARMS: dict[str, Json] = {
    BASELINE: {},
    "Once": {"rules": [_ONCE]},
    "Prerequisite": {"rules": [_PREREQUISITE]},
    "Condition": {"rules": [_CONDITION]},
    "Fact": {"facts": [_FACT]},
    "all four": {"rules": [_ONCE, _PREREQUISITE, _ON_FACT], "facts": [_FACT]},
}


def _calls() -> Iterator[Call]:
    for number in count():
        yield "look_up", {"order": f"A{number}"}
        yield "refund", {"order": f"A{number}", "usd": 20}


def _tools(ran: list[str]) -> Tools:
    def look_up(order: str) -> str:
        """Look up an order."""
        ran.append(order)
        return json.dumps({"order": order, "status": "paid", "usd": 20})

    def refund(order: str, usd: int) -> str:
        """Refund an order."""
        ran.append(order)
        return f"Refunded ${usd} for order {order}."

    return look_up, refund


def _asking(call: Call) -> Json:
    name, arguments = call
    function = {"name": name, "arguments": json.dumps(arguments)}
    asked = {"id": f"call_{name}_{arguments['order']}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [asked]}


def _loop(tools: Tools, messages: list[Any], ask: Callable[[], Json]) -> Iterator[object]:
    by_name = {tool.__name__: tool for tool in tools}
    while True:
        (call,) = (turn := ask())["tool_calls"]
        result = by_name[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        messages += [turn, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        yield None


def _projecting(chat: Conversation, tools: Tools, messages: list[Any], calls: Iterator[Call]) -> Iterator[object]:
    def ask() -> Json:
        chat.project({"model": "scripted", "messages": messages})
        return _asking(next(calls))

    return _loop([chat.guard(tool) for tool in tools], messages, ask)


def _wrapped(chat: Conversation, tools: Tools, messages: list[Any], calls: Iterator[Call]) -> Iterator[object]:
    def answer(request: httpx2.Request) -> httpx2.Response:
        choice = {"index": 0, "finish_reason": "tool_calls", "message": _asking(next(calls))}
        return httpx2.Response(200, json={"choices": [choice]})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = chat.wrap(OpenAI(api_key="none", base_url="http://model.test/v1", http_client=http))

    def ask() -> Json:
        return client.chat.completions.create(model="scripted", messages=messages).choices[0].message.to_dict()

    return _loop([chat.guard(tool) for tool in tools], messages, ask)


def _langchain(chat: Conversation, tools: Tools, messages: list[Any], calls: Iterator[Call]) -> Iterator[object]:
    model = ScriptedModel(reply=lambda messages: [next(calls)])
    agent: Any = create_agent(model, tools, middleware=[StatusBarMiddleware(chat)])
    return (update for update in agent.stream({"messages": messages}, stream_mode="updates") if "tools" in update)


WAYS: dict[str, Way] = {"guard and project": _projecting, "wrapped client": _wrapped, "LangChain": _langchain}


class Run:
    """One arm's conversation, which opens with a history of `length` steps."""

    def __init__(self, way: Way, arm: str, length: int) -> None:
        calls = _calls()
        messages: list[Any] = [{"role": "user", "content": "Refund my orders."}]
        for _ in islice(_loop(_tools([]), messages, lambda: _asking(next(calls))), length):
            pass
        self.chat = StatusBar([Quota("refund", 3, per="order")], **ARMS[arm]).conversation("timed")
        self.ran: list[str] = []
        self._steps = way(self.chat, _tools(self.ran), messages, calls)

    def step(self) -> float:
        """Returns processor seconds, for the whole process because LangChain runs a tool in another thread."""
        before, started = len(self.ran), process_time()
        next(self._steps)
        taken = process_time() - started
        if len(self.ran) != before + 1:
            raise RuntimeError("a call was refused, so its step did less work than the other arms' steps")
        return taken


def mean_seconds(way: Way, length: int, samples: int) -> dict[str, float]:
    """The mean time of a step in each arm. A median would hide the full bars, which come only now and then."""
    runs = [(arm, Run(way, arm, length)) for arm in ARMS]
    for _, run in runs * _WARM_UP:
        run.step()
    totals = dict.fromkeys(ARMS, 0.0)
    # A garbage collection searches all the arms' histories, and would be charged to whichever arm was running.
    gc.disable()
    try:
        for _ in range(samples):
            for arm, run in runs:  # The arms take turns, so that a busy machine slows them alike.
                totals[arm] += run.step()
            runs.append(runs.pop(0))
    finally:
        gc.enable()
    return {arm: total / samples for arm, total in totals.items()}


def rules(
    steps: Annotated[
        list[int] | None, typer.Option(min=0, help="A length of history to time. The default is 20 and 1,000 steps.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, help="How many steps to time for each figure.")] = 30,
) -> None:
    """Time a step with each kind of rule, and with a fact, as a multiple of the same step with only a quota."""
    others = [arm for arm in ARMS if arm != BASELINE]
    table = Table("Way in", "Steps", "Only a quota", *others, box=None)
    with tracing_context(enabled=False):  # LangChain uploads nothing, whatever the environment says.
        for name, way in WAYS.items():
            for length in steps or (20, 1_000):
                seconds = mean_seconds(way, length, samples)
                ratios = (f"{seconds[arm] / seconds[BASELINE]:.2f}" for arm in others)
                table.add_row(name, f"{length:,}", f"{seconds[BASELINE] * 1e3:.2f} ms", *ratios)
    Console(width=120).print(table)
