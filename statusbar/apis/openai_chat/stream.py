"""Adding up a stream."""

from typing import Any

from statusbar.apis.base import Json, StreamReader, parse_arguments


class ChatStream(StreamReader):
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
