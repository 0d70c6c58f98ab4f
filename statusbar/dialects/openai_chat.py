"""OpenAI Chat Completions, and the servers that copy it."""

from collections.abc import Callable, Mapping
from typing import Any

from statusbar.dialects.base import Dialect, Json, Reply, StreamReader, TokenUsage, parse_arguments
from statusbar.dialects.content import (
    attach_to_content,
    carries_text,
    detach_from_content,
    edit_content,
    result_of,
    text_of,
)
from statusbar.tracker.events import Call, Item, Result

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
            calls.append(Call(call_id, str(function.get("name") or ""), parse_arguments(function.get("arguments"))))
        elif isinstance(custom := entry.get("custom"), dict):
            calls.append(Call(call_id, str(custom.get("name") or ""), {"input": custom.get("input")}))
    return tuple(calls)


class OpenAIChat(Dialect):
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

    def read(self, message: Json) -> Item:
        role, content = message.get("role"), message.get("content")
        if role == "assistant":
            return Item("model", text_of(content), _calls(message))
        if role == "user":
            return Item("user", text_of(content), carries=carries_text(content))
        if role in ("tool", "function"):
            result = Result(str(message.get("tool_call_id") or ""), result_of(content), str(message.get("name") or ""))
            return Item("result", "", (), (result,), carries_text(content))
        return Item("other")

    def edit_text(self, message: Json, edit: Callable[[str], str]) -> Json:
        if message.get("role") not in _OUTSIDE_ROLES:
            return message
        content = message.get("content")
        edited = edit_content(content, edit)
        return message if edited is content else {**message, "content": edited}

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
        return _ChatStream()

    def usage(self, body: Json) -> TokenUsage:
        usage = body.get("usage") or {}
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        return TokenUsage(usage.get("prompt_tokens") or 0, cached or 0, usage.get("completion_tokens") or 0, reasoning)

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


class _ChatStream(StreamReader):
    """Follows the first choice."""

    def __init__(self) -> None:
        self._text: dict[str, list[str]] = {}  # content, refusal, and each server's name for reasoning
        self._lists: dict[str, list[Any]] = {}  # such as signed reasoning, which a server wants back
        self._calls: list[tuple[Json, list[str]]] = []
        self._latest_at: dict[Any, tuple[Json, list[str]]] = {}
        self._finish_reason: str | None = None
        self._envelope: Json = {}

    def feed(self, event: Json) -> bool:
        self._envelope.update((key, event[key]) for key in ("id", "model", "created", "usage") if event.get(key))
        call_is_whole = False
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            for key, value in delta.items():
                if key != "role" and isinstance(value, str):
                    self._text.setdefault(key, []).append(value)
                elif key != "tool_calls" and value and isinstance(value, list):
                    self._lists.setdefault(key, []).extend(value)
            for fragment in delta.get("tool_calls") or ():
                call_is_whole |= self._add_fragment(fragment)
            if delta.get("function_call"):
                self._add_fragment({"function": delta["function_call"]})
            if choice.get("finish_reason"):
                self._finish_reason = choice["finish_reason"]
                return True
        return call_is_whole

    def _add_fragment(self, fragment: Json) -> bool:
        """True if it closes the call's arguments: a caller may run the call without reading on."""
        kind, field = ("custom", "input") if fragment.get("custom") else ("function", "arguments")
        part = fragment.get(kind) or {}
        index = fragment.get("index")
        current = self._latest_at.get(index)
        if current is None or self._starts_another(*current, fragment.get("id"), part.get("name")):
            current = self._latest_at[index] = ({"id": "", "type": kind, kind: {"name": ""}}, [])
            self._calls.append(current)
        call, pieces = current
        call.update((key, value) for key, value in fragment.items() if value and key not in ("index", "type", kind))
        if part.get("name"):
            call[call["type"]]["name"] = part["name"]
        if part.get(field):
            pieces.append(part[field])
            return pieces[-1].rstrip().endswith("}") and isinstance(parse_arguments("".join(pieces)), dict)
        return False

    @staticmethod
    def _starts_another(call: Json, pieces: list[str], call_id: str | None, name: str | None) -> bool:
        """Some servers give every call the same index, with or without ids."""
        if call_id and call["id"]:
            return bool(call_id != call["id"])
        return bool(name and pieces) and isinstance(parse_arguments("".join(pieces)), dict)

    def body(self) -> Json:
        message: Json = {"role": "assistant", "content": None}
        message.update((key, "".join(pieces)) for key, pieces in self._text.items())
        message.update((key, entries.copy()) for key, entries in self._lists.items())
        for call, pieces in self._calls:
            kind = call["type"]
            whole = {**call[kind], "input" if kind == "custom" else "arguments": "".join(pieces)}
            message.setdefault("tool_calls", []).append({**call, kind: whole})
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return {**self._envelope, "object": "chat.completion", "choices": [choice]}


DIALECT = OpenAIChat()
