"""Refunds are retried, time out, fail and wait for a supervisor, while their workers are killed."""

import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from ctypes import c_bool, c_long
from itertools import cycle
from pathlib import Path
from uuid import uuid4

from benchmarks.stress.figures import Figure
from benchmarks.stress.kills import Server, run_and_kill
from benchmarks.stress.ledger import LARGE, Call, Entry, Ledger, approval_uses, cut_short, payments
from benchmarks.stress.workers import PROCESSES
from statusbar import Approval, Once, Refusal, StatusBar
from statusbar.stores import StoreError, open_store

WORKERS = 12
FEWEST_KILLS = 60  # with fewer, none might land inside a refund
RULES = (
    Once("refund", per="order", scope="shared"),
    # A credit may be repeated, so there no `Once` can hide an approval that is used twice.
    Approval(["refund", "credit"], when=lambda arguments: arguments["usd"] > LARGE, name="large"),
)
SMALL, FAIR, UNFAIR = 20, 250, 950  # the supervisor approves a fair sum, and rejects an unfair one
FATES = ("pays", "pays", "pays", "declines", "declines", "pays and times out", "times out")
_RETRIES = 4
_STATES = {"is unknown": "unknown", "already running": "running", "already done": "done", "not be checked": "outage"}


class _Shop:
    def __init__(self, url: str, ledger: Path) -> None:
        self.store, self.ledger = open_store(url), Ledger(ledger)
        self.bar = StatusBar(store=self.store, rules=RULES)
        self.approved = PROCESSES.RawArray(c_long, 8)  # the tickets last approved, to which the workers race back

    def attempt(self, call: Call, fate: str, seconds: float = 0) -> object:
        """The tool's answer, its timeout, or a refusal. The provider takes `seconds` before it pays, and after."""

        def tool(order: int, usd: int) -> dict[str, str]:
            id, made = uuid4().hex, call._replace(order=order, usd=usd)
            self.ledger.write("began", id, made)
            time.sleep(seconds)
            if fate.startswith("pays"):
                self.ledger.write("paid", id, made)
            time.sleep(seconds)
            if fate.endswith("times out"):
                self.ledger.write("timed out", id, made)
                raise TimeoutError("the provider did not answer")
            self.ledger.write("declined" if fate == "declines" else "answered", id, made)
            return {"error": "the card was declined"} if fate == "declines" else {"receipt": id}

        try:
            return self.bar.conversation(call.ticket).guard(tool, call.tool)(call.order, call.usd)
        except TimeoutError as error:
            return error

    def work(self, seed: int, targets: Iterator[int]) -> None:
        """Two tickets ask about each order, and any worker may take either."""
        rng = random.Random(seed)
        for target in targets:
            # New tickets are spread out, or most kills would land on a refusal.
            ticket = rng.choice(self.approved) if rng.random() < 0.3 else 6 * target + rng.randrange(6)
            order = ticket // 2
            usd = SMALL if order % 2 else rng.choice([FAIR, FAIR, UNFAIR])
            call = Call(str(ticket), "refund" if order % 4 else "credit", order, usd)
            for _ in range(_RETRIES):
                if isinstance(self.attempt(call, rng.choice(FATES), rng.uniform(0, 0.1)), Refusal):
                    time.sleep(0.03)  # which leaves the supervisor its share of the processor
                    break

    def state_of(self, order: int) -> str:
        """What a retry in a new conversation is told. If it is let through, it pays nothing."""
        probe = self.bar.conversation().guard(lambda order, usd: {"error": "only asking"}, "refund")
        answer = probe(order, SMALL)
        if not isinstance(answer, Refusal):
            return "free"
        return next((state for words, state in _STATES.items() if words in answer), answer)

    def settle(self, order: int, *, done: bool) -> None:
        self.bar.conversation().settle("refund", order, done=done, by="supervisor")


