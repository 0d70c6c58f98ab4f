"""A shell tool with a time limit. It is not a sandbox: a command can do whatever the user can."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from typing import IO

from harness.files import workspace_root
from harness.tools import Tool

MAX_OUTPUT_BYTES = 10_000_000
TIMED_OUT = 124  # As timeout(1) reports it.


def shell_tool(workspace: str | os.PathLike[str], *, timeout: float = 60, hide_env: Collection[str] = ()) -> Tool:
    """Return a tool named `shell`, which runs each command in a new shell. It is no sandbox.

    Args:
        workspace: The folder in which commands start.
        timeout: After how many seconds a command is stopped.
        hide_env: Environment variables that commands do not get. Those whose names end in `_API_KEY` are always hidden.
    """
    root = workspace_root(workspace)
    if timeout <= 0:
        raise ValueError(f"the shell's timeout must be above 0, not {timeout}")

    def shell(command: str) -> str:
        """Run a shell command in the workspace. Each call is a new shell with no input."""
        env = {name: value for name, value in os.environ.items() if name not in hide_env and name[-8:] != "_API_KEY"}
        # A file, not a pipe: a background child would hold a pipe open past the time limit.
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                shell=True,
                cwd=root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                verdict = _watch(process, output, timeout)
            finally:
                _stop(process)
            output.seek(0)
            return f"{verdict}\n{output.read(MAX_OUTPUT_BYTES).decode(errors='replace')}".rstrip()

    return Tool.from_function(shell, parallel=False)


def _watch(process: subprocess.Popen[bytes], output: IO[bytes], timeout: float) -> str:
    deadline = time.monotonic() + timeout
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
        code = process.returncode
        if code is not None and code < 0:
            code = 128 - code  # Ended by a signal, in the shell's own notation.
        if os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES:
            status = 1 if code is None else code
            return f"exit code: {status}\nThe output passed {MAX_OUTPUT_BYTES:,} bytes, and the rest was dropped."
        if code is not None:
            return f"exit code: {code}"
        if time.monotonic() >= deadline:
            return f"exit code: {TIMED_OUT}\nError: the command timed out after {timeout:g} seconds and was stopped."


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End the command and whatever it started."""
    if sys.platform == "win32":
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
