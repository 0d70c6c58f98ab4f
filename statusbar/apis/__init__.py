"""One folder for each API holds all that we know of it."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from statusbar.apis.base import Api

APIS = ("openai_chat", "openai_responses", "anthropic", "gemini")
_LOOKALIKES = {"openai_chat": "anthropic", "anthropic": "openai_chat"}


@cache
def api_named(name: str) -> Api:
    if name not in APIS:
        raise ValueError(f"unknown api {name!r}; expected one of {', '.join(APIS)}")
    api: Api = import_module(f"{__name__}.{name}.messages").API
    return api


def api_for_request(request: Any, name: str) -> Api:
    """The named API, checked against the request. Two APIs use `messages`, and the wrong one would count nothing."""
    api = api_named(name)
    messages = request.get("messages") if isinstance(request, Mapping) else None
    if name in _LOOKALIKES and isinstance(messages, list) and messages and isinstance(messages[-1], dict):
        other = _LOOKALIKES[name]
        if (
            not api.recognizes(messages[-1])
            and api_named(other).read(messages[-1]).results
            and not api.read(messages[-1]).results
        ):
            raise ValueError(f"this request's last tool result is not in the format of {name}; pass api={other!r}")
    return api
