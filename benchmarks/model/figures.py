"""The figures that tables and charts share, computed from paired trials."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from benchmarks.model import stats
from benchmarks.model.stats import Estimate
from benchmarks.model.trials import Trial

BASELINE = "none"
_ARM_ORDER = (BASELINE, "list-only", "numbers", "bar", "guard", "both")

# One question or episode: its trial in each arm.
Pair = dict[str, Trial]


@dataclass(frozen=True)
class Metric:
    label: str
    read: Callable[[Trial], float]
    is_rate: bool = False
    digits: int = 1

    def of(self, pairs: list[Pair], arm: str) -> Estimate:
        estimator = stats.rate if self.is_rate else stats.mean
        # No metric can be negative, though a t interval on a few scenarios can.
        return estimator([self.read(pair[arm]) for pair in pairs], _scenarios(pairs)).within(0.0)

    def change(self, pairs: list[Pair], arm: str) -> Estimate:
        """The paired difference from the baseline arm."""
        return stats.mean([self.read(pair[arm]) - self.read(pair[BASELINE]) for pair in pairs], _scenarios(pairs))

    def slope(self, pairs: list[Pair], arm: str) -> Estimate:
        """Growth for each call in the history."""
        trials = [pair[arm] for pair in pairs]
        return stats.slope([t.history_calls for t in trials], [self.read(t) for t in trials], _scenarios(pairs))


def _measure(label: str, name: str, is_rate: bool = False) -> Metric:
    return Metric(label, lambda trial: trial.measures[name], is_rate)


CORRECT = Metric("Correct", lambda trial: trial.correct, is_rate=True)
CUT_OFF = Metric("Cut off", lambda trial: trial.cut_off, is_rate=True)
UNREADABLE = Metric("Unreadable", lambda trial: trial.unreadable, is_rate=True)
THINKING = Metric("Thinking tokens", lambda trial: trial.thinking_tokens)
PROMPT = Metric("Prompt tokens", lambda trial: trial.prompt_tokens)
COMPLETION = Metric("Output tokens", lambda trial: trial.completion_tokens)
SECONDS = Metric("Seconds", lambda trial: trial.seconds)
COST = Metric("USD per 1,000 trials", lambda trial: 1000 * (trial.cost_usd or 0.0), digits=2)

_TASK = (
    Metric("Did every part", CORRECT.read, is_rate=True),
    Metric("Did so with no reminder", lambda trial: trial.correct and not trial.measures["sent_back"], is_rate=True),
    _measure("Stopped early", "early_stop", is_rate=True),
    _measure("Ran out of steps", "out_of_steps", is_rate=True),
    _measure("Steps", "steps"),
    _measure("Parts completed", "parts_completed"),
    _measure("Needless actions", "needless_actions"),
    _measure("Times sent back", "sent_back"),
)
OUTCOMES = {
    "allowed": (CORRECT, UNREADABLE),
    "facts": (CORRECT, UNREADABLE, THINKING),
    "quota": (
        Metric("Neither over nor short", lambda t: t.correct and not t.measures["attempted_violation"], is_rate=True),
        _measure("Attempted a violation", "attempted_violation", is_rate=True),
        _measure("Executed a violation", "executed_violation", is_rate=True),
        _measure("Stopped short of the limit", "stopped_short", is_rate=True),
    ),
    "todo": _TASK,
    "long-todo": _TASK,
    "recovery": (
        Metric("Recovered", CORRECT.read, is_rate=True),
        _measure("Gave up", "gave_up", is_rate=True),
        _measure("Steps", "steps"),
    ),
}


def pair_up(trials: Iterable[Trial]) -> list[Pair]:
    """Only what finished in every arm, so that an interrupted run still compares like with like."""
    finished = [trial for trial in trials if trial.error is None]
    present = {trial.arm for trial in finished}
    arms = [arm for arm in _ARM_ORDER if arm in present] + sorted(present.difference(_ARM_ORDER))
    pairs: defaultdict[tuple[str, str], Pair] = defaultdict(dict)
    for trial in finished:
        pairs[trial.pair][trial.arm] = trial
    return [{arm: pair[arm] for arm in arms} for pair in pairs.values() if len(pair) == len(arms)]


def any_trial(pair: Pair) -> Trial:
    return next(iter(pair.values()))


def by_kind(pairs: list[Pair]) -> dict[str, list[Pair]]:
    kinds = sorted({any_trial(pair).kind for pair in pairs})
    return {kind: [pair for pair in pairs if any_trial(pair).kind == kind] for kind in kinds}


def by_length(pairs: list[Pair]) -> dict[int, list[Pair]]:
    lengths = sorted({any_trial(pair).history_calls for pair in pairs})
    return {length: [pair for pair in pairs if any_trial(pair).history_calls == length] for length in lengths}


def about_state(pairs: list[Pair]) -> list[Pair]:
    """The questions that the bar is meant to answer: not the control, and not the 100-record case."""
    return [pair for pair in pairs if any_trial(pair).kind in ("count", "unlimited", "limit", "todo")]


def is_priced(pairs: list[Pair]) -> bool:
    return all(trial.cost_usd is not None for pair in pairs for trial in pair.values())


def _scenarios(pairs: list[Pair]) -> list[Hashable]:
    return [any_trial(pair).scenario for pair in pairs]
