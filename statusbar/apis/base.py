"""What each API's module provides. Every method takes wire-form JSON and leaves its input unchanged."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from statusbar.history.turns import Item
from statusbar.nesting import deeper_than

Json = dict[str, Any]

_DEEPEST = 100


class Reply(NamedTuple):
    messages: list[Json]  # the model's turn, as the next request would carry it
    held_as: tuple[str, ...] = ()  # the values of `parent` by which a later request may continue from here
    unfinished: str = ""  # the id by which the rest of the reply may be fetched


class TokenUsage(NamedTuple):
    input: int = 0  # all of the prompt, cached or not
    cached: int = 0
    output: int = 0  # reasoning included
    reasoning: int | None = None


class StreamReader(ABC):
    """Adds a stream's events up to the body that an unstreamed call would have returned."""

    @abstractmethod
    def feed(self, event: Json) -> bool:
        """Take one event. True when it completes a call or the reply, so that `body` is worth reading."""

    @abstractmethod
    def body(self) -> Json: ...


class Api(ABC):
    name: str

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

    @abstractmethod
    def read(self, message: Json) -> Item:
        """Never raises: whatever is unknown or malformed is "other"."""

    @abstractmethod
    def edit_text(self, message: Json, edit: Callable[[str], str]) -> Json:
        """Apply `edit` to all text from tools and users. Returns the very same object if nothing changed."""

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

    @abstractmethod
    def usage(self, body: Json) -> TokenUsage: ...

    @abstractmethod
    def tool_schema(self, name: str, description: str, parameters: Json) -> Json: ...


def parse_arguments(arguments: Any) -> Any:
    """A call's arguments as a JSON value. Text that is not JSON, or is nested past all reason, stays text."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    # The parser goes deeper than the code that later copies the value can.
    return arguments if len(arguments) > 2 * _DEEPEST and deeper_than(parsed, _DEEPEST) else parsed
