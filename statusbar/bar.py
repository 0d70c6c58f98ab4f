"""The object that users hold."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import partial
from os import PathLike
from typing import Any, Literal, ParamSpec, Protocol, Self, TypeVar, overload
from uuid import UUID

from statusbar.apis import api_for_request, api_named
from statusbar.config import read_config
from statusbar.events import Event
from statusbar.guard import guarded
from statusbar.integrations.clients import wrap_client
from statusbar.ledger.ledger import Ledger
from statusbar.ledger.services import Services
from statusbar.rows import OwnRow
from statusbar.settings import Settings
from statusbar.stores import Store, open_store
from statusbar.tracker import todos
from statusbar.tracker.errors import ErrorRule
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.quotas import Quota
from statusbar.tracker.refusals import Refusal
from statusbar.tracker.state import State
from statusbar.tracker.targets import Per

_Client = TypeVar("_Client")
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[_Arguments, Awaitable[_Result]], /
    ) -> Callable[_Arguments, Coroutine[Any, Any, _Result | Refusal]]: ...
    @overload
    def __call__(self, function: Callable[_Arguments, _Result], /) -> Callable[_Arguments, _Result | Refusal]: ...


class StatusBar:
    """Keeps count of an agent's tool calls, enforces quotas, and shows both at the tail of each request.

    One bar serves any number of conversations, threads and tasks. docs/reference.md describes each setting.
    """

    write_todos = staticmethod(todos.write_todos)

    def __init__(
        self,
        quotas: Sequence[Quota] = (),
        store: str | Store | None = None,
        *,
        targets: Mapping[str, Per] | None = None,
        max_steps: int | None = None,
        loops: Sequence[LoopRule] = (),
        error_rules: Sequence[ErrorRule] = (),
        todo_tools: Sequence[str] = ("write_todos",),
        rows: Sequence[OwnRow] = (),
        language: Literal["en", "zh"] = "en",
        placement: Literal["tail", "message"] = "tail",
        backfill: bool = True,
        defuse: bool = True,
        max_tokens: int = 200,
        refresh_every: int = 10,
        on_store_error: Literal["refuse", "allow"] = "refuse",
        on_event: Callable[[Event], object] | None = None,
        event_content: bool = False,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Settings.model_fields}
        settings = Settings.model_validate({**given, "targets": targets or {}})
        self._ledger = Ledger(Services(settings, open_store(store)))

    @classmethod
    def from_toml(cls, path: str | PathLike[str] = "statusbar.toml", **overrides: Any) -> Self:
        """A bar whose settings come from a file. Keyword arguments take the place of the file's."""
        return cls(**{**read_config(path), **overrides})

    @property
    def max_steps(self) -> int | None:
        return self._ledger.services.settings.max_steps

    @property
    def system_note(self) -> str:
        """One fixed sentence for your system prompt, which tells the model where the bar comes from."""
        return self._ledger.services.projector.wording.system_note

    def project(self, request: Mapping[str, Any], api: str = "openai_chat") -> dict[str, Any]:
        """The request body with its bars. The input is not changed, and no quota is spent."""
        return self._ledger.begin(request, api_for_request(request, api), sees_replies=False).request

    def state(self, request: Mapping[str, Any], api: str = "openai_chat") -> State:
        """Where the request's conversation stands. Looking changes nothing."""
        return self._ledger.state(request, api_for_request(request, api))

    def wrap(self, client: _Client) -> _Client:
        """A client of the same type whose requests carry the bar. It shares the original's connections."""
        wrapped: _Client = wrap_client(client, self._ledger)
        return wrapped

    @overload
    def guard(
        self, fn: Callable[_Arguments, Awaitable[_Result]], name: str | None = None, *, dispatcher: bool | None = None
    ) -> Callable[_Arguments, Coroutine[Any, Any, _Result | Refusal]]: ...
    @overload
    def guard(
        self, fn: Callable[_Arguments, _Result], name: str | None = None, *, dispatcher: bool | None = None
    ) -> Callable[_Arguments, _Result | Refusal]: ...
    @overload
    def guard(self, *, name: str | None = None, dispatcher: bool | None = None) -> _Decorator: ...
    def guard(self, fn: Any = None, name: str | None = None, *, dispatcher: bool | None = None) -> Any:
        """The function, made to return a `Refusal` instead of running when a quota is spent.

        A function like `execute_tool(name, args)` is taken for a dispatcher; `dispatcher` says so, or not, outright.
        """
        decorate = partial(guarded, self._ledger, name=name, dispatcher=dispatcher)
        return decorate if fn is None else decorate(fn)

    def conversation(self, id: str | int | UUID) -> AbstractContextManager[None]:
        """Name the conversation of this thread or task, so that its counts outlive any change to its history."""
        return self._ledger.name.bound(_checked_name(id))

    def forget(self, id: str | int | UUID) -> None:
        """Delete all that is kept of a named conversation. What it spent of shared quotas stays spent."""
        self._ledger.forget(_checked_name(id))

    def todo_schema(self, api: str = "openai_chat") -> dict[str, Any]:
        """The `write_todos` tool, in the form that the API's `tools` list takes."""
        return api_named(api).tool_schema("write_todos", todos.DESCRIPTION, deepcopy(todos.PARAMETERS))


def _checked_name(id: object) -> str:
    if isinstance(id, bool) or not isinstance(id, str | int | UUID):
        raise TypeError(f"a conversation's id is a string, an integer or a UUID, not {type(id).__name__}")
    if id == "":
        raise ValueError("a conversation's id cannot be empty")
    return str(id)
