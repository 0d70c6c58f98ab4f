"""What is read from a history, in no provider's terms."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple


class Call(NamedTuple):
    id: str  # may be empty or repeat
    tool: str
    arguments: Any  # parsed JSON, or the raw text when it is not JSON


class ProviderCall(Call):
    """A call that the provider runs itself, so that no guard can see it.

    It is a subclass and not a field, because stored digests of a history cover the fields of its calls.
    """

    __slots__ = ()


class Raised(str):
    """The text of a failed result that is known to stand for an exception, and not for the tool's own report."""

    __slots__ = ()


class Result(NamedTuple):
    call_id: str
    value: Any  # text, or a JSON value
    tool: str = ""  # where the API names it
    failed: bool | None = None  # the API's own error flag
    skipped: bool = False  # a framework answered in the tool's place, as when a person turns a call down


class Item(NamedTuple):
    """One message. Nothing that callers move about, such as a cache marker, may show in it.

    A user's words sent along with results are a "user" item that has results. Several "model" items in a row are one
    turn. "other" is a system message or an unknown type, and "bar" is a bar in a message of its own.
    """

    role: Literal["user", "model", "result", "other", "bar"]
    text: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    carries: bool = True  # whether a bar can safely go on this message, or for the model's message, on its results
    withdrawn: tuple[str, ...] = ()  # the ids of calls that the provider took back, which count only with a result
    # Whether a provider-run call is still open, so that the API accepts only results after this message.
    waits: bool = False

    def lets_bar_follow(self, own_message: bool) -> bool:
        """Whether the answer to this item of the model's turn may have a bar."""
        return self.carries and not (own_message and self.waits)


class Turn(NamedTuple):
    """All the messages from one place where a bar can go to the next, such as a reply and its results."""

    end: int  # index of the last result or the user message; -1 while the model's turn is unanswered
    model: bool
    user: bool
    calls: list[Call]
    results: list[Result]


def split_turns(items: Sequence[Item], start: int = 0) -> Iterator[Turn]:
    model = False
    calls: list[Call] = []
    results: list[Result] = []
    withdrawn: set[str] = set()
    last_result = -1

    def made() -> list[Call]:
        unanswered = withdrawn and withdrawn - {result.call_id for result in results}
        return [call for call in calls if call.id not in unanswered] if unanswered else calls

    for index in range(start, len(items)):
        item = items[index]
        role = item.role
        if role == "other" or role == "bar":
            continue
        if last_result >= 0 and role != "result" and not (role == "user" and item.results):
            yield Turn(last_result, model, False, made(), results)
            model, calls, results, withdrawn, last_result = False, [], [], set(), -1
        calls += item.calls
        withdrawn.update(item.withdrawn)
        results += item.results
        if role == "model":
            model = True
        elif role == "result":
            last_result = index
        else:
            yield Turn(index, model, True, made(), results)
            model, calls, results, withdrawn, last_result = False, [], [], set(), -1
    if model or last_result >= 0:
        yield Turn(last_result, model, False, made(), results)


def pair_results(calls: Sequence[Call], results: Sequence[Result]) -> list[Result | None]:
    """Each call's result: by id where the ids tell, else by tool name and position."""
    if len(calls) == len(results) and all(
        call.id == result.call_id and result.tool in ("", call.tool)
        for call, result in zip(calls, results, strict=True)
    ):
        return list(results)
    paired: list[Result | None] = [None] * len(calls)
    waiting: dict[str, list[int]] = {}
    for index, call in enumerate(calls):
        waiting.setdefault(call.id, []).append(index)
    for result in results:
        candidates = waiting.get(result.call_id) or waiting.get("")
        if not candidates and not result.call_id:
            candidates = [index for index, found in enumerate(paired) if found is None]
        if candidates:
            index = next((index for index in candidates if calls[index].tool == result.tool), candidates[0])
            waiting[calls[index].id].remove(index)
            paired[index] = result
    return paired
