"""One more step of `bar.project`, beside `json.dumps` of the same request."""

import json
import random
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from statistics import median
from time import thread_time
from typing import Any

from openai.types.chat import ChatCompletionMessage

from benchmarks.checks import Check
from statusbar import Quota, StatusBar

Json = dict[str, Any]
Step = list[Json]

_SAMPLES = 40


def short_steps(count: int = 500) -> list[Step]:
    """Dials with one-line results: the hardest case, as `json.dumps` has least to do."""
    steps: list[Step] = []
    for number in range(count):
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


def as_sdk_objects(step: Step) -> list[Any]:
    """As a loop has them that appends the SDK's own reply."""
    return [ChatCompletionMessage.model_validate(one) if one["role"] == "assistant" else one for one in step]


def project_checks(
    label: str, pool: Sequence[Step], lengths: Sequence[int], *, named: bool = False, objects: bool = False
) -> list[Check]:
    checks = []
    for length in lengths:
        bar = new_bar()
        plain, draws = history(pool, length - _SAMPLES // 2)
        messages = as_sdk_objects(plain) if objects else plain.copy()
        ours, dumps = [], []
        with bar.conversation("timed") if named else nullcontext():
            bar.project({"model": "m", "messages": messages})
            for _ in range(_SAMPLES):
                plain += (step := next(draws))
                messages += as_sdk_objects(step) if objects else step
                ours.append(seconds(bar.project, {"model": "m", "messages": messages}))
                dumps.append(seconds(json.dumps, {"model": "m", "messages": plain}))
        checks.append(_check(f"project, {length:,} {label}", ours, dumps, _most_for(length)))
    return checks


def afresh_checks(lengths: Sequence[int], *, named: bool) -> list[Check]:
    """As in a server: each request is parsed from JSON, so it shares no object with the last. Its ids are counts."""
    checks = []
    for length in lengths:
        bar, steps = new_bar(), short_steps(length + _SAMPLES // 2)
        project = bar.conversation("timed").project if named else bar.project
        first = len(steps) - _SAMPLES
        messages = [{"role": "user", "content": "Begin."}, *(message for step in steps[:first] for message in step)]
        request, ours, dumps = {"model": "m", "messages": messages}, [], []
        project(json.loads(json.dumps(request)))
        for step in steps[first:]:
            messages += step
            parsed = json.loads(json.dumps(request))
            ours.append(seconds(project, parsed))
            dumps.append(seconds(json.dumps, parsed))
        name = f"project, {length:,} steps parsed afresh, {'named' if named else 'no name'}"
        checks.append(_check(name, ours, dumps, _most_for(length) if named else 2))
    return checks


def _most_for(length: int) -> float:
    return 1 if length < 1000 else 0.4


def _check(name: str, ours: list[float], dumps: list[float], most: float) -> Check:
    ratio = median(ours) / median(dumps)
    return Check(name, f"{ratio:.2f}x ({median(ours) * 1e3:.2f} ms)", f"at most {most}x json.dumps", ratio <= most)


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
