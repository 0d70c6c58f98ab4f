"""What each API's folder provides. Every method takes wire-form JSON and leaves its input unchanged."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from statusbar.nesting import deeper_than
from statusbar.turns import Call, Item, Result

if TYPE_CHECKING:
    from statusbar.apis.billing import Billing

Json = dict[str, Any]

_DEEPEST = 100


class Reply(NamedTuple):
    messages: list[Json]  # the model's turn, as the next request would carry it
    held_as: tuple[str, ...] = ()  # the values of `parent` by which a later request may continue from here
    unfinished: str = ""  # the id by which the rest of the reply may be fetched


class StreamReader(ABC):
    """Adds a stream's events up to the body that an unstreamed call would have returned."""

    def __init__(self, read: Callable[[Json], Item]) -> None:
        self._read = read
        self._stages: set[str] = set()
        self._due = False

    @abstractmethod
    def feed(self, event: Json) -> Sequence[Call]:
        """Take one event, and give the calls that it completes. A caller may run them without reading on."""

    @abstractmethod
    def body(self) -> Json:
        """The reply so far. Building it takes time in proportion to its length, so do not call it for every event."""

    @property
    def ended(self) -> bool:
        return "end" in self._stages

    def due_body(self) -> Json | None:
        """The body, if the stream has reached a new stage since the last time. No stream has more than two."""
        due, self._due = self._due, False
        return self.body() if due else None

    def _reach(self, stage: str) -> None:
        self._due |= stage not in self._stages
        self._stages.add(stage)


class Api(ABC):
    name: str
    history_key = "messages"
    takes_bare_text = False  # whether a string may stand in the history for a user's message

    @cached_property
    def billing(self) -> "Billing":
        """Loaded at its first use, so that a program with no budget does not pay for it."""
        billing: Billing = import_module(f"statusbar.apis.{self.name}.billing").BILLING
        return billing

    @abstractmethod
    def serves(self, path: str) -> bool:
        """Whether a POST to this URL path asks the model for a turn."""

    @abstractmethod
    def messages(self, request: Mapping[str, Any]) -> list[Any]:
        """The history. Raises ValueError if the request is not of this API."""

    @abstractmethod
    def with_messages(self, request: Mapping[str, Any], messages: list[Any]) -> Json: ...

    def parent(self, request: Mapping[str, Any]) -> str | None:
        """The id under which the provider holds the history that comes before this request's."""
        return None

    def compacts(self, request: Mapping[str, Any]) -> bool:
        """Whether the request asks the provider to sum its history up, and not for the model's next turn."""
        return False

    @abstractmethod
    def read(self, message: Json) -> Item:
        """Never raises: whatever is unknown or malformed is "other"."""

    def outcome(self, tool: str, result: Result) -> Result | None:
        """The result as its sender means it, or None if it tells no outcome. Only the proxy knows the sender."""
        return result

    def is_reminder(self, text: str) -> bool:
        """Whether the sender is known to write such a message in the user's name."""
        return False

    @abstractmethod
    def defused(self, message: Json) -> Json:
        """With our tags escaped in all text from tools and users. Returns the very same object if nothing changed."""

    @abstractmethod
    def attach(self, message: Json, bar: str) -> Json:
        """Put a bar at the end of a message that carries one. Runs for every bar on every request: keep it cheap."""

    @abstractmethod
    def detach(self, message: Json) -> tuple[Json, str]:
        """Undo `attach`: the message without its trailing bar, and that bar or ""."""

    @abstractmethod
    def user_message(self, text: str) -> Json: ...

    @abstractmethod
    def reply(self, request: Mapping[str, Any], body: Json) -> Reply: ...

    @abstractmethod
    def stream_reader(self) -> StreamReader: ...

    def with_usage(self, request: Json) -> Json:
        """The request, asking for usage where a stream has none unless asked. Else the very same object."""
        return request

    @abstractmethod
    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        """The tools' names as calls will give them. None if the request does not name them all."""

    @abstractmethod
    def hosted_tools(self, request: Mapping[str, Any]) -> list[str | None]:
        """The names of the tools that the provider may run itself. None stands for a server's unlisted tools."""

    @abstractmethod
    def recognizes(self, message: Json) -> bool:
        """Whether only this API writes a message in this way."""

    @abstractmethod
    def call_places(self, message: Json) -> Iterator[tuple[str, Any]]:
        """The path and value of each place that should hold a tool's name and arguments, for checking a file."""

    def needs_role(self, message: Json) -> bool:
        return True

    def normal_role(self, role: str) -> str:
        return role

    @abstractmethod
    def tool_schema(self, name: str, description: str, parameters: Json) -> Json: ...


def names_or_none(names: Sequence[Any]) -> list[str] | None:
    """The names without repeats, or None if any tool's name is unknown."""
    return list(dict.fromkeys(names)) if all(name and isinstance(name, str) for name in names) else None


def parse_arguments(arguments: Any) -> Any:
    """A call's arguments as a JSON value. Text that is not JSON, or is nested too deeply, stays text."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    # The parser accepts deeper nesting than the code that later copies the value.
    return arguments if len(arguments) > 2 * _DEEPEST and deeper_than(parsed, _DEEPEST) else parsed
