"""The releases, running these modules on a checkout of one, and comparing what they give."""

import json
import os
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

from typer.testing import CliRunner

import statusbar

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = Path(statusbar.__file__).resolve().parents[1]  # the checkout that is under test, or being recorded

_CALL = """
import json, pkgutil, sys
checkout, root, function, *arguments = sys.argv[1:]
sys.path.insert(0, checkout)
import harness, statusbar
assert statusbar.__file__.startswith(checkout), f"{checkout} is not a checkout of agent-statusbar"
sys.path[0] = root
print(json.dumps(pkgutil.resolve_name(function)(*arguments)))
"""


class Release(str):
    """A released commit, and the folder that holds what it did."""

    @property
    def folder(self):
        return Path(__file__).with_name("saved") / self

    def load(self, name):
        return json.loads((self.folder / name).read_bytes())

    def save(self, name, entries):
        """One entry a line, so that a diff shows which changed."""
        lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
        (self.folder / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


FIRST, SECOND = RELEASES = Release("5bda4a5"), Release("04a349a")


def since(release):
    """For what the earlier releases lacked."""
    return RELEASES[RELEASES.index(release) :]


def each(name, releases=RELEASES):
    """Every release with every key of one of its saved files."""
    return [(release, key) for release in releases for key in release.load(name)]


def listed(name, release):
    """The entries of corrected.toml or breaks.toml that concern a release."""
    entries = tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))[name]
    return [entry for entry in entries if release in entry["releases"]]


def call_on(checkout, function, *arguments):
    """What a function of these tests returns when the product comes from that checkout."""
    name = f"{function.__module__}:{function.__name__}"
    command = [sys.executable, "-c", _CALL, Path(checkout).resolve(), ROOT, name, *arguments]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": "0"}))


def invoke(*arguments):
    """Runs the `statusbar` command in this process."""
    return CliRunner().invoke(typer_apps()["statusbar"], list(map(str, arguments)), catch_exceptions=False)


def typer_apps():
    """By command. The `statusbar` script answers a hook by itself, and hands all else to its app."""
    names = entry_points() | {"statusbar": "statusbar.cli:app"}
    return {command: pkgutil.resolve_name(name) for command, name in names.items()}


def entry_points():
    return tomllib.loads((PRODUCT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]


def losses(released, today, path=""):
    """What was changed or dropped. An object may gain keys."""
    if isinstance(released, dict) and isinstance(today, dict):
        return [
            loss
            for key, value in released.items()
            for loss in (losses(value, today[key], f"{path}.{key}") if key in today else [f"{path}.{key} is gone"])
        ]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [loss for index, pair in pairs for loss in losses(*pair, f"{path}[{index}]")]
    return [] if released == today else [f"{path} was {released!r} and is {today!r}"]
