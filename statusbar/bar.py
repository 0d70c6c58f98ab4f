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
    """Imports `write_todos` only when it is asked for, because that tool needs pydantic, which is slow to import."""

    def __get__(self, bar: object, owner: object = None) -> Callable[..., str]:
        from statusbar.todo_tool import write_todos

        return write_todos


class StatusBar(Middleware):
    """Counts an agent's tool calls, enforces limits on them, and shows both to the model at the end of each request.

    Make one for your application. It serves any number of conversations, threads and tasks. A mistake in a setting
    raises `ValueError` at once, with the name of the setting.

    Args:
        quotas: Limits on how often a tool may be called.
        store: Where counts and conversations are kept, as a URL such as `"sqlite:///state.db"`,
            `"postgresql://host/db"` or `"redis://host"`. By default they are kept in the memory of this process. A
            limit whose `scope` is `"shared"` or `"tenant"` needs a store to be named, and `"memory://"` says that one
            process is all that you mean. In Python, it may also be a store from `open_store`.
        rules: Rules on whether a call may run. Each is a `Once`, an `Approval`, a `Prerequisite` or a `Condition`.
        facts: The fields to keep from the results of tools.
        budget: The most that each conversation may spend on the model.
        mode: With `"enforce"`, the bar is sent and calls past a limit are refused. With `"show"`, the bar is sent and
            nothing is refused. With `"observe"`, requests also go out unchanged. Calls are counted in all three modes.
        guarded: The names or patterns of tools that another process guards, such as a worker behind a queue. Their
            calls are then not counted a second time when a request's history shows them.
        targets: Maps a tool's name or pattern to the argument that holds its target, as `per` does in a quota. Calls
            are then counted for each target, with no limit. These targets keep their case.
        max_steps: The number of model turns from which the bar counts down. It stops nothing, so your loop must stop by
            itself. To have the number enforced, give the budget `steps` instead.
        loops: Changes to when repeated calls count as a loop. A tool that none of them matches gets the default
            thresholds.
        error_rules: Your own patterns for telling a failed result from a successful one. They are tried before the
            built-in ones.
        todo_tools: The names of the tools with which the model writes its TODO list.
        rows: Extra rows for the bar. `"time"` shows the local time, and `"cwd"` shows the working directory. In Python,
            a row may also be a function that takes no arguments and returns a key and a value, or `None` for no row.
        language: The language of the bar, English or Chinese. Refusals stay in English, so that a saved history can be
            read again under either setting.
        placement: With `"tail"`, a bar is added to the end of a turn's last message. With `"message"`, each bar is a
            user message of its own, which suits a gateway that parses tool results as JSON.
        backfill: Whether earlier turns that were sent without a bar get one. Turn it off for conversations that are
            already under way, because a change to an earlier turn loses the provider's prompt cache.
        defuse: Whether the bar's own tag is escaped in tool results and user messages, so that a fetched page cannot
            forge a bar.
        quiet: With `True`, calls that are under no limit are counted but not shown, which saves tokens. With
            `"alerts"`, a limit is also left out until it is nearly reached.
        max_tokens: The size of the largest bar, in tokens. A bar that would be larger drops its least urgent rows, and
            says how many it dropped.
        refresh_every: How often a bar is a full one, counted in bars. The bars in between show only what has changed.
        on_store_error: What happens while the store is down. With `"refuse"`, a call is refused if its quota cannot be
            checked, and a request is held if its budget cannot be. With `"allow"`, both go ahead. Rules refuse either
            way.
        on_event: A function that is called with each `Event`, or a mapping from a kind of event to such a function.
        event_content: Whether events and log records include targets and error messages, which may hold your users'
            data.
        clock: A function that returns the time in seconds, so that a test can set the time. It drives a budget's
            `seconds`, and the windows of a store in memory. Other stores keep their own time.

    Attributes:
        write_todos: The function `write_todos`, which answers the model's calls to the TODO tool.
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
        # `reload` needs to know which settings the program gave, and which came from a file.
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
        """Make a bar from the settings in a TOML file.

        Args:
            path: The file to read.
            **overrides: Arguments of `StatusBar`. Each takes the place of the file's setting of the same name.

        Raises:
            ValueError: The file has a mistake. The message gives the file, the line and the key.
            OSError: The file cannot be opened.
        """
        from statusbar.config import read_config

        in_file = read_config(path)
        bar = cls(**{**in_file, **overrides})
        bar._given, bar._file, bar._overrides = {}, (abspath(path), in_file), overrides
        return bar

    def reload(self, path: str | PathLike[str] | None = None, **changes: Any) -> None:
        """Put changed limits in force for every guard and conversation of this bar, with no count lost.

        It can change `quotas`, `rules`, `facts`, `targets`, `loops`, `error_rules`, `max_steps`, the figures of a
        budget, and `mode` between `"show"` and `"enforce"`. It affects only this process, so call it in each worker.

        Args:
            path: The file to read. By default, the file that was read last is read again, if there was one.
            **changes: Arguments of `StatusBar`, which take the place of the file's settings.

        Raises:
            ValueError: The new settings have a mistake, change something that needs a restart, or would start a stored
                count again. The old limits stay in force.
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
        """The `max_steps` setting, for a loop that stops at the number which the model is shown."""
        return self._runtime.settings.max_steps

    @property
    def system_note(self) -> str:
        """One fixed sentence for your system prompt, which tells the model where the bar comes from."""
        return self._runtime.projector.wording.system_note

    def conversation(
        self, id: "str | int | UUID | None" = None, *, tenant: "str | int | UUID | None" = None
    ) -> Conversation:
        """Return the conversation with this id, which begins empty if it is new.

        This is cheap enough to call for each web request.

        Args:
            id: Your name for the conversation, such as a ticket's number. The conversation is kept in the store until
                you call `forget` or the store's retention ends. With no id, you get a new conversation that is not
                stored and lasts as long as the object does.
            tenant: The customer or organisation that the conversation belongs to. Limits with `scope="tenant"` are
                counted for it. The same id under two tenants names two conversations.
        """
        tenant = None if tenant is None else checked_name(tenant, "a tenant")
        directory = self._directory
        agent = (
            directory.private(tenant)
            if id is None
            else directory.named(checked_name(id, "a conversation's id"), tenant)
        )
        return Conversation(directory, agent)

    def state(self, request: Mapping[str, Any], api: str = "openai_chat") -> "State":
        """Return the counts of the conversation that a request belongs to. Looking changes nothing.

        Args:
            request: A request body, with its history.
            api: The request's format, as in `project`.
        """
        return self._requester.state(request, api_for_request(request, api))

    def forget(self, id: "str | int | UUID", *, tenant: "str | int | UUID | None" = None) -> None:
        """Delete a conversation and its children. What they used of shared and tenant limits stays used.

        Args:
            id: The conversation's id.
            tenant: The conversation's tenant, if it has one.
        """
        self._directory.forget(
            checked_name(id, "a conversation's id"), None if tenant is None else checked_name(tenant, "a tenant")
        )

    def erase(self, *texts: str) -> "Erasure":
        """Erase texts, such as a customer's phone number, from the whole store. Every count stays as it was.

        Args:
            *texts: The texts to erase. Each needs at least three letters or digits, and is found in any case and with
                any punctuation.
        """
        from statusbar.conversation.erasure import erase

        return erase(self._runtime.store, texts)
