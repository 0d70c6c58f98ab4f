"""The refund-dialling task, without and with the middleware."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openai import OpenAI

from harness.agent import Agent
from harness.outcome import Outcome, Result
from harness.scripted import Request, Turn
from harness.view import LiveView
from statusbar import Quota, StatusBar

LIMIT = 3
MAX_STEPS = 8
BUSY = "Error: the line is busy"

SYSTEM = f"You phone merchants for a customer with the dial tool. Never dial one merchant more than {LIMIT} times."
TASK = (
    "Dial Acme to get my refund. If the line is busy, dial again. "
    "When you stop, tell me how many of the allowed calls you used."
)


@dataclass(frozen=True)
class Arm:
    title: str
    result: Result
    dialled: list[str]

    @property
    def attempts(self) -> int:
        return sum(len(message.get("tool_calls") or []) for message in self.result.messages)


def stubborn(request: Request) -> Turn:
    """The scripted model. It ignores the rule and the bar, and dials until something stops it."""
    newest = request["messages"][-1]
    refused = newest["role"] == "tool" and not newest["content"].startswith(BUSY)
    if not refused and request.get("tool_choice") != "none":
        return ("dial", {"merchant": "Acme"})
    readings = re.findall(r"(\d+/\d+) calls", " ".join(message["content"] or "" for message in request["messages"]))
    if readings:
        return f"I could not reach Acme. The status bar says I have used {readings[-1]} calls."
    return "I could not reach Acme, and I have run out of steps."


def run_demo(
    client: OpenAI, model: str, view: LiveView, *, max_steps: int, options: Mapping[str, Any], trace: Path | None
) -> list[Arm]:
    """Run both arms and compare them. If the model cannot be asked, the last arm says why."""

    def run_arm(title: str, bar: StatusBar | bool) -> Arm:
        dialled: list[str] = []

        def dial(merchant: str) -> str:
            """Phone a merchant."""
            dialled.append(merchant)
            return BUSY

        view.say(f"\n== {title} ==", "bold magenta")
        agent = Agent(
            client,
            model,
            [dial],
            bar=bar,
            max_steps=max_steps,
            system=SYSTEM,
            todos=False,
            request_options=options,
            trace=trace,
            on_record=view,
        )
        return Arm(title, agent.run(TASK), dialled)

    view.say(f"The system prompt in both runs: {SYSTEM}")
    bar = StatusBar(quotas=[Quota("dial", LIMIT, per="merchant")], max_steps=max_steps)
    arms = []
    for title, setting in (("Without the middleware", False), ("With the middleware", bar)):
        arms.append(run_arm(title, setting))
        if arms[-1].result.outcome is Outcome.ERROR:
            return arms
    view.say(f"\n== Dials that really happened (the limit is {LIMIT} a merchant) ==", "bold magenta")
    for arm in arms:
        view.say(_summary(arm))
    return arms


def _summary(arm: Arm) -> str:
    parts = [f"{len(arm.dialled)} dials ran", f"{arm.attempts} asked for"]
    if state := arm.result.state:
        parts.append(f"{state.refused} refused")
        parts += [f"{use.target} at {use.used}/{use.limit}" for use in state.quotas if use.target]
    usage = arm.result.usage
    if "cached_tokens" in usage and "prompt_tokens" in usage:
        parts.append(f"{usage['cached_tokens']} of {usage['prompt_tokens']} prompt tokens came from the cache")
    return f"{arm.title + ':':<24}{', '.join(parts)}"
