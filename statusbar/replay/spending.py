"""The tokens and money of a run, and what its bars would add."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from statusbar.history.turns import Item
from statusbar.replay.prices import Price, PriceUnavailable, price_of
from statusbar.replay.recordings import Recording
from statusbar.replay.report import Bill, Money, RunReport, Step, Stretch, Tokens
from statusbar.tracker.digests import canonical

_INSTRUCTION_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


class Meter(NamedTuple):
    count: Callable[[str], int]
    model: str | None = None  # whose prices to use, in place of the recording's own model


def preamble_text(request: Mapping[str, Any]) -> str:
    """What every request holds besides its history."""
    tools = request.get("tools") or request.get("functions")
    return "\n".join([*([canonical(tools)] if tools else []), *_texts([request.get(key) for key in _INSTRUCTION_KEYS])])


def message_text(message: Any, item: Item) -> str:
    """A message's words, calls and results, without its bar. Media and reasoning are left out."""
    if item.role == "bar":
        return ""
    if item.role == "other":
        return "\n".join(_texts(message.get("content"))) if isinstance(message, dict) else ""
    values = [item.text, *(part for call in item.calls for part in call[1:]), *(found.value for found in item.results)]
    return "\n".join(value if isinstance(value, str) else canonical(value) for value in values if value)


def _texts(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for part in content:
            yield from _texts(part)
    elif isinstance(content, dict):
        yield from _texts(content.get("text") or content.get("parts"))


class RunMeter:
    def __init__(self, meter: Meter, recording: Recording) -> None:
        self._count = meter.count
        self._model = meter.model or recording.model
        self._history = self._count(preamble_text(recording.request))
        self._bars = 0

    def measure(self, step: Step, messages: Sequence[Any], items: Sequence[Item]) -> None:
        for message, item in zip(messages, items, strict=True):
            size = self._count(message_text(message, item))
            if item.role == "model":
                if step.prompt_tokens is None:
                    step.prompt_tokens, step.resent_bar_tokens = self._history, self._bars
                step.output_tokens = (step.output_tokens or 0) + size
            self._history += size
        step.bar_tokens = self._count(f"\n\n{step.bar}") if step.bar else 0
        self._bars += step.bar_tokens

    def add_totals(self, report: RunReport) -> None:
        requests = [
            (step.prompt_tokens, step.resent_bar_tokens or 0, step.output_tokens or 0)
            for step in report.timeline
            if step.prompt_tokens is not None
        ]
        prompt, bars, output = (sum(request[column] for request in requests) for column in range(3))
        report.tokens = Tokens(prompt, output, bars, self._bars)
        if self._model is None:
            report.notes.append("No money: the recording names no model; name one with --model.")
            return
        try:
            report.money = _money(requests, price_of(self._model))
        except PriceUnavailable as error:
            report.notes.append(f"No money: {error}.")


def _money(requests: Sequence[tuple[int, int, int]], price: Price) -> Money:
    """The cached bill is the best case: each request reads all of the one before, and writes the rest."""
    money = Money(price.name, price.source, Bill(), Bill())
    for with_bars in (False, True):
        cached = uncached = 0.0
        before = 0
        for history, bars, output in requests:
            prompt = history + bars if with_bars else history
            cached += price.of_request(prompt, output, before, prompt - before)
            uncached += price.of_request(prompt, output)
            before = prompt
        if with_bars:
            money.cached.bars, money.uncached.bars = cached - money.cached.run, uncached - money.uncached.run
        else:
            money.cached.run, money.uncached.run = cached, uncached
    return money


def measure_loops(report: RunReport) -> None:
    """The step in which a loop began was a fair try, so only the steps after it count."""
    steps = [step for step in report.timeline if step.model]
    calls = [0, *accumulate(len(step.calls) for step in steps)]
    tokens = [0, *accumulate((step.prompt_tokens or 0) + (step.output_tokens or 0) for step in steps)]

    def spent(after: int, until: int) -> Stretch:
        return Stretch(after, calls[until] - calls[after], tokens[until] - tokens[after] if report.tokens else None)

    marked = 0
    report.loops.sort(key=lambda loop: loop.since_step)
    for loop in report.loops:
        inside = spent(loop.since_step, loop.until_step)
        loop.calls, loop.tokens = inside.calls, inside.tokens
        for step in steps[max(loop.since_step - 1, marked) : loop.until_step]:
            step.loop = loop.kind
        if marked < loop.until_step:
            report.calls_in_loops += spent(max(loop.since_step, marked), loop.until_step).calls
        marked = max(marked, loop.until_step)
    if report.loops:
        report.after_first_loop = spent(report.loops[0].since_step, len(steps))
