"""Helpers for tests that run on several stores."""

import multiprocessing
import time
import traceback

from statusbar.stores import StoreTimeout
from statusbar.stores.protocol import Cursor


def wait_for(store):
    """Returns once a store that has timed out has found its server again."""
    for _ in range(3000):
        try:
            return store.usage([])
        except StoreTimeout:
            time.sleep(0.01)
    raise AssertionError("the store did not recover")


def url_of(request, tmp_path):
    """The URL of an empty store, of the kind that is the fixture's parameter."""
    if request.param in ("redis", "postgres", "pgbouncer"):
        return request.getfixturevalue(f"{request.param}_url")
    return {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/state.db"}[request.param]


def with_options(url, **options):
    query = "&".join(f"{name}={value}" for name, value in options.items())
    return f"{url}{'&' if '?' in url else '?'}{query}" if options else url


class Forked:
    """Runs a function in a forked child. `result()` gives what it returned, and fails if it raised or hung."""

    def __init__(self, function):
        context = multiprocessing.get_context("fork")
        self._answers, sender = context.Pipe(duplex=False)

        def run():
            try:
                sender.send((function(), None))
            except Exception:
                sender.send((None, traceback.format_exc()))

        self._process = context.Process(target=run, daemon=True)
        self._process.start()
        sender.close()

    def result(self):
        try:
            assert self._answers.poll(60), "the child hung"
            value, failure = self._answers.recv()
        finally:
            self._process.kill()
            self._process.join()
        assert failure is None, failure
        return value


def all_text(store):
    """Every name, entry and value that a store holds."""
    names = list(store.conversations())
    counters = [counter for name in ["", *names] for counter, _ in store.counters(name)]
    texts = [text for name in names for text in (*store.read(name, Cursor()).entries, *store.values(name).values())]
    return "\n".join([*names, *map(repr, counters), *texts])
