"""Checking a request body against its SDK's own types and its provider's ordering rules."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

from tests.support.apis import FIELD


@cache
def _adapter(api, what):
    if api == "gemini":
        from google.genai import types

        return TypeAdapter({"message": types.Content, "tool": types.Tool}[what])
    if api == "anthropic":
        from anthropic.types import ToolParam
        from anthropic.types.beta import BetaMessageParam

        return TypeAdapter({"message": BetaMessageParam, "tool": ToolParam}[what])
    from openai.types import chat, responses

    if api == "openai_chat":
        return TypeAdapter(
            {"message": chat.ChatCompletionMessageParam, "tool": chat.ChatCompletionFunctionToolParam}[what]
        )
    return TypeAdapter({"message": responses.ResponseInputItemParam, "tool": responses.FunctionToolParam}[what])


def _exhausted(value):
    """Pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        return {key: _exhausted(item) for key, item in value.items()}
    return [_exhausted(item) for item in value] if isinstance(value, list | Iterator) else value


def validate(api, value, what="message"):
    return _exhausted(_adapter(api, what).validate_python(value))


def order_of(api, request):
    """What the ordering rules look at: each message's role or type, and the kinds of part in one that has results."""
    order = []
    for message in request[FIELD[api]]:
        parts = message.get("parts") or message.get("content")
        kinds = [part.get("type") or sorted(part) for part in parts] if isinstance(parts, list) else []
        has_results = "tool_result" in kinds or ["functionResponse"] in kinds
        order.append((message.get("role"), message.get("type"), kinds if has_results else None))
    return order
