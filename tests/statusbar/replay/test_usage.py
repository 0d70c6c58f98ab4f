"""Placeholders and running totals are not the usage of a request."""

import pytest

from tests.statusbar.replay import logs
from tests.support.replay import lines

MODEL = "claude-sonnet-4-6"


def used(run):
    return {use["model"]: (use["input"], use["output"]) for use in run["usage"]}


def streamed(number):
    usage = {"input_tokens": 100, "output_tokens": 1}
    message = {"id": number, "role": "assistant", "model": MODEL, "content": "ok", "usage": usage}
    return {"type": "assistant", "uuid": number, "session_id": "s", "message": message}


def totals(prompt, output, model=MODEL):
    return {model: {"inputTokens": prompt, "outputTokens": output}}


@pytest.mark.parametrize(
    ("results", "right"),
    [
        ([{"modelUsage": totals(100, 70)}, {"modelUsage": totals(200, 90)}], {MODEL: (200, 90)}),
        ([{"usage": {"input_tokens": 100, "output_tokens": 45}}] * 2, {MODEL: (200, 90)}),
        ([{"modelUsage": totals(9000, 900), "model_usage_since_last_result": totals(100, 45)}] * 2, {MODEL: (200, 90)}),
        ([{}, {"modelUsage": totals(200, 90, "an alias")}], {MODEL: (200, 90)}),
        ([{}, {"modelUsage": totals(200, 90) | totals(7, 3, "helper")}], {MODEL: (200, 90), "helper": (7, 3)}),
    ],
)
def test_a_stream_of_claude_code_has_the_usage_of_its_results(replay, results, right):
    records = [one for at, result in enumerate(results) for one in (streamed(f"m{at}"), {"type": "result", **result})]
    assert used(replay.run(lines(records))) == right


def test_a_stream_with_no_result_says_that_its_output_is_too_low(replay):
    assert any("placeholders" in note for note in replay.run(lines([streamed("m")]))["notes"])


def test_the_last_total_of_each_thread_of_codex_stands(replay):
    records = []
    for thread, total in (("a", 200), ("a", 400), ("b", 50)):
        records += [
            {"type": "thread.started", "thread_id": thread},
            {"type": "item.completed", "item": {"type": "agent_message", "text": "ok"}},
            {"type": "turn.completed", "usage": {"input_tokens": total, "output_tokens": total // 10}},
        ]
    assert used(replay.run(lines(records))) == {"": (450, 45)}


def test_each_process_of_gemini_cli_adds_its_own_total(replay):
    run = [
        {"type": "init", "session_id": "s", "model": "m", "timestamp": 1},
        {"type": "message", "role": "user", "content": "Go"},
        {"type": "message", "role": "assistant", "content": "ok"},
        {"type": "result", "stats": {"input_tokens": 100, "output_tokens": 10}},
    ]
    assert used(replay.run(lines(run * 2))) == {"m": (200, 20)}


@pytest.mark.parametrize(
    "name", ["gen_ai.usage.cache_write.input_tokens", "llm.token_count.prompt_details.cache_write"]
)
def test_a_spans_write_to_the_cache_is_priced_as_one(replay, name):
    attributes = {"gen_ai.request.model": MODEL, "gen_ai.usage.input_tokens": 100_000, name: 100_000}
    assert replay.run(logs.otlp([("a", "", False, attributes)]))["usage"][0]["usd"] == pytest.approx(0.375)
