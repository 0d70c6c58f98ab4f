"""One module for each API: it reads that API's events and usage, and attaches text."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from statusbar.dialects.base import Dialect

APIS = ("openai_chat", "openai_responses", "anthropic", "gemini")
_LOOKALIKES = {"openai_chat": "anthropic", "anthropic": "openai_chat"}


@cache
def dialect_for(api: str) -> Dialect:
    if api not in APIS:
        raise ValueError(f"unknown api {api!r}; expected one of {', '.join(APIS)}")
    dialect: Dialect = import_module(f"{__name__}.{api}").DIALECT
    return dialect


def dialect_named_for(request: Any, api: str) -> Dialect:
    """Two APIs keep their history in `messages`, so naming the wrong one would quietly count nothing."""
    dialect = dialect_for(api)
    messages = request.get("messages") if isinstance(request, Mapping) else None
    if api in _LOOKALIKES and isinstance(messages, list) and messages and isinstance(messages[-1], dict):
        other = _LOOKALIKES[api]
        if not dialect.read(messages[-1]).results and dialect_for(other).read(messages[-1]).results:
            raise ValueError(f"this request ends in a tool result of another API than {api}; pass api={other!r}")
    return dialect
