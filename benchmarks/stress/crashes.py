"""Workers, and the Redis server, are killed at random moments."""

import os
import random
import signal
import time
from contextlib import nullcontext
from multiprocessing.process import BaseProcess
from pathlib import Path

from benchmarks.stress.figures import Figure
from benchmarks.stress.redis_server import RedisServer
from benchmarks.stress.workers import PROCESSES, Dialler

WORKERS = 4
LIMIT = 3
NEW_TARGETS_A_SECOND = 200


def _work(dialler: Dialler, began: float, seed: int, parent: int) -> None:
    """Dial a moving band of merchants, so that at any moment some are being admitted and some refused."""
    rng = random.Random(seed)
    with dialler.bar.conversation(f"worker {seed}") if seed % 2 else nullcontext():
        while os.getppid() == parent:
            newest = int((time.monotonic() - began) * NEW_TARGETS_A_SECOND)
            if dialler.attempt(newest + rng.randrange(20)) != "ran":
                time.sleep(0.002)  # or most kills would land on a refusal, which writes nothing


def crash(url: str, folder: Path, kills: int, seed: int, server: RedisServer | None = None) -> list[Figure]:
    dialler = Dialler(url, LIMIT, folder / "crashes.log")
    rng, began = random.Random(seed), time.monotonic()

    def start() -> BaseProcess:
        worker = PROCESSES.Process(target=_work, args=(dialler, began, rng.getrandbits(32), os.getpid()), daemon=True)
        worker.start()
        return worker

    workers, killed, restarts = [start() for _ in range(WORKERS)], 0, 0
    try:
        for number in range(1, kills + 1):
            time.sleep(rng.uniform(0.01, 0.15))
            victim = workers.pop(rng.randrange(WORKERS))
            victim.kill()
            victim.join()
            killed += victim.exitcode == -signal.SIGKILL
            workers.append(start())
            if server and number in (kills // 2, kills * 3 // 4):
                server.kill()
                server.start()
                restarts += 1
    finally:
        for worker in workers:
            worker.kill()
            worker.join()

    ran, (stored, total) = dialler.executions(), dialler.stored()
    # A lost charge shows as an extra call only when someone asks for it.
    errors = sum(dialler.attempt(int(name)) == "store error" for name in ran for _ in range(LIMIT))
    dialler.store.close()
    over = sum(max(0, count - LIMIT) for count in dialler.executions().values())
    return [
        Figure("workers killed", killed, must_be=kills),
        Figure("server kills and restarts", restarts),
        Figure("calls run", ran.total(), at_least=1),
        Figure("calls over the limit", over, must_be=0),
        Figure("calls run but not charged", (ran - stored).total(), must_be=0),
        Figure("calls charged but cut short", (stored - ran).total()),
        Figure("calls charged to one quota of two", abs(total - stored.total()), must_be=0),
        Figure("store errors afterwards", errors, must_be=0),
    ]


def crash_without_persistence(folder: Path, seed: int) -> list[Figure]:
    """The control: the same check must find extra calls on a server that keeps nothing."""
    with RedisServer(folder) as server:
        figures = {figure.name: figure.value for figure in crash(server.url, folder, 20, seed, server)}
    return [Figure("calls over the limit", figures["calls over the limit"], at_least=1)]
