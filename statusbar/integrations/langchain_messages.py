"""LangChain's messages to the ledger's views, and back with their bars."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from statusbar.apis.base import Json
from statusbar.apis.framework import OTHER, changes, model_view, result_view, user_view


def view_of(message: BaseMessage) -> Json:
    content = message.content
    if isinstance(message, AIMessage):
        calls = [[call["id"] or "", call["name"], call["args"]] for call in message.tool_calls]
        return model_view(content if type(content) is str else str(message.text), calls)
    if not isinstance(content, str) and any(isinstance(part, str) for part in content):
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    if isinstance(message, ToolMessage):
        skipped = message.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"
        failed = message.status == "error"
        return result_view(message.tool_call_id, message.name or "", content, failed=failed, skipped=skipped)
    return user_view(content) if isinstance(message, HumanMessage) else OTHER


class Translation:
    """One request's messages. What the last request had too is not converted or copied again."""

    def __init__(self, messages: list[Any], last: "Translation | None") -> None:
        known = len(last._fields) if last else 0
        # By value, so that a message edited in place is noticed.
        if last and [message.__dict__ for message in messages[:known]] != last._fields:
            last, known = None, 0
        self._messages, self._last = messages, last
        self._fields: list[Json] = (last._fields if last else []) + [vars(new).copy() for new in messages[known:]]
        self.views: list[Json] = (last.views if last else []) + list(map(view_of, messages[known:]))
        self._sent: list[Json] = []
        self._outgoing: list[Any] = []

    def with_bars(self, sent: list[Json]) -> list[Any]:
        """The messages, changed as the ledger changed their views."""
        last, self._last, self._sent = self._last, None, sent
        start = 0
        if last and len(last.views) < len(self.views):
            done = len(last._sent)
            if sent[:done] == last._sent and "added" not in sent[done]:
                start, self._outgoing, sent = len(last.views), last._outgoing.copy(), sent[done:]
        edits = changes(self.views[start:], sent)
        for message, (content, own_message) in zip(self._messages[start:], edits, strict=True):
            self._outgoing.append(message if content is None else message.model_copy(update={"content": content}))
            if own_message:
                self._outgoing.append(HumanMessage(own_message))
        return self._outgoing.copy()
