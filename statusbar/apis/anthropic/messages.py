"""Anthropic Messages, also on Bedrock and Vertex. The bar goes inside a message's last result, never beside it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from statusbar.apis.anthropic.stream import MessageStream
from statusbar.apis.base import Api, Json, Reply, StreamReader, names_or_none, parse_arguments
from statusbar.apis.content import (
    attach_to_content,
    carries_text,
    detach_from_content,
    edit_strings,
    entries_of,
    field_of,
    parts_of,
    result_of,
    text_of,
    with_field,
)
from statusbar.projector.tags import defuse_result, defuse_user
from statusbar.turns import Call, Item, ProviderCall, Result

_PATH = re.compile(r"/v1/messages/?$")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_OWN_BLOCKS = (*_CALLS, "tool_result", "thinking", "redacted_thinking")
_SERVER_TOOLS = ("web_search_", "web_fetch_", "code_execution_", "tool_search_tool_", "advisor_")
_NOT_BESIDE_TEXT = ("browser_state", "tool_reference", "search_result")
_TEXT_FIELDS = ("text", "title", "context", "content", "source")


def _last_result(content: Any) -> int | None:
    index = len(content) if isinstance(content, list) else 0
    while index:  # quicker than a range, and this runs for every bar of every request
        index -= 1
        if isinstance(content[index], dict) and content[index].get("type") == "tool_result":
            return index
    return None


def _takes_text(content: Any) -> bool:
    blocks = parts_of(content)
    return carries_text(content) and not (blocks and all(block.get("type") in _NOT_BESIDE_TEXT for block in blocks))


def _result(block: Json) -> Result:
    content = block.get("content")
    failed = bool(block.get("is_error")) or block.get("status") == "failed"
    failed |= isinstance(content, dict) and str(content.get("type")).endswith("_error")  # a server tool's
    return Result(str(block.get("tool_use_id") or ""), result_of(content), failed=failed or None)


def _call(block: Json) -> Call:
    kind = Call if block["type"] == "tool_use" else ProviderCall
    return kind(str(block.get("id") or ""), str(block.get("name") or ""), parse_arguments(block.get("input")))


def _read_assistant(content: Any) -> Item:
    blocks = parts_of(content)
    uses = [block for block in blocks if block.get("type") in _CALLS]
    calls = [_call(use) for use in uses]
    results = [_result(block) for block in blocks if str(block.get("type")).endswith("_tool_result")]
    callers = parts_of([use.get("caller") for use in uses if use["type"] == "tool_use"])
    direct = all(caller.get("type") == "direct" for caller in callers)
    fallback = max((at for at, block in enumerate(blocks) if block.get("type") == "fallback"), default=0)
    withdrawn = [str(block.get("id") or "") for block in blocks[:fallback] if block.get("type") == "tool_use"]
    answered = {result.call_id for result in results}
    waits = any(isinstance(call, ProviderCall) and call.id not in answered for call in calls)
    return Item("model", text_of(content), tuple(calls), tuple(results), direct, tuple(withdrawn), waits)


def _read_user(content: Any) -> Item:
    last = _last_result(content)
    if last is None:
        return Item("user", text_of(content), carries=carries_text(content))
    blocks = [block for block in parts_of(content) if block.get("type") == "tool_result"]
    results = tuple([_result(block) for block in blocks if block.get("status") != "running"])
    text = text_of(content)
    return Item("user" if text else "result", text, (), results, _takes_text(content[last].get("content")))


def _edit_blocks(value: Any, edit: Callable[[str], str]) -> Any:
    """Text may lie in a result, in a search result or a document, or in one of those inside a result."""
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, list):
        return [_edit_blocks(block, edit) for block in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "tool_result":
        edit = defuse_result
    if value.get("type") == "browser_state":  # its titles and addresses are the pages' own
        return edit_strings(value, edit)
    fields = (*_TEXT_FIELDS, "data") if value.get("type") == "text" else _TEXT_FIELDS
    return {key: _edit_blocks(item, edit) if key in fields else item for key, item in value.items()}


def _with_result_content(message: Json, index: int, content: Any) -> Json:
    blocks = message["content"].copy()
    blocks[index] = {**blocks[index], "content": content}
    return {**message, "content": blocks}


def _tool_names(tool: Any) -> list[Any]:
    """A toolset has no name, and does not list its members."""
    if str(field_of(tool, "type")).startswith("code_execution"):
        return ["code_execution", "bash_code_execution", "text_editor_code_execution"]
    return [field_of(tool, "name")]


def _connected_tools(server: Any, tools: Sequence[Any]) -> list[Any]:
    """The tools that an MCP server's toolset switches on, or in the older form those that its own entry allows."""
    for toolset in tools:
        if field_of(toolset, "type") == "mcp_toolset" and toolset.get("mcp_server_name") == field_of(server, "name"):
            others = field_of(toolset.get("default_config"), "enabled") is not False
            configs = toolset["configs"] if isinstance(toolset.get("configs"), Mapping) else {}
            switches = {name: field_of(config, "enabled") for name, config in configs.items()}
            return [name for name, on in switches.items() if on or (on is None and others)] + [None] * others
    older = field_of(server, "tool_configuration")
    allowed = field_of(older, "allowed_tools")
    return [] if field_of(older, "enabled") is False else list(allowed) if isinstance(allowed, list) else [None]


