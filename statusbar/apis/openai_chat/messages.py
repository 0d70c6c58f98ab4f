"""OpenAI Chat Completions, and the servers that copy it."""

from collections.abc import Iterator, Mapping
from typing import Any

from statusbar.apis import APIS, api_named
from statusbar.apis.base import Api, Json, Reply, StreamReader, names_or_none, parse_arguments
from statusbar.apis.content import (
    attach_to_content,
    carries_text,
    detach_from_content,
    edit_content,
    entries_of,
    field_of,
    result_of,
    text_of,
)
from statusbar.apis.openai_chat.stream import ChatStream
from statusbar.projector.tags import defuse_result, defuse_user
from statusbar.turns import Call, Item, ProviderCall, Raised, Result

_OUTSIDE_ROLES = ("user", "tool", "function")


def _calls(message: Json) -> tuple[Call, ...]:
    entries = message.get("tool_calls")
    if not entries or not isinstance(entries, list):
        entries = [{"function": message["function_call"]}] if message.get("function_call") else []
    calls = []
    for entry in entries:
        if not isinstance(entry, dict):
            continue
        call_id = str(entry.get("id") or "")
        if isinstance(function := entry.get("function"), dict):
            kind = ProviderCall if entry.get("provider_runs") is True else Call  # only an adapter can say so
            calls.append(kind(call_id, str(function.get("name") or ""), parse_arguments(function.get("arguments"))))
        elif isinstance(custom := entry.get("custom"), dict):
            calls.append(Call(call_id, str(custom.get("name") or ""), {"input": custom.get("input")}))
    return tuple(calls)


class OpenAIChat(Api):
    name = "openai_chat"

    def serves(self, path: str) -> bool:
        return path.rstrip("/").endswith("/chat/completions")

    def messages(self, request: Mapping[str, Any]) -> list[Any]:
        messages = request.get("messages")
        if not isinstance(messages, list | tuple):
            raise ValueError("an openai_chat request needs a 'messages' list; for another API, pass api=")
        return messages if isinstance(messages, list) else list(messages)

    def with_messages(self, request: Mapping[str, Any], messages: list[Any]) -> Json:
        return {**request, "messages": messages}

    def compacts(self, request: Mapping[str, Any]) -> bool:
        """Only an adapter says so: the API itself cannot."""
        return request.get("compaction") is True

    def read(self, message: Json) -> Item:
        """The API has none of the flags that are read here. An adapter adds them from what its framework knows."""
        role, content = message.get("role"), message.get("content")
        if role == "assistant":
            carries, waits = message.get("carries_bar") is not False, message.get("provider_waits") is True
            return Item("model", text_of(content) if content else "", _calls(message), carries=carries, waits=waits)
        if role == "user":
            return Item("user", text_of(content), carries=carries_text(content))
        if role in ("tool", "function"):
            call_id, tool = str(message.get("tool_call_id") or ""), str(message.get("name") or "")
            failed = False if message.get("succeeded") is True else message.get("failed") is True or None
            skipped = message.get("skipped") is True
            value, carries = (content, True) if type(content) is str else (result_of(content), carries_text(content))
            if message.get("cut_short") is True and isinstance(value, str):
                value, failed = Raised(value), True
            result = Result(call_id, value, tool, failed, skipped)
            return Item("result", "", (), (result,), carries and message.get("carries_bar") is not False)
        return Item("other")

    def defused(self, message: Json) -> Json:
        role, content = message.get("role"), message.get("content")
        if role not in _OUTSIDE_ROLES:
            return message
        edit = defuse_user if role == "user" else defuse_result
        edited = edit(content) if type(content) is str else edit_content(content, edit)
        return message if edited == content else {**message, "content": edited}

    def attach(self, message: Json, bar: str) -> Json:
        attached = message.copy()
        content = message.get("content")
        attached["content"] = (
            f"{content}\n\n{bar}" if content and type(content) is str else attach_to_content(content, bar)
        )
        return attached

    def detach(self, message: Json) -> tuple[Json, str]:
        content, bar = detach_from_content(message.get("content"))
        return ({**message, "content": content}, bar) if bar else (message, "")

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def reply(self, request: Mapping[str, Any], body: Json) -> Reply:
        choices = body.get("choices") or [{}]
        return Reply([{**(choices[0].get("message") or {}), "role": "assistant"}])

    def stream_reader(self) -> StreamReader:
        return ChatStream(self.read)

    def with_usage(self, request: Json) -> Json:
        """The stream then ends in one more chunk, whose `choices` is empty."""
        options = request.get("stream_options") or {}
        if not request.get("stream") or options.get("include_usage"):
            return request
        return {**request, "stream_options": {**options, "include_usage": True}}

    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        if not (request.get("tools") or request.get("functions")):
            return []
        tools = [field_of(tool, "function") or field_of(tool, "custom") for tool in entries_of(request, "tools")]
        return names_or_none([field_of(tool, "name") for tool in (*tools, *entries_of(request, "functions"))])

    def hosted_tools(self, request: Mapping[str, Any]) -> list[str | None]:
        """A gateway such as LiteLLM passes on the other APIs' tools as they are."""
        search: list[str | None] = ["web_search"] * (request.get("web_search_options") is not None)
        foreign = {"tools": [tool for tool in entries_of(request, "tools") if field_of(tool, "type") != "function"]}
        others = [api_named(name) for name in APIS if name != self.name] if foreign["tools"] else []
        return search + [name for api in others for name in api.hosted_tools(foreign)]

    def recognizes(self, message: Json) -> bool:
        has_calls = bool(message.get("tool_calls") or message.get("function_call"))
        return "parts" not in message and (has_calls or message.get("role") in ("tool", "function"))

    def call_places(self, message: Json) -> Iterator[tuple[str, Any]]:
        for index, entry in enumerate(entries_of(message, "tool_calls")):
            if not isinstance(entry, dict):
                yield f".tool_calls[{index}]", entry
            elif entry.get("type") in (None, "function", "custom", "tool_call"):
                key = "custom" if entry.get("custom") else "function"
                yield f".tool_calls[{index}].{key}", entry.get(key)

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


API = OpenAIChat()
