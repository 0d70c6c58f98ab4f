"""Limits that are suggested from half of the recorded runs, and tried on the other half."""

import json
import random
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.checks import Check
from statusbar.replay.batch import replay_path
from statusbar.replay.profiles import Profile
from statusbar.replay.suggest import suggestion
from statusbar.settings import Settings

_MOST_HARM = 0.05


class _Trial(NamedTuple):
    stopped: int
    looping: int
    harmed: int
    solved: int


def held_out(folder: Path, splits: int) -> list[Check]:
    """A run is stopped, or harmed, if any of its calls is refused or its budget runs out."""
    index = json.loads((folder / "index.json").read_bytes())
    solved = {name for name, facts in index.items() if _is_solved(facts["outcome"])}
    looping = {Path(run.name).name for run in replay_path(folder, Settings(), tokens=False).runs if run.loops}
    trials = []
    for drawn_from, tried_on in _halves(sorted(index), splits):
        run, profiles = (
            partial(replay_path, folder, files=[folder / name for name in drawn_from], tokens=False),
            list[Profile](),
        )
        run(Settings(), profiles=profiles)
        settings = Settings(**tomllib.loads(suggestion(profiles, run)))
        runs = replay_path(folder, settings, files=[folder / name for name in tried_on], tokens=False).runs
        hit = {Path(run.name).name for run in runs if run.violations}
        trials.append(_Trial(*(len(names & among) for names in (looping, solved) for among in (hit, {*tried_on}))))
    stopped, looped, harmed, successes = map(sum, zip(*trials, strict=True))
    worst = max(trials, key=lambda trial: trial.harmed / max(trial.solved, 1))
    harm = f"{_share(harmed, successes)}; worst half {_share(worst.harmed, worst.solved)}"
    return [
        Check(f"Looping runs stopped, {len(trials)} halves", _share(stopped, looped), "more than none", stopped > 0),
        Check("Solved runs harmed", harm, "at most 5% in all", harmed <= _MOST_HARM * successes),
    ]


def _halves(names: list[str], splits: int) -> Iterator[tuple[list[str], list[str]]]:
    for seed in range(splits):
        shuffled = random.Random(seed).sample(names, len(names))
        yield shuffled[::2], shuffled[1::2]
        yield shuffled[1::2], shuffled[::2]


def _is_solved(outcome: dict[str, Any]) -> bool:
    return any(outcome.get(key) == 1 for key in ("resolved", "reward", "max_reward"))


def _share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / max(whole, 1):.1%})"
