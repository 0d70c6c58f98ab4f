"""Figures beside their targets."""

from collections.abc import Sequence
from typing import NamedTuple

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text


class Check(NamedTuple):
    name: str
    measured: str
    target: str
    met: bool


def print_checks(checks: Sequence[Check]) -> None:
    """Ends the command with status 1 if a target is missed."""
    table = Table("Check", "Measured", "Target", "", box=None)
    for check in checks:
        table.add_row(*map(Text, (check.name, check.measured, check.target, "met" if check.met else "MISSED")))
    Console(width=120).print(table)
    if not all(check.met for check in checks):
        raise typer.Exit(1)
