"""Agents on bare sockets. All open with the same words and dial the same merchant, so mixed state would show."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

_TOOLS = [{"type": "function", "function": {"name": "dial", "parameters": {"type": "object"}}}]
_MOST_REQUESTS = 6


@dataclass
class Conversation:
    who: str
    words: int  # in each of the model's turns
    seconds: list[float] = field(default_factory=list)  # from each request to the end of its response
    heard: list[str] = field(default_factory=list)
    dials: int = 0
    endings: int = 0

    @property
    def reports(self) -> list[str]:
        return [word for word in self.heard if ":" in word]

    def lost_nothing(self, turns: int) -> bool:
        expected = [f"{self.who}.{number}" for number in range(self.words)] * turns
        return [word for word in self.heard if ":" not in word] == expected and self.endings == len(self.seconds)


async def _post(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, headers: str, body: bytes) -> list[str]:
    writer.write(f"POST /v1/chat/completions HTTP/1.1\r\n{headers}content-length: {len(body)}\r\n\r\n".encode() + body)
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"a request failed: {head.splitlines()[0]!r}")
    content = (await reader.readuntil(b"\r\n0\r\n\r\n")).decode()
    return [line[6:] for line in content.splitlines() if line.startswith("data: ")]


async def _converse(port: int, index: int, model: str, words: int, delay: float) -> Conversation:
    conversation = Conversation(token_hex(4), words)
    headers = f"host: localhost\r\ncontent-type: application/json\r\nauthorization: Bearer key-{index % 5}\r\n"
    if index % 2:
        headers += f"x-statusbar-conversation: {conversation.who}\r\n"
    messages: list[Any] = [{"role": "user", "content": "Get my refund from Acme."}]
    request = {"model": model, "user": conversation.who, "max_tokens": words, "stream": True, "tools": _TOOLS}
    await asyncio.sleep(delay)
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)
    for _ in range(_MOST_REQUESTS):
        body, began = json.dumps({**request, "messages": messages}).encode(), time.perf_counter()
        *events, last = await _post(reader, writer, headers, body)
        conversation.seconds.append(time.perf_counter() - began)
        choices = [json.loads(event)["choices"][0] for event in events]
        conversation.endings += last == "[DONE]" and sum(bool(choice["finish_reason"]) for choice in choices) == 1
        text = "".join(choice["delta"].get("content", "") for choice in choices)
        conversation.heard += text.split()
        pieces = [piece for choice in choices for piece in choice["delta"].get("tool_calls", ())]
        if not pieces:
            break
        arguments = "".join(piece["function"]["arguments"] for piece in pieces)
        conversation.dials += json.loads(arguments) == {"merchant": "Acme"}
        call = {"id": pieces[0]["id"], "type": "function", "function": {"name": "dial", "arguments": arguments}}
        messages.append({"role": "assistant", "content": text, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "busy"})
    writer.close()
    return conversation


def converse(port: int, count: int, model: str, words: int, spread: float) -> list[Conversation]:
    """They start evenly over `spread` seconds, so they do not move in step."""

    async def together() -> list[Conversation]:
        return await asyncio.gather(*(_converse(port, n, model, words, spread * n / count) for n in range(count)))

    return asyncio.run(together())
