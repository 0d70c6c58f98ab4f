"""A guarded tool that records its own executions, so that no count here rests on the store's word."""

import multiprocessing
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Literal

from statusbar import Quota, QuotaExceeded, Refusal, StatusBar
from statusbar.stores import open_store

Outcome = Literal["ran", "over limit", "store error"]

# Forked, so that a killed worker is replaced in milliseconds.
PROCESSES = multiprocessing.get_context("fork")


def outcome_of(call: Callable[[], object]) -> Outcome:
    """For a tool whose quota raises, so that a returned refusal can only be the store's."""
    try:
        return "store error" if isinstance(call(), Refusal) else "ran"
    except QuotaExceeded:
        return "over limit"


class Dialler:
    """Each call is charged to two quotas: its merchant's, and a daily total that is never reached."""

    def __init__(self, url: str, limit: int, log: Path) -> None:
        self.url, self.limit, self.log = url, limit, log
        log.touch()
        self.store = open_store(url)
        quotas = [
            Quota("dial", limit, per="merchant", scope="shared", on_limit="raise"),
            Quota("dial", 10**9, scope="shared", window=86400),
        ]
        self.bar = StatusBar(quotas, self.store)

        def dial(merchant: str) -> str:
            with log.open("a") as file:
                file.write(f"{merchant}\n")
            return "busy"

        self._dial: Callable[[str], str] = self.bar.guard(dial)

    def attempt(self, merchant: int) -> Outcome:
        return outcome_of(lambda: self._dial(str(merchant)))

    def executions(self) -> Counter[str]:
        return Counter(self.log.read_text().split())

    def stored(self) -> tuple[Counter[str], int]:
        """The count of each merchant and the daily total, from a newly opened store."""
        with closing(open_store(self.url, create=False)) as store:
            rows = list(store.counters())
        merchants = Counter({counter.target: used for counter, used in rows if not counter.window})
        return merchants, sum(int(used) for counter, used in rows if counter.window)
