"""What Codex writes in its transcript and leaves out of its events: exit codes, and patches that failed."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_READ = (64_000, 4_000_000)  # bytes from the end; an entry holds the command's output, which may be long
_PAUSES = (0.02, 0.05, 0.2, 0)  # seconds; another thread of Codex writes the file
PATCH_FAILED = "apply_patch verification failed"


def exit_code(transcript: object, call_id: str | None) -> int | None:
    """None if the transcript does not say, as when Codex keeps none."""
    if not (call_id and isinstance(transcript, str) and os.path.isfile(transcript)):
        return None
    for pause in _PAUSES:
        for entry in _latest(transcript, call_id):
            item = entry.get("item", entry)
            is_its_own = isinstance(item, dict) and call_id in (item.get("id"), item.get("call_id"))
            if is_its_own and type(code := item.get("exit_code")) is int:
                return code
        time.sleep(pause)
    return None


def has_failed_patch(transcript: object) -> bool:
    """Whether the latest result in the transcript says that a patch did not apply."""
    entries = _latest(transcript, "_call_output") if isinstance(transcript, str) else ()
    result = next((entry for entry in entries if str(entry.get("type")).endswith("_call_output")), {})
    return PATCH_FAILED in str(result.get("output"))


def _latest(path: str, word: str) -> Iterator[dict[str, Any]]:
    """The payloads of the last lines that hold this word, the latest first."""
    for most in _READ:
        try:
            with open(path, "rb") as file:
                file.seek(start := max(file.seek(0, os.SEEK_END) - most, 0))
                end = file.read()
        except OSError:
            return
        for line in reversed(end.split(b"\n")) if word.encode() in end else ():
            with suppress(ValueError, TypeError, KeyError, RecursionError):  # the first and the last may be cut
                if word.encode() in line and isinstance(payload := json.loads(line)["payload"], dict):
                    yield payload
        if not start:
            return
