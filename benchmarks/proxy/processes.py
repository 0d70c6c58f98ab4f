"""A server in a process of its own."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2

PROXY = ("-c", "from statusbar.cli import app; app()", "proxy")
_ROOT = Path(__file__).resolve().parents[2]


class Server(NamedTuple):
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def processor_seconds(self) -> float:
        """Linux only."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def started(log: Path, *arguments: str) -> Iterator[Server]:
    """Runs `python ARGUMENTS --port N` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("wb") as output:
        command = [sys.executable, *arguments, "--port", str(port)]
        server = Server(subprocess.Popen(command, stdout=output, stderr=output, cwd=_ROOT), port)
    try:
        deadline = time.monotonic() + 90
        while not _healthy(server.url):
            if server.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"a server did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield server
    finally:
        server.process.terminate()
        server.process.wait(60)


def _healthy(url: str) -> bool:
    try:
        return httpx2.get(f"{url}/health", trust_env=False, verify=False).is_success
    except httpx2.TransportError:
        return False
