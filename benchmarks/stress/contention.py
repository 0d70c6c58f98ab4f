"""Many processes compete for the same targets."""

import random
import statistics
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.stress.figures import Figure
from benchmarks.stress.workers import PROCESSES, Dialler, Outcome

WORKERS = 16
ATTEMPTS_PER_TARGET = 100
LIMIT = 50  # so half of the attempts write, and half are refused


def _work(url: str, log: Path, merchants: list[int]) -> list[tuple[Outcome, float]]:
    dialler, timed = Dialler(url, LIMIT, log), []
    for merchant in merchants:
        started = time.perf_counter()
        timed.append((dialler.attempt(merchant), time.perf_counter() - started))
    return timed


def contend(url: str, folder: Path, targets: int, seed: int) -> list[Figure]:
    dialler = Dialler(url, LIMIT, folder / "contention.log")
    attempts = list(range(targets)) * ATTEMPTS_PER_TARGET
    random.Random(seed).shuffle(attempts)
    started = time.perf_counter()
    with ProcessPoolExecutor(WORKERS, PROCESSES) as pool:
        shares = [pool.submit(_work, url, dialler.log, attempts[n::WORKERS]) for n in range(WORKERS)]
        timed = [share.result() for share in shares]
    elapsed = time.perf_counter() - started

    outcomes = Counter(outcome for share in timed for outcome, _ in share)
    waits = [wait for share in timed for _, wait in share]
    admitted = [sum(outcome == "ran" for outcome, _ in share) for share in timed]
    ran, (stored, total) = dialler.executions(), dialler.stored()
    exact = sum(ran[name] == stored[name] == LIMIT for name in map(str, range(targets)))
    return [
        Figure("attempts", outcomes.total()),
        Figure(f"targets with exactly their {LIMIT} calls", exact, must_be=targets),
        Figure("daily total minus calls run", total - ran.total(), must_be=0),
        Figure("lock or store errors", outcomes["store error"], must_be=0),
        Figure("attempts a second", round(len(attempts) / elapsed)),
        Figure("99th percentile wait, ms", round(statistics.quantiles(waits, n=100)[-1] * 1000)),
        Figure("longest wait, ms", round(max(waits) * 1000)),
        Figure("fewest calls admitted to a worker", min(admitted)),
        Figure("most calls admitted to a worker", max(admitted)),
    ]
