"""A private PostgreSQL server on loopback, for the stress command, the simulator and the tests."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psycopg

from benchmarks.stress.ports import free_port

MISSING = "PostgreSQL's server is not installed (on Debian: apt-get install postgresql)"
NOT_SYNCING = ("fsync=off",)


def programs() -> Path | None:
    """The folder of the server's programs. Debian keeps them off the PATH, and puts `pg_ctlcluster` there."""
    if found := shutil.which("postgres"):
        return Path(found).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin/postgres") if shutil.which("pg_ctlcluster") else ()
    return max((path.parent for path in debian), key=lambda folder: float(folder.parent.name), default=None)


def private_folder(parent: Path | None = None) -> tuple[Path, dict[str, Any]]:
    """A new folder, and the options that make `subprocess` run a program in it as its owner, who is never root."""
    folder = Path(tempfile.mkdtemp(prefix="postgres-", dir=parent)).absolute()
    if os.geteuid():
        return folder, {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return folder, {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class PostgresServer:
    """Runs for the length of a `with` block. `settings` are the server's own, as in "fsync=off".

    Its data is in a new folder under `parent`, which the server's user must be able to reach. The user `statusbar`
    needs no password, and any other does.
    """

    def __init__(self, *settings: str, parent: Path | None = None) -> None:
        if (found := programs()) is None:
            raise RuntimeError(MISSING)
        self.programs, self.settings, self._parent = found, settings, parent
        self.port = free_port()
        self.url = f"postgresql://statusbar@127.0.0.1:{self.port}/postgres"

    def __enter__(self) -> Self:
        self.folder, self._as_owner = private_folder(self._parent)
        try:
            command = [
                str(self.programs / "initdb"),
                "-D",
                "data",
                "-U",
                "statusbar",
                "-E",
                "UTF8",
                "--no-locale",
                "-N",
            ]
            made = subprocess.run(command, capture_output=True, text=True, **self._as_owner)
            if made.returncode:
                raise RuntimeError(f"initdb failed:\n{made.stderr}")
            rules = "host all statusbar 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
            (self.folder / "data" / "pg_hba.conf").write_text(rules)
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        """Start, or start again on the same port and data, and wait until it serves."""
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", *self.settings]
        command = [str(self.programs / "postgres"), "-D", "data", *(f"--{setting}" for setting in settings)]
        deadline = time.monotonic() + 120
        while True:
            earlier = len(self.log())
            with (self.folder / "postgres.log").open("ab") as output:
                self.process = subprocess.Popen(command, stdout=output, stderr=output, **self._as_owner)
            while self.process.poll() is None and time.monotonic() < deadline:
                if "ready to accept connections" in self.log()[earlier:]:
                    return
                time.sleep(0.01)
            # The processes of a server that was just killed may not have gone yet.
            if "is still in use" not in self.log()[earlier:] or time.monotonic() > deadline:
                self._stop()
                raise RuntimeError(f"postgres did not start:\n{self.log()[earlier:]}")

    def log(self) -> str:
        path = self.folder / "postgres.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def send_signal(self, number: int) -> None:
        """Signal the server and each of its own children, which are in no common process group."""
        if self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)  # so that it neither starts nor reaps a child meanwhile
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True).stdout.split()
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(int(child), number)
        self.process.send_signal(number)

    def kill(self) -> None:
        """Stop it as a crash would, with no chance to save."""
        self.send_signal(signal.SIGKILL)
        self.process.wait()

    def client(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, autocommit=True)

    def _stop(self) -> None:
        self.send_signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGQUIT)  # unlike a kill, this frees its shared memory
        self.process.wait()
