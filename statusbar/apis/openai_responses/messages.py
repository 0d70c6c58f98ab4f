"""OpenAI Responses. Each input item is one message."""

from collections.abc import Iterator, Mapping
from typing import Any

from statusbar.apis.base import Api, Json, Reply, StreamReader, names_or_none, parse_arguments
from statusbar.apis.content import (
    attach_to_content,
    carries_text,
    detach_from_content,
    edit_content,
    edit_strings,
    entries_of,
    field_of,
    parts_of,
    result_of,
    text_of,
    with_field,
)
from statusbar.apis.openai_responses.stream import ResponsesStream
from statusbar.projector.tags import defuse_result, defuse_user
from statusbar.turns import Call, Item, ProviderCall, Result

_TEXT = "input_text"
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "apply_patch_call_output")
_STRUCTURED_TOOLS = ("computer", "shell", "local_shell", "video_metadata", "video_read")
_STRUCTURED_OUTPUTS = (*(f"{tool}_call_output" for tool in _STRUCTURED_TOOLS), "tool_search_output")
_ANSWERED_BY_AN_ITEM = ("function", "custom_tool", "apply_patch", "tool_search", *_STRUCTURED_TOOLS)
_ANSWERED_CALLS = tuple(f"{tool}_call" for tool in _ANSWERED_BY_AN_ITEM)
_HOSTED_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_ARGUMENT_FIELDS = ("input", "actions", "queries", "code", "revised_prompt")
_VIDEO_FIELDS = ("video_id", "file_id", "start_seconds", "end_seconds")
_OTHER_ITEMS = ("message", "reasoning", "item_reference", "compaction")
_UNFINISHED = ("queued", "in_progress")


def _kind(item: Json) -> str:
    kind = item.get("type")
    return kind if isinstance(kind, str) else "message"


def _call_id(item: Json) -> str:
    return str(item.get("call_id") or item.get("id") or "")


def _for_a_program(item: Json) -> bool:
    caller = item.get("caller")
    return isinstance(caller, dict) and caller.get("type") == "program"


def _arguments(item: Json) -> Any:
    if "arguments" in item:
        return parse_arguments(item["arguments"])
    fields = _VIDEO_FIELDS if _kind(item).startswith("video_") else _ARGUMENT_FIELDS
    return item.get("action") or item.get("operation") or {key: item[key] for key in fields if item.get(key)}


def is_agents_call(item: Json) -> bool:
    """Whether the item is a call that the agent runs. A shell, a tool search or a video read may be the provider's."""
    hosted = str(field_of(item.get("environment"), "type")).startswith("container")
    return _kind(item) in _ANSWERED_CALLS and item.get("execution") != "server" and not hosted


def _read_call(item: Json, tool_type: str) -> Item:
    kind = Call if is_agents_call(item) else ProviderCall
    call = kind(_call_id(item), str(item.get("name") or tool_type), _arguments(item))
    if tool_type in _ANSWERED_BY_AN_ITEM:
        return Item("model", calls=(call,), carries=not _for_a_program(item))
    # A hosted tool's call holds its own outcome. Where that is hidden, the id keeps two calls from looking alike.
    failed = item.get("status") == "failed" or bool(item.get("error"))
    value = item.get("error") or item.get("output") or ("failed" if failed else call.id)
    return Item("model", calls=(call,), results=(Result(call.id, value, failed=failed or None),))


def _read_output(item: Json, kind: str) -> Item:
    output = item.get("output", item.get("tools"))
    is_text = kind in _TEXT_OUTPUTS and carries_text(output)
    # Only a function's output may lack the call's id, and then its own `id` is no substitute.
    call_id = str(item.get("call_id") or "") if kind == "function_call_output" else _call_id(item)
    failed = item.get("status") == "failed" or (kind == "shell_call_output" and _a_command_failed(output))
    failed |= item.get("failed") is True  # this and "skipped" are an adapter's, not the API's
    value, skipped = result_of(output) if is_text else output, item.get("skipped") is True
    result = Result(call_id, value, str(item.get("name") or ""), failed or None, skipped)
    role: Any = "model" if item.get("execution") == "server" else "result"
    return Item(role, results=(result,), carries=role == "model" or (is_text and not _for_a_program(item)))


def _a_command_failed(output: Any) -> bool:
    outcomes = parts_of([command.get("outcome") for command in parts_of(output)])
    return any(outcome.get("type") == "timeout" or outcome.get("exit_code") for outcome in outcomes)


def _text_field(item: Json) -> str | None:
    kind = _kind(item)
    if kind in _TEXT_OUTPUTS:
        return "output"
    return "content" if kind == "message" and item.get("role") == "user" else None


def _conversation_id(request: Mapping[str, Any]) -> str | None:
    conversation = request.get("conversation")
    found = conversation.get("id") if isinstance(conversation, Mapping) else conversation
    return found if found and isinstance(found, str) else None


def _tool_names(tool: Any) -> list[Any]:
    kind = field_of(tool, "type")
    if not isinstance(kind, str) or (kind == "tool_search" and tool.get("execution") == "client"):
        return [None]
    if kind in ("function", "custom"):
        return [tool.get("name")]
    if kind == "namespace":
        return [field_of(member, "name") for member in entries_of(tool, "tools")]
    if kind == "mcp":
        return list(entries_of(tool, "allowed_tools") or field_of(tool.get("allowed_tools"), "tool_names") or [None])
    if kind == "video_read":
        return [kind, "video_metadata"]
    # A call's type has no version: web_search_preview makes a web_search_call.
    return [next((name for name in ("web_search", "computer") if kind.startswith(name)), kind)]


