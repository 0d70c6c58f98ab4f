"""Reading the JSON values of a file, be it one document or JSON Lines."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from statusbar.masking import mask
from statusbar.nesting import deeper_than

LARGEST_FILE = 256_000_000
DEEPEST = 100
SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")

# Joined files leave byte-order marks between their records.
_GAP = re.compile(r"[\s\ufeff]*")
# The keys that mark a file as an agent's log even when it cannot be parsed. They may stand in Python's quotes, or be
# escaped because the JSON was encoded twice.
_SIGN_OF_A_RUN = re.compile(
    rb"""["'](?:role|messages|contents|function_call|tool_calls|statusbar-agent-trace|sessionId|sessionID|session_meta"""
    rb"|trajectory|observation|tool_name|part_kind|schema_version|spanId|span_id|spanID|additional_kwargs|lc|toolCalls"
    rb"""|thread\.started|item\.completed|response_item|gen_ai\.[a-z_.]+)\\?["']"""
)
_COMPRESSED = (".gz", ".zst", ".bz2", ".xz", ".zip")
_NO_LOGS_HERE = {"HEAD", "pyvenv.cfg", "CACHEDIR.TAG"}  # they mark Git's folder, a virtual environment and a cache
_START = 65_536  # how many bytes of a file with another name are looked at
_decode = json.JSONDecoder().raw_decode


class Unreadable(ValueError):
    """A file cannot be replayed. The message names the file and the place in it."""


class NotATranscript(Unreadable):
    """A file of some other kind, which a folder may well hold."""


class NotUnderstood(Unreadable):
    """A log in which calls cannot be told from other records."""


class UnknownFormat(NotUnderstood, NotATranscript):
    """A file that may hold calls. It fails --check, but otherwise it is skipped like any other file in a folder."""


class Record(NamedTuple):
    value: Any
    line: int
    entry: str = ""  # such as "[3]", for one of a list that begins on that line

    @property
    def place(self) -> str:
        return f"entry {self.entry}" if self.entry else f"line {self.line}"


def files_in(folder: Path) -> list[Path]:
    return list(filter(has_a_logs_name, everything_in(folder)))


def has_a_logs_name(file: Path) -> bool:
    return file.name.lower().endswith(SUFFIXES)


def everything_in(folder: Path) -> list[Path]:
    """All files that are not hidden, and the links to folders elsewhere, which are not followed."""

    def refuse(error: OSError) -> None:
        raise Unreadable(f"{error.filename}: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
        links = (link for name in folders if (link := Path(parent, name)).is_symlink())
        found += [link for link in links if not link.resolve().is_relative_to(folder.resolve())]
    return sorted(found)


def why_not_read(path: Path) -> NotATranscript | None:
    """Say why something in a folder is not read. This gives None for a file that is plainly no log."""
    if path.is_dir():
        return UnknownFormat(f"{path}: a link to another folder, which is not followed; replay that folder itself")
    if has_a_logs_name(path):
        if path.exists():
            return NotATranscript(f"{path}: not a regular file")
        return UnknownFormat(f"{path}: a link to a file that does not exist")
    if path.suffix.lower() in _COMPRESSED and has_a_logs_name(path.with_suffix("")):
        return UnknownFormat(f"{path}: a compressed log; unpack it first")
    if _begins_like_a_log(path):
        return UnknownFormat(f"{path}: this looks like a log; to have it read, end its name in .json or .jsonl")
    return None


def hidden_logs(folder: Path) -> Iterator[Path]:
    """The hidden files and folders that `everything_in` leaves out, and that seem to be logs or to hold some."""
    for parent, folders, names in os.walk(folder):
        hidden = (Path(parent, name) for name in sorted([*folders, *names]) if name.startswith("."))
        yield from filter(_has_a_log, hidden)
        folders[:] = sorted(name for name in folders if not name.startswith("."))


def _has_a_log(path: Path) -> bool:
    if not path.is_dir():
        return _begins_like_a_log(path)
    for parent, folders, names in os.walk(path):
        if not _NO_LOGS_HERE.isdisjoint(names):
            folders.clear()
        elif any(_begins_like_a_log(Path(parent, name)) for name in names):
            return True
    return False


def _begins_like_a_log(path: Path) -> bool:
    if path.suffix.lower() in _COMPRESSED:
        return has_a_logs_name(path.with_suffix(""))
    with suppress(OSError):
        if path.is_file() and path.suffix != ".ipynb":  # a notebook is JSON too, and its code may hold any key
            with path.open("rb") as file:
                start = file.read(_START)
            return bool(re.match(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"', start) and _SIGN_OF_A_RUN.search(start))
    return False


def holds_a_log(text: str) -> bool:
    return bool(_SIGN_OF_A_RUN.search(text.encode(errors="replace")))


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
    raise Unreadable(f"{path}: larger than the limit of {LARGEST_FILE:,} bytes; split it into a file for each run")


def _past_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _ends_early(error: json.JSONDecodeError) -> bool:
    """Whether the text just stops, inside a string, a number, a word such as null, or an escape."""
    rest = error.doc[error.pos :].rstrip()
    return error.msg.startswith("Unterminated") or re.fullmatch(r"[-+.\\\w]{0,11}", rest) is not None


def _explain(error: json.JSONDecodeError, line: int) -> str:
    text = error.doc.rstrip()
    if _ends_early(error):
        return f"line {text.count(chr(10)) + 1}: the file is cut off before its JSON ends"
    began = f", in the record that begins on line {line}" if 1 < line < error.lineno else ""
    found = mask(text[error.pos : error.pos + 1000])[:20].partition("\n")[0]  # half a secret would not be recognised
    return f"line {error.lineno}, column {error.colno}: not JSON at {found!r} ({error.msg.removesuffix(' at')}){began}"