class _Supervisor:
    """Answers the calls that wait, and looks up in the provider's books each refund that was cut short."""

    def __init__(self, shop: _Shop) -> None:
        self._shop, self._paid = shop, Counter[int]()
        self._places = cycle(range(len(shop.approved)))
        self._open: dict[str, Entry] = {}  # the latest entry of each refund that has given no answer

    def run(self, is_over: c_bool, parent: int) -> None:
        while not is_over.value and os.getppid() == parent:
            with suppress(StoreError):
                self._answer()
                self._look_up()
            time.sleep(0.01)
        self._read()
        self._look_up()

    def _answer(self) -> None:
        bar, ledger = self._shop.bar, self._shop.ledger
        for request in bar.approvals():
            call = Call(str(request.conversation), request.tool, **request.arguments)
            # It is written first, because a worker may use it at once.
            ledger.write("approved" if call.usd == FAIR else "rejected", request.id, call)
            if call.usd == FAIR:
                bar.approve(request.id, by="supervisor")
                self._shop.approved[next(self._places)] = int(call.ticket)
            else:
                bar.reject(request.id, "that is more than the order cost", by="supervisor")

    def _read(self) -> None:
        news = self._shop.ledger.news()
        self._paid += payments(news)
        for one in news:
            if one.kind in ("began", "timed out") and one.call.tool == "refund":
                self._open[one.id] = one
            elif one.kind in ("answered", "declined"):
                self._open.pop(one.id, None)

    def _look_up(self) -> None:
        # The dead are listed before the books are read, so that their last entries are in.
        dead = {one.process for one in self._open.values() if not _exists(one.process)}
        self._read()
        for one in [one for one in self._open.values() if one.kind == "timed out" or one.process in dead]:
            state = self._shop.state_of(one.call.order)
            if state == "outage" or (state == "running" and one.process not in dead):
                continue  # a worker that lives may still be on its way to the store with its timeout
            del self._open[one.id]
            self._shop.ledger.write("shown", one.id, one.call, state)
            if state == "unknown":
                # One that fails is left for the end, since the books may have moved on by a second try.
                with suppress(ValueError):
                    self._shop.settle(one.call.order, done=one.call.order in self._paid)
                    self._shop.ledger.write("settled", one.id, one.call)


def _exists(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True


def _finish(shop: _Shop, order: int, *, is_paid: bool) -> None:
    """Settle what is left and retry, so that a lost claim shows as a second payment and a stuck one as none."""
    for _ in range(60):
        if shop.state_of(order) != "unknown":
            break
        try:
            shop.settle(order, done=is_paid)
        except ValueError:
            time.sleep(1)  # a settling that the server's death cut short holds up the next for half a minute
    shop.attempt(Call("last", "refund", order, SMALL), "pays")


def pay_and_crash(url: str, folder: Path, kills: int, seed: int, server: Server | None = None) -> list[Figure]:
    shop, is_over = _Shop(url, folder / "ledger.jsonl"), PROCESSES.RawValue(c_bool)
    shop.state_of(-1)  # what a first call imports is then inherited by every worker
    supervisor = PROCESSES.Process(target=_Supervisor(shop).run, args=(is_over, os.getpid()), daemon=True)
    supervisor.start()
    try:
        figures = run_and_kill(shop.work, WORKERS, kills, seed, server)
    finally:
        is_over.value = True
        supervisor.join()
    has_loss = shop.store.accept_loss()  # so that the checks below can tell what a loss has cost
    entries = shop.ledger.news()
    paid, orders = payments(entries), {one.call.order for one in entries if one.call.tool == "refund"}
    for order in orders:
        _finish(shop, order, is_paid=order in paid)
    shop.store.close()
    paid += payments(shop.ledger.news())

    kinds, uses, cut = Counter(one.kind for one in entries), approval_uses(entries), cut_short(entries)
    unknown = {one.id for one in entries if one.kind == "shown" and one.note == "unknown"}
    causes = Counter(cut.values())
    return [
        *figures,
        Figure("the supervisor's exit code", supervisor.exitcode or 0, must_be=0),
        Figure("losses of data reported", int(has_loss), must_be=0),
        Figure("orders", len(orders), at_least=1),
        Figure("orders paid twice", sum(count > 1 for count in paid.values()), must_be=0),
        Figure("orders never paid", len(orders - paid.keys()), must_be=0),
        Figure("firm failures", kinds["declined"], at_least=1),
        Figure("approvals used", uses["own"], at_least=1),
        Figure("calls rejected", len({one.id for one in entries if one.kind == "rejected"}), at_least=1),
        Figure("calls run on a spent approval", uses["spent"], must_be=0),
        Figure("calls run with arguments never approved", uses["none"], must_be=0),
        Figure("refunds that timed out", causes["timed out"], at_least=1),
        Figure("refunds killed inside the tool", causes["killed"], at_least=1),
        Figure("refunds cut short and not shown as unknown", len(cut.keys() - unknown), must_be=0),
        Figure("refunds settled by the supervisor", kinds["settled"], at_least=1),
    ]
