"""Noticing that an agent is going round in circles. The unit is the model's turn, however many calls it holds."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from statusbar.checks import Checker, is_text, rule
from statusbar.tracker.digests import digest
from statusbar.tracker.events import Answered

Kind = Literal["repeat", "cycle", "same_error", "same_call"]

_LONGEST_CYCLE = 6
_ERROR_GAP = 3  # an error still recurs if it comes back within this many turns
_RERUN_GAP = 10  # The gap is wider for one call with exactly the same failure, which is stronger evidence.
_KEPT_RERUNS = 50


@rule
@dataclass(frozen=True)
class LoopRule:
    """Says when repeated calls to a tool count as a loop, and whether a loop is stopped.

    The first rule that matches a tool is used. Each threshold is counted in the model's turns, however many calls a
    turn holds.

    Attributes:
        tool: A tool's name, or a pattern such as `"poll_*"`.
        repeats: How many times in a row one call must give the same result.
        cycles: How many times a block of two to six turns must come round.
        same_error: How many times one error must come back, even with other arguments or with other calls in between.
        same_call: How many times in a row one call must be made, if its results differ.
        ignore: Arguments that are left out when calls are compared, such as a free-text `"reason"`. Each is a name or a
            dotted path.
        block: Whether to refuse the call that would continue a loop. By default a loop is only shown in the bar.
    """

    tool: str = "*"
    _: KW_ONLY
    repeats: int = 3
    cycles: int = 3
    same_error: int = 5
    same_call: int = 15
    ignore: Sequence[str] = ()
    block: bool = False

    def __post_init__(self) -> None:
        check = Checker(self)
        check.that("tool", is_text, "a tool's name or a pattern")
        for threshold in ("repeats", "cycles", "same_error", "same_call"):
            check.integer(threshold, 2)
        check.items("ignore", is_text, "argument names")
        check.flags("block")


class Looping(NamedTuple):
    kind: Kind
    tools: tuple[str, ...]
    times: int
    since_step: int
    calls: tuple[str, ...]  # the likenesses of the calls that would continue it


class Batch(NamedTuple):
    tools: tuple[str, ...]  # one for each different call
    calls: tuple[str, ...]
    outcome: str
    step: int


class Recurring(NamedTuple):
    error: str
    calls: tuple[str, ...]  # the latest different calls that gave it
    times: int
    since_step: int
    age: int  # turns since it last came


class LoopWatch(NamedTuple):
    """The state of loop detection, which takes constant work for each turn.

    A turn *echoes* with period n if its calls and results equal those of the turn n places back. For each period from 1
    to 6, the watch counts how many turns in a row have echoed. A long echo with period 1 is a repeat, and one with a
    longer period is a cycle. The watch also follows errors that keep coming back, and calls that are repeated with
    changing results.
    """

    loop: Looping | None = None
    recent: tuple[Batch, ...] = ()  # newest first
    # Each echo is its period, how many turns in a row have echoed, and the step of the first turn that was echoed.
    echoes: tuple[tuple[int, int, int], ...] = ()
    same_call: tuple[int, int] = (0, 0)  # how many turns in a row made the same calls, and the first one's step
    errors: tuple[Recurring, ...] = ()
    # Each of these is one call that keeps failing, with the digest of its whole result as the error.
    reruns: tuple[Recurring, ...] = ()

    def after(self, answers: Sequence[Answered], step: int, rule_for: Callable[[str], LoopRule]) -> "LoopWatch":
        batch = _batch(answers, step)
        echoes = []
        for period, earlier in enumerate(self.recent, 1):
            if earlier.outcome == batch.outcome:
                _, length, since = next((echo for echo in self.echoes if echo[0] == period), (0, 0, earlier.step))
                echoes.append((period, length + 1, since))
        again = bool(self.recent) and {*self.recent[0].calls} == {*batch.calls}
        same_call = (self.same_call[0] + 1, self.same_call[1]) if again else (1, step)
        recent = (batch, *self.recent[: _LONGEST_CYCLE - 1])
        watch = LoopWatch(None, recent, tuple(echoes), same_call)
        if self.errors or self.reruns or any(map(attrgetter("failure"), answers)):
            watch = watch._replace(errors=self._errors_after(answers, step), reruns=self._reruns_after(answers, step))
        loop = watch._judge(answers, rule_for) if echoes or again or watch.errors else None
        return watch._replace(loop=loop) if loop else watch

    def _errors_after(self, answers: Sequence[Answered], step: int) -> tuple[Recurring, ...]:
        errors = {seen.error: Recurring(*seen[:4], seen.age + 1) for seen in self.errors if seen.age < _ERROR_GAP}
        for answer in answers:
            if answer.failure:
                key, call = answer.call.tool + answer.failure.likeness, answer.call.likeness
                seen = errors.get(key) or Recurring(key, (), 0, step, 1)
                calls = seen.calls if call in seen.calls else (*seen.calls[-20:], call)
                errors[key] = Recurring(key, calls, seen.times + (seen.age > 0), seen.since_step, 0)
        return tuple(errors.values())

    def _reruns_after(self, answers: Sequence[Answered], step: int) -> tuple[Recurring, ...]:
        reruns = {seen.calls[0]: seen._replace(age=seen.age + 1) for seen in self.reruns if seen.age < _RERUN_GAP}
        for call, answer in {answer.call.likeness: answer for answer in answers}.items():
            seen = reruns.pop(call, None)
            if answer.failure:
                times, since = (seen.times, seen.since_step) if seen and seen.error == answer.result else (0, step)
                reruns[call] = Recurring(answer.result, (call,), times + 1, since, 0)
        return tuple(reruns.values())[-_KEPT_RERUNS:]

    def _judge(self, answers: Sequence[Answered], rule_for: Callable[[str], LoopRule]) -> Looping | None:
        batch = self.recent[0]
        repeated = 0
        for period, length, since in self.echoes:
            block = self.recent[:period][::-1]
            tools = tuple(tool for turn in block for tool in turn.tools)
            rounds = length // period + 1
            if period == 1:
                repeated = length
            if len(tools) == 1 and rounds >= rule_for(tools[0]).repeats:
                return Looping("repeat", tools, rounds, since, batch.calls)
            is_shortest = period == 1 or repeated < period - 1
            if len(tools) > 1 and is_shortest and rounds >= max(rule_for(tool).cycles for tool in tools):
                return Looping("cycle", tools, rounds, since, block[0].calls)
        errors, reruns = {seen.error: seen for seen in self.errors}, {seen.calls[0]: seen for seen in self.reruns}
        for answer in reversed(answers):
            if answer.failure:
                tool, rule = answer.call.tool, rule_for(answer.call.tool)
                seen, rerun = errors[tool + answer.failure.likeness], reruns.get(answer.call.likeness)
                if seen.times >= rule.same_error and len(seen.calls) > 1:
                    return Looping("same_error", (tool,), seen.times, seen.since_step, seen.calls)
                if rerun and rerun.times >= max(rule.same_error, rule.repeats):
                    return Looping("repeat", (tool,), rerun.times, rerun.since_step, rerun.calls)
        times, since = self.same_call
        if repeated + 1 < times and times >= max(rule_for(tool).same_call for tool in batch.tools):
            return Looping("same_call", batch.tools, times, since, batch.calls)
        return None


def _batch(answers: Sequence[Answered], step: int) -> Batch:
    if len(answers) == 1:
        call = answers[0].call
        return Batch((call.tool,), (call.likeness,), call.likeness + answers[0].result, step)
    tools = {answer.call.likeness: answer.call.tool for answer in answers}
    outcomes = sorted({answer.call.likeness + answer.result for answer in answers})
    outcome = outcomes[0] if len(outcomes) == 1 else digest("".join(outcomes))
    return Batch(tuple(tools.values()), tuple(tools), outcome, step)
