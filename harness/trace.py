"""A run's history, and its record as JSON Lines. docs/reference/harness.md describes the format."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from harness.model import Message, Reply
from harness.outcome import Ending, Result
from statusbar import State

Record = dict[str, Any]

FORMAT = "statusbar-agent-trace"
VERSION = 1

# JSON allows these inside a string, but many readers take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class Transcript:
    """The history. It only grows, and its observers hear of each addition at once."""

    def __init__(self, observers: Iterable[Callable[[Record], None] | None]) -> None:
        self.messages: list[Message] = []
        self._observers = [observer for observer in observers if observer]
        self._steps = 0
        self._usage: Counter[str] = Counter()

    def start(self, **settings: Any) -> None:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self._record("run", format=FORMAT, version=VERSION, started=started, **settings)

    def add(self, *messages: Message) -> None:
        for message in messages:
            self.messages.append(message)
            self._record("message", message=message)

    def add_reply(self, reply: Reply) -> None:
        self._steps += 1
        self._usage.update(reply.usage)
        self._record(
            "step",
            step=self._steps,
            bar=reply.bar,
            usage=reply.usage,
            finish_reason=reply.finish_reason,
            seconds=round(reply.seconds, 3),
        )
        self.add(reply.message)

    def finish(self, ending: Ending, state: State | None) -> Result:
        summary: dict[str, Any] = {**vars(ending), "steps": self._steps, "usage": dict(self._usage)}
        self._record("outcome", **summary)
        return Result(**summary, messages=self.messages, state=state)

    def _record(self, kind: str, **fields: Any) -> None:
        for observer in self._observers:
            observer({"type": kind, **fields})


@contextmanager
def open_trace(path: str | os.PathLike[str] | None) -> Iterator[Callable[[Record], None] | None]:
    """Give a function that appends one record, flushed so that a killed run loses nothing."""
    if path is None:
        yield None
        return
    # A trace holds the whole conversation, so a new one is for its owner alone.
    for folder in reversed(Path(path).parents):
        folder.mkdir(mode=0o700, exist_ok=True)
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:

        def write(record: Record) -> None:
            line = json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS)
            file.write(line.encode(errors="backslashreplace") + b"\n")
            file.flush()

        if file.tell():
            _prepare_to_append(file, path)
        yield write


def _prepare_to_append(file: IO[bytes], path: str | os.PathLike[str]) -> None:
    file.seek(0)
    if FORMAT.encode() not in file.read(200):
        raise ValueError(f"{path} exists and is not a trace, so it was left as it is; choose another file")
    file.seek(-1, os.SEEK_END)
    if file.read() != b"\n":  # A full disk can leave half a line, which must not swallow the next run's first.
        file.write(b"\n")
