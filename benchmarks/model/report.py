"""report.md: a folder's trials as tables."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.model import figures
from benchmarks.model.figures import BASELINE, Metric, Pair, any_trial
from benchmarks.model.plots import draw_chart
from benchmarks.model.stats import Estimate
from benchmarks.model.trials import FILE_NAME, BenchmarkError, Trial, read_trials


def write_report(folder: Path) -> str:
    """Write report.md and chart.png beside the trials, and return the report."""
    trials = read_trials(folder)
    pairs = figures.pair_up(trials)
    if not pairs:
        raise BenchmarkError(
            f"{folder / FILE_NAME} has no trial that finished in every arm. Run its suite again to resume."
        )
    if len({(trial.suite, trial.model) for trial in trials if trial.error is None}) > 1:
        raise BenchmarkError(f"{folder / FILE_NAME} mixes suites or models. Give each a folder of its own.")
    text = render(trials, pairs)
    (folder / "report.md").write_text(f"{text}\n\n![Chart](chart.png)\n", encoding="utf-8")
    draw_chart(pairs, folder / "chart.png")
    return text


def render(trials: list[Trial], pairs: list[Pair]) -> str:
    first = any_trial(pairs[0])
    usage = [figures.PROMPT, figures.COMPLETION, figures.SECONDS] + [figures.COST] * figures.is_priced(pairs)
    sections = _thinking(pairs, usage) if first.suite == "thinking" else _live(pairs, usage)
    return "\n\n".join([f"# {first.suite}: {first.model}", _preamble(trials, pairs), *sections])


def _preamble(trials: list[Trial], pairs: list[Pair]) -> str:
    first = any_trial(pairs[0])
    used = [trial for pair in pairs for trial in pair.values()]
    failed = sum(trial.error is not None for trial in trials)
    sources = Counter(trial.thinking_source for trial in used)
    lines = [
        f"{_size(pairs)}. Left out: {failed} failed or unfinished, {len(trials) - failed - len(used)} unpaired.",
        "Brackets are 95% intervals with the scenario as the unit; none is given where the data show no spread.",
        f"Settings: `{json.dumps(first.setup)}`.",
    ]
    if commits := sorted({trial.commit for trial in used} - {""}):
        lines.append(f"Measured at commit {', '.join(commits)}.")
    if first.suite in ("thinking", "facts"):
        lines.append(f"Thinking tokens come from: {'; '.join(f'{name}, {n} trials' for name, n in sources.items())}.")
        lines.append(
            "A cut-off or unreadable answer is wrong. A cut-off reply counts only the thinking before the cut."
        )
    priced_as = first.setup.get("price_as") or first.model
    priced = f"Cost is computed from the reported usage at the listed prices of {priced_as}."
    lines.append(priced if figures.is_priced(pairs) else "No price is known for this model, so cost is in tokens only.")
    return "\n".join(f"- {line}" for line in lines)


def _thinking(pairs: list[Pair], usage: list[Metric]) -> list[str]:
    answers = [figures.CORRECT, figures.THINKING, figures.CUT_OFF, figures.UNREADABLE]
    sections = []
    if state := figures.about_state(pairs):
        sections.append(_comparison("Questions that the bar answers", state, answers + usage))
        lengths = figures.by_length(state)
        sections += [_comparison(f"The same at {n} calls", group, answers + usage) for n, group in lengths.items()]
        if len(lengths) > 1:
            sections.append(_slopes(state, [figures.THINKING, *usage]))
    kinds = figures.by_kind(pairs)
    sections += [_comparison(f"Kind: {kind}", group, answers[:3]) for kind, group in kinds.items()]
    for length, group in figures.by_length(kinds.get("count", [])).items():
        sections.append(_comparison(f"Kind: count, at {length} calls", group, answers[:3]))
    return sections


def _live(pairs: list[Pair], usage: list[Metric]) -> list[str]:
    outcomes = figures.OUTCOMES[any_trial(pairs[0]).suite]
    sections = [_comparison("All trials", pairs, [*outcomes, figures.CUT_OFF, *usage])]
    sections += [_comparison(f"Kind: {k}", group, outcomes) for k, group in figures.by_kind(pairs).items() if k]
    if len(items := dict.fromkeys(any_trial(pair).item for pair in pairs)) > 1:
        for item in items:
            group = [pair for pair in pairs if any_trial(pair).item == item]
            sections.append(_comparison(f"Asked: {item.format('…')}", group, outcomes[:1]))
    return sections


def _comparison(title: str, pairs: list[Pair], metrics: Sequence[Metric]) -> str:
    arms = list(pairs[0])
    others = arms[1:] if BASELINE in arms else []
    rows = [
        [
            metric.label,
            *(_level(metric, pairs, arm) for arm in arms),
            *(_change(metric, metric.change(pairs, arm)) for arm in others),
        ]
        for metric in metrics
    ]
    return f"## {title}\n\n{_size(pairs)}.\n\n" + _table(["", *arms, *(f"{arm} - {BASELINE}" for arm in others)], rows)


def _slopes(pairs: list[Pair], metrics: Sequence[Metric]) -> str:
    arms = list(pairs[0])
    rows = [[m.label, *(_show(m.slope(pairs, arm), f"+.{m.digits + 1}f") for arm in arms)] for m in metrics]
    return f"## Fitted slope, for each call in the history\n\n{_size(pairs)}.\n\n" + _table(["", *arms], rows)


def _level(metric: Metric, pairs: list[Pair], arm: str) -> str:
    estimate = metric.of(pairs, arm)
    if metric.is_rate:
        return f"{round(estimate.value * len(pairs))}/{len(pairs)}, {_show(estimate, '.0%')}"
    return _show(estimate, f",.{metric.digits}f")


def _change(metric: Metric, estimate: Estimate) -> str:
    if metric.is_rate:
        return _show(estimate.within(-1.0, 1.0), "+.0%")
    return _show(estimate, f"+,.{metric.digits}f")


def _show(estimate: Estimate, style: str) -> str:
    if estimate.interval is None:
        return format(estimate.value, style)
    low, high = estimate.interval
    return f"{estimate.value:{style}} [{low:{style}}, {high:{style}}]"


def _size(pairs: list[Pair]) -> str:
    return f"Paired trials: {len(pairs)}; scenarios: {len({any_trial(pair).scenario for pair in pairs})}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
