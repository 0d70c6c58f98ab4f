"""Deciding which unnamed conversation, if any, a request continues."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

from statusbar.apis.base import Api
from statusbar.history.turns import Item
from statusbar.ledger.history import copy_message, read_message
from statusbar.ledger.unnamed import UnnamedConversation
from statusbar.tracker.rules import signature_of

TailKey = tuple[int, str, str]


class Kinship(Enum):
    STRANGER = auto()
    CONTINUES = auto()
    INHERITS = auto()  # an edited, trimmed or regenerated history: it keeps executions and the common bars
    INHERITS_PENDING = auto()  # and it answers the calls that have just run


def tail_key(length: int, last: Item) -> TailKey:
    return length, last.text[-64:], last.results[-1].call_id if last.results else ""


def possible_tails(dialect: Api, messages: list[Any]) -> Iterator[TailKey]:
    """Where an earlier request of this history may have ended, nearest first."""
    model_turns, in_model_turn = 0, False
    for length in range(len(messages), 0, -1):
        item = _item(dialect, messages[length - 1])
        yield tail_key(length, item)
        if item.role in ("user", "result"):
            model_turns, in_model_turn = model_turns + in_model_turn, False
            if model_turns == 2:
                return
        in_model_turn |= item.role == "model"


def _item(dialect: Api, message: Any) -> Item:
    return read_message(dialect, copy_message(message))[0]


def _model_turn(dialect: Api, messages: Sequence[Any], indexes: range) -> list[Item]:
    """The first run of model messages met along `indexes`."""
    turn: list[Item] = []
    for index in indexes:
        item = _item(dialect, messages[index])
        if item.role == "model":
            turn.append(item)
        elif turn and item.role in ("user", "result"):
            break
    return turn if indexes.step > 0 else turn[::-1]


def _is_reply(conversation: UnnamedConversation, turn: list[Item]) -> bool:
    """Whether this is, ids and all, the response that the conversation was given."""
    if conversation.reply is None or not turn:
        return False
    notes, text = conversation.reply
    calls = [signature_of(call.tool, call.arguments) + call.id for item in turn for call in item.calls]
    return calls == [note.identity for note in notes] and bool(
        calls or "".join(item.text for item in turn).strip() == text
    )


def _answers_its_calls(conversation: UnnamedConversation, turn: list[Item]) -> bool:
    """The looser test, for a thread's own conversation: callers fill in ids and drop calls."""
    asked = {note.signature for note in conversation.reply[0]} if conversation.reply else set()
    asked.update(run.signature for run in conversation.books.pending.values())
    return any(signature_of(call.tool, call.arguments) in asked for item in turn for call in item.calls)


def continues_exactly(conversation: UnnamedConversation, messages: list[Any], common: int) -> bool:
    """The history is the conversation's own plus more, and the more starts with the response that it was given."""
    if conversation.reply is None or not _grows(conversation, messages, common):
        return False
    return _is_reply(conversation, _model_turn(conversation.history.dialect, messages, range(common, len(messages))))


def _grows(conversation: UnnamedConversation, messages: list[Any], common: int) -> bool:
    history = conversation.history
    if common < len(history.seen) or common == len(messages):
        return False
    # One more result for the same batch moves that batch's bar.
    if history.items and history.items[-1].role == "result":
        following = _item(history.dialect, messages[common])
        return following.role == "model" or not following.results
    return True


def own_kinship(conversation: UnnamedConversation, messages: list[Any], common: int, requester: object) -> Kinship:
    """For the conversation of this thread's or task's latest request."""
    history = conversation.history
    if _grows(conversation, messages, common):
        if not (conversation.reply and conversation.reply[0]):
            return Kinship.CONTINUES
        turn = _model_turn(history.dialect, messages, range(common, len(messages)))
        tools = {note.tool for note in conversation.reply[0]}
        if any(call.tool in tools for item in turn for call in item.calls):
            return Kinship.CONTINUES
        # A history may only refer to the calls, and still answer them by id.
        added = (_item(history.dialect, message) for message in messages[common:])
        answered = {result.call_id for item in added for result in item.results}
        if not turn and any(note.id in answered for note in conversation.reply[0]):
            return Kinship.CONTINUES
    # Projected again, or retried after an HTTP error. A task that only inherited the context starts its own.
    if common == len(messages) == len(history.seen) and not conversation.reply and conversation.requester == requester:
        return Kinship.CONTINUES
    last_turn = _model_turn(history.dialect, messages, range(len(messages) - 1, common - 1, -1))
    if _is_reply(conversation, last_turn) or _answers_its_calls(conversation, last_turn):
        return Kinship.INHERITS_PENDING
    return Kinship.INHERITS if conversation.has_own_turn(common) else Kinship.STRANGER


def other_kinship(conversation: UnnamedConversation, messages: list[Any], common: int, requester: object) -> Kinship:
    """For any other conversation, when no response ties the request to it."""
    if common < len(conversation.history.seen):
        return Kinship.STRANGER
    answered = conversation.has_own_turn(common)
    if common == len(messages):  # sent again from another thread
        if not answered or conversation.reply:
            return Kinship.STRANGER
        return Kinship.INHERITS if conversation.sees_replies or conversation.personal else Kinship.CONTINUES
    if conversation.sees_replies or not _grows(conversation, messages, common):
        return Kinship.STRANGER
    # `project` sees no responses, so the history is all there is to go by. An opening is left to its own thread.
    return Kinship.CONTINUES if answered or conversation.requester == requester else Kinship.INHERITS_PENDING
