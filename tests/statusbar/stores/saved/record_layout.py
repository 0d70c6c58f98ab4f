"""Saves stores of the current layout through the store's own methods, whatever the journal's text may be.

Run it once for each new layout, and never for an old one: python -m tests.statusbar.stores.saved.record_layout layout2
"""

import json
import sys
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from benchmarks.stress.redis_server import RedisServer
from statusbar.stores import open_store
from statusbar.stores.protocol import Charge, Counter, Entry
from tests.statusbar.stores.saved.dump import commands

CENTURY = 100 * 365 * 86400
COUNTERS = [Counter("refund", "商家", name, window) for name in ("", "ticket:1") for window in (None, CENTURY)]
AMOUNTS = {"one": 1, "cents": Decimal("0.20"), "huge": 10**18 - 1}


def fill(url):
    with closing(open_store(url)) as store:
        store.append(Entry("ticket:1", "first", values={"checkpoint": "商家"}), "v1")
        for ticket, amount in AMOUNTS.items():
            charges = [Charge(counter, None, amount) for counter in COUNTERS]
            store.admit(charges, ticket, Entry("ticket:1", ticket, "v1", {"bar": ticket}))


if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    fill(f"sqlite:///{folder.absolute()}/state.db")
    with tempfile.TemporaryDirectory() as scratch, RedisServer(Path(scratch)) as server:
        fill(server.url)
        (folder / "redis.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in commands(server.client())))
