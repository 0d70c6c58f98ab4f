"""The time of one admitted call beside one bare write, in an empty store and in a large one."""

import json
import random
import sqlite3
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from benchmarks.stress.figures import Figure
from benchmarks.stress.postgres_server import PostgresServer
from benchmarks.stress.redis_server import RedisServer
from statusbar import Quota, Refusal, StatusBar
from statusbar.stores import Store, open_store
from statusbar.stores.protocol import Charge, Counter

Write = Callable[[str], object]

_LIMIT = 10**6
_TURN = 20  # calls that one arm makes before the next takes over, so that all meet the same load
_BATCH = 2000
_WARM_UP = 1100  # a new SQLite log grows for its first thousand pages, and syncs more slowly while it does


class Arm(NamedTuple):
    write: Write
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    before: Write = str  # what comes before each call, and is not timed


@contextmanager
def bare_sqlite(path: Path) -> Iterator[Write]:
    """One statement, committed with the store's own durability."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "CREATE TABLE counts (target TEXT PRIMARY KEY, used INTEGER) WITHOUT ROWID"
        )
        statement = "INSERT INTO counts VALUES (?, 1) ON CONFLICT (target) DO UPDATE SET used = used + 1"
        yield lambda target: db.execute(statement, (target,))


@contextmanager
def bare_redis(server: RedisServer) -> Iterator[Write]:
    """A script of one command, through redis-py's ordinary client."""
    with server.client() as client:
        script = client.register_script("return redis.call('HINCRBY', KEYS[1], ARGV[1], 1)")
        yield lambda target: script(["bare"], [target])


@contextmanager
def bare_postgres(server: PostgresServer) -> Iterator[Write]:
    """One autocommitted INSERT through psycopg, which prepares it after a few uses."""
    with server.client() as client:
        client.execute("CREATE TABLE counts (target text PRIMARY KEY, used bigint)")
        statement = "INSERT INTO counts VALUES (%s, 1) ON CONFLICT (target) DO UPDATE SET used = counts.used + 1"
        yield lambda target: client.execute(statement, (target,))


def _guarded(store: Store, window: float | None = None, conversation: str = "") -> Arm:
    bar = StatusBar([Quota("dial", _LIMIT, per="merchant", scope="shared", window=window)], store)
    dial = bar.guard(lambda merchant: "busy", name="dial")

    def write(target: str) -> None:
        if isinstance(answer := dial(target), Refusal):
            raise RuntimeError(answer)

    return Arm(write, (lambda: bar.conversation(conversation)) if conversation else nullcontext)


def _bound(store: Store, conversation: str, *, projects: bool) -> Arm:
    """A guard that is bound to its conversation, with no `with` block whose end would write the outcomes."""
    chat = StatusBar([Quota("dial", _LIMIT, per="merchant", scope="shared")], store).conversation(conversation)
    dial = chat.guard(lambda merchant: "busy", name="dial")
    messages: list[dict[str, object]] = [{"role": "user", "content": "Call the merchants."}]

    def ask(target: str) -> None:
        chat.project({"model": "scripted", "messages": messages})
        function = {"name": "dial", "arguments": json.dumps({"merchant": target})}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "busy"})

    def write(target: str) -> None:
        if isinstance(answer := dial(target), Refusal):
            raise RuntimeError(answer)

    return Arm(write, before=ask) if projects else Arm(write)


def _fill(store: Store, targets: int) -> int:
    """Add targets under the very quota that the guard charges, and return how many the store lists."""
    _guarded(store).write("0")
    ((model, _),) = store.counters()
    for first in range(0, targets, _BATCH):
        batch = range(first, min(first + _BATCH, targets))
        store.admit([Charge(model._replace(target=str(n)), None) for n in batch], "fill")
    return sum(1 for _ in store.counters())


def medians(arms: dict[str, Arm], calls: int, targets: int, seed: int) -> dict[str, float]:
    rng, times = random.Random(seed), defaultdict(list)
    for _ in range(calls // _TURN):
        for name, arm in rng.sample(list(arms.items()), len(arms)):
            with arm.context():
                for target in [str(rng.randrange(targets)) for _ in range(_TURN)]:
                    arm.before(target)
                    started = time.perf_counter()
                    arm.write(target)
                    times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values) for name, values in times.items()}


def compare(bare: Write, url: str, large_url: str, calls: int, targets: int, seed: int) -> list[Figure]:
    with closing(open_store(url)) as store, closing(open_store(large_url)) as large:
        stored = _fill(large, targets)
        arms = {
            "bare": Arm(bare),
            "store": Arm(lambda target: store.admit([Charge(Counter("alone", target), _LIMIT)], target)),
            "guard": _guarded(store),
            "window": _guarded(store, window=86400),
            "named": _guarded(store, conversation="timed"),
            "bound": _bound(store, "bound", projects=False),
            "loop": _bound(store, "loop", projects=True),
            "large": _guarded(large),
        }
        medians({name: arms[name] for name in ("bare", "guard", "large")}, _WARM_UP, targets, seed + 1)
        median = medians(arms, calls, targets, seed)

    def ratio(arm: str, to: str = "bare") -> float:
        return round(median[arm] / median[to], 2)

    return [
        Figure("bare write, µs", round(median["bare"] * 1e6)),
        Figure("guarded call, µs", round(median["guard"] * 1e6)),
        Figure("store's admission / bare", ratio("store"), at_most=2, timed=True),
        Figure("guarded call / bare", ratio("guard"), at_most=2, timed=True),
        Figure("guarded call with a window / bare", ratio("window"), at_most=2, timed=True),
        Figure("guarded call in a named conversation / bare", ratio("named"), at_most=2, timed=True),
        Figure("the same, with no `with` block / bare", ratio("bound"), at_most=2, timed=True),
        Figure("the same, in a loop that projects / bare", ratio("loop"), at_most=2, timed=True),
        Figure("targets in the large store", stored, must_be=targets),
        Figure("guarded call, large store / small", ratio("large", "guard"), at_most=1.25, timed=True),
    ]
