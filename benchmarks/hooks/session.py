"""A coding agent's session under the six rules that the installer offers, as the events that its hooks are sent."""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.hooks.transcript import Transcript
from statusbar.hooks.dialects import CLAUDE_CODE, CODEX, GEMINI, Dialect
from statusbar.hooks.starter import STARTER

# The limits on pushes and dollars are raised, so that a long session stays inside them.
CONFIG = re.sub(r"(?m)^(limit = 2|usd = 5)$", r"\g<1>0000", re.sub(r"(?m)^# ", "", STARTER))
# One round of work, which keeps every rule. Each kind has its command, its output and its exit code.
ROUND = ("edit", "failing tests", "edit", "passing tests", "commit", "push")
_COMMANDS = {
    "failing tests": ("pytest -q", "FAILED tests/test_a.py::test_{0} - assert 1 == 2\n1 failed, 40 passed in 2.1s", 1),
    "passing tests": ("pytest -q", "41 passed in 2.0s", 0),
    "commit": ("git commit -am 'Change {0}'", "[main 1a2b3c4] Change {0}", 0),
    "push": ("git push origin branch-{0}", "pushed branch-{0}\n" * 20, 0),
}


class Sent(NamedTuple):
    name: str
    event: bytes


class Session:
    """Each turn of the model adds a request and `padding` bytes to the transcript, just before its first event."""

    def __init__(self, dialect: Dialect, project: Path, padding: int) -> None:
        self.dialect, self.project, self.id = dialect, project, "one"
        self.transcript, self._padding = Transcript(dialect.agent.name, project / "logs"), "x" * padding

    def moment(self, moment: str, **fields: Any) -> Sent:
        name = next(name for name, each in self.dialect.events.items() if each == moment)
        where = {"session_id": self.id, "cwd": str(self.project), "transcript_path": str(self.transcript.path)}
        fields["timestamp"] = time.time()  # it is all that tells two equal calls of Gemini CLI apart
        return Sent(name, json.dumps({"hook_event_name": name, **where, **fields}).encode())

    def ask_the_model(self) -> None:
        self.transcript.request(60_000, 300, 58_000, result=self._padding)

    def call(self, kind: str, number: int) -> Iterator[Sent]:
        self.ask_the_model()
        call, text, code = self._edit(number) if kind == "edit" else self._command(kind, number)
        if self.dialect is not GEMINI:
            call["tool_use_id"] = f"toolu_{number:024}"
        yield self.moment("before", **call)
        self.transcript.exited(f"toolu_{number:024}", code)
        if self.dialect is CLAUDE_CODE:
            yield self.moment("failure" if code else "success", **call)
            yield self.moment("batch", tool_calls=[call | {"tool_response": "Exit code 1\n" * code + text}])
        elif self.dialect is GEMINI:
            ending = "" if kind == "edit" else "\nExit Code: 1" * code + "\nProcess Group PGID: 7"
            yield self.moment("after", **call, tool_response={"llmContent": f"Output: {text}{ending}"})
        else:
            yield self.moment("after", **call, tool_response=text)

    def _command(self, kind: str, number: int) -> tuple[dict[str, Any], str, int]:
        line, text, code = _COMMANDS[kind]
        return (
            {"tool_name": self.dialect.shell, "tool_input": {"command": line.format(number)}},
            text.format(number),
            code,
        )

    def _edit(self, number: int) -> tuple[dict[str, Any], str, int]:
        file = f"{self.project}/src/part_{number // 12}.py"
        tool = "replace" if self.dialect is GEMINI else "Edit"
        arguments = {"file_path": file, "old_string": f"a = {number}", "new_string": "a = 0"}
        if self.dialect is CODEX:
            patch = f"*** Begin Patch\n*** Update File: {file}\n@@\n-a = {number}\n+a = 0\n*** End Patch"
            tool, arguments = "apply_patch", {"command": patch}
        return {"tool_name": tool, "tool_input": arguments}, f"Updated {file}", 0
