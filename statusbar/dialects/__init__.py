"""One module for each API: it reads that API's events and usage, and attaches text."""

from functools import cache
from importlib import import_module

from statusbar.dialects.base import Dialect

APIS = ("openai_chat", "openai_responses", "anthropic", "gemini")


@cache
def dialect_for(api: str) -> Dialect:
    if api not in APIS:
        raise ValueError(f"unknown api {api!r}; expected one of {', '.join(APIS)}")
    dialect: Dialect = import_module(f"{__name__}.{api}").DIALECT
    return dialect
