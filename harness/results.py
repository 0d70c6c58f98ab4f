"""What a tool returned or raised, as text for the model. Errors start with `Error:`, which the bar recognises."""

import traceback
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json

import statusbar

_OUR_FOLDERS = (Path(__file__).parent, Path(statusbar.__file__).parent)
_FRAMES_SHOWN = 3
_PROBLEMS_SHOWN = 5


def value_text(value: object) -> str:
    if value is None or value == "":
        return "(no output)"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else to_json(value, fallback=str, bytes_mode="base64").decode()


def exception_text(error: BaseException) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _OUR_FOLDERS)
    ]
    text = f"Error: {type(error).__name__}: {error}"
    if frames:
        text += "\nTraceback (most recent call last):\n" + "".join(traceback.format_list(frames[-_FRAMES_SHOWN:]))
    return text.rstrip()


def problems_text(error: ValueError) -> str:
    """Each wrong field and what is wrong with it, on one line."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:_PROBLEMS_SHOWN]]
    more = error.error_count() - len(problems)
    return "; ".join(problems) + (f"; and {more} more" if more else "")


def shorten(text: str, limit: int) -> str:
    """Keep `limit` characters, half from each end: a command's verdict is usually in its last lines."""
    if len(text) <= limit:
        return text
    head = limit // 2
    return f"{text[:head]}\n[... {len(text) - limit} characters cut ...]\n{text[head - limit :]}"
