"""Stack traces in text: the exception's line and the frames worth showing."""

import os
import re
from collections.abc import Sequence

from statusbar.masking import mask
from statusbar.patterns import lazy

Frame = tuple[str, str, str]  # path, line and function

MAX_FRAMES = 3

# The guard's own frames say nothing about the tool.
_OUR_FOLDER = __file__.rsplit(os.sep, 3)[0] + os.sep
_PYTHON_FRAME = lazy(r'File "([^"\n]{0,300})", line (\d{1,9})(?:, in (\S{1,80}))?')
_NODE_FRAME = lazy(r"\n\s{1,12}at (?:async |new )?(?:([^\s(]{1,120})[^(\n]{0,60} \()?([^\s()]{1,300}):(\d{1,9}):\d")
_JAVA_FRAME = lazy(r"\n\s{1,12}at ([\w.$/<>]{1,200})\((\w{1,80}\.\w{1,6}):(\d{1,9})\)")
_GO_FRAME = lazy(r"\n(\S{1,200})\([^()\n]{0,200}\)\r?\n\t(\S{1,300}\.go):(\d{1,9})")
_LIBRARY = lazy(
    r"-packages[/\\]|[/\\][Ll]ib[/\\]python|\\Lib\\|^<frozen|node_modules|^node:|^internal/|/go/(?:src|pkg)/"
    r"|^(?:java|javax|jdk|sun|kotlin|org\.junit|org\.springframework)\."
)
# A line that is not indented ends a Python traceback, unless it is the program's own output, mixed in.
_PYTHON_RAISED = lazy(r"\n([A-Za-z_][\w.<>]{0,200})(:[^\n]*|\r?(?=\n|$))")
_SURELY_RAISED = lazy(r"\n((?:\w{1,40}\.){0,8}(?:\w{1,60}Error|\w{0,60}Exception))(:[^\n]*|\r?(?=\n|$))")


def python_exception(text: str) -> re.Match[str] | None:
    """The line that ends the last Python traceback in `text`. Its first group is the exception's full name."""
    last_frame = text.rfind('File "')
    if last_frame < 0 or not _PYTHON_FRAME.match(text, last_frame):
        # IPython names the exception before "Traceback" and writes its frames in a way of its own.
        start = text.rfind("  Traceback (most recent call last)")
        found = _SURELY_RAISED.search(text, start) if start > 0 else None
        return found if found and f"{found[1]}  " in text[max(0, start - 80) : start + 2] else None
    if text[text.rfind("\n", 0, last_frame) + 1 : last_frame].strip():
        return None  # quoted in a numbered view or a search result
    found = _SURELY_RAISED.search(text, last_frame) or _PYTHON_RAISED.search(text, last_frame)
    return found if found and (found[1][0].isupper() or "." in found[1]) else None


def has_crashed(text: str) -> bool:
    raised = ('"' in text or "Traceback" in text) and python_exception(text)
    # Buffered output is written when the program ends, so it can follow the traceback that ended it.
    if raised and (text.startswith("Traceback") or text.count("\n", raised.end()) <= 4):
        return True
    is_stack = ("\t" in text and ("\ngoroutine " in text or "Exception in thread" in text)) or "\nNode." in text[-300:]
    return is_stack and bool(frames_in(text))


def frames_in(text: str) -> tuple[str, ...]:
    if 'File "' in text:
        last = text[max(0, text.rfind("Traceback (most recent call last)")) :]
        return telling(_PYTHON_FRAME.findall(last))
    # Other languages print the innermost frame first.
    frames: list[Frame] = []
    if ".go:" in text:
        frames = [(path, line, name.rpartition("/")[2]) for name, path, line in _GO_FRAME.findall(text)]
    elif "at " in text:
        frames = [(path, line, name) for name, path, line in _NODE_FRAME.findall(text)] or [
            (f"{name}/{file}", line, name.rpartition(".")[2]) for name, file, line in _JAVA_FRAME.findall(text)
        ]
    return telling(frames[::-1])


def telling(frames: Sequence[Frame]) -> tuple[str, ...]:
    """The innermost frames of the user's own code, or of libraries if there are none; outermost first."""
    distinct = list(dict.fromkeys(reversed(frames)))
    own = [frame for frame in distinct if not frame[0].startswith(_OUR_FOLDER) and not _LIBRARY.search(frame[0])]
    return tuple(_shown(*frame) for frame in reversed((own or distinct)[:MAX_FRAMES]))


def _shown(path: str, line: str, function: str) -> str:
    name = mask(path).replace("\\", "/").rpartition("/")[2][-80:]
    shown = f"{name}:{line} in {function}" if function else f"{name}:{line}"
    return shown.encode(errors="replace").decode()
