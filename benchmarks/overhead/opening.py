"""How long a new process takes to open a stored conversation, when it is short and when it is long."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.checks import Check
from statusbar import Quota, StatusBar
from statusbar.stores import open_store

_SHORT = 100
_SAMPLES = 9

# Imports cost the same at any length and would hide the difference, so another conversation goes first.
_NEW_PROCESS = """
import sys, time
from statusbar import Quota, StatusBar
def step(url):
    chat = StatusBar([Quota("dial", 10**6, per="merchant")], url).conversation("timed")
    chat.record("dial", {"merchant": "m0"}, "Connected." if chat.admit("dial", {"merchant": "m0"}) else "")
    return chat.next_bar()
step(sys.argv[1] + ".warm")
start = time.thread_time()
assert '"m0"' in step(sys.argv[1])
print(time.thread_time() - start)
"""


def _stored(path: Path, calls: int, targets: int) -> str:
    with closing(open_store(url := f"sqlite:///{path}")) as store:
        chat = StatusBar([Quota("dial", 10**6, per="merchant")], store).conversation("timed")
        for number in range(calls):
            arguments = {"merchant": f"m{number % targets}"}
            chat.admit("dial", arguments)
            chat.record("dial", arguments, "Error: busy" if number % 5 == 0 else f"Connected to order {number}.")
            chat.next_bar()
    return url


def opening_checks(calls: int) -> list[Check]:
    checks = []
    for label, targets in (("50 targets", 50), ("a new target each", calls)):
        with TemporaryDirectory() as folder:
            urls = [_stored(Path(folder, f"{length}.db"), length, targets) for length in (_SHORT, calls)]
            command = [sys.executable, "-c", _NEW_PROCESS]
            times = [[float(subprocess.check_output([*command, url])) for url in urls] for _ in range(_SAMPLES)]
        short, long = (median(column) for column in zip(*times, strict=True))
        measured = f"{long / short:.2f}x ({long * 1e3:.1f} ms)"
        checks.append(Check(f"open, {calls:,} calls over {_SHORT}, {label}", measured, "at most 2x", long <= 2 * short))
    return checks
