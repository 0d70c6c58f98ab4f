"""Stack traces in text: the exception's line and the frames worth showing."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MAX_FRAMES = 3

# The guard's own frames say nothing about the tool.
_OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_PYTHON_FRAME = re.compile(r'File "([^"\n]{0,300})", line (\d{1,9})(?:, in (\S{1,80}))?')
_NODE_FRAME = re.compile(
    r"\n\s{1,12}at (?:async |new )?(?:([^\s(]{1,120})[^(\n]{0,60} \()?([^\s()]{1,300}):(\d{1,9}):\d"
)
_JAVA_FRAME = re.compile(r"\n\s{1,12}at ([\w.$/<>]{1,200})\((\w{1,80}\.\w{1,6}):(\d{1,9})\)")
_GO_FRAME = re.compile(r"\n(\S{1,200})\([^()\n]{0,200}\)\r?\n\t(\S{1,300}\.go):(\d{1,9})")
_LIBRARY = re.compile(
    r"-packages[/\\]|[/\\][Ll]ib[/\\]python|\\Lib\\|^<frozen|node_modules|^node:|^internal/|/go/(?:src|pkg)/"
    r"|^(?:java|javax|jdk|sun|kotlin|org\.junit|org\.springframework)\."
)
# A line that is not indented ends a Python traceback, unless it is the program's own output, mixed in.
_PYTHON_RAISED = re.compile(r"\n([A-Za-z_][\w.<>]{0,200})(:[^\n]*|\r?(?=\n|$))")
_SURELY_RAISED = re.compile(r"\n((?:\w{1,40}\.){0,8}(?:\w{1,60}Error|\w{0,60}Exception))(:[^\n]*|\r?(?=\n|$))")


class Frame(NamedTuple):
    path: str
    line: str
    function: str


class Raised(NamedTuple):
    name: str
    line: str
    end: int


def python_exception(text: str) -> Raised | None:
    """The exception that ends the last Python traceback in `text`."""
    last_frame = text.rfind('File "')
    if last_frame < 0 or not _PYTHON_FRAME.match(text, last_frame):
        return _notebook_exception(text)
    if text[text.rfind("\n", 0, last_frame) + 1 : last_frame].strip():
        return None  # quoted in a numbered view or a search result
    found = _SURELY_RAISED.search(text, last_frame) or _PYTHON_RAISED.search(text, last_frame)
    if found is None or not (found[1].rpartition(".")[2][:1].isupper() or "." in found[1]):
        return None
    return _raised(found)


def _notebook_exception(text: str) -> Raised | None:
    """IPython names the exception before "Traceback" and writes its frames in a way of its own."""
    start = text.rfind("  Traceback (most recent call last)")
    found = _SURELY_RAISED.search(text, start) if start > 0 else None
    return _raised(found) if found and f"{found[1]}  " in text[max(0, start - 80) : start + 2] else None


def _raised(found: re.Match[str]) -> Raised:
    return Raised(found[1].rpartition(".")[2], found[0].strip(), found.end())


def frames_in(text: str) -> tuple[str, ...]:
    if 'File "' in text:
        last = text[max(0, text.rfind("Traceback (most recent call last)")) :]
        return telling([Frame(*found) for found in _PYTHON_FRAME.findall(last)])
    # Other languages print the innermost frame first.
    frames: list[Frame] = []
    if ".go:" in text:
        frames = [Frame(path, line, name.rpartition("/")[2]) for name, path, line in _GO_FRAME.findall(text)]
    elif "at " in text:
        frames = [Frame(path, line, name) for name, path, line in _NODE_FRAME.findall(text)] or [
            Frame(f"{name}/{file}", line, name.rpartition(".")[2]) for name, file, line in _JAVA_FRAME.findall(text)
        ]
    return telling(frames[::-1])


def telling(frames: Sequence[Frame]) -> tuple[str, ...]:
    """The innermost frames of the user's own code, or of libraries if there are none; outermost first."""
    distinct = list(dict.fromkeys(reversed(frames)))
    chosen = [frame for frame in distinct if not _is_library(frame.path)] or distinct
    return tuple(_shown(frame) for frame in reversed(chosen[:MAX_FRAMES]))


def _is_library(path: str) -> bool:
    return path.startswith(_OUR_FOLDER) or _LIBRARY.search(path) is not None


def _shown(frame: Frame) -> str:
    name = frame.path.replace("\\", "/").rpartition("/")[2][-80:]
    shown = f"{name}:{frame.line} in {frame.function}" if frame.function else f"{name}:{frame.line}"
    return shown.encode(errors="replace").decode()
