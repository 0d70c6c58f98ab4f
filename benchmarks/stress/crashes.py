"""Counts stay right while workers, and the store's server, are killed."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from benchmarks.stress.figures import Figure
from benchmarks.stress.kills import Server, run_and_kill
from benchmarks.stress.redis_server import RedisServer
from benchmarks.stress.workers import Dialler

WORKERS = 4
LIMIT = 3


def crash(
    url: str, folder: Path, kills: int, seed: int, server: Server | None = None, *, dials_first: bool = False
) -> list[Figure]:
    dialler = Dialler(url, LIMIT, folder / "crashes.log")
    if dials_first:  # on a busy machine the server may be killed before any worker has written, and so lose nothing
        dialler.attempt(0)

    def work(seed: int, merchants: Iterator[int]) -> None:
        with dialler.bar.conversation(f"worker {seed}") if seed % 2 else nullcontext():
            for merchant in merchants:
                if dialler.attempt(merchant) != "ran":
                    time.sleep(0.002)  # or most kills would land on a refusal, which writes nothing

    figures = run_and_kill(work, WORKERS, kills, seed, server)
    has_loss = dialler.store.accept_loss()  # so that the checks below can tell what a loss has cost
    ran, (stored, total) = dialler.executions(), dialler.stored()
    # A lost charge shows as an extra call only when someone asks for it.
    errors = sum(dialler.attempt(int(name)) == "store error" for name in ran for _ in range(LIMIT))
    dialler.store.close()
    over = sum(max(0, count - LIMIT) for count in dialler.executions().values())
    return [
        *figures,
        Figure("losses of data reported", int(has_loss), must_be=0),
        Figure("calls run", ran.total(), at_least=1),
        Figure("calls over the limit", over, must_be=0),
        Figure("calls run but not charged", (ran - stored).total(), must_be=0),
        Figure("calls charged but cut short", (stored - ran).total()),
        Figure("calls charged to one quota of two", abs(total - stored.total()), must_be=0),
        Figure("store errors afterwards", errors, must_be=0),
    ]


def crash_without_persistence(folder: Path, seed: int) -> list[Figure]:
    """The control: the same check must find extra calls on a server that keeps nothing, once its loss is accepted."""
    with RedisServer(folder) as server:
        figures = {
            figure.name: figure.value for figure in crash(server.url, folder, 20, seed, server, dials_first=True)
        }
    return [Figure(name, figures[name], at_least=1) for name in ("losses of data reported", "calls over the limit")]
