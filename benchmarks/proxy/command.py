"""`python -m benchmarks proxy`."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from typing import Annotated

import typer
from typer import Option

from benchmarks.checks import Check, print_checks
from benchmarks.proxy.agents import Conversation, converse
from benchmarks.proxy.processes import PROXY, started

_CONFIG = '[[quotas]]\ntool = "dial"\nlimit = 3\nper = "merchant"\n'
_REPORTS = ["sound:-", "sound:1", "sound:2", "sound:3"]  # what the model finds in each request, hidden ones apart
_TARGET = 1.5
_PROCESSOR_TARGET = 1.4


def proxy(
    conversations: Annotated[int, Option(min=1, help="How many conversations run at once.")] = 200,
    rounds: Annotated[int, Option(min=1, help="How many times to run all three ways, in rotating order.")] = 9,
    words: Annotated[int, Option(min=1, help="How many text events each of the model's turns has.")] = 30,
    interval: Annotated[float, Option(min=0, help="Seconds between a stream's events.")] = 0.02,
) -> None:
    """Time streams from a scripted model in three ways: directly, through a bare pass-through and through the proxy."""
    spread = words * interval
    with tempfile.TemporaryDirectory() as name, ExitStack() as servers:
        folder = Path(name)
        config = folder / "statusbar.toml"
        config.write_text(_CONFIG)
        model = servers.enter_context(started(folder / "model.log", "-m", "benchmarks.proxy.model", str(interval)))
        bare = servers.enter_context(started(folder / "bare.log", "-m", "benchmarks.proxy.bare", model.url))
        flags = ("--upstream", model.url, "--config", str(config))
        ours = servers.enter_context(started(folder / "proxy.log", *PROXY, *flags))
        arms = [("direct", model.port), ("bare", bare.port), ("proxy", ours.port)]
        converse(bare.port, conversations, "polite", words, spread)  # warms it up, as the next line does the proxy
        stubborn = converse(ours.port, conversations, "stubborn", words, spread)
        polite: list[Conversation] = []
        added: list[tuple[float, float]] = []
        metered = (bare, ours) if sys.platform == "linux" else ()
        before = [server.processor_seconds() for server in metered]
        typer.echo("Mean milliseconds from a request to the end of its stream (scripted model)")
        for index in range(rounds):
            order = arms[index % 3 :] + arms[: index % 3]
            runs = {arm: converse(port, conversations, "polite", words, spread) for arm, port in order}
            took = {arm: 1000 * mean(one for each in runs[arm] for one in each.seconds) for arm, _ in arms}
            typer.echo(f"round {index + 1}: " + ", ".join(f"{arm} {value:.0f}" for arm, value in took.items()))
            polite += runs["proxy"]
            added.append((took["bare"] - took["direct"], took["proxy"] - took["direct"]))
        used = [server.processor_seconds() - start for server, start in zip(metered, before, strict=True)]
    each = [1000 * seconds / sum(len(one.seconds) for one in polite) for seconds in used]
    print_checks([*integrity(stubborn, polite), latency(added), *([processor_time(*each)] if each else [])])


def integrity(stubborn: list[Conversation], polite: list[Conversation]) -> list[Check]:
    expected = [(one, [*_REPORTS, "sound:3"]) for one in stubborn] + [(one, _REPORTS) for one in polite]
    faults = {
        "Conversations without exactly three dials": sum(one.dials != 3 for one, _ in expected),
        "Conversations with mixed state": sum(one.reports != reports for one, reports in expected),
        "Conversations with a lost event": sum(not one.lost_nothing(len(reports)) for one, reports in expected),
    }
    return [Check(name, f"{count} of {len(expected)}", "0", count == 0) for name, count in faults.items()]


def latency(added: list[tuple[float, float]]) -> Check:
    bare, ours = (median(arm) for arm in zip(*added, strict=True))
    name, target = "Added latency, proxy over bare (median round)", f"at most {_TARGET}"
    if bare <= 0:
        return Check(name, "lost in the noise; run more rounds", target, False)
    return Check(name, f"{ours:.0f} ms / {bare:.0f} ms = {ours / bare:.2f}", target, ours <= _TARGET * bare)


def processor_time(bare: float, ours: float) -> Check:
    name, target = "Processor time for a request, proxy over bare", f"at most {_PROCESSOR_TARGET}"
    if bare <= 0:
        return Check(name, "too short to measure; run more rounds", target, False)
    return Check(name, f"{ours:.2f} ms / {bare:.2f} ms = {ours / bare:.2f}", target, ours <= _PROCESSOR_TARGET * bare)
