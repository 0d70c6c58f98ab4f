"""The object that users hold."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from os.path import abspath
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Self

from statusbar.apis import api_for_request
from statusbar.checks import Checker
from statusbar.conversation.conversation import Conversation, Middleware, checked_name
from statusbar.conversation.directory import Directory
from statusbar.reporting import OnEvent
from statusbar.rows import OwnRow
from statusbar.runtime import Runtime
from statusbar.settings import Mode, Settings
from statusbar.stores import Store, open_store
from statusbar.tracker.budget import Budget
from statusbar.tracker.limits import Quota
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.targets import Per

if TYPE_CHECKING:
    from uuid import UUID

    from statusbar.conversation.erasure import Erasure
    from statusbar.conversation.requester import Requester
    from statusbar.rules.base import Rule
    from statusbar.rules.fact import Fact
    from statusbar.state import State
    from statusbar.tracker.errors import ErrorRule


class _TodoTool:
    """Its schema needs pydantic, which is imported only when the tool is asked for."""

    def __get__(self, bar: object, owner: object = None) -> Callable[..., str]:
        from statusbar.todo_tool import write_todos

        return write_todos


class StatusBar(Middleware):
    """Keeps count of an agent's tool calls, enforces quotas, and shows both at the tail of each request.

    One bar serves any number of conversations, threads and tasks. docs/reference/python.md describes each setting.
    """

    write_todos = _TodoTool()

    def __init__(
        self,
        quotas: Sequence[Quota] = (),
        store: str | Store | None = None,
        *,
        rules: Sequence["Rule"] = (),
        facts: Sequence["Fact"] = (),
        budget: Budget | None = None,
        mode: Mode = "enforce",
        guarded: Sequence[str] = (),
        targets: Mapping[str, Per] | None = None,
        max_steps: int | None = None,
        loops: Sequence[LoopRule] = (),
        error_rules: Sequence["ErrorRule"] = (),
        todo_tools: Sequence[str] = ("write_todos",),
        rows: Sequence[OwnRow] = (),
        language: Literal["en", "zh"] = "en",
        placement: Literal["tail", "message"] = "tail",
        backfill: bool = True,
        defuse: bool = True,
        quiet: bool | Literal["alerts"] = False,
        max_tokens: int = 200,
        refresh_every: int = 10,
        on_store_error: Literal["refuse", "allow"] = "refuse",
        on_event: OnEvent | None = None,
        event_content: bool = False,
        clock: Callable[[], float] | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Settings.__dataclass_fields__}
        check = Checker(SimpleNamespace(clock=clock), "StatusBar")
        check.that("clock", callable, "a function", optional=True)
        check.functions("clock", None, [clock])
        settings = Settings(**{**given, "targets": targets or {}})
        settings.check_store(store)
        # For `reload`: the settings that the program gave, and the file with what it held.
        self._given = {**given, "targets": targets or {}, "store": store, "clock": clock}
        self._file: tuple[str | None, dict[str, Any]] = None, {}
        self._overrides: dict[str, Any] = {}
        self._runtime = Runtime(settings, open_store(store, clock=clock), clock)
        self._directory = Directory(self._runtime)

    @cached_property
    def _requester(self) -> "Requester":
        from statusbar.identify.requester import UnnamedRequester

        return UnnamedRequester(self._directory)

    @classmethod
    def from_toml(cls, path: str | PathLike[str] = "statusbar.toml", **overrides: Any) -> Self:
        """A bar whose settings come from a file. Keyword arguments take the place of the file's."""
        from statusbar.config import read_config

        in_file = read_config(path)
        bar = cls(**{**in_file, **overrides})
        bar._given, bar._file, bar._overrides = {}, (abspath(path), in_file), overrides
        return bar

    def reload(self, path: str | PathLike[str] | None = None, **changes: Any) -> None:
        """Put changed limits in force, with no count lost: those of a file, and then the keyword arguments.

        With no `path`, the file that was read last is read again, if there was one. A mistake raises ValueError, which
        says what is wrong and where, and leaves the old limits in force.
        """
        from statusbar.config import read_config
        from statusbar.reloading import reload

        path = self._file[0] if path is None else abspath(path)
        if path is None and not changes:
            raise ValueError(
                "This bar has no file to read again. Give reload a path, or settings such as quotas=[...]."
            )
        before = {**self._given, **self._file[1], **self._overrides}
        try:
            in_file = read_config(path) if path else {}
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}") from error
        try:
            reload(self._runtime, before, {**self._given, **in_file, **self._overrides, **changes})
        except ValueError as error:
            raise ValueError(f"{path}: {error}" if path and not changes else str(error)) from None
        self._file, self._overrides = (path, in_file), {**self._overrides, **changes}

    @property
    def max_steps(self) -> int | None:
        return self._runtime.settings.max_steps

    @property
    def system_note(self) -> str:
        """One fixed sentence for your system prompt, which tells the model where the bar comes from."""
        return self._runtime.projector.wording.system_note

    def conversation(
        self, id: "str | int | UUID | None" = None, *, tenant: "str | int | UUID | None" = None
    ) -> Conversation:
        """The conversation with this id. With none, a private one that goes when the object does."""
        tenant = None if tenant is None else checked_name(tenant, "a tenant")
        directory = self._directory
        agent = (
            directory.private(tenant)
            if id is None
            else directory.named(checked_name(id, "a conversation's id"), tenant)
        )
        return Conversation(directory, agent)

    def state(self, request: Mapping[str, Any], api: str = "openai_chat") -> "State":
        """Where the request's conversation stands. Looking changes nothing."""
        return self._requester.state(request, api_for_request(request, api))

    def forget(self, id: "str | int | UUID", *, tenant: "str | int | UUID | None" = None) -> None:
        """Delete a named conversation and its children. What they spent of wider quotas stays spent."""
        self._directory.forget(
            checked_name(id, "a conversation's id"), None if tenant is None else checked_name(tenant, "a tenant")
        )

    def erase(self, *texts: str) -> "Erasure":
        """Erase these texts, such as a customer's phone number, from the whole store. Every count stands."""
        from statusbar.conversation.erasure import erase

        return erase(self._runtime.store, texts)
