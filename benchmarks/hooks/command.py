import compileall
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest.mock import patch

import typer

import statusbar
from benchmarks.checks import Check, print_checks
from statusbar.hooks.dialects import CLAUDE_CODE, DIALECTS, GEMINI, Dialect
from statusbar.hooks.dispatch import answer_event

TARGET = 4
_BARE = [sys.executable, "-c", "import json, sqlite3"]
_COMMAND = [sys.executable, "-P", "-c", "import re; from statusbar.__main__ import main; main()"]  # as pip's script
_CONFIG = '[[quotas]]\ntool = "Bash"\ncommand = "git push"\nlimit = 100000\n'


def _events(dialect: Dialect, project: Path, number: int, fails: bool) -> Iterator[tuple[str, bytes]]:
    """The events of one call that is under the limit."""
    text = f"fatal: branch-{number}: No such file or directory" if fails else f"pushed branch-{number}\n" * 20
    call: dict[str, Any] = {"tool_name": dialect.shell, "tool_input": {"command": f"git push origin branch-{number}"}}
    response: Any = {"llmContent": f"Output: {text}{chr(10) + 'Exit Code: 1' if fails else ''}\nProcess Group PGID: 7"}
    if dialect is not GEMINI:
        call["tool_use_id"], response = f"toolu_{number:024}", text
    moments = {"before": call, "after": {**call, "tool_response": response}}
    if dialect is CLAUDE_CODE:
        batch = {"tool_calls": [moments.pop("after")]}
        moments |= {"failure" if fails else "success": call, "batch": batch}
    for name, moment in dialect.events.items():
        if moment in moments:
            event = {"session_id": "one", "cwd": str(project), "hook_event_name": name, **moments[moment]}
            yield name, json.dumps(event).encode()


def _run(command: list[str], sent: bytes = b"") -> tuple[float, float, str]:
    """Seconds of CPU, seconds by the clock, and the output."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output = subprocess.run(command, input=sent, capture_output=True, check=True).stdout.decode()
    elapsed, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, elapsed, output


def _measure(dialect: Dialect, folder: Path, number: int, samples: int) -> Iterator[Check]:
    """Every sample starts from a copy of the same store, and every event follows a bare start of its own."""
    state, saved = folder / "state", folder / "saved"
    state.mkdir()
    for earlier in range(1, number):
        for _, sent in _events(dialect, folder, earlier, fails=earlier % 10 == 0):
            answer_event(dialect, sent, "earlier")
    shutil.copytree(state, saved)
    times: dict[str, list[tuple[float, ...]]] = {}
    for sample in range(2 * samples):
        shutil.rmtree(state)
        shutil.copytree(saved, state)
        output = ""
        for name, sent in _events(dialect, folder, number, fails := sample % 2 == 1):
            bare_cpu, bare_clock, _ = _run(_BARE)
            cpu, clock, output = _run([*_COMMAND, "hook", dialect.agent.name], sent)
            label = f"{name}, failed call" if fails and output else name
            times.setdefault(label, []).append((cpu, cpu / bare_cpu, clock / bare_clock))
        if f"{number}/100000" not in output.replace(",", ""):
            raise RuntimeError(f"the bar does not show call {number}: {output}")
    for label, rows in times.items():
        cpu, ratio, by_clock = map(median, zip(*rows, strict=True))
        measured = f"{ratio:.2f} ({cpu * 1e3:.0f} ms; {by_clock:.2f} by the clock)"
        yield Check(f"{dialect.agent.name} {label}, call {number:,}", measured, f"<= {TARGET}", ratio <= TARGET)


def hooks(
    samples: Annotated[int, typer.Option(min=1)] = 15,
    calls: Annotated[int, typer.Option(min=2, help="The length of the long conversation.")] = 1000,
    agent: Annotated[list[str] | None, typer.Option(help="Else all three.")] = None,
) -> None:
    """The CPU time of one hook process, beside `python -c "import json, sqlite3"`."""
    package = Path(statusbar.__file__).parent
    compileall.compile_dir(package, quiet=1)  # as pip does
    checks: list[Check] = []
    for name in agent or DIALECTS:
        for number in (1, calls):
            with TemporaryDirectory() as folder:
                Path(folder, "statusbar.toml").write_text(_CONFIG, encoding="utf-8")
                places = {"XDG_STATE_HOME": f"{folder}/state", "XDG_CONFIG_HOME": folder, "CLAUDE_PROJECT_DIR": folder}
                with patch.dict(os.environ, places, PYTHONPATH=str(package.parent)):
                    checks += _measure(DIALECTS[name], Path(folder), number, samples)
    print_checks(checks)
