"""Reading the JSON values of a file, be it one document or JSON Lines."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from statusbar.nesting import deeper_than

LARGEST_FILE = 256_000_000
DEEPEST = 100
SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")

# Joined files leave byte-order marks between their records.
_GAP = re.compile(r"[\s\ufeff]*")
_SIGN_OF_A_RUN = re.compile(
    rb'"(?:role|messages|contents|function_call|tool_calls|statusbar-agent-trace|sessionId|session_meta|trajectory'
    rb'|observation|tool_name|part_kind|schema_version|spanId|span_id|spanID|additional_kwargs|lc|gen_ai\.[a-z_.]+)"'
)
_decode = json.JSONDecoder().raw_decode


class Unreadable(ValueError):
    """The message names the file and the place."""


class NotATranscript(Unreadable):
    """A file of some other kind, which a folder may well hold."""


class NotUnderstood(Unreadable):
    """A log in which calls cannot be told from other records."""


class UnknownFormat(NotUnderstood, NotATranscript):
    """It fails a check, since it may hold calls. Otherwise a folder may hold it, like any other file."""


class Record(NamedTuple):
    value: Any
    line: int
    entry: str = ""  # such as "[3]", for one of a list that begins on that line

    @property
    def place(self) -> str:
        return f"entry {self.entry}" if self.entry else f"line {self.line}"


def files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise Unreadable(f"{error.filename}: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    return sorted(found)


def read_records(path: Path, notes: list[str]) -> Iterator[Record]:
    """A last line that is cut off is left out, with a note, since its writer may still be at work."""
    raw = _read(path)
    problem = Unreadable if _SIGN_OF_A_RUN.search(raw) or b"\0" in raw[:4] else NotATranscript
    try:
        # Not told that the bytes are final, the decoder leaves out a last character that is cut off.
        text = codecs.getincrementaldecoder(json.detect_encoding(raw))().decode(raw)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise problem(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    del raw
    start = _past_gap(text, 0)
    line, previous = 1 + text.count("\n", 0, start), start
    while start < len(text):
        line += text.count("\n", previous, start)
        try:
            value, end = _decode(text, start)
            too_deep = text.count("{", start, end) + text.count("[", start, end) > DEEPEST
            too_deep = too_deep and deeper_than(value, DEEPEST)
        except json.JSONDecodeError as error:
            if previous < start and text[start] in "{[" and _ends_early(error) and "\n" not in text[start:].rstrip():
                notes.append(f"Line {line} is cut off, as in a log that is still being written, and was left out.")
                return
            raise problem(f"{path}, {_explain(error, line)}") from error
        except ValueError as error:
            raise problem(f"{path}, line {line}: a number in this record has too many digits") from error
        except RecursionError:
            too_deep = True
        if too_deep:
            raise problem(f"{path}, line {line}: nested deeper than the limit of {DEEPEST} levels")
        yield Record(value, line)
        previous, start = start, _past_gap(text, end)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= LARGEST_FILE:
                raw = file.read() if size else file.read(LARGEST_FILE + 1)  # a pipe has no size
                if len(raw) <= LARGEST_FILE:
                    return raw
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from error
    raise Unreadable(f"{path}: larger than the limit of {LARGEST_FILE:,} bytes")


def _past_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _ends_early(error: json.JSONDecodeError) -> bool:
    """Inside a string, or with no more left than the start of a number, a word such as null, or an escape."""
    rest = error.doc[error.pos :].rstrip()
    return error.msg.startswith("Unterminated") or re.fullmatch(r"[-+.\\\w]{0,11}", rest) is not None


def _explain(error: json.JSONDecodeError, line: int) -> str:
    text = error.doc.rstrip()
    if _ends_early(error):
        return f"line {text.count(chr(10)) + 1}: the file is cut off before its JSON ends"
    began = f", in the record that begins on line {line}" if 1 < line < error.lineno else ""
    found = text[error.pos : error.pos + 20].partition("\n")[0]
    return f"line {error.lineno}, column {error.colno}: not JSON at {found!r} ({error.msg.removesuffix(' at')}){began}"
