"""Choosing the integration for a client, without importing any SDK that the caller has not."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from statusbar.conversation.requester import Requester

# The package that a client's class comes from, and our module with its `wrap(client, requester)`.
_MODULES = {"openai": "openai", "anthropic": "anthropic", "google.genai": "gemini", "mcp": "mcp"}


def wrap_client(client: Any, requester: Requester, bar: Any) -> Any:
    module = client.__name__ if isinstance(client, ModuleType) else type(client).__module__
    if module.partition(".")[0] == "litellm" or module == "statusbar.integrations.litellm":
        return import_module("statusbar.integrations.litellm").wrap(client, bar)
    for cls in type(client).__mro__:
        for package, module in _MODULES.items():
            if cls.__module__ == package or cls.__module__.startswith(f"{package}."):
                return import_module(f"statusbar.integrations.{module}").wrap(client, requester)
    raise TypeError(
        f"cannot wrap {type(client).__name__}; expected a client from {', '.join(_MODULES)} or litellm. "
        "For anything else, pass each request body through bar.project."
    )


def rewrapping_copies(client: Any, wrap: Callable[[Any], Any]) -> Any:
    """A copy that is given its own HTTP client or middleware would otherwise lose the bar."""

    def copy(**options: Any) -> Any:
        return wrap(type(client).copy(client, **options))

    client.copy = client.with_options = copy
    return client
