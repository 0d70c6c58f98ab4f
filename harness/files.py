"""File tools that stay inside one folder."""

import fnmatch
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from harness.tools import Tool

MAX_FILE_BYTES = 10_000_000
MAX_MATCHES = 100
MAX_MATCH_CHARS = 200
SKIPPED_FOLDERS = (".*", "node_modules", "__pycache__")

_Positive = Annotated[int, Field(ge=1)]


def file_tools(workspace: str | os.PathLike[str], *, read_only: bool = False) -> list[Tool]:
    """Return the tools `read_file`, `list_files`, `search_files` and `write_file`.

    Args:
        workspace: The folder that they work in. A path that leads outside it is refused, even through a symbolic link.
        read_only: Whether to leave out `write_file`.
    """
    files = _Workspace(workspace)
    tools = [Tool.from_function(method) for method in (files.read_file, files.list_files, files.search_files)]
    return tools if read_only else [*tools, Tool.from_function(files.write_file, parallel=False)]


def workspace_root(workspace: str | os.PathLike[str]) -> Path:
    root = Path(os.path.realpath(workspace))
    if not root.is_dir():
        raise NotADirectoryError(f"the workspace {workspace} is not a folder")
    return root


class _Workspace:
    def __init__(self, workspace: str | os.PathLike[str]) -> None:
        self._root = workspace_root(workspace)

    def read_file(self, path: str, start_line: _Positive = 1, max_lines: _Positive = 2000) -> str:
        """Read a text file."""
        lines = self._lines(path)
        if not lines:
            return f"{path} is empty"
        if start_line > len(lines):
            raise ValueError(f"invalid start_line {start_line}: {path} has {len(lines)} lines")
        shown = lines[start_line - 1 : start_line - 1 + max_lines]
        return "\n".join([f"{path}, lines {start_line}-{start_line + len(shown) - 1} of {len(lines)}:", *shown])

    def write_file(self, path: str, content: str) -> str:
        """Create or replace a text file."""
        file = self._resolve(path)
        if file.exists():
            _require_regular(file, path)
        data = content.encode()  # Before the file is opened, so that bad text cannot empty it.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return f"wrote {len(data)} bytes to {path}"

    def list_files(self, path: str = ".") -> str:
        """List a folder."""
        folder = self._existing(path)
        if not folder.is_dir():
            raise NotADirectoryError(f"not a directory: {path!r}")
        with os.scandir(folder) as entries:
            names = sorted(e.name + ("@" if e.is_symlink() else "/" if e.is_dir() else "") for e in entries)
        return "\n".join(names) or f"{path} is empty"

    def search_files(self, text: Annotated[str, Field(min_length=1)], path: str = ".", glob: str = "*") -> str:
        """Find lines that contain the text (plain, any case) in files whose names match the glob."""
        skipped: list[str] = []
        if "{" in glob and "," in glob:
            raise ValueError(f"invalid glob {glob!r}: braces are not expanded; search with one pattern at a time")
        found = self._matches(text.casefold(), self._existing(path), glob, skipped)
        matches = list(itertools.islice(found, MAX_MATCHES + 1))
        heading = f"first {MAX_MATCHES} matches, of more" if len(matches) > MAX_MATCHES else f"{len(matches)} matches"
        if skipped:
            heading += f" ({len(skipped)} files skipped: binary, too large, unreadable or outside the workspace)"
        return "\n".join([heading, *matches[:MAX_MATCHES]])

    def _matches(self, needle: str, start: Path, glob: str, skipped: list[str]) -> Iterator[str]:
        for file in _walk(start):
            name = file.relative_to(self._root).as_posix()
            if not _fits(glob, file.name, name, file.relative_to(start).as_posix()):
                continue
            try:
                lines = self._lines(name)
            except (OSError, ValueError):
                skipped.append(name)
                continue
            for number, line in enumerate(lines, 1):
                if (column := line.casefold().find(needle)) >= 0:
                    begin = max(0, column - MAX_MATCH_CHARS // 2)
                    yield f"{name}:{number}: {line[begin : begin + MAX_MATCH_CHARS].strip()}"

    def _lines(self, path: str) -> list[str]:
        file = self._existing(path)
        _require_regular(file, path)
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path!r} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{path!r} is not UTF-8 text") from None
        if "\0" in text:
            raise ValueError(f"{path!r} is not UTF-8 text")
        return text.removesuffix("\n").split("\n") if text else []

    def _existing(self, path: str) -> Path:
        found = self._resolve(path)
        if not found.exists():
            raise FileNotFoundError(f"No such file or directory: {path!r}")
        return found

    def _resolve(self, path: str) -> Path:
        resolved = Path(os.path.realpath(self._root / path))
        # At a symlink loop realpath gives up and leaves later links unresolved, so the result must be a fixed point.
        if not resolved.is_relative_to(self._root) or Path(os.path.realpath(resolved)) != resolved:
            raise PermissionError(f"permission denied: {path!r} is outside the workspace")
        return resolved


def _require_regular(file: Path, path: str) -> None:
    if file.is_dir():
        raise IsADirectoryError(f"{path!r} is a directory")
    if not file.is_file():  # Opening a pipe or a device could block for ever.
        raise ValueError(f"{path!r} is not a regular file")


def _fits(glob: str, *names: str) -> bool:
    """To fnmatch, `**/` is at least one folder, so the glob is also tried without it."""
    glob = glob.removeprefix("./")
    return any(fnmatch.fnmatch(name, form) for name in names for form in (glob, glob.replace("**/", "")))


def _walk(start: Path) -> Iterator[Path]:
    if not start.is_dir():
        yield start
    for folder, folders, names in os.walk(start):
        folders[:] = sorted(f for f in folders if not any(fnmatch.fnmatch(f, skip) for skip in SKIPPED_FOLDERS))
        yield from (Path(folder, name) for name in sorted(names))
