"""What wrapping adds to reading a stream, at one size and at ten times that."""

import json
from collections.abc import Callable
from statistics import median
from typing import Any

import httpx2
from openai import OpenAI

from benchmarks.checks import Check
from benchmarks.overhead.steps import seconds
from statusbar import StatusBar

Delta = dict[str, Any]

_SAMPLES = 9
_MOST = 15  # ten, with room for noise


def _parallel_calls(count: int) -> list[Delta]:
    calls = ({"name": "dial", "arguments": json.dumps({"merchant": f"m{number}"})} for number in range(count))
    return [
        {"index": index, "id": f"call_{index}", "type": "function", "function": call}
        for index, call in enumerate(calls)
    ]


def _rows_of_one_call(count: int) -> list[Delta]:
    head = {"index": 0, "id": "c", "type": "function", "function": {"name": "insert", "arguments": '{"rows": [{}'}}
    pieces = [*(f', {{"id": {number}}}' for number in range(count)), "]}"]
    return [head, *({"index": 0, "function": {"arguments": piece}} for piece in pieces)]


def _added_seconds(deltas: list[Delta]) -> float:
    events = ({"choices": [{"index": 0, "delta": {"tool_calls": [delta]}}]} for delta in deltas)
    chunks = [f"data: {json.dumps(event)}\n\n".encode() for event in events]

    def answer(request: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(chunks))

    def read(client: OpenAI) -> float:
        create = client.chat.completions.with_streaming_response.create
        with create(model="m", messages=[{"role": "user", "content": "Go."}], stream=True) as response:
            return seconds(list, response.iter_bytes())

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    bare = OpenAI(api_key="none", base_url="http://model.test/v1", http_client=http)
    return median(read(StatusBar().wrap(bare)) - read(bare) for _ in range(_SAMPLES))


def stream_checks() -> list[Check]:
    cases: list[tuple[str, Callable[[int], list[Delta]], int]] = [
        ("parallel calls", _parallel_calls, 30),
        ("rows in one call", _rows_of_one_call, 300),
    ]
    checks = []
    for label, make, count in cases:
        ratio = _added_seconds(make(10 * count)) / _added_seconds(make(count))
        name = f"stream, {10 * count:,} {label} over {count}"
        checks.append(Check(name, f"{ratio:.1f}x", f"about 10x, at most {_MOST}x", ratio <= _MOST))
    return checks
