"""The whole command's processor time and memory, each time in a new process."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.checks import Check
from benchmarks.replay.runs import CONFIG, write_log
from statusbar.replay.files import LARGEST_FILE

_SLACK = 1.3  # what "in proportion" allows for noise
_FOLDER_LOG = 100_000  # bytes


class _Cost(NamedTuple):
    seconds: float
    megabytes: float
    status: int
    progress: int  # lines on standard error


def growth(folder: Path, scale: int) -> list[Check]:
    (folder / "statusbar.toml").write_text(CONFIG, encoding="utf-8")
    write_log(folder / "tiny.jsonl", 1)
    start = _cost(folder / "tiny.jsonl")
    logs = {f"{size} MB": write_log(folder / f"{size}MB.jsonl", size * 1_000_000) for size in (scale, 10 * scale)}
    folders = {f"{count:,} logs": folder / f"{count}-logs" for count in (10 * scale, 100 * scale)}
    for count, path in zip((10 * scale, 100 * scale), folders.values(), strict=True):
        path.mkdir(exist_ok=True)
        for seed in range(count):
            write_log(path / f"{seed}.jsonl", _FOLDER_LOG, seed)
    checks = [Check("start-up", f"{start.seconds:.1f} s, {start.megabytes:.0f} MB", "exit status 0", start.status == 0)]
    for pair in (logs, folders):
        small, large = map(_cost, pair.values())
        for name, unit, column in (("processor time", "s", 0), ("peak memory", "MB", 1)):
            ratio = (large[column] - start[column]) / max(small[column] - start[column], 1e-9)
            figures = f"{small[column]:.1f} to {large[column]:.1f} {unit}: {ratio:.1f} times past start-up"
            met = ratio <= 10 * _SLACK and small.status == large.status == 0
            checks.append(Check(f"{name}, {' to '.join(pair)}", figures, f"at most {10 * _SLACK:g} times", met))
    checks.append(Check("progress, many logs", f"{large.progress} lines", f"more than {scale}", large.progress > scale))
    with (folder / "huge.jsonl").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    refusal = _cost(folder / "huge.jsonl")
    (folder / "huge.jsonl").unlink()
    quick = refusal.status == 2 and refusal.seconds <= start.seconds
    return [*checks, Check("refusing a file past the limit", f"{refusal.seconds:.1f} s", "at most start-up", quick)]


def _cost(path: Path) -> _Cost:
    flags = ["--json", "--html", path.with_suffix(".html"), "--config", path.with_name("statusbar.toml")]
    command = [sys.executable, "-c", "from statusbar.cli import app; app()", "replay", *map(str, [path, *flags])]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        lines = sum(not line.startswith(b"Wrote") for line in process.stderr or ())
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return _Cost(used.ru_utime + used.ru_stime, megabytes, process.returncode, lines)
