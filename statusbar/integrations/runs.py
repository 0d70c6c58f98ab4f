"""What the adapters share for a framework whose agent object does one run at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from statusbar import BudgetExceeded, Conversation, QuotaExceeded, StatusBar
from statusbar.integrations.guards import Guard, Schema
from statusbar.integrations.recast import recast
from statusbar.integrations.sources import Source

_Object = TypeVar("_Object")


def checked(bar: Any) -> StatusBar | Conversation:
    return Source(bar, None).bar


class Bound:
    """The base of a mixin for `bound`."""

    if TYPE_CHECKING:  # pydantic would take these for fields
        statusbar_run: Any
        name: str
        model: str


def bound(original: _Object, mixin: type, run: object) -> _Object:
    """A model or tool with the mixin's methods in front of its own. Other agents may go on using the original."""
    base: type = type(original)
    twin: _Object = recast(original, base if isinstance(original, mixin) else _subclass(mixin, base))
    object.__setattr__(twin, "statusbar_run", run)
    return twin


@cache
def _subclass(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {"__slots__": ("statusbar_run",), "__module__": __name__})


class Run:
    """Keeps an agent's conversation for the threads and tasks that run its requests and calls."""

    chat: Conversation

    def __init__(self, bar: StatusBar | Conversation) -> None:
        self.bar = checked(bar)
        self._private: Conversation | None = None
        self._stop: Exception | None = None

    def start(self, *, resumed: bool = False, id: str | None = None, tenant: str | None = None) -> None:
        """Choose the run's conversation. If nothing names one, a `resumed` run keeps that of the agent's last run."""
        self._stop = None
        found = self.bar.current() or self.bar.current(id, tenant=tenant)
        if found is None:
            assert isinstance(self.bar, StatusBar)  # a conversation is always its own current one
            found = self._private = (resumed and self._private) or self.bar.conversation()
        self.chat = found

    def call(self, tool: str, schema: Schema, arguments: Any, function: Callable[[], Any]) -> Any:
        """Run the function behind the guard, and return its result or a refusal."""
        with self.noting_stop():
            return Guard(self.chat, tool, schema).call(arguments, None, function)

    @contextmanager
    def noting_stop(self) -> Iterator[None]:
        """Remember an error that must end the run. A framework would swallow it, so `raise_if_stopped` repeats it."""
        try:
            yield
        except (BudgetExceeded, QuotaExceeded) as stop:
            self._stop = stop
            raise

    def raise_if_stopped(self) -> None:
        if self._stop:
            raise self._stop
