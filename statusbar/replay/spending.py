"""The tokens and money of a run, and what its bars would add."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from statusbar.prices import UnknownModel, price
from statusbar.replay.rates import Rates, noon_today
from statusbar.replay.readers.log import Usage
from statusbar.replay.recordings import Recording
from statusbar.replay.report import Bill, ModelUse, Money, RunReport, Step, Stretch, Tokens
from statusbar.replay.text import counted
from statusbar.tracker.digests import canonical
from statusbar.turns import Item

_INSTRUCTION_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


class Meter(NamedTuple):
    count_tokens: Callable[[str], int] | None = None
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
    """Takes the log's own usage where it has any. Otherwise it counts the text, if it has a way to."""

    def __init__(self, meter: Meter, recording: Recording) -> None:
        self._count, self._chosen_model = meter
        self._recording = recording
        self._estimate = None if recording.usage else meter.count_tokens
        self._history = self._estimate(preamble_text(recording.request)) if self._estimate else 0
        self._began = min(recording.times.values(), default=0)
        self._position = self._bars = self._bars_written = self._last_prompt = 0
        self._time, self._today = self._began, noon_today()
        self._last_usage: dict[str, Usage] = {}  # for each model
        self._uses: dict[str, ModelUse] = {}
        self._unpriced: dict[str, str] = {}  # the reason, for each model

    def measure(self, step: Step, messages: Sequence[Any], items: Sequence[Item]) -> None:
        """Takes each step in turn, with its stretch of the history."""
        places = range(self._position, self._position + len(messages))
        self._position = places.stop
        times = self._recording.times
        if known := [
            times[place] for place, item in zip(places, items, strict=True) if place in times and item.role == "model"
        ]:
            step.seconds = round(known[0] - self._began, 3)
            self._time = known[0]
        spent = [usage for place in places for usage in self._recording.usage.get(place, ())]
        if spent := spent or list(self._estimated(messages, items)):
            self._charge(step, [_consistent(usage) for usage in spent])

    def count_bar(self, step: Step) -> None:
        if self._count:
            step.bar_tokens = self._count(f"\n\n{step.bar}") if step.bar else 0
            self._bars += step.bar_tokens
            self._bars_written += step.bar_tokens

    def _estimated(self, messages: Sequence[Any], items: Sequence[Item]) -> Iterator[Usage]:
        if self._estimate is None:
            return
        prompt, output = None, 0
        for message, item in zip(messages, items, strict=True):
            size = self._estimate(message_text(message, item))
            if item.role == "model":
                prompt, output = self._history if prompt is None else prompt, output + size
            self._history += size
        if prompt is not None:
            yield Usage(prompt, output, self._last_prompt, prompt - self._last_prompt)

    def _charge(self, step: Step, spent: list[Usage]) -> None:
        step.prompt_tokens, step.output_tokens = (
            sum(usage.input for usage in spent),
            sum(usage.output for usage in spent),
        )
        prompt = max(usage.input for usage in spent)
        if prompt < self._last_prompt / 2:  # a compaction, which takes the earlier bars with it
            self._bars = 0
        self._last_prompt = prompt
        step.resent_bar_tokens = self._bars if self._count else None
        step.usd = 0.0
        for usage in spent:
            model = usage.model or self._recording.model or ""
            self._last_usage[model] = usage
            use = self._uses.setdefault(model, ModelUse(model, estimated=bool(self._estimate)))
            use.input, use.cached = use.input + usage.input, use.cached + usage.cache_read
            use.output += usage.output
            usd = self._cost(usage, model)
            use.usd = None if usd is None or use.usd is None else use.usd + usd
            step.usd = None if usd is None or step.usd is None else step.usd + usd

    def _cost(self, usage: Usage, model: str) -> float | None:
        if usage.usd is not None and not self._chosen_model:
            return usage.usd
        name = self._chosen_model or model
        try:
            return float(price(usage.billed_as(name), *self._where_and_when(usage)))
        except UnknownModel as error:
            self._lacks_a_price(name, error)
        rate = None if self._chosen_model else self._recording.rates.get(model)
        return rate and rate * (usage.input + usage.output)

    def _where_and_when(self, usage: Usage) -> tuple[str, float]:
        """A model that is chosen in place of the log's is priced as its maker sells it today."""
        return ("", self._today) if self._chosen_model else (usage.provider, self._time or self._today)

    def _rates(self) -> Rates | None:
        """The rates for the provider, tier and time of the last request to the run's own model."""
        own = self._recording.model or ""
        name, usage = self._chosen_model or own, self._last_usage.get(own, Usage(0, 0))
        provider, at = self._where_and_when(usage)
        try:
            return Rates(name, provider, usage.context, at)
        except UnknownModel as error:
            self._lacks_a_price(name, error)
            return None

    def _lacks_a_price(self, model: str, error: UnknownModel) -> None:
        self._unpriced[model] = (
            f"{error}; name another with --model" if model else "the recording names no model; name one with --model"
        )

    def add_totals(self, report: RunReport) -> None:
        report.usage = list(self._uses.values())
        if times := self._recording.times:
            report.seconds = round(max(times.values()) - self._began, 3)
        if self._count:
            requests = [
                (step.prompt_tokens, step.resent_bar_tokens or 0, step.output_tokens or 0)
                for step in report.timeline
                if step.prompt_tokens is not None
            ]
            prompt, bars, output = (sum(request[column] for request in requests) for column in range(3))
            report.tokens = Tokens(prompt, output, bars, self._bars_written)
            if rates := self._rates():
                report.money = _money(requests, rates)
                if self._recording.usage and report.usd is not None:
                    report.money.cached.run = report.usd
        if report.usd is None:
            report.notes += [f"No money: {reason}." for reason in self._unpriced.values()]
        if self._recording.usage and (
            free := sum(step.model and step.prompt_tokens is None for step in report.timeline)
        ):
            report.notes.append(f"The log has no usage for {counted(free, 'step')}, so the totals are too low.")


