"""Replay prices a step as a live budget would, with what the log says of its tier, speed, fees and time."""

import pytest

from tests.support.chat import completion, step, user
from tests.support.replay import lines

DECEMBER = "2026-12-15T12:00:00Z"


def claude_code(model, **usage):
    call = {"type": "tool_use", "id": "t", "name": "Read", "input": {}}
    usage = {"input_tokens": 10_000, "output_tokens": 1000, **usage}
    message = {"role": "assistant", "id": "m", "model": model, "content": [call], "usage": usage}
    return [{"type": "assistant", "uuid": "a", "sessionId": "s", "timestamp": DECEMBER, "message": message}]


def exchange(model, time=DECEMBER, url="", **fields):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000}
    response = {**completion(step("dial")[0]), "model": model, "usage": usage, **fields}
    return [{"time": time, "url": url, "request": {"model": model, "messages": [user("hi")]}, "response": response}]


def proxy_log(**fields):
    reply = [{"role": "model", "text": "", "calls": [{"id": "c", "tool": "dial", "arguments": {}}], "results": []}]
    line = {"format": "statusbar-proxy-log", "version": 1, "time": DECEMBER, "model": "gpt-5.5", "reply": reply}
    return [{**line, "usage": {"input": 10_000, "output": 1000}, **fields}]


def langchain(**metadata):
    message = {
        "type": "ai",
        "content": "",
        "tool_calls": [{"id": "c", "name": "dial", "args": {}}],
        "response_metadata": metadata,
        "usage_metadata": {"input_tokens": 10_000, "output_tokens": 1000},
    }
    return [[{"type": "ai", "data": message}]]


ADVICE = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 2000, "output_tokens": 0}
PRIORITY = {"units": {"input_tokens": 10_000, "output_tokens": 1000}, "context": {"service_tier": "priority"}}


@pytest.mark.parametrize(
    ("log", "usd"),
    [
        (claude_code("claude-opus-5-5"), 0.06),
        (claude_code("claude-opus-5-5", speed="fast"), 0.12),
        (claude_code("claude-opus-5-5", server_tool_use={"web_search_requests": 3}), 0.09),
        (claude_code("claude-opus-5-5", iterations=[ADVICE]), 0.07),
        (exchange("gpt-5.5", service_tier="flex"), 0.04),
        (exchange("o3", "2025-06-01T12:00:00Z"), 0.14),
        (exchange("o3"), 0.028),
        (exchange("llama-3.3-70b-versatile", url="https://api.groq.com/openai/v1/chat/completions"), 0.00669),
        (proxy_log(), 0.08),
        (proxy_log(billed=[PRIORITY]), 0.2),
        (langchain(model_name="gpt-5.5", service_tier="priority"), 0.2),
    ],
)
def test_a_step_costs_what_the_provider_billed(replay, log, usd):
    assert sum(use["usd"] for use in replay.run(lines(log))["usage"]) == pytest.approx(usd)
