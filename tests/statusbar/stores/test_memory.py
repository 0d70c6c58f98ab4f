import time
import tracemalloc

from statusbar.stores import MemoryStore
from statusbar.stores.protocol import Charge, Counter, Entry


def test_expired_windows_and_conversations_free_their_memory(monkeypatch):
    store, now = MemoryStore(retention=60), 0
    monkeypatch.setattr(time, "time", lambda: now)
    sizes = []
    tracemalloc.start()
    try:
        for now in range(6000):
            name = str(now)
            charges = [Charge(Counter("q", name, "", 30), 3), Charge(Counter("q", "t", name, 1e6), 3)]
            assert store.admit(charges, name, Entry(name, "text")).refused_by is None
            if now in (1000, 5999):
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] < sizes[0] * 1.5
