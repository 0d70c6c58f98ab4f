"""`python -m benchmarks peers`."""

from importlib.metadata import version
from itertools import product
from typing import Annotated

import typer
from langsmith import tracing_context
from rich.console import Console
from rich.table import Table

from benchmarks.checks import Check, print_checks
from benchmarks.peers.budget_cases import BUDGET_CASES, BUDGETS
from benchmarks.peers.call_timing import call_time
from benchmarks.peers.cases import CASES, OURS, PEERS
from benchmarks.peers.effect_cases import EFFECT_ARMS, effect_rows
from benchmarks.peers.rig import LIMIT
from benchmarks.peers.timing import SETUPS, step_time

_PACKAGES = ("langchain", "pydantic-ai-slim", "pydantic-ai-tool-budget", "agentguard47", "edictum")
_SESSIONS = 50


def peers(
    steps: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Time runs of this many steps. May be repeated.", show_default="10, 50, 200"),
    ] = None,
    samples: Annotated[int, typer.Option(min=1, help="How many steps to time for each figure.")] = 200,
) -> None:
    """Run cases on quotas, side effects and budgets through this package and other limiters, and time them."""
    console = Console(width=160)
    console.print(f"Scripted model, limit of {LIMIT}; " + ", ".join(f"{name} {version(name)}" for name in _PACKAGES))
    with tracing_context(enabled=False):  # nothing is uploaded, whatever the shell says
        checks = _cases(console)
        _effects(console)
        _budgets(console)
        checks += _times(console, steps or [10, 50, 200], samples)
        checks.append(_call_time(console))
    print_checks(checks)


def _cases(console: Console) -> list[Check]:
    arms = OURS | PEERS
    table, right = Table("Case", "Right", *arms, box=None), dict.fromkeys(arms, 0)
    for case in CASES:
        outcomes = {name: case.outcome(make_rig) for name, make_rig in arms.items()}
        table.add_row(case.name, case.right, *(one if one == case.right else f"{one} ✗" for one in outcomes.values()))
        for name, outcome in outcomes.items():
            right[name] += outcome == case.right
    table.add_row("Cases right", "", *(f"{count} of {len(CASES)}" for count in right.values()))
    console.print(table, "")
    return [
        Check(f"Cases right, {name}", str(right[name]), str(len(CASES)), right[name] == len(CASES)) for name in OURS
    ]


def _effects(console: Console) -> None:
    table = Table("Side effects", "Right", *EFFECT_ARMS, box=None)
    for row in effect_rows():
        table.add_row(*row)
    console.print(table, "")


def _budgets(console: Console) -> None:
    table = Table("Billed, and in how many requests", *BUDGETS, box=None)
    for case in BUDGET_CASES:
        table.add_row(case.name, *map(case.outcome, BUDGETS.values()))
    console.print(table, "")


def _times(console: Console, lengths: list[int], samples: int) -> list[Check]:
    table = Table("Set-up", "Steps", "Bare step, CPU ms", "Ours adds", "LangChain's limit and TODO add", box=None)
    checks = []
    for setup, steps in product(SETUPS, lengths):
        time = step_time(steps, samples, setup)
        table.add_row(setup.name, str(steps), *(f"{value:.2f}" for value in time))
        name, target = f"Time added: {setup.name}, {steps} steps", f"at most {time.langchain:.2f} ms"
        checks.append(Check(name, f"{time.ours:.2f} ms", target, time.ours <= time.langchain))
    console.print(table, "")
    return checks


def _call_time(console: Console) -> Check:
    time = call_time(_SESSIONS)
    table = Table("CPU µs", "Ours", "Edictum", box=None)
    table.add_row("A guarded async call in memory", *(f"{value:.0f}" for value in time))
    console.print(table, "")
    met = time.ours <= time.edictum
    return Check("Time of a guarded async call", f"{time.ours:.0f} µs", f"at most {time.edictum:.0f} µs", met)
