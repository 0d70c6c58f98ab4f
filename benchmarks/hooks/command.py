import compileall
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated
from unittest.mock import patch

import typer

import statusbar
from benchmarks.checks import Check, print_checks
from benchmarks.hooks.session import CONFIG, ROUND, Sent, Session
from statusbar import StatusBar
from statusbar.hooks.config import settings_for
from statusbar.hooks.dialects import DIALECTS, Dialect
from statusbar.hooks.dispatch import answer_event

TARGET = 4
_BARE = [sys.executable, "-c", "import json, sqlite3"]
_COMMAND = [sys.executable, "-P", "-c", "import re; from statusbar.__main__ import main; main()"]  # as pip's script


def _run(command: list[str], sent: bytes = b"") -> tuple[float, float, str]:
    """Seconds of CPU, seconds by the clock, and the output."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output = subprocess.run(command, input=sent, capture_output=True, check=True).stdout.decode()
    elapsed, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, elapsed, output


class _Timer:
    def __init__(self, dialect: Dialect) -> None:
        self._agent = dialect.agent.name
        self._times: dict[str, list[tuple[float, ...]]] = {}

    def time(self, sent: Sent, about: str = "") -> str:
        """Every event follows a bare start of its own."""
        bare_cpu, bare_clock, _ = _run(_BARE)
        cpu, clock, output = _run([*_COMMAND, "hook", self._agent], sent.event)
        label = ", ".join(filter(None, [f"{self._agent} {sent.name}", about]))
        self._times.setdefault(label, []).append((cpu, cpu / bare_cpu, clock / bare_clock))
        return output

    def checks(self) -> Iterator[Check]:
        for label, rows in self._times.items():
            cpu, ratio, by_clock = map(median, zip(*rows, strict=True))
            measured = f"{ratio:.2f} ({cpu * 1e3:.0f} ms; {by_clock:.2f} by the clock)"
            yield Check(label, measured, f"<= {TARGET}", ratio <= TARGET)


def _went_well(output: str) -> None:
    """A hook that has given up, or that refuses the work, would be timed doing less than it must."""
    if any(key in output for key in ("systemMessage", "permissionDecision", '"decision"', "stopReason")):
        raise RuntimeError(f"an event of the ordinary work was answered with {output}")


def _sample(session: Session, number: int, usual: _Timer, rare: _Timer) -> None:
    """Every kind of event once, from the call with this number on."""
    _went_well(usual.time(session.moment("start", source="compact")))
    _went_well(usual.time(session.moment("prompt", prompt="Carry on.")))
    for step, kind in enumerate(ROUND):
        for sent in session.call(kind, number + step):
            _went_well(usual.time(sent, kind))
        if kind == "failing tests":
            if "Not run" not in usual.time(next(session.call(kind, 0)), "denied"):
                raise RuntimeError("failing tests were run again with no edit, so the rules are not on")
            session.ask_the_model()
            if "Not done" not in usual.time(session.moment("stop", last_assistant_message="Done."), "sent back"):
                raise RuntimeError("the model could finish while the tests failed, so the rules are not on")
    session.ask_the_model()
    _went_well(usual.time(session.moment("stop", last_assistant_message="Done.")))

    (rates,) = session.project.glob("state/statusbar/hook-rates-*")
    rates.unlink()
    _went_well(rare.time(next(session.call("push", number + len(ROUND))), "loading the prices"))
    _check_spending(session)
    session.id = "another"
    _went_well(rare.time(session.moment("start", source="resume"), "first reading of the whole transcript"))
    _check_spending(session)


def _check_spending(session: Session) -> None:
    spent = StatusBar(**settings_for(session.dialect, str(session.project))).conversation(session.id).state().spent
    if not (spent and spent.usd and spent.tokens == session.transcript.total):
        raise RuntimeError(f"the transcript has {session.transcript.total} tokens, and the budget has counted {spent}")


def _measure(dialect: Dialect, folder: Path, calls: int, megabytes: float, samples: int) -> tuple[_Timer, _Timer]:
    """Every sample starts from a copy of the same store and the same transcript."""
    (folder / "statusbar.toml").write_text(CONFIG, encoding="utf-8")
    subprocess.run([*_COMMAND, "hooks", "install", dialect.agent.name, "--user"], capture_output=True, check=True)
    session, state, saved = Session(dialect, folder, int(megabytes * 1e6 / calls)), folder / "state", folder / "saved"
    rounds, more = divmod(calls - 1, len(ROUND))
    for earlier, kind in enumerate(("push",) * more + ROUND * rounds, 1):
        for sent in session.call(kind, earlier):
            _went_well(json.dumps(answer_event(dialect, sent.event, "earlier")))
    shutil.copytree(state, saved)
    size, total = session.transcript.path.stat().st_size, session.transcript.total
    timers = _Timer(dialect), _Timer(dialect)
    for _ in range(samples):
        shutil.rmtree(state)
        shutil.copytree(saved, state)
        os.truncate(session.transcript.path, size)
        session.id, session.transcript.total = "one", total
        _sample(session, calls, *timers)
    return timers


def hooks(
    samples: Annotated[int, typer.Option(min=1, help="How many times to time each kind of event.")] = 9,
    calls: Annotated[int, typer.Option(min=2, help="How many calls the conversation already has.")] = 1000,
    megabytes: Annotated[float, typer.Option(min=0, help="The size of the conversation's transcript.")] = 50,
    agent: Annotated[
        list[str] | None, typer.Option(help=f"Time only this agent, one of {', '.join(DIALECTS)}. May be repeated.")
    ] = None,
) -> None:
    """Time each kind of hook event under the installer's six rules, as a multiple of a bare start of Python."""
    package = Path(statusbar.__file__).parent
    compileall.compile_dir(package, quiet=1)  # as pip does
    checks: list[Check] = []
    for name in agent or DIALECTS:
        with TemporaryDirectory() as folder:
            places = dict.fromkeys(("HOME", "CLAUDE_PROJECT_DIR", DIALECTS[name].home_variable), folder)
            places |= {"XDG_STATE_HOME": f"{folder}/state", "XDG_CONFIG_HOME": f"{folder}/config"}
            with patch.dict(os.environ, places, PYTHONPATH=str(package.parent)), chdir(folder):
                usual, rare = _measure(DIALECTS[name], Path(folder), calls, megabytes, samples)
        checks += usual.checks()
        for check in rare.checks():
            typer.echo(f"Apart from the target: {check.name}: {check.measured}")
    typer.echo(f"From call {calls:,} on, with a transcript of {megabytes:g} MB:")
    print_checks(checks)
