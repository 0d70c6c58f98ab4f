"""What belongs to the current thread or task."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import Any, Generic, TypeVar
from weakref import ref

_Value = TypeVar("_Value")
_Values = dict[ref[Any], Any]


class Local(Generic[_Value]):
    """A context variable for one object. A `ContextVar` of its own would outlive it in every context that set it."""

    def __init__(self, variable: ContextVar[_Values]) -> None:
        self._variable = variable
        self._key = ref(self)

    def get(self) -> _Value | None:
        values = self._variable.get(None)
        return values.get(self._key) if values else None

    def set(self, value: _Value) -> Token[_Values]:
        alive = {key: other for key, other in self._variable.get({}).items() if key() is not None}
        return self._variable.set({**alive, self._key: value})

    @contextmanager
    def bound(self, value: _Value) -> Iterator[None]:
        token = self.set(value)
        try:
            yield
        finally:
            self._variable.reset(token)


NAMES: ContextVar[_Values] = ContextVar("statusbar_names")
CALLERS: ContextVar[_Values] = ContextVar("statusbar_callers")
LATEST: ContextVar[_Values] = ContextVar("statusbar_latest")


def current_requester() -> object:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return ref(task or threading.current_thread())
