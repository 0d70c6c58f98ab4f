"""Workers, and the store's server, are killed at random moments."""

import os
import random
import signal
import time
from collections.abc import Callable, Iterator
from ctypes import c_long
from multiprocessing.process import BaseProcess
from typing import Protocol

from benchmarks.stress.figures import Figure
from benchmarks.stress.workers import PROCESSES

_ATTEMPTS_PER_TARGET = 8
_BAND = 8

Work = Callable[[int, Iterator[int]], None]  # takes a seed, and the targets to work on


class Server(Protocol):
    def kill(self) -> None: ...

    def start(self) -> None: ...


def _targets(attempts: c_long, seed: int, parent: int) -> Iterator[int]:
    """A band that moves with the work done, so that on any machine some calls are being admitted and some refused."""
    rng = random.Random(seed)
    while os.getppid() == parent:
        attempts.value += 1  # with no lock, which a killed worker might hold; a lost update does no harm
        yield attempts.value // _ATTEMPTS_PER_TARGET + rng.randrange(_BAND)


def run_and_kill(work: Work, processes: int, kills: int, seed: int, server: Server | None) -> list[Figure]:
    rng, attempts = random.Random(seed), PROCESSES.RawValue(c_long)

    def start() -> BaseProcess:
        own_seed = rng.getrandbits(32)
        worker = PROCESSES.Process(target=work, args=(own_seed, _targets(attempts, own_seed, os.getpid())), daemon=True)
        worker.start()
        return worker

    workers, killed, restarts = [start() for _ in range(processes)], 0, 0
    try:
        for number in range(1, kills + 1):
            time.sleep(rng.uniform(0.01, 0.15))
            victim = workers.pop(rng.randrange(processes))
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
    return [Figure("workers killed", killed, must_be=kills), Figure("server kills and restarts", restarts)]
