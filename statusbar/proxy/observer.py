"""Observing: the request and the response pass byte for byte, and the conversation is told what they held."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2

from statusbar.apis.rewrite import Rewriter
from statusbar.apis.sse import EventDecoder
from statusbar.proxy.bodies import decoded
from statusbar.proxy.downstream import Downstream
from statusbar.proxy.judge import Judge
from statusbar.proxy.log import log
from statusbar.proxy.model import UNREADABLE, is_stream
from statusbar.proxy.upstream import OF_THE_BYTES, Headers, end_to_end
from statusbar.proxy.work import Work


async def observe(
    response: httpx2.Response,
    agent: Downstream,
    headers: Headers,
    rewriter: Rewriter,
    judge: Judge,
    work: Work,
    streamed: bool,
) -> None:
    """The turn is judged before the agent has its end, since the next request may come at once."""
    stale = OF_THE_BYTES if "content-encoding" in response.headers else ()
    await agent.start(response.status_code, [*end_to_end(response.headers.raw, stale), *headers])
    if is_stream(response, streamed):
        last = await _follow(response, agent, rewriter, judge)
    else:
        last = await response.aread()
        work.takes_in(last)
        with _harmless():
            await judge.judge(rewriter.whole(await work.compute(decoded, last)))
    await agent.write(last, last=True)


async def _follow(response: httpx2.Response, agent: Downstream, rewriter: Rewriter, judge: Judge) -> bytes:
    """Passes the stream on, but for its end, which it returns. Usage may follow that end in a chunk of its own."""
    decoder, reader = EventDecoder(), rewriter.api.stream_reader()
    end: list[bytes] = []
    async for chunk in response.aiter_bytes():
        with _harmless():
            for event in decoder.feed(chunk):
                reader.feed(event)
        if reader.ended or end or chunk.rstrip().endswith(b"[DONE]"):
            end.append(chunk)
        else:
            await agent.write(chunk)
    with _harmless():
        for event in decoder.feed(b"\n\n"):
            reader.feed(event)
        if reader.ended or end:
            await judge.judge(reader.body())
    return b"".join(end)


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        log.warning(
            "statusbar proxy: a reply could not be read (%s), so its calls may go uncounted", type(error).__name__
        )
