"""Agents that a release's `statusbar proxy` hid turns from, each stopped with a refusal still to be sent."""

import hashlib
import itertools
import shutil
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2

from benchmarks.proxy.processes import started
from tests.release.checkout import PRODUCT, entry_points
from tests.release.outputs import replayed
from tests.support.proxy import ACME, AGENTS, GLOBEX, NAMED, THREE_DIALS, on_loopback

CASES = {
    f"{loop.__name__} {'named' if headers else 'unnamed'}": (loop, headers)
    for loop in AGENTS
    for headers in (None, NAMED)
}


@contextmanager
def serving(folder, database, *more):
    """The real command, before an upstream that `handle` answers. Yields the two as `http` and `handle`."""
    config = folder / "statusbar.toml"
    config.write_text(THREE_DIALS)
    app = entry_points()["statusbar"]
    command = f"import pkgutil, sys; sys.path.insert(0, {str(PRODUCT)!r}); pkgutil.resolve_name({app!r})()"
    proxy = SimpleNamespace()
    with on_loopback(lambda request: proxy.handle(request)) as upstream:
        flags = ("--upstream", upstream, "--config", str(config), "--store", f"sqlite:///{database}", *more)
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


def record(release):
    saved, database = {}, release.folder / "proxy.db"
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
    release.save("proxy.json", saved)


def run_agents(folder):
    """Runs an agent of each API through a proxy that records into the folder's `logs`."""
    with serving(folder, folder / "logs.db", "--record", str(folder / "logs")) as proxy:
        for case in ("ChatAgent named", "ChainingAgent unnamed", "AnthropicAgent unnamed"):
            agent, _ = agent_and_model(proxy, case, "old", [ACME, ACME], [ACME, ACME, GLOBEX], [ACME], "No luck.")
            agent.headers = agent.headers and {**agent.headers, "X-Statusbar-Tenant": "north"}
            agent.run()


def replay_logs(folder):
    (folder / "statusbar.toml").write_text(THREE_DIALS)
    with chdir(folder):
        return replayed("logs", "--no-tokens")


def record_logs(release):
    shutil.rmtree(release.folder / "logs", ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        run_agents(Path(scratch))
        shutil.copytree(Path(scratch, "logs"), release.folder / "logs")
        release.save("logs.json", replay_logs(Path(scratch)))
