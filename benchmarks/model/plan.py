"""What a run covers, and how an arm gets its bar."""

from dataclasses import dataclass
from typing import Any

from benchmarks.model.trials import BenchmarkError
from statusbar import StatusBar


@dataclass(frozen=True)
class Plan:
    seeds: range
    arms: tuple[str, ...]
    refresh_every: int | None = None
    system_note: bool = False
    mid_run: bool = False
    held_out: bool = False
    noise: int = 4
    most_parts: int = 15

    def require_arms(self, known: tuple[str, ...]) -> None:
        if unknown := [arm for arm in self.arms if arm not in known]:
            raise BenchmarkError(f"Unknown arm {unknown[0]!r}. This suite has: {', '.join(known)}.")

    def new_bar(self, **settings: Any) -> StatusBar:
        if self.refresh_every is not None:
            settings["refresh_every"] = self.refresh_every
        return StatusBar(**settings)

    def system_prompt(self, text: str, bar: StatusBar | None) -> str:
        """`bar` is None in an arm that shows none, where a sentence about it would be false."""
        return f"{text} {bar.system_note}" if bar and self.system_note else text
