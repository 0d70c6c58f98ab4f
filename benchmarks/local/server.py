"""A llama.cpp server on loopback, for the length of a `with` block."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

_HOST = "127.0.0.1"
_START_SECONDS = 600
_STOP_SECONDS = 15


class LocalModelError(Exception):
    """The model could not be fetched or served."""


def find_program(name: str, beside: Path | None = None) -> Path:
    found = (beside and shutil.which(name, path=beside.parent)) or shutil.which(name)
    if not found:
        raise LocalModelError(
            f"{name} was not found. Install llama.cpp (conda-forge and Homebrew both call it llama.cpp), "
            "or give the path of its llama-server with --llama-server."
        )
    return Path(found)


@contextmanager
def serving(program: Path, options: Sequence[str], port: int = 0) -> Iterator[str]:
    """Yield the base URL once the model is loaded. Port 0 picks a free one."""
    port = _claim(port)
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        # In a process group of its own, so that Ctrl-C lets the command finish its requests before the server goes.
        command = [str(program), *options, "--host", _HOST, "--port", str(port)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = Path(log.name).read_text(errors="replace")[-2000:]
                    raise LocalModelError(f"llama-server did not start. Its log ends:\n{tail}")
                time.sleep(0.1)
            yield f"http://{_HOST}:{port}/v1"
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _claim(port: int) -> int:
    """Refuse a port in use, where another server's health check would pass for ours."""
    try:
        with socket.create_server((_HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise LocalModelError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from error


def _is_ready(port: int) -> bool:
    try:
        with closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