def _consistent(usage: Usage) -> Usage:
    """Some logs leave the cached tokens out of the input."""
    cache = usage.cache_read + usage.cache_write
    prompt = usage.input if cache <= usage.input else usage.input + cache
    return usage._replace(input=prompt, cache_write_1h=min(usage.cache_write_1h, usage.cache_write))


def _money(requests: Sequence[tuple[int, int, int]], rates: Rates) -> Money:
    """The cached bill is the best case: each request reads all of the one before, and writes the rest."""
    money = Money(rates.name, rates.source, Bill(), Bill())
    for with_bars in (False, True):
        cached = uncached = 0.0
        before = 0
        for history, bars, output in requests:
            prompt = history + bars if with_bars else history
            cached += rates.of_request(prompt, output, min(before, prompt), max(prompt - before, 0))
            uncached += rates.of_request(prompt, output)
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
    tokens = [0, *accumulate(step.tokens for step in steps)]
    usd = [0, *accumulate(step.usd or 0 for step in steps)]
    has_tokens, has_money = bool(report.usage or report.tokens), report.usd is not None

    def spent(after: int, until: int) -> Stretch:
        return Stretch(
            after,
            calls[until] - calls[after],
            tokens[until] - tokens[after] if has_tokens else None,
            usd[until] - usd[after] if has_money else None,
        )

    marked = 0
    apart = []
    report.loops.sort(key=lambda loop: loop.since_step)
    for loop in report.loops:
        inside = spent(loop.since_step, loop.until_step)
        loop.calls, loop.tokens, loop.usd = inside.calls, inside.tokens, inside.usd
        for step in steps[max(loop.since_step - 1, marked) : loop.until_step]:
            step.loop = loop.kind
        if marked < loop.until_step:
            apart.append(spent(max(loop.since_step, marked), loop.until_step))
        marked = max(marked, loop.until_step)
    report.calls_in_loops = sum(stretch.calls for stretch in apart)
    report.tokens_in_loops = sum(stretch.tokens or 0 for stretch in apart) if has_tokens else None
    report.usd_in_loops = sum(stretch.usd or 0 for stretch in apart) if has_money else None
    if report.loops:
        report.after_first_loop = spent(report.loops[0].since_step, len(steps))