def _is_hosted(tool: Any) -> bool:
    kind = field_of(tool, "type")
    if kind == "shell":
        return str(field_of(tool.get("environment"), "type")).startswith("container")
    if kind == "tool_search":
        return bool(tool.get("execution") != "client")
    return str(kind).startswith(_HOSTED_TOOLS)


def _tools(request: Mapping[str, Any]) -> list[Any]:
    added = [item for item in entries_of(request, "input") if field_of(item, "type") == "additional_tools"]
    return [tool for holder in (request, *added) for tool in entries_of(holder, "tools")]


def is_item(message: Json) -> bool:
    """Whether it is one of this API's items that have no role."""
    kind = message.get("type")
    return "role" not in message and (kind in _OTHER_ITEMS or str(kind).endswith(("_call", "_call_output")))


class OpenAIResponses(Api):
    name = "openai_responses"
    history_key = "input"

    def serves(self, path: str) -> bool:
        return path.rstrip("/").endswith("/responses")

    def messages(self, request: Mapping[str, Any]) -> list[Any]:
        items = request.get("input")
        if isinstance(items, str):
            return [self.user_message(items)]
        if isinstance(items, list | tuple):
            return items if isinstance(items, list) else list(items)
        if items is None and "messages" not in request and "contents" not in request:
            return []  # a stored prompt, or the provider's history, is all there is
        raise ValueError("an openai_responses request needs an 'input' string or list; for another API, pass api=")

    def with_messages(self, request: Mapping[str, Any], messages: list[Any]) -> Json:
        if isinstance(request.get("input"), str) and len(messages) == 1:
            return {**request, "input": messages[0]["content"]}
        return {**request, "input": messages} if messages or request.get("input") else dict(request)

    def parent(self, request: Mapping[str, Any]) -> str | None:
        previous = request.get("previous_response_id")
        return previous if previous and isinstance(previous, str) else _conversation_id(request)

    def compacts(self, request: Mapping[str, Any]) -> bool:
        return any(
            type(item) is dict and item.get("type") == "compaction_trigger" for item in self.messages(request)[-1:]
        )

    def read(self, message: Json) -> Item:
        kind = _kind(message)
        if kind == "message":
            role, content = message.get("role"), message.get("content")
            if role == "user":
                return Item("user", text_of(content), carries=carries_text(content))
            return Item("model", text_of(content)) if role == "assistant" else Item("other")
        if kind in _TEXT_OUTPUTS or kind in _STRUCTURED_OUTPUTS:
            return _read_output(message, kind)
        if kind.endswith("_call"):
            return _read_call(message, kind.removesuffix("_call"))
        if kind == "mcp_approval_request":
            return Item("model")
        return Item("result", carries=False) if kind == "mcp_approval_response" else Item("other")

    def defused(self, message: Json) -> Json:
        if field := _text_field(message):
            edit = defuse_result if field == "output" else defuse_user
            return with_field(message, field, edit_content(message.get(field), edit))
        if _kind(message) in ("shell_call_output", "local_shell_call_output"):
            return with_field(message, "output", edit_strings(message.get("output"), defuse_result))
        return message

    def attach(self, message: Json, bar: str) -> Json:
        field = "content" if message.get("role") == "user" else "output"
        return {**message, field: attach_to_content(message.get(field), bar, _TEXT)}

    def detach(self, message: Json) -> tuple[Json, str]:
        if field := _text_field(message):
            content, bar = detach_from_content(message.get(field), _TEXT)
            if bar:
                return {**message, field: content}, bar
        return message, ""

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def reply(self, request: Mapping[str, Any], body: Json) -> Reply:
        output = parts_of(body.get("output"))
        stored = body.get("id") if request.get("store") is not False else None
        if body.get("status") in _UNFINISHED:
            # A caller may leave a stream once it has its call, and still continue from this id.
            return Reply(output, (stored,) if stored and output else (), body.get("id") or "")
        conversation = _conversation_id(request) if body.get("status") != "failed" else None
        return Reply(output, tuple(filter(None, (stored, conversation))))

    def stream_reader(self) -> StreamReader:
        return ResponsesStream(self.read)

    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        if request.get("prompt") or (request.get("tools") is None and self.parent(request)):
            return None
        return names_or_none([name for tool in _tools(request) for name in _tool_names(tool)])

    def hosted_tools(self, request: Mapping[str, Any]) -> list[str | None]:
        return [name for tool in _tools(request) if _is_hosted(tool) for name in _tool_names(tool)]

    def recognizes(self, message: Json) -> bool:
        parts = parts_of(message.get("content"))
        return is_item(message) or any(part.get("type") in (_TEXT, "output_text") for part in parts)

    def call_places(self, message: Json) -> Iterator[tuple[str, Any]]:
        if message.get("type") in ("function_call", "custom_tool_call"):
            yield "", message

    def needs_role(self, message: Json) -> bool:
        return message.get("type") == "message"

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}


API = OpenAIResponses()
