"""Examples of a user's own rows. A row is a function that returns a key and a value, or None to stay out."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

OwnRow = Callable[[], tuple[str, object] | None]


def time_row() -> tuple[str, str]:
    return "time", datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %z")


def cwd_row() -> tuple[str, str]:
    return "cwd", str(Path.cwd())
