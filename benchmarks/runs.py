"""Many runs with no id through an adapter, on the default store and a scripted model."""

import asyncio
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from benchmarks.stress.memory import held
from statusbar import Budget, Quota, StatusBar

_WARM_UP = 2500  # more than the bar keeps in its cache
_MOST_LEFT = 0.5  # allocations for each run


class Adapter(StrEnum):
    smolagents = "smolagents"
    pydantic_ai = "pydantic-ai"


def _smolagents(bar: StatusBar, dial: Callable[[], str]) -> Callable[[], object]:
    import smolagents

    from statusbar.integrations.smolagents import add_statusbar

    def generate(self: Any, messages: list[Any], **options: Any) -> Any:
        name, arguments = ("final_answer", {"answer": "Done."}) if messages[2:] else ("dial", {})
        calls = [{"id": "call", "type": "function", "function": {"name": name, "arguments": arguments}}]
        return smolagents.ChatMessage.from_dict({"role": "assistant", "tool_calls": calls})

    model = type("Scripted", (smolagents.Model,), {"generate": generate})()
    agent = smolagents.ToolCallingAgent([smolagents.tool(dial)], model, verbosity_level=smolagents.LogLevel.OFF)
    # Its own prompt is a long template, which it would compile again for every run.
    agent.prompt_templates["system_prompt"] = "Do the job."
    add_statusbar(agent, bar)
    return lambda: agent.run("Phone Acme.")


def _pydantic_ai(bar: StatusBar, dial: Callable[[], str]) -> Callable[[], object]:
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from statusbar.integrations.pydantic_ai import StatusBarCapability

    agent, loop = Agent(TestModel(), tools=[dial], capabilities=[StatusBarCapability(bar)]), asyncio.new_event_loop()
    return lambda: loop.run_until_complete(agent.run("Phone Acme."))


def runs(
    adapter: Annotated[Adapter, typer.Option(help="The framework to run.")] = Adapter.pydantic_ai,
    count: Annotated[int, typer.Option(min=2 * _WARM_UP, help="How many runs to make.")] = 100_000,
) -> None:
    """Make many runs with no id, and fail if memory grows. Each makes one call under a quota with a window."""
    dialled = [0]

    def dial() -> str:
        """Phone the merchant."""
        dialled[0] += 1
        return "busy"

    bar = StatusBar([Quota("dial", 1, window=86_400)], budget=Budget(steps=5))
    run = (_smolagents if adapter is Adapter.smolagents else _pydantic_ai)(bar, dial)
    warm, early = max(count // 10, _WARM_UP), held()
    for number in range(1, count + 1):
        run()
        if number == warm:
            early = held()
    late = held()
    left = (late[0] - early[0]) / (count - warm)
    print(f"{count:,} runs made {dialled[0]:,} calls, and left {left:.3f} allocations each.")
    print(f"Resident memory was {early[1]:.0f} MB after {warm:,} runs, and {late[1]:.0f} MB at the end.")
    if dialled[0] != count or left > _MOST_LEFT:
        raise typer.Exit(1)
