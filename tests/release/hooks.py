"""Coding agents' sessions as a release's hooks left them, each with a call that is admitted and has no result yet."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from itertools import count
from pathlib import Path

from tests.release.checkout import PRODUCT, entry_points
from tests.support.hooks import Session

AGENTS = ("claude-code", "codex", "gemini")
CONFIG = '[[quotas]]\ntool = "Bash"\ncommand = "git push"\nlimit = 3\n'
STATE = ".local/state/statusbar"


def python(home, *arguments, sent=""):
    """Runs Python for a user with this home. Its clock stands still, since the hooks forget a session in 30 days."""
    (home / ".config/statusbar").mkdir(parents=True, exist_ok=True)
    (home / ".config/statusbar/statusbar.toml").write_text(CONFIG)
    (home / "sitecustomize.py").write_text("import time\ntime.time = lambda: 1_800_000_000.0\n")
    environment = {
        "HOME": str(home),
        "PATH": os.path.dirname(sys.executable),  # so that the hooks' notes hold "python", and not its path
        "PYTHONPATH": os.pathsep.join([str(home), str(PRODUCT)]),
        "PYTHONUTF8": "1",
        "TZ": "UTC",
    }
    command = ["python", *arguments]
    options = {"input": sent, "env": environment, "cwd": home, "encoding": "utf-8"}
    return subprocess.check_output(command, executable=sys.executable, **options)


def statusbar(home, *arguments):
    return python(home, "-c", f"import pkgutil; pkgutil.resolve_name({entry_points()['statusbar']!r})()", *arguments)


class Hooked(Session):
    """Sends each event to a new process, started with the arguments that the release installed."""

    def __init__(self, agent, home, arguments, first_number=1):
        super().__init__(agent, id=f"{agent}-session", cwd="/shop")
        self.home, self.arguments, self.numbers = home, arguments, count(first_number)

    def deliver(self, event):
        return json.loads(python(self.home, *self.arguments, sent=json.dumps(event)) or "{}")


def installed_arguments(home, agent):
    statusbar(home, "hooks", "install", agent, "--user")
    (file,) = home.glob(f".{agent.removesuffix('-code')}/*.json")
    groups = next(iter(json.loads(file.read_bytes())["hooks"].values()))
    return groups[0]["hooks"][0]["command"].partition(" || ")[0].split()[1:]


def record(release):
    saved = {}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        home = Path(scratch)
        for agent in AGENTS:
            session = Hooked(agent, home, installed_arguments(home, agent))
            session.send("prompt", prompt="Ship the fix.")
            session.plan("push the fix")
            session.run("git push")
            session.run("cat notes.md", "cat: notes.md: No such file or directory", 1)
            session.before("git push origin")
            status = statusbar(home, "status", session.id)
            saved[agent] = {"arguments": session.arguments, "open": session.open, "status": status}
        shutil.rmtree(release.folder / "hooks", ignore_errors=True)
        shutil.copytree(home / STATE, release.folder / "hooks")
    release.save("hooks.json", saved)
