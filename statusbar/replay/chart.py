"""The chart at the top of a run: tokens by step, over lanes that mark errors, loops and violations."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, floor, log10

from statusbar.replay.markup import Markup, tag
from statusbar.replay.report import RunReport, Step, errors_of

_WIDTH, _LEFT, _RIGHT = 1120, 84, 16
_MOST_COLUMNS = 340  # beyond this, a column stands for several steps
_LANE = 18
_LANES: dict[str, Callable[[Step], bool]] = {
    "error": lambda step: bool(errors_of(step)),
    "loop": lambda step: bool(step.loop),
    "violation": lambda step: any(call.violation for call in step.calls) or step.past_budget,
}


def marks(step: Step) -> list[str]:
    return [name for name, applies in _LANES.items() if applies(step)]


def chart(run: RunReport, anchor: str) -> Markup | None:
    steps = [step for step in run.timeline if step.model]
    if not steps:
        return None
    plot = _Plot(steps)
    if run.tokens or run.usage:
        plot.panel(
            "Tokens in each request",
            120,
            {
                "bars": lambda step: (step.prompt_tokens or 0) + (step.resent_bar_tokens or 0),
                "history": lambda step: step.prompt_tokens or 0,
            },
        )
    if run.tokens:
        plot.panel("Tokens in the bar after each step", 44, {"bars": lambda step: step.bar_tokens or 0})
    plot.lanes(anchor)
    label = "Tokens, errors, loops and violations by step"
    return tag("svg.chart", plot.parts, viewBox=f"0 0 {_WIDTH} {plot.top}", role="group", aria_label=label)


def _round_up(value: float) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power: int = 10 ** floor(log10(max(value, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


class _Plot:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._count = len(steps)
        size = ceil(len(steps) / _MOST_COLUMNS)
        self._columns = [steps[start : start + size] for start in range(0, len(steps), size)]
        self.parts: list[Markup] = []
        self.top = 0

    def _x(self, steps: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * steps / self._count, 1)

    def panel(self, title: str, height: int, layers: dict[str, Callable[[Step], int]]) -> None:
        """The layers are drawn in order, so the tallest comes first."""
        values = {name: [max(map(read, column)) for column in self._columns] for name, read in layers.items()}
        highest = max(map(max, values.values()))
        tick = _round_up(highest / (height // 22))
        scale = tick * max(ceil(highest / tick), 1)
        base = self.top + 26 + height
        self.parts.append(tag("text.title", title, x=_LEFT, y=self.top + 16))
        for position, name in enumerate(layers if len(layers) > 1 else ()):
            x = _WIDTH - 80 * (position + 1)
            self.parts.append(tag(f"rect.{name}", x=x, y=self.top + 7, width=10, height=10))
            self.parts.append(tag("text", name, x=x + 15, y=self.top + 16))
        for level in range(0, scale + 1, tick):
            y = round(base - height * level / scale, 1)
            self.parts.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y))
            self.parts.append(tag("text.end", f"{level:,}", x=_LEFT - 8, y=y + 4))
        for name, heights in values.items():
            outline = "".join(
                f"V{base - height * value / scale:.1f}H{self._x(column[-1].number)}"
                for column, value in zip(self._columns, heights, strict=True)
            )
            self.parts.append(tag(f"path.{name}", d=f"M{_LEFT} {base}{outline}V{base}Z"))
        self.top = base + 8

    def lanes(self, anchor: str) -> None:
        for name, applies in _LANES.items():
            self.parts.append(tag("text.end", f"{name}s", x=_LEFT - 8, y=self.top + 15))
            self.parts.append(tag("rect.lane", x=_LEFT, y=self.top + 4, width=_WIDTH - _LEFT - _RIGHT, height=14))
            self.parts += self._marks(name, applies, anchor)
            self.top += _LANE
        tick = _round_up(self._count / 14)
        self.parts.append(tag("text.end", "step", x=_LEFT - 8, y=self.top + 18))
        for number in range(tick, self._count + 1, tick):
            label = tag("text.middle", f"{number:,}", x=self._x(number - 0.5), y=self.top + 18)
            self.parts.append(tag("a", label, href=f"#{anchor}-{number}"))
        self.top += 26

    def _marks(self, name: str, applies: Callable[[Step], bool], anchor: str) -> Iterator[Markup]:
        for column in self._columns:
            if first := next(filter(applies, column), None):
                left, right = self._x(column[0].number - 1), self._x(column[-1].number)
                width = round(right - left - (1 if right - left > 6 else 0), 1)
                mark = tag(f"rect.{name}", x=left, y=self.top + 4, width=width, height=14)
                yield tag("a", tag("title", f"{name} at step {first.number}"), mark, href=f"#{anchor}-{first.number}")
