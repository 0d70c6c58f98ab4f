"""The history that one user's loop keeps, in the form of OpenAI's Chat Completions."""

import json
from copy import copy
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import pairwise
from typing import Any, Self

from benchmarks.simulation.case import Edit, User
from benchmarks.simulation.limits import CALLS
from benchmarks.simulation.reference import Call

Message = dict[str, Any]

# One object for all users, as a constant in an application is.
SYSTEM: Message = {"role": "system", "content": "You handle refunds."}


def marker(user: str) -> str:
    return f"secret-of-{user}"


def _tool_call(call: Call, id: str | None, cleared: bool = False) -> Message:
    function = {"name": call.tool, "arguments": json.dumps({} if cleared else call.arguments)}
    return {"type": "function", "function": function} | ({"id": id} if id else {})


@dataclass(eq=False)
class Turn:
    """A user's message, or a reply with its results."""

    messages: list[Message] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    is_reply: bool = False
    was_sent: bool = False
    cleared: bool = False


class Transcript:
    def __init__(self, name: str, user: User) -> None:
        self.name, self.user = name, user
        self.turns: list[Turn] = []
        self.unedited: list[Turn] = []
        self.batch: list[Call] = []  # the calls of the last reply, until the next request
        self._said = 0
        self._asked = 0
        self._users_turn = True

    def copy(self) -> Self:
        twin, turns = copy(self), {turn: replace(turn) for turn in (*self.turns, *self.unedited)}
        twin.turns, twin.unedited = [turns[turn] for turn in self.turns], [turns[turn] for turn in self.unedited]
        return twin

    def take_over(self, other: "Transcript") -> None:
        """Go on from the other's last request."""
        source = other.copy()
        if source.turns[-1].is_reply and not source.turns[-1].was_sent:
            source.abandon()
        self.turns, self.unedited, self.batch, self._users_turn = source.turns, source.unedited, [], False

    def words(self, text: str) -> str:
        """Twins say the same. Anyone else's words are theirs alone, and are never said twice."""
        if self.user.twin:
            return text
        self._said += 1
        return f"{text} ({marker(self.name)}, {self._said})"

    def open_calls(self) -> list[Call]:
        return [call for call in self.batch if call.result is None]

    def example(self, key: str, id: str | None = None) -> Call:
        tool, template = CALLS[key]
        return Call(tool, json.loads(json.dumps(template).replace("{marker}", marker(self.name))), id)

    def reply(self, keys: tuple[str, ...]) -> Message:
        """Add the model's reply, and give it as the model sends it."""
        for turn in self.turns:
            turn.was_sent = True
        self.batch = [self.example(key, self._new_id(position)) for position, key in enumerate(keys)]
        self._users_turn = not keys
        self._add(turn := Turn(calls=self.batch, is_reply=True))
        if keys:
            return {"role": "assistant", "content": None, "tool_calls": [_tool_call(c, c.id) for c in self.batch]}
        turn.messages = [{"role": "assistant", "content": self.words("Anything else?")}]
        return turn.messages[0]

    def abandon(self) -> None:
        self.turns.pop()
        self.unedited.pop()
        self.batch, self._users_turn = [], False

    def prepare(self, edit: Edit | None, keep: int) -> bool:
        """Make the history ready to send, and say whether an edit changed it."""
        self.batch = []
        if self._users_turn:
            self._say()
        before = [(turn, turn.cleared) for turn in self.turns]
        if edit:
            self._edit(edit, keep)
        edited = before != [(turn, turn.cleared) for turn in self.turns]
        # Without new words, such an edit could give exactly an earlier request, whose bar is rightly sent again.
        if edited and (not self.turns or self.turns[-1].was_sent or self.user.twin):
            self._say()
        self._render()
        return edited

    def messages(self) -> list[Message]:
        return [SYSTEM, *(message for turn in self.turns for message in turn.messages)]

    def replies(self) -> list[Turn]:
        """The model's turns. Where an edit has left two of its messages side by side, they are one."""
        joined = {one for one, after in pairwise(self.turns) if after.is_reply and not one.calls}
        return [turn for turn in self.turns if turn.is_reply and turn not in joined]

    def shown(self) -> dict[Call, bool]:
        """The calls that the history shows as calls, and whether each has been blanked."""
        turns = () if self.user.results_as_text else self.turns
        return {call: turn.cleared for turn in turns for call in turn.calls}

    def _new_id(self, position: int) -> str | None:
        self._asked += 1
        if self.user.ids == "unique":
            return "call_" + sha256(f"{self.name}{self._asked}".encode()).hexdigest()[:24]
        return None if self.user.ids == "missing" else f"call_{position}"

    def _add(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.unedited.append(turn)

    def _say(self) -> None:
        self._add(Turn([{"role": "user", "content": self.words(f"Please go on with part {len(self.unedited)}.")}]))
        self._users_turn = False

    def _edit(self, edit: Edit, keep: int) -> None:
        cut = max(len(self.turns) - keep, 0)
        old, kept = self.turns[:cut], self.turns[cut:]
        if edit == "restore":
            self.turns = self.unedited.copy()
            for turn in self.turns:
                turn.cleared = False
        elif edit == "clear":
            for turn in old:
                turn.cleared = bool(turn.calls) and turn.was_sent
        elif edit == "summary":
            summary = self.words(f"Summary of {len(self.unedited)} turns.")
            self.turns = [Turn([{"role": "user", "content": summary}]), *kept]
        else:
            self.turns = [*old[: edit == "trim"], *kept]

    def _render(self) -> None:
        number = 0
        for turn in self.turns:
            if turn.calls:
                messages = self._as_text(turn) if self.user.results_as_text else self._as_calls(turn, number)
                if messages != turn.messages:  # an unchanged message stays the same object
                    turn.messages = messages
                number += len(turn.calls)

    def _as_text(self, turn: Turn) -> list[Message]:
        return [
            {"role": "assistant", "content": "Calling " + ", ".join(f"{c.tool}({c.arguments})" for c in turn.calls)},
            {"role": "user", "content": "Observation: " + "; ".join(str(call.result) for call in turn.calls)},
        ]

    def _as_calls(self, turn: Turn, first_number: int) -> list[Message]:
        calls, results = [], []
        for number, call in enumerate(turn.calls, first_number):
            id = f"call_{number}" if self.user.ids == "renumbered" else call.id
            calls.append(_tool_call(call, id, turn.cleared))
            result = {"role": "tool", "content": "[cleared]" if turn.cleared else call.result}
            results.append(result | ({"tool_call_id": id} if id else {}))
        return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]