def _added_tools(messages: Sequence[Any]) -> list[Any]:
    """A system message may define a tool, or switch on one that `tools` has already."""
    notes = [message for message in messages if field_of(message, "role") == "system"]
    changes = [block.get("tool") for note in notes for block in parts_of(note.get("content"))]
    return [definition for change in changes if (definition := field_of(change, "definition"))]


class Anthropic(Api):
    name = "anthropic"

    def serves(self, path: str) -> bool:
        return bool(_PATH.search(path))

    def messages(self, request: Mapping[str, Any]) -> list[Any]:
        messages = request.get("messages")
        if not isinstance(messages, list | tuple):
            raise ValueError("an anthropic request needs a 'messages' list; for another API, pass api=")
        return messages if isinstance(messages, list) else list(messages)

    def with_messages(self, request: Mapping[str, Any], messages: list[Any]) -> Json:
        return {**request, "messages": messages}

    def parent(self, request: Mapping[str, Any]) -> str | None:
        thread = request.get("thread")
        previous = thread.get("previous_message_id") if isinstance(thread, Mapping) else None
        return previous if isinstance(previous, str) else None

    def compacts(self, request: Mapping[str, Any]) -> bool:
        return bool(request.get("compaction"))

    def read(self, message: Json) -> Item:
        role, content = message.get("role"), message.get("content")
        if role == "assistant":
            return _read_assistant(content)
        return _read_user(content) if role == "user" else Item("other")

    def defused(self, message: Json) -> Json:
        if message.get("role") != "user":
            return message
        return with_field(message, "content", _edit_blocks(message.get("content"), defuse_user))

    def attach(self, message: Json, bar: str) -> Json:
        content: Any = message.get("content")
        last = _last_result(content)
        if last is None:
            return {**message, "content": attach_to_content(content, bar)}
        return _with_result_content(message, last, attach_to_content(content[last].get("content"), bar))

    def detach(self, message: Json) -> tuple[Json, str]:
        content: Any = message.get("content")
        last = _last_result(content)
        bare, bar = detach_from_content(content if last is None else content[last].get("content"))
        if not bar:
            return message, ""
        return ({**message, "content": bare} if last is None else _with_result_content(message, last, bare)), bar

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def reply(self, request: Mapping[str, Any], body: Json) -> Reply:
        held = request.get("thread") and body.get("stop_reason") and body.get("id")
        return Reply([{"role": "assistant", "content": body.get("content") or []}], (held,) if held else ())

    def stream_reader(self) -> StreamReader:
        return MessageStream(self.read)

    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        if self.parent(request) or request.get("mcp_servers"):
            return None
        tools = [*entries_of(request, "tools"), *_added_tools(entries_of(request, "messages"))]
        return names_or_none([name for tool in tools for name in _tool_names(tool)])

    def hosted_tools(self, request: Mapping[str, Any]) -> list[str | None]:
        tools = [*entries_of(request, "tools"), *_added_tools(entries_of(request, "messages"))]
        own = [tool for tool in tools if str(field_of(tool, "type")).startswith(_SERVER_TOOLS)]
        connected = [name for server in entries_of(request, "mcp_servers") for name in _connected_tools(server, tools)]
        return [name for tool in own for name in _tool_names(tool) if name] + connected

    def recognizes(self, message: Json) -> bool:
        return any(block.get("type") in _OWN_BLOCKS for block in parts_of(message.get("content")))

    def call_places(self, message: Json) -> Iterator[tuple[str, Any]]:
        for index, block in enumerate(entries_of(message, "content")):
            if field_of(block, "type") == "tool_use":
                yield f".content[{index}]", block

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}


API = Anthropic()
