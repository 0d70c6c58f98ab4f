"""One agent of a case, with its calls and its history."""

import json
from dataclasses import dataclass, field
from typing import Any

from benchmarks.simulation.rules.case import Ending, User
from benchmarks.simulation.rules.menu import Call
from benchmarks.simulation.rules.product import SOFTENED, Attempt, Worker
from benchmarks.simulation.rules.reference import Chat, Run

Message = dict[str, Any]


@dataclass(eq=False)
class Asked:
    """One call that the model has asked for."""

    member: "Member"
    call: Call
    id: str
    ending: Ending
    worker: Worker
    run: Run | None = None
    attempt: Attempt | None = None  # if it goes through a guard
    result: str | None = SOFTENED  # for the history; None leaves the call out of it
    is_unguarded: bool = False
    awaits_history: bool = False


@dataclass(eq=False)
class Member:
    name: str
    user: User
    chat: Chat
    batch: list[Asked] = field(default_factory=list)
    unread: list[list[Asked]] = field(default_factory=list)  # the batches that no worker with a store has been sent
    turns: list[list[Message]] = field(default_factory=list)
    bars: list[str] = field(default_factory=list)  # those that the model can see
    questions: int = 0

    def next_history(self, trim: bool) -> list[Message]:
        batch, self.batch = [one for one in self.batch if one.result is not None], []
        if trim:
            del self.turns[1 : len(self.turns) - len(self.unread)]
        self.turns.append(_as_messages(batch) if batch else self._question())
        self.unread.append(batch)
        return [message for turn in self.turns for message in turn]

    def _question(self) -> list[Message]:
        self.questions += 1
        answer = [{"role": "assistant", "content": f"Answer {self.questions}."}] if self.turns else []
        return [*answer, {"role": "user", "content": f"Question {self.questions} of {self.name}."}]


def _as_messages(batch: list[Asked]) -> list[Message]:
    functions = [{"name": one.call.tool, "arguments": json.dumps(one.call.arguments)} for one in batch]
    calls = [{"id": one.id, "type": "function", "function": to} for one, to in zip(batch, functions, strict=True)]
    results = [{"role": "tool", "tool_call_id": one.id, "content": one.result} for one in batch]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]
