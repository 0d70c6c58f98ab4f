"""The history that one user's loop keeps, in the form of OpenAI's Chat Completions."""

import json
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from benchmarks.simulation.case import Edit, User
from benchmarks.simulation.limits import CALLS
from benchmarks.simulation.reference import Call

Message = dict[str, Any]

# One object for all users, as a constant in an application is.
SYSTEM: Message = {"role": "system", "content": "You handle refunds."}


def marker(user: str) -> str:
    return f"secret-of-{user}"


def tool_call(call: Call, id: str | None, cleared: bool = False) -> Message:
    function = {"name": call.tool, "arguments": json.dumps({} if cleared else call.arguments)}
    return {"type": "function", "function": function} | ({"id": id} if id else {})


@dataclass(eq=False)
class Turn:
    """A user's message, or a reply with its results."""

    messages: list[Message] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    cleared: bool = False


class Transcript:
    def __init__(self, name: str, user: User) -> None:
        self.name, self.user = name, user
        self.turns: list[Turn] = []
        self.batch: list[Call] = []  # the calls of the last reply, until the next request
        self._unedited: list[Turn] = []
        self._said = 0
        self._asked = 0
        self._users_turn = True
        self._tail_was_sent = False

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
        arguments = json.loads(json.dumps(template).replace("{marker}", marker(self.name)))
        return Call(self.name, tool, arguments, id, hidden=self.user.results_as_text)

    def new_calls(self, keys: tuple[str, ...]) -> list[Call]:
        calls = []
        for position, key in enumerate(keys):
            self._asked += 1
            unique = "call_" + sha256(f"{self.name}{self._asked}".encode()).hexdigest()[:24]
            id = {"missing": None, "repeated": f"call_{position}"}.get(self.user.ids, unique)
            calls.append(self.example(key, id))
        return calls

    def reply(self, calls: list[Call]) -> Message:
        """Add the model's reply, and give it as the model sends it."""
        self.batch, self._users_turn, self._tail_was_sent = calls, not calls, False
        if calls:
            self._add(Turn(calls=calls))
            return {"role": "assistant", "content": None, "tool_calls": [tool_call(call, call.id) for call in calls]}
        message = {"role": "assistant", "content": self.words("Anything else?")}
        self._add(Turn([message]))
        return message

    def abandon(self) -> None:
        self.turns.pop()
        self._unedited.pop()
        for call in self.batch:
            call.hidden = True
        self.batch, self._tail_was_sent = [], True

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
        if edited and (self._tail_was_sent or self.user.twin or not self.turns):
            self._say()
        self._render()
        return edited

    def messages(self) -> list[Message]:
        return [SYSTEM, *(message for turn in self.turns for message in turn.messages)]

    def _add(self, turn: Turn) -> None:
        self.turns.append(turn)
        self._unedited.append(turn)

    def _say(self) -> None:
        self._add(Turn([{"role": "user", "content": self.words(f"Please go on with part {len(self._unedited)}.")}]))

    def _edit(self, edit: Edit, keep: int) -> None:
        cut = max(len(self.turns) - keep, 0)
        old, kept = self.turns[:cut], self.turns[cut:]
        if edit == "restore":
            self.turns = self._unedited.copy()
            for turn in self.turns:
                turn.cleared = False
        elif edit == "clear":
            for turn in old:
                turn.cleared = bool(turn.calls) and all(call.shown for call in turn.calls)
        elif edit == "summary":
            summary = self.words(f"Summary of {len(self._unedited)} turns.")
            self.turns = [Turn([{"role": "user", "content": summary}]), *kept]
        else:
            self.turns = [*old[: edit == "trim"], *kept]
            if not kept:  # or the request would end as an earlier one did
                self._tail_was_sent = True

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
            calls.append(tool_call(call, id, turn.cleared))
            result = {"role": "tool", "content": "[cleared]" if turn.cleared else call.result}
            results.append(result | ({"tool_call_id": id} if id else {}))
        return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]
