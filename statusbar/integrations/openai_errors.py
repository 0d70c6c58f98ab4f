"""Older `openai` SDKs take any exception from their HTTP client for a lost connection, `BudgetExceeded` included.

They retry, and then raise `APIConnectionError`. So ours cross the SDK inside an exception that it does not catch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openai

from statusbar.integrations.recast import mixed

_CATCHES_ALL = tuple(map(int, openai.__version__.split(".")[:2])) < (3, 76)


class _Crossing(BaseException):
    pass


@contextmanager
def _packed() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Crossing(error) from None


class _Packing:
    def __init__(self, requester: Any) -> None:
        self._requester = requester

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_requester"), name)

    def begin(self, *args: Any, **kwargs: Any) -> Any:
        with _packed():
            return self._requester.begin(*args, **kwargs)

    def aside(self, *args: Any, **kwargs: Any) -> Any:
        with _packed():
            return self._requester.aside(*args, **kwargs)

    async def abegin(self, *args: Any, **kwargs: Any) -> Any:
        with _packed():
            return await self._requester.abegin(*args, **kwargs)


class _Unpacking:
    def request(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().request(*args, **kwargs)  # type: ignore[misc]
        except _Crossing as crossing:
            error = crossing.args[0]
        raise error


class _AsyncUnpacking:
    async def request(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return await super().request(*args, **kwargs)  # type: ignore[misc]
        except _Crossing as crossing:
            error = crossing.args[0]
        raise error


def unpacked(requester: Any) -> Any:
    """For work that does not pass through the SDK's `request`."""
    return unpacked(requester._requester) if isinstance(requester, _Packing) else requester


def letting_errors_out(client: Any, requester: Any) -> tuple[Any, Any]:
    if not _CATCHES_ALL:
        return client, requester
    mixin = _AsyncUnpacking if isinstance(client, openai.AsyncOpenAI) else _Unpacking
    return client if isinstance(client, mixin) else mixed(client, mixin), _Packing(requester)
