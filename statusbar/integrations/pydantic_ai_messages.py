"""Pydantic AI's messages as a request that the bar can read, and back with their bars."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai._tool_status import DEFERRED_CALL_FINAL_ALREADY_PROCESSED
from pydantic_ai.messages import CachePoint, ModelMessage, ModelResponse, TextContent, ToolReturnPart, UserPromptPart

from statusbar.integrations.costs import FILE, billed
from statusbar.integrations.views import (
    OTHER,
    Json,
    changes,
    model_view,
    response_view,
    result_view,
    user_view,
    with_provider_calls,
)


def views_of(messages: Sequence[ModelMessage]) -> list[Json]:
    return [view for message in messages for view in _views(message)]


def unseen_in(messages: Sequence[ModelMessage]) -> list[Any]:
    """What the views leave out of a prompt."""
    unseen: list[Any] = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ToolReturnPart):
            unseen += [FILE] * len(part.files)
        elif isinstance(part, UserPromptPart) and not isinstance(part.content, str):
            unseen += [FILE for item in part.content if not isinstance(item, str | TextContent | CachePoint)]
        elif part.part_kind not in ("user-prompt", "text", "tool-call"):
            unseen.append(FILE if part.part_kind == "file" else getattr(part, "content", None))
    return unseen


def response_of(response: ModelResponse, has_budget: bool) -> Json:
    """Pydantic AI keeps usage in genai-prices' own units."""
    view = with_provider_calls(_views(response)[0], _provider_calls(response))
    if not has_budget:
        return response_view(view)
    units = {name: count for name, count in vars(response.usage).items() if name != "unmeasured_requests"}
    return response_view(view, billed(response.model_name, units, None, response.provider_details))


def _provider_calls(response: ModelResponse) -> Iterator[tuple[str, str, Any]]:
    """A hosted MCP server's call counts under its tool's name. Listing the server's tools is no call."""
    for part in response.parts:
        if part.part_kind != "builtin-tool-call":
            continue
        if not part.tool_name.startswith("mcp_server"):
            yield part.tool_call_id, part.tool_name, part.args
        elif (given := part.args_as_dict()).get("action") == "call_tool":
            yield part.tool_call_id, given.get("tool_name", ""), given.get("tool_args")


def with_bars(messages: Sequence[ModelMessage], views: list[Json], changed: list[Json]) -> list[ModelMessage]:
    """The messages, changed as the bar changed their views."""
    edits = changes(views, changed)
    sent: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            next(edits)
            sent.append(message)
            continue
        parts: list[Any] = []
        for part, (content, own_message) in zip(message.parts, edits, strict=False):
            parts.append(part if content is None else _with_content(part, content))
            if own_message:
                parts.append(UserPromptPart(own_message))
        sent.append(replace(message, parts=parts))
    return sent


def _views(message: ModelMessage) -> list[Json]:
    """One for a response, and one for each part of a request."""
    if isinstance(message, ModelResponse):
        calls = [(call.tool_call_id, call.tool_name, call.args) for call in message.tool_calls]
        waits = sum(part.part_kind == "builtin-tool-call" for part in message.parts) > len(message.native_tool_calls)
        return [{**model_view(message.text or "", calls), "provider_waits": waits}]
    return [_view(part) for part in message.parts]


def _view(part: Any) -> Json:
    if isinstance(part, UserPromptPart):
        return user_view(part.content if isinstance(part.content, str) else _as_parts(part.content))
    if not isinstance(part, ToolReturnPart):
        return OTHER
    content: Any = _as_parts(_items(part)) if part.files else part.model_response_str(wrap_if_error=False)
    if part.tool_kind:  # the framework reads a typed result again, so it must keep its shape
        content = {"typed": content}
    if part.outcome == "interrupted" or (
        part.outcome == "skipped" and content == DEFERRED_CALL_FINAL_ALREADY_PROCESSED
    ):
        return {**result_view(part.tool_call_id, part.tool_name, content), "cut_short": True}
    failed, skipped = part.outcome in ("failed", "retried"), part.outcome in ("denied", "skipped")
    return result_view(part.tool_call_id, part.tool_name, content, failed=failed, skipped=skipped)


def _items(part: UserPromptPart | ToolReturnPart) -> list[Any]:
    if isinstance(part, UserPromptPart):
        return list(part.content)
    return part.content_items(mode="str", wrap_if_error=False)


def _as_parts(items: Sequence[Any]) -> list[Json]:
    return [
        {"type": "text", "text": item if isinstance(item, str) else item.content}
        if isinstance(item, str | TextContent)
        else {"type": "media", "id": getattr(item, "identifier", "")}
        for item in items
        if not isinstance(item, CachePoint)  # callers move these, which must not move a bar
    ]


def _with_content(part: Any, content: str | list[Json]) -> Any:
    if isinstance(content, str):
        return replace(part, content=content)
    items = _items(part)
    places = [index for index, item in enumerate(items) if not isinstance(item, CachePoint)]
    for index, edited in zip(places, content, strict=False):
        if edited["type"] == "text":
            item = items[index]
            items[index] = edited["text"] if isinstance(item, str) else replace(item, content=edited["text"])
    if len(content) > len(places):
        items.insert(places[-1] + 1 if places else 0, content[-1]["text"])
    return replace(part, content=items)
