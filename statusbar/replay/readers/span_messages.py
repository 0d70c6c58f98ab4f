"""The messages in a model's span, in the form of today's GenAI conventions whichever form the span used."""

import re
from collections.abc import Iterator
from typing import Any

from statusbar.apis.base import parse_arguments
from statusbar.logs.node import Node
from statusbar.replay.readers.spans import Span

_FLAT = {"input": ("gen_ai.prompt", "llm.input_messages"), "output": ("gen_ai.completion", "llm.output_messages")}
_FLAT_KEY = re.compile(r"\.(\d{1,9})\.(?:message\.)?(?:tool_calls\.(\d{1,9})\.(?:tool_call\.)?(?:function\.)?)?(\w+)")


def parts_in(span: Span, side: str) -> Iterator[tuple[str, Node]]:
    """The role and each part of the "input" or "output" messages. A part is text, a tool_call or its response."""
    key = f"gen_ai.{side}.messages"
    given = span.attributes[key].value or span.events.get("gen_ai.client.inference.operation.details", {}).get(key)
    messages = parse_arguments(given) if given else _unflattened(span, side)
    for message in Node(messages if isinstance(messages, list) else [], key, span.attributes):
        if isinstance(message.value, dict):
            parts = message["parts"] if "parts" in message else Node(list(_parts(message)), "parts", message)
            yield from ((message["role"].text, part) for part in parts)


def _unflattened(span: Span, side: str) -> list[dict[str, Any]]:
    """Earlier conventions give each field an attribute, as in gen_ai.completion.0.tool_calls.0.name."""
    messages: dict[int, dict[str, Any]] = {}
    for key, value in span.attributes.fields.items():
        prefix = next((prefix for prefix in _FLAT[side] if key.startswith(prefix)), None)
        if prefix and (found := _FLAT_KEY.fullmatch(key, len(prefix))):
            message = messages.setdefault(int(found[1]), {})
            holder = message.setdefault("calls", {}).setdefault(found[2], {}) if found[2] else message
            holder[found[3] if found[3] != "calls" else ""] = value
    return [{**message, "tool_calls": [*message.get("calls", {}).values()]} for _, message in sorted(messages.items())]


def _parts(message: Node) -> Iterator[dict[str, Any]]:
    """The parts of a message that is in OpenAI's form."""
    content = message["content"].value
    if message["role"].value == "tool":
        yield {"type": "tool_call_response", "id": message["tool_call_id"].value, "response": content}
    elif isinstance(content, str):
        yield {"type": "text", "content": content}
    for call in message["tool_calls"]:
        yield {**(call["function"] or call).fields, "type": "tool_call", "id": call["id"].value}
