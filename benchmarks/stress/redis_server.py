"""A private `redis-server` on loopback, for the stress command and the tests."""

import subprocess
import time
from pathlib import Path
from typing import Self

import redis

from benchmarks.stress.ports import free_port

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


class RedisServer:
    """Runs for the length of a `with` block. `settings` are redis-server's own flags."""

    def __init__(self, folder: Path, *settings: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.settings = settings
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Start, or start again on the same port and data, and wait until it serves."""
        log = self.folder / "redis.log"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.settings]
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + 60
        while b"ready to accept connections" not in log.read_bytes().lower():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def kill(self) -> None:
        """Stop it as a crash would, with no chance to save."""
        self.process.kill()
        self.process.wait()

    def client(self) -> redis.Redis:
        return redis.Redis("127.0.0.1", self.port, protocol=2)
