"""Agents that the first release's `statusbar proxy` hid turns from, each stopped with a refusal still to be sent."""

import hashlib
import itertools
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2

from benchmarks.proxy.processes import started
from tests.release.checkout import PRODUCT, SAVED, entry_points, save
from tests.support.proxy import ACME, AGENTS, GLOBEX, NAMED, THREE_DIALS, on_loopback

CASES = {
    f"{loop.__name__} {'named' if headers else 'unnamed'}": (loop, headers)
    for loop in AGENTS
    for headers in (None, NAMED)
}


@contextmanager
def serving(folder, database):
    """The real command, before an upstream that `handle` answers. Yields the two as `http` and `handle`."""
    config = folder / "statusbar.toml"
    config.write_text(THREE_DIALS)
    app = entry_points()["statusbar"]
    command = f"import pkgutil, sys; sys.path.insert(0, {str(PRODUCT)!r}); pkgutil.resolve_name({app!r})()"
    proxy = SimpleNamespace()
    with on_loopback(lambda request: proxy.handle(request)) as upstream:
        flags = ("--upstream", upstream, "--config", str(config), "--store", f"sqlite:///{database}")
        with (
            started(folder / "proxy.log", "-c", command, "proxy", *flags) as server,
            httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as proxy.http,
        ):
            yield proxy


def agent_and_model(proxy, case, era, *turns):
    loop, headers = CASES[case]
    model, numbers = loop.provider(*turns), itertools.count()
    # Ids like a provider's, which no other conversation is given.
    model.id = lambda prefix: f"{prefix}_{hashlib.sha256(f'{case}{era}{next(numbers)}'.encode()).hexdigest()[:24]}"
    proxy.handle = model.handle
    return loop(proxy.http, key=f"sk-{case.replace(' ', '-')}", headers=headers), model


def record():
    saved, database = {}, SAVED / "proxy.db"
    database.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch), database) as proxy:
        for case in CASES:
            # The second and the last turn are partly refused, and the third is hidden whole.
            turns = [ACME, ACME], [ACME, ACME, GLOBEX], [ACME], [ACME, GLOBEX]
            agent, model = agent_and_model(proxy, case, "old", *turns)
            for _ in range(3):
                agent.step()
            assert agent.dialled == {"Acme": 3, "Globex": 2}
            parent = getattr(agent, "parent", dict)()
            saved[case] = {
                "messages": agent.messages,
                "reply": agent.replies[-1].id,
                "context": model.contexts[-1],
                "held": dict(list(model.held.items())[-1:]) if parent else {},
            }
            if "conversation" in parent:
                saved[case]["held"] = {"conv_1": model.held["conv_1"]}
    save("proxy.json", saved)
