"""`trials.jsonl`: one line a trial. Every table and chart is built from it alone."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

FILE_NAME = "trials.jsonl"


class BenchmarkError(Exception):
    """A problem that the person running the benchmark can fix."""


class Trial(BaseModel):
    version: Literal[1] = 1
    suite: str
    model: str
    setup: dict[str, Any] = {}
    commit: str = ""
    arm: str
    seed: int
    # Trials of one scenario share a history, so intervals treat the scenario as the unit.
    scenario: str
    item: str
    kind: str = ""
    history_calls: int = 0
    correct: bool = False
    cut_off: bool = False
    unreadable: bool = False
    expected: str = ""
    answer: str = ""
    measures: dict[str, int] = {}
    transcript: list[str] = []
    requests: int = 0
    thinking_tokens: int = 0
    thinking_source: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = None
    seconds: float = 0.0
    # A failed request says nothing about the model: the trial is left out of the figures and run again on resuming.
    error: str | None = None

    @property
    def pair(self) -> tuple[str, str]:
        return self.scenario, self.item


def read_trials(folder: Path) -> list[Trial]:
    """Every trial in the folder. A last line that an interruption cut short is not one."""
    path = folder / FILE_NAME
    if not path.exists():
        return []
    trials = []
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                trials.append(Trial.model_validate_json(line))
        except ValidationError as error:
            problem = error.errors()[0]
            if number < len(lines) or problem["type"] != "json_invalid":
                place = "".join(f", {part}" for part in problem["loc"])
                raise BenchmarkError(f"{path}, line {number}{place}: {problem['msg']}") from error
    return trials


def start_log(folder: Path, trials: list[Trial]) -> None:
    """Leave the file holding exactly `trials`, so that the next line is never joined to a cut one."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{FILE_NAME}.new"
    draft.write_text("".join(map(_line, trials)), encoding="utf-8")
    draft.replace(folder / FILE_NAME)


def append_trial(folder: Path, trial: Trial) -> None:
    with (folder / FILE_NAME).open("a", encoding="utf-8") as file:
        file.write(_line(trial))


def _line(trial: Trial) -> str:
    return trial.model_dump_json() + "\n"
