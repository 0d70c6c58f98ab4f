"""`python -m benchmarks hung-store`: what a Redis that has stopped answering does to an application's event loop."""

import asyncio
import gc
import logging
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import httpx2
from openai import AsyncOpenAI
from typer import Option

from benchmarks.checks import Check, print_checks
from benchmarks.stress.redis_server import DURABLE, RedisServer
from statusbar import Quota, StatusBar
from statusbar.stores.address import DEFAULT_TIMEOUT

_TICK = 0.002  # seconds between two probes
_SHARE = 50  # a delay may be the store's timeout over this
_REPLY = {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}]}


async def _worst_delay(probe: Callable[[], Awaitable[object]], until: "asyncio.Future[object]") -> float:
    """How much longer than a tick the probe has taken, at worst."""
    worst = 0.0
    while not until.done():
        start = time.perf_counter()
        await probe()
        worst = max(worst, time.perf_counter() - start - _TICK)
    return worst


async def _measure(server: RedisServer, requests: int, timeout: float) -> list[Check]:
    faults: list[object] = []
    store = f"{server.url}/0?timeout={timeout}"
    bar = StatusBar([Quota("dial", 3)], store=store, on_event={"store_error": faults.append})
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=_REPLY)))
    client = AsyncOpenAI(api_key="scripted", base_url="http://model.test/v1", http_client=http, max_retries=0)

    async def ask(name: str, delay: float) -> None:
        await asyncio.sleep(delay)
        wrapped = bar.conversation(name).wrap(client)
        await wrapped.chat.completions.create(model="scripted", messages=[{"role": "user", "content": "Dial Acme."}])

    async def arrive(batch: str) -> object:
        # They are spread over half the timeout, so all arrive before any has given up on the store.
        return await asyncio.gather(*(ask(f"{batch} {at}", at / requests * timeout / 2) for at in range(requests)))

    async def delays(batch: str) -> tuple[float, float]:
        work = asyncio.ensure_future(arrive(batch))
        lag, held_up, _ = await asyncio.gather(
            _worst_delay(lambda: asyncio.sleep(_TICK), work),
            _worst_delay(lambda: asyncio.to_thread(time.sleep, _TICK), work),
            work,
        )
        return lag, held_up

    await ask("imports and connects", 0)
    # A full collection of the imported modules stops any Python program for as long as the target, store or no store.
    gc.freeze()
    healthy = await delays("healthy")
    faults.clear()
    server.process.send_signal(signal.SIGSTOP)
    try:
        hung = await delays("hung")
    finally:
        server.process.send_signal(signal.SIGCONT)
    most, names = timeout / _SHARE, ("The loop's worst lag", "The worst delay to the application's own to_thread")
    return [
        Check("Store faults reported", str(len(faults)), f"at least {requests}", len(faults) >= requests),
        *(
            Check(name, f"{1000 * late:.1f} ms (healthy: {1000 * usual:.1f})", f"under {1000 * most:g} ms", late < most)
            for name, late, usual in zip(names, hung, healthy, strict=True)
        ),
    ]


def hung_store(
    requests: Annotated[int, Option(min=1, help="How many requests arrive while the store hangs.")] = 200,
    timeout: Annotated[float, Option(min=0.1, help="The store's timeout, in seconds.")] = DEFAULT_TIMEOUT,
) -> None:
    """Start a Redis, stop it with SIGSTOP, and measure how late the event loop runs while requests wait for it."""
    logging.getLogger("statusbar").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder), *DURABLE) as server:
        print_checks(asyncio.run(_measure(server, requests, timeout)))
