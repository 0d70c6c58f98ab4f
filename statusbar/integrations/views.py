"""Views: a framework's own messages, written as a Chat Completions request that the core can read.

An adapter copies back only the text that the core has changed, so everything else in a message survives.
"""

from collections.abc import Iterable, Iterator
from typing import Any

Json = dict[str, Any]

# Every view has this field. A message that comes back without it was added by the core, to hold a bar.
_OURS = "view"

OTHER: Json = {"role": "other", _OURS: True}


def user_view(content: Any) -> Json:
    return {"role": "user", "content": content, _OURS: True}


def model_view(text: str, calls: Iterable[Iterable[Any]]) -> Json:
    """Each call is (id, tool, arguments)."""
    tool_calls = [{"id": id, "function": {"name": tool, "arguments": arguments}} for id, tool, arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": tool_calls, _OURS: True}


def with_provider_calls(view: Json, calls: Iterable[Iterable[Any]]) -> Json:
    """A reply's view, with the calls that the provider ran. They count from the reply, so a history needs none."""
    ran = [{**call, "provider_runs": True} for call in model_view("", calls)["tool_calls"]]
    return {**view, "tool_calls": [*ran, *view["tool_calls"]]} if ran else view


def result_view(call_id: str, tool: str, content: Any, *, failed: bool = False, skipped: bool = False) -> Json:
    """Content that is neither a string nor a list of parts carries no bar."""
    flags = {"failed": failed, "skipped": skipped, _OURS: True}
    return {"role": "tool", "tool_call_id": call_id, "name": tool, "content": content, **flags}


def request_view(views: list[Json], tools: Iterable[str] = ()) -> Json:
    """With the names of all the tools on offer, a misspelt quota is reported and hints can name a tool."""
    return {"messages": views, "tools": [{"function": {"name": tool}} for tool in tools]}


def response_view(view: Json, usage: Json | None = None) -> Json:
    """`usage` has the fields that tell a budget what the reply cost."""
    return {"choices": [{"message": view}], **(usage or {})}


def changes(views: Iterable[Json], sent: list[Json]) -> Iterator[tuple[Any, str]]:
    """For each view: its new content or None, and the bar that follows it as a message of its own or ""."""
    position = 0
    for view in views:
        outgoing, position = sent[position], position + 1
        content = None if outgoing is view or outgoing.get("content") == view.get("content") else outgoing["content"]
        if position < len(sent) and is_bar(sent[position]):
            yield content, sent[position]["content"]
            position += 1
        else:
            yield content, ""


def is_bar(message: Json) -> bool:
    return _OURS not in message
