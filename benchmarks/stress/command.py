"""`python -m benchmarks stress`."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import quote

import typer
from typer import Option

from benchmarks.stress.amounts import refund_and_crash
from benchmarks.stress.contention import contend
from benchmarks.stress.cost import Write, bare_postgres, bare_redis, bare_sqlite, compare
from benchmarks.stress.crashes import crash, crash_without_persistence
from benchmarks.stress.effects import FEWEST_KILLS, pay_and_crash
from benchmarks.stress.figures import Figure
from benchmarks.stress.memory import serve_conversations
from benchmarks.stress.mixed import five_against_one
from benchmarks.stress.postgres_server import MISSING, PostgresServer, programs
from benchmarks.stress.redis_server import DURABLE, RedisServer

Section = tuple[str, list[Figure]]
Server = PostgresServer | RedisServer


class Part(StrEnum):
    CONTENTION = "contention"
    CRASHES = "crashes"
    AMOUNTS = "amounts"
    EFFECTS = "effects"
    COST = "cost"
    MIXED = "mixed"
    MEMORY = "memory"


class Kind(StrEnum):
    SQLITE = "sqlite"
    POSTGRES = "postgres"
    REDIS = "redis"


class Size(NamedTuple):
    targets: int
    kills: int
    timed_calls: int
    stored_targets: int
    conversations: int


FULL = Size(targets=1000, kills=200, timed_calls=4000, stored_targets=1_000_000, conversations=100_000)
QUICK = Size(targets=16, kills=12, timed_calls=400, stored_targets=10_000, conversations=3000)


def stress(
    quick: Annotated[bool, Option(help="Use small sizes, for a quick check.")] = False,
    part: Annotated[list[Part] | None, Option(help="Run only this part. May be repeated.")] = None,
    store: Annotated[list[Kind] | None, Option(help="Use only this store. May be repeated.")] = None,
    folder: Annotated[
        Path, Option(exists=True, file_okay=False, help="Where the temporary stores go. Use a real disk.")
    ] = Path("."),
    seed: Annotated[int, Option(help="The seed for the random choices.")] = 0,
    out: Annotated[Path | None, Option(help="Also write the figures to this JSON file.")] = None,
) -> None:
    """Put the stores under many processes and kills, and time them. Fails if a count is wrong or memory grows."""
    parts, kinds = part or list(Part), store or list(Kind)
    if Kind.REDIS in kinds and parts != [Part.MEMORY] and not shutil.which("redis-server"):
        raise typer.BadParameter("redis-server is not on PATH; install it, or pass --store sqlite")
    if Kind.POSTGRES in kinds and parts != [Part.MEMORY] and not programs():
        raise typer.BadParameter(f"{MISSING}; install it, or pass --store sqlite")
    sections = {}
    with tempfile.TemporaryDirectory(prefix="stress-", dir=folder) as scratch:
        for title, figures in _run(parts, kinds, QUICK if quick else FULL, Path(scratch).absolute(), seed):
            sections[title] = figures
            typer.echo(title)
            for figure in figures:
                verdict = f"  {'ok' if figure.met else 'MISSED'} ({figure.target})" if figure.target else ""
                typer.echo(f"  {figure.name:<46}{figure.value:>10,}{verdict}")
    if out:
        values = {title: {figure.name: figure.value for figure in figures} for title, figures in sections.items()}
        out.write_text(json.dumps(values, indent=2) + "\n")
    if not all(figure.met or figure.timed for figures in sections.values() for figure in figures):
        raise typer.Exit(1)


def _run(parts: list[Part], kinds: list[Kind], size: Size, scratch: Path, seed: int) -> Iterator[Section]:
    for kind in kinds:
        if Part.CONTENTION in parts:
            with _new_store(kind, scratch) as (url, folder, server):
                yield f"{kind}: contention", contend(url, folder, size.targets, seed) + _deadlocks(server)
        if Part.CRASHES in parts:
            with _new_store(kind, scratch) as (url, folder, server):
                yield f"{kind}: crashes", crash(url, folder, size.kills, seed, server) + _deadlocks(server)
            if kind is Kind.REDIS:
                yield "redis without persistence: crashes (control)", crash_without_persistence(scratch / "lossy", seed)
        if Part.AMOUNTS in parts:
            with _new_store(kind, scratch) as (url, folder, server):
                yield f"{kind}: amounts", refund_and_crash(url, folder, size.kills, seed, server) + _deadlocks(server)
        if Part.EFFECTS in parts:
            with _new_store(kind, scratch) as (url, folder, server):
                kills = max(size.kills, FEWEST_KILLS)
                yield f"{kind}: side effects", pay_and_crash(url, folder, kills, seed, server) + _deadlocks(server)
        if Part.COST in parts:
            yield from _cost(kind, size, scratch, seed)
        if Part.MIXED in parts:
            with _new_store(kind, scratch) as (url, _, _):
                yield f"{kind}: mixed limits", five_against_one(url, size.timed_calls, seed)
    if Part.MIXED in parts:
        yield "in memory: mixed limits", five_against_one(None, size.timed_calls, seed)
    if Part.MEMORY in parts:
        yield "memory", serve_conversations(size.conversations)


def _cost(kind: Kind, size: Size, scratch: Path, seed: int) -> Iterator[Section]:
    amounts = (size.timed_calls, size.stored_targets, seed)
    with _new_store(kind, scratch) as (url, folder, server):
        large = f"{url}?prefix=large" if server else f"{url}-large"
        with _bare(server, folder) as bare:
            yield f"{kind}: cost", compare(bare, url, large, *amounts)
    if kind is Kind.REDIS:
        # With no disk to wait for, our own work is the largest share that it can be.
        with RedisServer(scratch / "volatile") as server, bare_redis(server) as bare:
            yield "redis without persistence: cost", compare(bare, server.url, f"{server.url}?prefix=large", *amounts)


def _bare(server: Server | None, folder: Path) -> AbstractContextManager[Write]:
    if server is None:
        return bare_sqlite(folder / "bare.db")
    return bare_redis(server) if isinstance(server, RedisServer) else bare_postgres(server)


def _deadlocks(server: Server | None) -> list[Figure]:
    """They are counted in the server's log, so even one that the store hid from its caller would show."""
    if not isinstance(server, PostgresServer):
        return []
    return [Figure("deadlocks", server.log().count("deadlock detected"), must_be=0)]


@contextmanager
def _new_store(kind: Kind, scratch: Path) -> Iterator[tuple[str, Path, Server | None]]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if kind is Kind.SQLITE:
        yield f"sqlite:///{quote(str(folder))}/state.db", folder, None
    elif kind is Kind.POSTGRES:
        # Its data goes beside the scratch folder, which the server's user may not be able to enter.
        with PostgresServer(parent=scratch.parent) as postgres:
            yield postgres.url, folder, postgres
    else:
        with RedisServer(folder, *DURABLE) as server:
            yield server.url, folder, server
