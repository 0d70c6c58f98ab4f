"""A framework's own message objects, seen as small dicts. Only the changed text goes back, so all else survives."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from statusbar.apis.base import Json, Reply, names_or_none
from statusbar.apis.content import carries_text, result_of, text_of
from statusbar.apis.openai_chat.messages import OpenAIChat
from statusbar.history.turns import Call, Item, Result

OTHER: Json = {"role": "other"}


def user_view(content: Any) -> Json:
    return {"role": "user", "content": content}


def model_view(text: str, calls: list[list[Any]]) -> Json:
    """Each call is [id, tool, arguments]."""
    return {"role": "assistant", "content": text, "calls": calls}


def result_view(call_id: str, tool: str, content: Any, *, failed: bool, skipped: bool) -> Json:
    """Content that is neither a string nor a list of parts carries no bar."""
    return {"role": "tool", "id": call_id, "name": tool, "content": content, "failed": failed, "skipped": skipped}


def changes(views: Iterable[Json], sent: list[Json]) -> Iterator[tuple[Any, str]]:
    """For each view: its new content or None, and the bar that follows it as a message of its own or ""."""
    position = 0
    for view in views:
        outgoing, position = sent[position], position + 1
        content = None if outgoing is view or outgoing.get("content") == view.get("content") else outgoing["content"]
        if position < len(sent) and "added" in sent[position]:
            yield content, sent[position]["content"]
            position += 1
        else:
            yield content, ""


class Framework(OpenAIChat):
    name = "framework"

    def read(self, message: Json) -> Item:
        role, content = message["role"], message.get("content")
        if role == "assistant":
            return Item("model", message["content"], tuple([Call(*call) for call in message["calls"]]))
        if role == "tool":
            failed = message["failed"] or None
            result = Result(message["id"], result_of(content), message["name"], failed, skipped=message["skipped"])
            return Item("result", results=(result,), carries=carries_text(content))
        return Item("user", text_of(content)) if role == "user" else Item("other")

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text, "added": True}

    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        """An adapter that knows the tools lists their names under `tools`."""
        return None if request.get("tools") is None else names_or_none(request["tools"])

    def reply(self, request: Mapping[str, Any], body: Json) -> Reply:
        return Reply(body["messages"])


API = Framework()
