"""A scripted Chat Completions server on bare sockets, so that it takes little of the processor being measured.

It says numbered words that name the conversation, then dials. The model "polite" stops after three dials, and
"stubborn" only once it has been refused. Its first word reports what it found in the request.
"""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

_COUNT = re.compile(r'"Acme": (\d+)/3')
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_latest: dict[str, list[Any]] = {}


def _deltas(request: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str | None]]:
    who, messages = request["user"], request["messages"]
    results = [message for message in messages if message["role"] == "tool"]
    earlier, _latest[who] = _latest.get(who, []), messages
    sound = messages[: len(earlier)] == earlier and all(one["tool_call_id"].startswith(f"{who}-") for one in results)
    count = _COUNT.search(results[-1]["content"]) if results else None
    yield {"role": "assistant", "content": f"{'sound' if sound else 'mixed'}:{count[1] if count else '-'} "}, None
    for number in range(request["max_tokens"]):
        yield {"content": f"{who}.{number} "}, None
    refused = any(result["content"].startswith("Not run") for result in results)
    if refused or (request["model"] == "polite" and len(results) == 3):
        yield {}, "stop"
        return
    call = {"index": 0, "id": f"{who}-{len(results)}", "type": "function"}
    yield {"tool_calls": [{**call, "function": {"name": "dial", "arguments": ""}}]}, None
    for piece in ('{"merchant": ', '"Acme"}'):
        yield {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}, None
    yield {}, "tool_calls"


def _chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, interval: float) -> None:
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            writer.write(_HEAD)
            for delta, finish in _deltas(json.loads(await reader.readexactly(int(length[1])))) if length else ():
                await asyncio.sleep(interval)
                choice = {"index": 0, "delta": delta, "finish_reason": finish}
                writer.write(_chunk(json.dumps({**envelope, "choices": [choice]})))
            writer.write(_chunk("[DONE]") + b"0\r\n\r\n")
    writer.close()


async def _main(interval: float, port: int) -> None:
    server = await asyncio.start_server(partial(_serve, interval=interval), "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(float(sys.argv[1]), int(sys.argv[-1])))
