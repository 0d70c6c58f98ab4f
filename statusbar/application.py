"""Finding an application's own bar, for a command that was given `--bar module:name`."""

import os
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from statusbar.bar import StatusBar


def load_bar(reference: str) -> StatusBar:
    """Import the bar, looking in the current folder first, as uvicorn does. A ValueError says what to change."""
    module_name, _, path = reference.partition(":")
    if not all(part.isidentifier() for part in path.split(".")) or not all(module_name.split(".")) or "/" in reference:
        raise ValueError(f"--bar takes a module and a name in it, such as app.main:bar, not {reference!r}.")
    found = _imported(module_name)
    for name in path.split("."):
        if not hasattr(found, name):
            bars = [key for key, value in getattr(found, "__dict__", {}).items() if isinstance(value, StatusBar)]
            known = f" Its bars are: {', '.join(bars)}." if bars else ""
            raise ValueError(f"--bar: the module {module_name!r} has no {path!r}.{known}")
        found = getattr(found, name)
    if not isinstance(found, StatusBar):
        raise ValueError(f"--bar: {reference} is a {type(found).__name__}. Name a variable that holds a StatusBar.")
    return found


def _imported(name: str) -> Any:
    if (folder := os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # what the application prints must not spoil a command's JSON
            return import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            cure = "Leave out the .py." if name.endswith(".py") else "Run the command in the application's folder."
            raise ValueError(f"--bar: there is no module {name!r} in {folder} or on Python's path. {cure}") from error
        raise ValueError(f"--bar: importing {name!r} raised {type(error).__name__}: {error}") from error
