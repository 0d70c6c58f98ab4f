from statistics import median
from typing import Annotated, Any

import httpx2
import typer
from openai import OpenAI

from benchmarks.checks import print_checks
from benchmarks.overhead.opening import opening_checks
from benchmarks.overhead.steps import (
    afresh_checks,
    bytes_per_step,
    history,
    new_bar,
    project_checks,
    seconds,
    short_steps,
)
from benchmarks.overhead.streams import stream_checks

_SAMPLES = 15
_REPLY = {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}]}


def _sdk_seconds(length: int) -> tuple[float, float]:
    """A whole SDK call, bare and wrapped, to a transport that answers at once."""
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=_REPLY))
    bare = OpenAI(api_key="none", base_url="http://model.test/v1", http_client=httpx2.Client(transport=transport))
    clients = (bare, new_bar().wrap(bare))
    messages: list[Any]
    messages, draws = history(short_steps(), length)
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(_SAMPLES):
        messages += next(draws)
        for client, taken in zip(clients, times, strict=True):
            taken.append(seconds(client.chat.completions.create, model="m", messages=messages))
    return median(times[0]), median(times[1])


def overhead(quick: Annotated[bool, typer.Option(help="Leave out the histories of 10,000 steps.")] = False) -> None:
    """Measure the time and memory that the bar adds to a step. The exit status is 1 if a target is missed."""
    lengths = (100, 1_000) if quick else (100, 1_000, 10_000)
    pool = short_steps()
    typer.echo("  Steps   Bare SDK call   Wrapped call   Ratio   Memory per step")
    for length in lengths:
        bare, wrapped = _sdk_seconds(length)
        kept = bytes_per_step(pool, length)
        typer.echo(
            f"{length:7,}{bare * 1e3:13.2f} ms{wrapped * 1e3:12.2f} ms{wrapped / bare:8.2f}{kept / 1e3:15.1f} kB"
        )
    print_checks(
        [
            *project_checks("short steps", pool, lengths),
            *project_checks("short steps, named", pool, lengths, named=True),
            *project_checks("short steps, SDK objects", pool, lengths, objects=True),
            *afresh_checks(lengths, named=True),
            *afresh_checks(lengths, named=False),
            *stream_checks(),
            *opening_checks(1_000 if quick else 10_000),
        ]
    )
