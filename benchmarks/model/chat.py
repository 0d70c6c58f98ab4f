"""Chat Completions messages and tool schemas for scenarios."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json
    result: str


def tool_schema(name: str, description: str, *parameters: str) -> Json:
    """A function tool whose parameters are all required strings."""
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def opening(system: str, task: str) -> list[Json]:
    return [{"role": "system", "content": system}, {"role": "user", "content": task}]


def append_step(messages: list[Json], calls: Sequence[Call]) -> None:
    """Add one scripted model turn that makes `calls`, and their results."""
    by_id = {f"call_{len(messages)}_{index}": call for index, call in enumerate(calls)}
    tool_calls = [
        {"id": id_, "type": "function", "function": {"name": call.tool, "arguments": json.dumps(call.arguments)}}
        for id_, call in by_id.items()
    ]
    messages.append({"role": "assistant", "content": None, "tool_calls": tool_calls})
    messages.extend({"role": "tool", "tool_call_id": id_, "content": call.result} for id_, call in by_id.items())
