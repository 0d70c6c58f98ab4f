"""Running these modules on another checkout's `statusbar` and `harness`, and comparing what they give."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import statusbar

SAVED = Path(__file__).with_name("saved")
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


def call_on(checkout, function, *arguments):
    """What a function of these tests returns when the product comes from that checkout."""
    name = f"{function.__module__}:{function.__name__}"
    command = [sys.executable, "-c", _CALL, Path(checkout).resolve(), ROOT, name, *arguments]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": "0"}))


def entry_points():
    return tomllib.loads((PRODUCT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]


def load(name):
    return json.loads((SAVED / name).read_bytes())


def save(name, entries):
    """One entry a line, so that a diff shows which changed."""
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
    (SAVED / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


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
