"""Refunds of odd sums compete for each customer's daily cap, while their workers are killed."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from benchmarks.stress.figures import Figure
from benchmarks.stress.kills import Server, run_and_kill
from benchmarks.stress.workers import Outcome, outcome_of
from statusbar import Quota, StatusBar
from statusbar.stores import open_store

WORKERS = 16
CAP = 500  # cents; a refund is up to half of it, so most customers reach it

Usd = str | float | Decimal


class _Refunds:
    """Each refund is charged to its customer's daily cap, and to a total that is never reached."""

    def __init__(self, url: str, log: Path) -> None:
        self.url, self.log, self.store = url, log, open_store(url)
        log.touch()
        daily = Quota("refund", CAP / 100, "customer", "shared", amount="usd", window=86400, on_limit="raise")
        self.bar = StatusBar([daily, Quota("refund", 10**9, scope="shared", amount="usd")], self.store)

    def bound(self, conversation: str | None) -> Callable[[int, int, type[Usd]], Outcome]:
        @self.bar.conversation(conversation).guard
        def refund(customer: int, usd: Usd) -> str:
            with self.log.open("a") as file:
                file.write(f"{customer} {round(float(usd) * 100)}\n")
            return "refunded"

        return lambda customer, cents, form: outcome_of(lambda: refund(customer, form(f"{cents / 100:.2f}")))

    def work(self, seed: int, customers: Iterator[int]) -> None:
        rng, attempt = random.Random(seed), self.bound(f"worker {seed}" if seed % 2 else None)
        for customer in customers:
            if attempt(customer, rng.randint(1, CAP // 2), rng.choice([str, float, Decimal])) != "ran":
                time.sleep(0.002)  # or most kills would land on a refusal

    def paid(self) -> Counter[int]:
        """Cents for each customer, by the tool's own log."""
        paid: Counter[int] = Counter()
        for customer, cents in map(str.split, self.log.read_text().splitlines()):
            paid[int(customer)] += int(cents)
        return paid

    def charged(self) -> tuple[Counter[int], int]:
        """Cents for each customer and in all, from a newly opened store."""
        with closing(open_store(self.url, create=False)) as store:
            rows = list(store.counters())
        customers = Counter({int(counter.target): int(used * 100) for counter, used in rows if counter.window})
        return customers, sum(int(used * 100) for counter, used in rows if not counter.window)


def refund_and_crash(url: str, folder: Path, kills: int, seed: int, server: Server | None = None) -> list[Figure]:
    refunds = _Refunds(url, folder / "refunds.log")
    figures = run_and_kill(refunds.work, WORKERS, kills, seed, server)
    has_loss = refunds.store.accept_loss()  # so that the checks below can tell what a loss has cost
    paid, (charged, total) = refunds.paid(), refunds.charged()

    # What the store says is left must be paid to the cent, and no more. A lost charge then shows as money over the cap.
    attempt, exact = refunds.bound(None), 0
    for customer in paid:
        rest = attempt(customer, CAP - charged[customer], str)
        exact += (rest, attempt(customer, 1, str)) == ("ran", "over limit")
    refunds.store.close()
    return [
        *figures,
        Figure("losses of data reported", int(has_loss), must_be=0),
        Figure("cents refunded", paid.total(), at_least=1),
        Figure("customers", len(paid)),
        Figure("cents over the cap", sum(max(0, cents - CAP) for cents in refunds.paid().values()), must_be=0),
        Figure("cents refunded but not charged", (paid - charged).total(), must_be=0),
        Figure("cents charged but cut short", (charged - paid).total()),
        Figure("cents charged to one quota of two", abs(total - charged.total()), must_be=0),
        Figure("customers who then got exactly the rest", exact, must_be=len(paid)),
    ]
