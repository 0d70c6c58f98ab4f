"""Noticing that an agent is going round in circles."""

from collections import deque
from copy import copy
from dataclasses import KW_ONLY
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.dataclasses import dataclass

from statusbar.tracker.facts import Answered
from statusbar.tracker.quotas import ToolPattern

Threshold = Annotated[int, Field(ge=2, strict=True)]

_LONGEST_CYCLE = 6
_ERROR_GAP = 3  # an error still recurs if it comes back within this many calls


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class LoopRule:
    """When calls to `tool`, a name or pattern, are a loop. The first rule that matches a tool is used."""

    tool: ToolPattern = "*"
    _: KW_ONLY
    repeats: Threshold = 3
    cycles: Threshold = 3
    same_error: Threshold = 5
    same_call: Threshold = 15
    ignore: tuple[str, ...] = ()
    block: Annotated[bool, Field(strict=True)] = False


class Loop(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["repeat", "cycle", "same_error", "same_call"]
    tools: tuple[str, ...]
    count: int
    since_step: int


class _Seen(NamedTuple):
    tool: str
    call: str
    outcome: tuple[str, str]
    step: int
    cycles: int


class _Recurring(NamedTuple):
    calls: tuple[str, ...]  # the latest different calls that gave this error
    times: int
    since_step: int
    position: int


class LoopWatch:
    """Constant work for each call: it keeps only how long the calls have echoed those 1 to 6 places back."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.loops: tuple[Loop, ...] = ()
        self._recent: deque[_Seen] = deque(maxlen=_LONGEST_CYCLE)
        self._echoes: dict[int, tuple[int, int]] = {}  # period: (calls that echoed, step of the first original)
        self._same_call = (0, 0)
        self._errors: dict[str, _Recurring] = {}
        self._position = 0
        self._continuations: tuple[str, ...] = ()

    def copy(self) -> "LoopWatch":
        twin = copy(self)
        twin._recent, twin._errors = self._recent.copy(), self._errors.copy()
        return twin

    def would_continue(self, likeness: str) -> bool:
        return likeness in self._continuations

    def see(self, answer: Answered, step: int, rule: LoopRule) -> None:
        outcome = (answer.likeness, answer.result)
        echoes = {}
        for period, earlier in enumerate(reversed(self._recent), 1):
            if earlier.outcome == outcome:
                length, since = self._echoes.get(period, (0, earlier.step))
                echoes[period] = (length + 1, since)
        self._echoes = echoes
        again = self._recent and self._recent[-1].call == answer.likeness
        self._same_call = (self._same_call[0] + 1, self._same_call[1]) if again else (1, step)
        self._recent.append(_Seen(answer.tool, answer.likeness, outcome, step, rule.cycles))
        self._position += 1
        recurring = self._recurring_error(answer, step) if answer.failure else None
        self.loops = self._continuations = ()
        if echoes or again or recurring:
            self._judge(answer, rule, recurring)

    def _recurring_error(self, answer: Answered, step: int) -> _Recurring:
        assert answer.failure
        self._errors = {key: seen for key, seen in self._errors.items() if self._position - seen.position <= _ERROR_GAP}
        key = answer.tool + answer.failure.likeness
        before = self._errors.get(key) or _Recurring((), 0, step, 0)
        calls = before.calls if answer.likeness in before.calls else (*before.calls[-20:], answer.likeness)
        self._errors[key] = _Recurring(calls, before.times + 1, before.since_step, self._position)
        return self._errors[key]

    def _judge(self, answer: Answered, rule: LoopRule, recurring: _Recurring | None) -> None:
        tools = (answer.tool,)
        repeated, since = self._echoes.get(1, (0, 0))
        if repeated + 1 >= rule.repeats:
            self._found(Loop(kind="repeat", tools=tools, count=repeated + 1, since_step=since), answer.likeness)
            return
        for period, (length, since) in self._echoes.items():
            block = list(self._recent)[-period:]
            rounds = length // period + 1
            if repeated < period - 1 and rounds >= max(seen.cycles for seen in block):
                cycle = Loop(kind="cycle", tools=tuple(seen.tool for seen in block), count=rounds, since_step=since)
                self._found(cycle, block[0].call)
                return
        times, since = self._same_call
        if recurring and recurring.times >= rule.same_error and len(recurring.calls) > 1:
            loop = Loop(kind="same_error", tools=tools, count=recurring.times, since_step=recurring.since_step)
            self._found(loop, *recurring.calls)
        elif times >= rule.same_call and repeated + 1 < times:
            self._found(Loop(kind="same_call", tools=tools, count=times, since_step=since), answer.likeness)

    def _found(self, loop: Loop, *continuations: str) -> None:
        self.loops, self._continuations = (loop,), continuations
