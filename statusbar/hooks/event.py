"""An agent's event, and the calls and results in it."""

import json
import os
from typing import Any, NamedTuple
from zlib import crc32

from statusbar.hooks.dialects import CLAUDE_CODE, GEMINI, Dialect, Moment

_GEMINI_ACTS_ON = ("no_space_left", "sandbox_expansion_required", "stop_execution")


class Call(NamedTuple):
    tool: str
    arguments: Any
    id: str | None  # Gemini CLI sends none
    response: Any

    @property
    def key(self) -> str:
        return self.id or f"{self.tool}:{crc32(json.dumps(self.arguments, sort_keys=True).encode())}"


class HookEvent(NamedTuple):
    dialect: Dialect
    name: str
    moment: Moment
    conversation: str
    subagent: str
    project: str
    calls: list[Call]
    fields: dict[str, Any]

    @property
    def speaker(self) -> str:
        """The agent or subagent that the event is about."""
        return f"{self.conversation} {self.subagent}"


def read_event(dialect: Dialect, fields: Any) -> HookEvent | None:
    """Return None for a kind of event that we do not handle. Raise ValueError if a required field is missing."""
    name = _text(fields, "hook_event_name")
    if (moment := dialect.events.get(name)) is None:
        return None
    # Claude Code's `cwd` follows the model's `cd`, which must not leave the limits behind.
    project = (dialect is CLAUDE_CODE and os.environ.get("CLAUDE_PROJECT_DIR")) or str(fields.get("cwd") or os.getcwd())
    listed = (
        fields.get("tool_calls") if moment == "batch" else [] if moment in ("start", "prompt", "stop") else [fields]
    )
    if not isinstance(listed, list):
        raise ValueError("it has no tool_calls")
    calls = [
        Call(_text(call, "tool_name"), call.get("tool_input") or {}, call.get("tool_use_id"), call.get("tool_response"))
        for call in listed
    ]
    subagent = str(fields.get("agent_id") or "")
    return HookEvent(dialect, name, moment, _text(fields, "session_id"), subagent, project, calls, fields)


def result_of(dialect: Dialect, response: Any) -> tuple[Any, bool | None]:
    """The result without the client's noise, and whether it failed, if the client says."""
    unmarked = None
    if dialect is GEMINI and isinstance(response, dict):
        if error := response.get("error"):
            return error.get("message") if isinstance(error, dict) else error, True
        response, unmarked = response.get("llmContent"), False
    if isinstance(response, list) and response and all(_is_text(part) for part in response):
        response = "\n".join(part["text"] for part in response)
    if not isinstance(response, str):
        return response, unmarked
    failed = dialect.agent.failed(response)
    return dialect.agent.without_noise(response), unmarked if failed is None else failed


def bare_error(dialect: Dialect, response: Any) -> str:
    """Return the message of a tool's error in Gemini CLI, which drops a hook's added text after an error.

    The caller then replaces the result, so this is empty for the errors that Gemini CLI must see and act on itself.
    """
    error = response.get("error") if dialect is GEMINI and isinstance(response, dict) else None
    if not isinstance(error, dict) or error.get("type") in _GEMINI_ACTS_ON:
        return ""
    return str(error.get("message") or "")


def _text(fields: Any, key: str) -> str:
    if not (isinstance(fields, dict) and isinstance(value := fields.get(key), str) and value):
        raise ValueError(f"it has no {key}")
    return value


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
