"""Reading the usage in the new lines of a conversation's transcripts, which are its own file and its subagents'."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

from statusbar.logs import usage
from statusbar.logs.node import Node
from statusbar.prices import Billed

_SEAM = 64  # this many bytes before a bookmark are checked, to see that the file has only grown


class Transcripts:
    """Reads each file from its **bookmark**, which says how far the file was read before.

    A file that was truncated or replaced is read from its start. That counts nothing twice, because a line that is
    read again gives the same request under the same id.
    """

    marks: tuple[bytes, ...] = ()  # a line with none of these is not parsed
    result = b""  # marks a call's result, by which time the usage of the request that made the call is written

    def __init__(self, bookmarks: dict[str, dict[str, Any]]) -> None:
        self.bookmarks = bookmarks  # by path
        self.requests: list[tuple[str, list[Billed]]] = []  # a request may come several times
        self.stated = 0, 0.0  # the tokens and dollars of the whole conversation, where the agent sums them itself
        self.has_results = False
        self.bytes_read = 0
        self.fault = ""  # about a line whose usage could not be read

    def read(self, path: str) -> None:
        """`path` is the one that the event names. Raises OSError."""
        waiting, done = [*self.bookmarks, path], set()
        while waiting:
            if (file := waiting.pop()) not in done:
                done.add(file)
                with suppress(FileNotFoundError):
                    self._read_file(file)
                    waiting += self.subagents(file)

    def take(self, record: Node, path: str, bookmark: dict[str, Any]) -> None:
        raise NotImplementedError

    def subagents(self, path: str) -> Iterator[str]:
        raise NotImplementedError

    def _read_file(self, path: str) -> None:
        status, bookmark = os.stat(path), self.bookmarks.get(path, {})
        if bookmark.get("status") == (now := [status.st_size, status.st_mtime_ns]):
            return
        with open(path, "rb") as file:

            def seam(at: int) -> int:
                return crc32(file.read(at - file.seek(max(at - _SEAM, 0))))

            if seam(at := bookmark.get("at", 0)) != bookmark.get("seam"):
                bookmark, at = {}, file.seek(0)
            for line in file:
                if not line.endswith(b"\n"):  # the agent is still writing it
                    break
                self._read_line(line, path, bookmark)
                at, self.bytes_read = at + len(line), self.bytes_read + len(line)
            self.bookmarks[path] = bookmark | {"at": at, "seam": seam(at), "status": now}

    def _read_line(self, line: bytes, path: str, bookmark: dict[str, Any]) -> None:
        self.has_results = self.has_results or self.result in line
        if any(mark in line for mark in self.marks):
            try:
                self.take(Node(json.loads(line.decode(errors="replace")), "a line"), path, bookmark)
            except (ValueError, RecursionError) as error:
                self.fault = f"A line of {path} could not be read ({error}), so the budget leaves its usage out."


class ClaudeCode(Transcripts):
    marks, result = (b'"usage"', b'"modelUsage"'), b'"tool_result"'

    def take(self, record: Node, path: str, bookmark: dict[str, Any]) -> None:
        if record["type"].value == "assistant":
            message = record["message"]
            self.requests.append((message["id"].id or record["uuid"].id, usage.claude_usage(message)))
        elif record["type"].value == "cost-state":
            totals = usage.claude_totals(record["modelUsage"])
            stated = sum(usage.tokens_of(billed) for billed, _ in totals), sum(usd for _, usd in totals)
            self.stated = max(self.stated, stated)

    def subagents(self, path: str) -> Iterator[str]:
        return _logs_under(os.path.join(path.removesuffix(".jsonl"), "subagents"))


class Gemini(Transcripts):
    marks, result = (b'"tokens"', b'"projectHash"'), b'"functionResponse"'

    def take(self, record: Node, path: str, bookmark: dict[str, Any]) -> None:
        if "projectHash" in record:
            bookmark["session"] = record["sessionId"].id
        for message in usage.gemini_messages(record):
            if parts := usage.gemini_usage(message, bookmark.get("model", "")):
                bookmark["model"] = parts[0].model
                self.requests.append((message["id"].id, parts))

    def subagents(self, path: str) -> Iterator[str]:
        """They are in a folder that is named after the session, beside the first agent's file."""
        if (session := self.bookmarks[path].get("session", "")).replace("-", "").isalnum():
            yield from _logs_under(os.path.join(os.path.dirname(path), session))


class Codex(Transcripts):
    marks = (
        b'token_usage"',
        b'"token_usage_record"',
        b'"turn_context"',
        b'"agent_thread_id"',
        b'"receiver_thread_ids"',
    )
    result = b'_call_output"'

    def take(self, record: Node, path: str, bookmark: dict[str, Any]) -> None:
        reader, payload = usage.CodexUsage(**bookmark.get("usage", {})), record["payload"]
        if parts := reader.read(record):
            id = payload["response_id"].id or f"{os.path.basename(path)} {record['timestamp'].id} {reader.total}"
            self.requests.append((id, parts))
        bookmark["usage"] = vars(reader)
        if threads := usage.codex_subagents(payload.maybe("item")):
            bookmark["threads"] = sorted({*bookmark.get("threads", ()), *threads})

    def subagents(self, path: str) -> Iterator[str]:
        """A thread's file ends in its id, in the folder of the day on which it began, as in 2026/12/27."""
        bookmark, day = self.bookmarks[path], os.path.dirname(path)
        if not (endings := tuple(f"-{thread}.jsonl" for thread in bookmark.get("threads", ()))):
            return
        found = [known for known in self.bookmarks if known.endswith(endings)]
        if len(found) < len(endings):
            root = os.path.dirname(os.path.dirname(os.path.dirname(day)))
            is_dated = os.path.relpath(day, root).replace(os.sep, "").isdigit()
            found = [file for file in _logs_under(root if is_dated else day, since=day) if file.endswith(endings)]
        bookmark["threads"] = [id for id in bookmark["threads"] if not any(id in file for file in found)]
        yield from found


def _logs_under(top: str, since: str = "") -> Iterator[str]:
    """Folders whose paths sort before `since` are left out."""
    for folder, inner, files in os.walk(top):
        inner[:] = [name for name in inner if (path := os.path.join(folder, name)) >= since[: len(path)]]
        yield from (os.path.join(folder, name) for name in sorted(files) if name.endswith(".jsonl"))


READERS: dict[str, type[Transcripts]] = {"claude-code": ClaudeCode, "codex": Codex, "gemini": Gemini}
