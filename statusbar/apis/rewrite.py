"""What the proxy must write in each API's terms. A call's position is its place among the calls of one reply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from statusbar.apis.base import Api, Json
from statusbar.apis.sse import encode
from statusbar.turns import Call

Withheld = Mapping[int, str]  # refusals by position
Answers = list[tuple[int, Json]]  # the same as the API's results, in order

BILLED = "statusbar_turns"  # in a response's usage: that of each turn which the upstream billed for it
_ID_FIELDS = ("id", "call_id", "tool_call_id", "tool_use_id")


class StreamRewriter(ABC):
    """Makes one stream out of the upstream's turns, without the refused calls. Returns server-sent frames."""

    failed = False  # the upstream has sent an error, which has been passed on

    @abstractmethod
    def begin_turn(self) -> None: ...

    @abstractmethod
    def feed(self, event: Json) -> list[bytes]:
        """Take an upstream event, and return the frames that need not be held back."""

    @abstractmethod
    def body(self, said_done: bool) -> Json | None:
        """The turn as an unstreamed body, or None if it was cut short."""

    @abstractmethod
    def release(self, withheld: Withheld, shown: Json, closing: str, tag: str) -> list[bytes]:
        """What was held of this turn.

        `shown` is its body without the refused calls, with the closing text, and with `tag` after each call's id.
        """

    @abstractmethod
    def end(self, shown: Sequence[Json], usage: Json) -> list[bytes]:
        """With no `usage`, the agent gets none."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """A frame with no content. It is an event where the API allows, since Codex's idle timer ignores comments."""

    @abstractmethod
    def error(self, detail: Json) -> bytes: ...


class Rewriter(ABC):
    api: Api
    needs = "a 'messages' list"
    history_routes: tuple[str, ...] = ()  # below the model's route: they read a history, and make no calls
    usage_field = "usage"
    keeps_ids = True  # False where a call needs no id, so that a client may add one of its own

    def serves(self, path: str) -> bool:
        """`path` is in lower case."""
        return self.api.serves(path)

    def whole(self, parsed: Any) -> Json:
        """The body of a response that was not streamed."""
        return {**parsed}

    def with_ids(self, message: Json, edit: Callable[[str], str]) -> Json:
        """The message with `edit` applied to the ids of its calls and results. The same object if none changed."""
        for key in _ID_FIELDS:
            if isinstance(value := message.get(key), str) and (edited := edit(value)) != value:
                message = {**message, key: edited}
        for key in ("tool_calls", "content"):
            if isinstance(parts := message.get(key), list):
                changed = [self.with_ids(part, edit) if isinstance(part, dict) else part for part in parts]
                message = message if changed == parts else {**message, key: changed}
        return message

    def unenforceable(self, request: Json) -> str:
        """The reason, if any, why this request's calls could reach the agent without being checked."""
        return ""

    def hides_calls(self, request: Json) -> bool:
        """Whether the history only refers to some of the agent's calls, so that it cannot be counted."""
        return False

    def from_model(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def marks(self, message: Json) -> list[str]:
        """The provider's own unique values in a message's reasoning."""
        return []

    def ids_in(self, message: Json) -> list[str]:
        """The provider's ids and signatures in one of the model's messages, other than those of calls."""
        return self.marks(message)

    def hosted_results(self, messages: Sequence[Any]) -> set[int]:
        """The indexes of results that look like the agent's, but came in the model's reply."""
        return set()

    def refers_to(self, message: Json) -> str:
        """The id, if this message only refers to one that the provider has stored."""
        return ""

    def as_references(self, reply: list[Json]) -> list[Json]:
        """The reply in the shorter form in which some agents send it back; empty if the API has no such form."""
        return []

    def calls_in(self, message: Json) -> list[Call]:
        """The calls that the agent runs, and not the provider."""
        return list(self.api.read(message).calls)

    def calls(self, body: Json) -> list[Call]:
        return [call for message in self.api.reply({}, body).messages for call in self.calls_in(message)]

    @abstractmethod
    def refusals(self, body: Json, withheld: Withheld) -> Answers:
        """A result for each withheld call."""

    def explains(self, answers: Answers) -> bool:
        """Whether these results tell the model why its calls were refused. Some kinds of result cannot hold text."""
        return True

    def with_refusals(self, following: list[Any], answers: Answers) -> list[Any]:
        """The messages that follow a reply, with the refusals among its results in the order of the calls."""
        return interleave(following, answers, lambda message: bool(self.api.read(message).results))

    @abstractmethod
    def without(self, body: Json, withheld: Withheld, closing: str) -> Json: ...

    @abstractmethod
    def tagged(self, body: Json, tag: str) -> Json:
        """The body with this text after the id of each call that the agent runs."""

    def without_unjudged(self, request: Json, body: Json) -> Json:
        """The body without calls that are no part of the turn, yet might be run. The same object if it has none."""
        return body

    @abstractmethod
    def stream_rewriter(self, request: Json, enforcing: bool) -> StreamRewriter: ...

    def reply(self, request: Json, body: Json) -> list[Json]:
        return self.api.reply(request, body).messages

    def saying(self, text: str) -> Json:
        """A turn of the model that is only this text."""
        return {"role": "assistant", "content": text}

    def ask_again(self, request: Json, body: Json, reply: list[Json], results: list[Json]) -> Json:
        return self.api.with_messages(request, [*self.api.messages(request), *reply, *results])

    @abstractmethod
    def unforced(self, request: Json, has_other_tools: bool) -> Json:
        """The request for another turn after a refusal, with no `tool_choice` that forces the same call."""

    def with_parent(self, request: Json, response_id: str) -> Json:
        """The request, continuing from this response of a provider-held history."""
        return request

    def asking(self, calls: Sequence[Call]) -> list[Json]:
        """A turn that makes these calls, to stand for a provider-held history. Only the tracker reads it."""
        return []

    def held_in(self, request: Json) -> str | None:
        """The request's parent, if that is a conversation to which the provider adds every turn."""
        return None


def interleave(following: list[Any], answers: Answers, is_result: Callable[[Json], bool]) -> list[Any]:
    """Where ids are empty or repeat, only order ties a result to its call."""
    count = 0
    while answers and count < len(following) and isinstance(following[count], dict) and is_result(following[count]):
        count += 1
    results = following[:count]
    for position, answer in answers:
        results.insert(position, answer)
    return results + following[count:]


def with_tag(call: Json, id_field: str, tag: str) -> Json:
    return {**call, id_field: f"{call.get(id_field) or ''}{tag}"} if tag else call


def reported_usage(turns: list[Json]) -> Json:
    """The last turn's usage. Clients read usage as the size of the context, so a sum would make them compact."""
    return {**turns[-1], BILLED: turns} if turns[1:] else turns[0] if turns else {}


def frame(event: Json, *, named: bool = True) -> bytes:
    name = event.get("type") if named else None
    if isinstance(name, str) and name.isprintable():
        return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(event))
    return b"data: %b\n\n" % encode(event)
