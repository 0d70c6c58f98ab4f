"""`python -m benchmarks simulate`."""

import gc
import shlex
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer
from pydantic import ValidationError
from typer import Option

from benchmarks.simulation.case import Case
from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.generate import generate
from benchmarks.simulation.rules.case import Case as RulesCase
from benchmarks.simulation.rules.generate import generate as generate_rules
from benchmarks.simulation.rules.run import run as run_rules
from benchmarks.simulation.run import Finding, Outcome, run
from benchmarks.simulation.shrink import AnyCase, shrink

_WARM_UP = 30  # seeds

Runner = Callable[[Any], Outcome]  # takes a case of either kind


class StoreKind(StrEnum):
    MEMORY = "memory"
    SQLITE = "sqlite"
    POSTGRES = "postgres"
    REDIS = "redis"


def simulate(
    seeds: Annotated[int, Option(min=1, help="How many seeds to run.")] = 1000,
    start: Annotated[int, Option(min=0, help="The first seed.")] = 0,
    store: StoreKind = StoreKind.MEMORY,
    budget: Annotated[bool, Option("--budget", help="Give every seed a budget, in place of three in ten.")] = False,
    rules: Annotated[bool, Option("--rules", help="Simulate Once, Approval, Prerequisite and Condition.")] = False,
    show: Annotated[int, Option(min=0, help="How many failures to shorten and print for each invariant.")] = 1,
    case: Annotated[str | None, Option(help="Replay this case, as a failure printed it, in place of seeds.")] = None,
) -> None:
    """Drive scripted users through one bar and one store, against a reference counter. Fails on any violation."""
    if rules and budget:
        raise typer.BadParameter("the seeds of --rules have no budget; choose one of the two")
    if store is StoreKind.REDIS and not shutil.which("redis-server"):
        raise typer.BadParameter("redis-server is not on PATH; install it, or choose another store")
    if store is StoreKind.POSTGRES:
        from benchmarks.stress import postgres_server

        if not postgres_server.programs():
            raise typer.BadParameter(f"{postgres_server.MISSING}; install it, or choose another store")
    try:
        given = None if case is None else (RulesCase if rules else Case).model_validate_json(case)
    except ValidationError as error:
        raise typer.BadParameter(str(error), param_hint="--case") from error
    make = generate_rules if rules else partial(generate, always_budget=budget)
    with runner(store, rules) as play:
        chosen = range(start, start + seeds)
        passed = _sweep(play, chosen, make, store, show) if given is None else _replay(play, given)
    if not passed:
        raise typer.Exit(1)


@contextmanager
def runner(store: StoreKind, rules: bool = False) -> Iterator[Runner]:
    """Gives a function that plays each case on an empty store."""
    play: Callable[..., Outcome] = run_rules if rules else run
    if store is StoreKind.MEMORY:
        yield play
    elif store is StoreKind.SQLITE:
        yield partial(_on_sqlite, play)
    elif store is StoreKind.POSTGRES:
        from benchmarks.stress.postgres_server import NOT_SYNCING, PostgresServer

        with PostgresServer(*NOT_SYNCING) as postgres, postgres.client() as admin:

            def on_postgres(case: Case | RulesCase) -> Outcome:
                admin.execute("DROP SCHEMA IF EXISTS statusbar CASCADE")
                return play(case, postgres.url)

            yield on_postgres
    else:
        from benchmarks.stress.redis_server import RedisServer

        with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server, server.client() as client:

            def on_redis(case: Case | RulesCase) -> Outcome:
                client.flushall()
                return play(case, server.url)

            yield on_redis


def _on_sqlite(play: Callable[..., Outcome], case: Case | RulesCase) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        return play(case, f"sqlite:///{quote(folder)}/state.db")


def _replay(play: Runner, case: Case | RulesCase) -> bool:
    finding = play(case).finding
    typer.echo(describe(case, finding) if finding else "No violation.")
    return finding is None


def _sweep(play: Runner, seeds: range, make: Callable[[int], Any], store: StoreKind, show: int) -> bool:
    tally: Counter[str] = Counter()
    failed: dict[Invariant, list[int]] = {invariant: [] for invariant in Invariant}
    seconds = 0.0
    for seed in seeds:
        began = time.perf_counter()
        finding, checked = play(case := make(seed))
        seconds += time.perf_counter() - began
        tally.update(checked)
        if seed == seeds.start + _WARM_UP:  # all is imported by now, and need not be searched for garbage again
            gc.collect()
            gc.freeze()
        if finding:
            failed[finding.invariant].append(seed)
            if len(failed[finding.invariant]) <= show:
                typer.echo(f"Seed {seed}, shortened:\n{explain(play, case, finding, store)}\n")
    failures = sum(map(len, failed.values()))
    typer.echo(
        f"{failures:,} of {len(seeds):,} seeds failed on {store}, at {seconds / len(seeds) * 1000:.0f} ms a seed"
    )
    for invariant, found in failed.items():
        first = f"  first: {' '.join(map(str, found[:8]))}" if found else ""
        typer.echo(f"  {invariant:<44}{len(found):>7,}{first}")
    typer.echo("Checked: " + ", ".join(f"{count:,} {what}" for what, count in sorted(tally.items())))
    return not failures


def explain(play: Runner, case: AnyCase, finding: Finding, store: StoreKind) -> str:
    """A short case that breaks the same invariant, and the command that replays it."""

    def fails(candidate: AnyCase) -> bool:
        found = play(candidate).finding
        return found is not None and found.invariant is finding.invariant

    short = shrink(case, fails)
    text = shlex.quote(short.model_dump_json(exclude_defaults=True))
    mode = " --rules" if isinstance(case, RulesCase) else ""
    command = f"python -m benchmarks simulate{mode} --store {store} --case {text}"
    return f"{describe(short, play(short).finding or finding)}\n  {command}"


def describe(case: Case | RulesCase, finding: Finding) -> str:
    lines = [
        f"{key}: {value}" for key, value in case.model_dump(exclude={"users", "steps"}, exclude_defaults=True).items()
    ]
    lines += [f"{name}: {user}" for name, user in case.users.items()]
    lines += [f"{position:>2} {step}" for position, step in enumerate(case.steps)]
    where = f"step {finding.step}" if finding.step < len(case.steps) else "the closing checks"
    lines.append(f"BROKEN at {where}, for {finding.user}: {finding.invariant}. {finding.detail}")
    return "\n".join(f"  {line}".rstrip() for line in lines)
