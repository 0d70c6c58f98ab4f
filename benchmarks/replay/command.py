"""`python -m benchmarks replay`."""

import gc
import json
import time
import tomllib
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from benchmarks.checks import Check, print_checks
from benchmarks.replay.runs import CONFIG, generated_run
from statusbar.replay.batch import replay_path
from statusbar.replay.page import render_page
from statusbar.settings import Settings

_SLACK = 1.3  # what "in proportion" allows for noise


def replay(
    out: Annotated[Path | None, Option(help="Keep the generated runs, their settings and their pages here.")] = None,
    quick: Annotated[bool, Option("--quick", help="100 and 1,000 steps, in place of 1,000 and 10,000.")] = False,
) -> None:
    """Read, replay and render a generated run, and one ten times as long."""
    short, long = (100, 1_000) if quick else (1_000, 10_000)
    with TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "statusbar.toml").write_text(CONFIG, encoding="utf-8")
        files = {steps: folder / f"refunds-{steps}.json" for steps in (60, short, long)}
        for steps, file in files.items():
            file.write_text(json.dumps(generated_run(steps)), encoding="utf-8")
        for note in _whole_job(files[60]):  # this also loads the vocabulary and the prices before the clock starts
            print(note)
        # Alternating the two keeps a busy spell of the machine from falling on one alone.
        rounds = [{steps: _seconds(files[steps]) for steps in (short, long)} for _ in range(3)]
        seconds = {steps: min(times[steps] for times in rounds) for steps in (short, long)}
        megabytes = {steps: _peak_megabytes(files[steps]) for steps in (short, long)}
    checks = []
    for name, unit, measured in (("processor time", "s", seconds), ("peak memory", "MB", megabytes)):
        ratio, most = measured[long] / measured[short], _SLACK * long / short
        figures = f"{measured[short]:.2f} {unit} to {measured[long]:.2f} {unit}: {ratio:.1f} times"
        checks.append(Check(f"{name}, {short:,} to {long:,} steps", figures, f"at most {most:g} times", ratio <= most))
    print_checks(checks)


def _whole_job(file: Path) -> list[str]:
    found = replay_path(file, Settings(**tomllib.loads(CONFIG)))
    found.as_json()
    file.with_suffix(".html").write_text(render_page(found), encoding="utf-8")
    return [*found.notes, *found.runs[0].notes]


def _seconds(file: Path) -> float:
    gc.collect()
    start = time.process_time()
    _whole_job(file)
    return time.process_time() - start


def _peak_megabytes(file: Path) -> float:
    gc.collect()
    tracemalloc.start()
    try:
        _whole_job(file)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
