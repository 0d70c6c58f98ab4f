"""The calls that a coding agent's log says it did not run, because a person or a permission rule declined them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

# The result of a command that ran starts with Codex's own heading, so no command's output can pass for this.
_CODEX_SAYS = (
    r"(?:exec command |patch )?rejected by user\Z"
    r"|exec_command failed(?s:.*)Rejected\(\\*\"(?:exec command )?rejected by user\\*\"\)[\"\s}]*\Z"
)
_GEMINI_SAYS = "[Operation Cancelled] Reason: User denied execution."
# For each agent: a line holds one of these if it may have such a report.
MARKS = {
    "claude-code": (b'"toolDenialKind"',),
    "codex": (b'"declined"', b"rejected by user"),
    "gemini": (b"User denied execution",),
}


class Report(NamedTuple):
    id: str  # of the call
    tool: str = ""  # with its arguments, where the agent's events give no id
    arguments: Any = None


def declined_in(agent: str, entry: Any) -> Iterator[Report]:
    """An entry of any other shape reports nothing."""
    with suppress(TypeError, LookupError, AttributeError):
        yield from {"claude-code": _in_claude_code, "codex": _in_codex, "gemini": _in_gemini}[agent](entry)


def _in_claude_code(entry: Any) -> Iterator[Report]:
    is_rejected = (entry.get("permissionDecision") or {}).get("decision") == "reject"
    if is_rejected or entry.get("toolDenialBeforeRun") or entry.get("toolCallEnded") == "stopped_before_run":
        yield from (Report(part["tool_use_id"]) for part in entry["message"]["content"] if "tool_use_id" in part)


def _in_codex(entry: Any) -> Iterator[Report]:
    payload = entry["payload"]
    item = payload.get("item") or payload
    if item.get("status") == "declined":
        yield Report(item.get("call_id") or item["id"])
    elif payload["type"].endswith("_call_output") and re.match(_CODEX_SAYS, payload["output"]):
        yield Report(payload["call_id"])


def _in_gemini(entry: Any) -> Iterator[Report]:
    for call in entry["toolCalls"]:
        if call["status"] == "cancelled" and call["result"][0]["functionResponse"]["response"]["error"] == _GEMINI_SAYS:
            yield Report(call["id"], call["name"], call["args"])
