"""One more step of `bar.project`, beside `json.dumps` of the same request."""

import json
import random
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from statistics import median
from time import thread_time
from typing import Any

from benchmarks.checks import Check
from statusbar import Quota, StatusBar

Json = dict[str, Any]
Step = list[Json]

_SAMPLES = 40


def short_steps() -> list[Step]:
    """Dials with one-line results: the hardest case, as `json.dumps` has least to do."""
    steps: list[Step] = []
    for number in range(500):
        function = {"name": "dial", "arguments": json.dumps({"merchant": f"Merchant {number}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        outcome = "busy" if number % 5 == 0 else f"Connected. The refund for order {number} is on its way."
        steps.append(
            [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": outcome},
            ]
        )
    return steps


def new_bar() -> StatusBar:
    return StatusBar([Quota("dial", 3, per="merchant")])


def _draws(pool: Sequence[Step]) -> Iterator[Step]:
    draw = random.Random(0).choice
    while True:
        yield json.loads(json.dumps(draw(pool)))


def history(pool: Sequence[Step], steps: int) -> tuple[list[Json], Iterator[Step]]:
    draws = _draws(pool)
    return [{"role": "user", "content": "Begin."}, *(message for _ in range(steps) for message in next(draws))], draws


def seconds(work: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    """Processor time, which other programs on the machine do not add to."""
    start = thread_time()
    work(*arguments, **keywords)
    return thread_time() - start


def project_checks(label: str, pool: Sequence[Step], lengths: Sequence[int], *, named: bool = False) -> list[Check]:
    checks = []
    for length in lengths:
        bar = new_bar()
        messages, draws = history(pool, length - _SAMPLES // 2)
        request = {"model": "m", "messages": messages}
        ours, dumps = [], []
        with bar.conversation("timed") if named else nullcontext():
            bar.project(request)
            for _ in range(_SAMPLES):
                messages += next(draws)
                ours.append(seconds(bar.project, request))
                dumps.append(seconds(json.dumps, request))
        ratio = median(ours) / median(dumps)
        measured = f"{ratio:.2f}x ({median(ours) * 1e3:.2f} ms)"
        checks.append(Check(f"project, {length:,} {label}", measured, "at most 1x json.dumps", ratio <= 1))
    return checks


def bytes_per_step(pool: Sequence[Step], length: int) -> float:
    """What the bar keeps, beyond the caller's own history."""
    messages, _ = history(pool, length)
    bar = new_bar()
    tracemalloc.start()
    try:
        bar.project({"messages": messages})
        return tracemalloc.get_traced_memory()[0] / length
    finally:
        tracemalloc.stop()
