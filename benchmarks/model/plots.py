"""chart.png: a folder's trials as a picture."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.model import figures
from benchmarks.model.figures import Metric, Pair, any_trial
from benchmarks.model.stats import Estimate

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = {
    "none": "#D55E00",
    "bar": "#0072B2",
    "facts": "#0072B2",
    "guard": "#E69F00",
    "both": "#009E73",
    "quiet": "#CC79A7",
}
_OTHER_COLOUR = "#777777"
_LABELS = {"none": "no bar", "bar": "with the bar"}


def draw_chart(pairs: list[Pair], path: Path) -> None:
    first = any_trial(pairs[0])
    if first.suite == "thinking":
        pairs = figures.about_state(pairs) or pairs
        cost = figures.COST if figures.is_priced(pairs) else figures.PROMPT
        metrics: Sequence[Metric] = (figures.CORRECT, figures.THINKING, figures.SECONDS, cost)
        subject, columns, draw = "questions that the bar answers", 2, _against_length
    else:
        metrics = figures.OUTCOMES[first.suite]
        subject, columns, draw = f"{first.suite} trials", 2 if len(metrics) in (2, 4) else 3, _by_arm
    panels = [(metric.label, metric, pairs) for metric in metrics]
    if first.suite == "facts":
        thought = any(trial.thinking_tokens for pair in pairs for trial in pair.values())
        kinds, metrics = figures.by_kind(pairs), [figures.CORRECT] + [figures.THINKING] * thought
        panels = [(f"{metric.label}: {kind}", metric, group) for metric in metrics for kind, group in kinds.items()]
        columns = len(kinds)
    rows = ceil(len(panels) / columns)
    figure = Figure(figsize=(10, 0.6 + 3.1 * rows), layout="constrained")
    for index, (label, metric, group) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index)
        draw(axes, metric, group)
        axes.set_title(label, loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(axis="y", color="#E5E5E5")
        axes.set_ylim(0, 1.05 if metric.is_rate else None)
        if metric.is_rate:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    title = f"{first.model}: {len(pairs)} paired {subject}, with 95% intervals"
    cut_off = {_LABELS.get(arm, arm): sum(pair[arm].cut_off for pair in pairs) for arm in pairs[0]}
    if any(cut_off.values()):
        title += "\nCut off at the reply limit: " + ", ".join(f"{label} {count}" for label, count in cut_off.items())
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _against_length(axes: Axes, metric: Metric, pairs: list[Pair]) -> None:
    lengths = figures.by_length(pairs)
    arms = list(pairs[0])
    for index, arm in enumerate(arms):
        estimates = [metric.of(group, arm) for group in lengths.values()]
        label = _LABELS.get(arm, arm)
        if metric is figures.THINKING and len(lengths) > 1:
            label += f" (slope {metric.slope(pairs, arm).value:+.1f} a call)"
        # Set side by side, so that one interval does not hide another.
        xs = [length + (index - (len(arms) - 1) / 2) * max(lengths) / 70 for length in lengths]
        style: dict[str, Any] = {"color": _COLOURS.get(arm, _OTHER_COLOUR), "marker": "os"[index % 2], "label": label}
        axes.errorbar(xs, [e.value for e in estimates], _whiskers(estimates), capsize=3, elinewidth=0.8, **style)
    axes.legend(frameon=False, fontsize=9)
    axes.set_xticks(list(lengths), [f"{length}\nn={len(group)}" for length, group in lengths.items()])
    axes.set_xlabel("tool calls in the history")


def _by_arm(axes: Axes, metric: Metric, pairs: list[Pair]) -> None:
    arms = list(pairs[0])
    estimates = [metric.of(pairs, arm) for arm in arms]
    colours = [_COLOURS.get(arm, _OTHER_COLOUR) for arm in arms]
    axes.bar(arms, [e.value for e in estimates], 0.6, yerr=_whiskers(estimates), color=colours, capsize=4)
    style = ".0%" if metric.is_rate else ".1f"
    axes.set_xticks(range(len(arms)), [f"{arm}\n{e.value:{style}}" for arm, e in zip(arms, estimates, strict=True)])


def _whiskers(estimates: list[Estimate]) -> list[list[float]]:
    ends = [(e.value, *(e.interval or (e.value, e.value))) for e in estimates]
    return [[value - low for value, low, _ in ends], [high - value for value, _, high in ends]]
