"""A measurement, and the target it has to meet."""

from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    must_be: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    timed: bool = False  # depends on the machine and its load, so a miss is shown but does not fail the run

    @property
    def target(self) -> str:
        bounds = {"=": self.must_be, ">=": self.at_least, "<=": self.at_most}
        return " ".join(f"{sign} {bound:,}" for sign, bound in bounds.items() if bound is not None)

    @property
    def met(self) -> bool:
        return (
            (self.must_be is None or self.value == self.must_be)
            and (self.at_least is None or self.value >= self.at_least)
            and (self.at_most is None or self.value <= self.at_most)
        )
