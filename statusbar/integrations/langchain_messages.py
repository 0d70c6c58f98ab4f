"""LangChain's messages as a request that the bar can read, and back with their bars."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from threading import Lock
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from statusbar.integrations.langchain_costs import usage_of
from statusbar.integrations.views import (
    OTHER,
    Json,
    changes,
    is_bar,
    model_view,
    response_view,
    result_view,
    user_view,
    with_provider_calls,
)

CUSTOM_OUTPUT = "custom_tool_call_output"
# A provider takes no text beside these.
_STRUCTURED = ("search_result", "tool_reference", "browser_state", "computer_call_output")
_PROVIDER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
_IN_VIEW = ("text", "tool_use", "tool_call", "function_call")
_NOT_READ = ("signature", "encrypted_content", "extras")
_KEPT = 64


def view_of(message: BaseMessage) -> Json:
    content = message.content
    if isinstance(message, AIMessage):
        calls = [(str(call["id"] or ""), call["name"], call["args"]) for call in message.tool_calls]
        if type(content) is str:
            return model_view(content, calls)
        view = model_view(str(message.text), calls)
        view["provider_waits"] = _provider_waits(_blocks(content))
        return {**view, "carries_bar": False} if any(map(_is_called_by_code, _blocks(content))) else view
    if not isinstance(content, str) and any(isinstance(part, str) for part in content):
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    if not isinstance(message, ToolMessage):
        return user_view(content) if isinstance(message, HumanMessage) else OTHER
    extra, blocks, custom = message.additional_kwargs, _blocks(content), _custom_output(message)
    view = result_view(
        message.tool_call_id,
        message.name or "",
        custom.get("output") if custom else content,
        failed=message.status == "error",
        skipped=extra.get("lc_source") == "hitl_interrupt_decision",
    )
    is_structured = extra.get("type") in _STRUCTURED or (blocks and all(b.get("type") in _STRUCTURED for b in blocks))
    return {**view, "carries_bar": False} if is_structured else view


def whole_view_of(message: BaseMessage) -> Json:
    """For a budget. The model's reasoning and the results of the provider's own calls are part of the prompt too."""
    view = view_of(message)
    if isinstance(message, AIMessage):
        blocks = [block for block in _blocks(message.content) if block.get("type") not in _IN_VIEW]
        view["unseen"] = [{key: block[key] for key in block if key not in _NOT_READ} for block in blocks]
    return view


def response_of(messages: Sequence[BaseMessage], has_budget: bool) -> Json:
    """The model's message is among these, with any results of its structured output."""
    message = next((one for one in messages if isinstance(one, AIMessage)), None) or AIMessage("")
    view = with_provider_calls(view_of(message), _provider_calls(message))
    return response_view(view, usage_of(message) if has_budget else None)


def _provider_calls(message: AIMessage) -> Iterator[tuple[str, str, Any]]:
    """A hosted MCP server's call counts under its tool's name. Listing the server's tools is no call."""
    blocks: list[Any] = [] if isinstance(message.content, str) else message.content_blocks
    for block in blocks:
        if block["type"] == "server_tool_call" and block["name"] != "mcp_list_tools":
            yield block.get("id", ""), block.get("extras", {}).get("tool_name") or block["name"], block.get("args")


def _blocks(content: Any) -> list[Json]:
    """A provider's own blocks, whether or not LangChain has wrapped them."""
    parts = [] if isinstance(content, str) else [part for part in content if isinstance(part, dict)]
    return [part.get("value", {}) if part.get("type") == "non_standard" else part for part in parts]


def _is_called_by_code(block: Json) -> bool:
    """Such a call's result goes to the model's own program, which may parse it."""
    caller = block.get("caller") or (block.get("extras") or {}).get("caller")
    return isinstance(caller, dict) and caller.get("type") != "direct"


def _provider_waits(blocks: list[Json]) -> bool:
    """Whether a call that the provider runs has no result yet, in Anthropic's blocks or in LangChain's own."""
    answered = {block.get("tool_use_id") or block.get("tool_call_id") for block in blocks}
    return any(block.get("type") in _PROVIDER_CALLS and block.get("id") not in answered for block in blocks)


def _custom_output(message: BaseMessage) -> Json | None:
    """Where a result has this block, nothing else of it is sent."""
    return next((block for block in _blocks(message.content) if block.get("type") == CUSTOM_OUTPUT), None)


def _with_content(message: BaseMessage, content: Any) -> BaseMessage:
    custom = _custom_output(message)
    return message.model_copy(update={"content": [{**custom, "output": content}] if custom else content})


class Translation:
    """One request's messages. What the last request had too is not converted or copied again."""

    def __init__(self, messages: list[Any], last: "Translation | None", view: Callable[[Any], Json]) -> None:
        known = len(last._fields) if last else 0
        if last and not last._is_start_of(messages):
            last, known = None, 0
        self._messages, self._last = messages, last
        self._fields: list[Json] = (last._fields if last else []) + [vars(new).copy() for new in messages[known:]]
        self.views: list[Json] = (last.views if last else []) + list(map(view, messages[known:]))
        self._sent: list[Json] = []
        self._outgoing: list[Any] = []

    def _is_start_of(self, messages: list[Any]) -> bool:
        """By value, so that a message edited in place is noticed."""
        try:
            return [message.__dict__ for message in messages[: len(self._fields)]] == self._fields
        except Exception:  # a result's artifact may be any object, and an array cannot say whether it equals another
            return False

    def with_bars(self, sent: list[Json]) -> list[Any]:
        """The messages, changed as the bar changed their views."""
        last, self._last = self._last, None
        start, outgoing, new = 0, [], sent
        if last and len(last.views) < len(self.views):
            done = len(last._sent)
            if sent[:done] == last._sent and not is_bar(sent[done]):
                start, outgoing, new = len(last.views), last._outgoing.copy(), sent[done:]
        edits = changes(self.views[start:], new)
        for message, (content, own_message) in zip(self._messages[start:], edits, strict=True):
            outgoing.append(message if content is None else _with_content(message, content))
            if own_message:
                outgoing.append(HumanMessage(own_message))
        self._sent, self._outgoing = sent, outgoing
        return outgoing.copy()


def _key(messages: list[Any]) -> str | None:
    return next((message.id for message in messages if message.id), None)


class Translations:
    """The latest of a few histories, by their first message's id. They only save time, and are checked by value."""

    def __init__(self, has_budget: bool) -> None:
        self._view = whole_view_of if has_budget else view_of
        self._kept: OrderedDict[str | None, Translation] = OrderedDict()
        self._lock = Lock()

    def drop(self, messages: list[Any]) -> None:
        with self._lock:
            self._kept.pop(_key(messages), None)

    def of(self, messages: list[Any]) -> Translation:
        key = _key(messages)
        with self._lock:
            last = self._kept.pop(key, None)
        translation = Translation(messages, last if last and last._outgoing else None, self._view)
        with self._lock:
            self._kept[key] = translation
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return translation
