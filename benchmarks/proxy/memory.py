"""`python -m benchmarks proxy-memory`: a great many conversations through one proxy, in this process."""

import asyncio
import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Any

import httpx2
import typer
from starlette.applications import Starlette
from starlette.types import Message
from typer import Option

from benchmarks.checks import Check, print_checks
from benchmarks.stress.memory import held
from statusbar.proxy.app import create_app
from statusbar.proxy.options import Options

CONFIG = '[[quotas]]\ntool = "dial"\nlimit = 1\nper = "merchant"\n'
NAMINGS = {  # the headers of a conversation, where {} is its number
    "header": {"x-statusbar-conversation": "ticket-{}"},
    "session": {"user-agent": "opencode/1.0", "x-session-id": "ses_{}"},
    "none": {},
}
_ROUTE = "/v1/chat/completions"
_TOOLS = [{"type": "function", "function": {"name": "dial"}}]
_GOES_ON = 10  # one conversation in so many
_AT_ONCE = 25
_MOST_GROWTH = 1.05


def scripted(request: httpx2.Request) -> httpx2.Response:
    """A model that dials until it is refused."""
    call = {"id": f"call_{token_hex(16)}", "function": {"name": "dial", "arguments": '{"merchant": "Acme"}'}}
    said = {"content": "Sorry."} if b"Not run" in request.content else {"tool_calls": [{**call, "type": "function"}]}
    return httpx2.Response(200, json={"choices": [{"index": 0, "message": {"role": "assistant", **said}}]})


async def _ask(app: Starlette, headers: list[tuple[bytes, bytes]], messages: list[Any]) -> Any:
    """Straight to the application, since an HTTP client would take more time than the proxy does."""
    body = json.dumps({"model": "scripted", "messages": messages, "tools": _TOOLS}).encode()
    arriving: asyncio.Queue[Message] = asyncio.Queue()
    sent: asyncio.Queue[Message] = asyncio.Queue()
    arriving.put_nowait({"type": "http.request", "body": body})
    scope = {"type": "http", "method": "POST", "path": _ROUTE, "raw_path": _ROUTE.encode(), "query_string": b""}
    await app({**scope, "headers": headers}, arriving.get, sent.put)
    sent.get_nowait()  # the status and the headers
    return json.loads(sent.get_nowait()["body"])["choices"][0]["message"]


async def converse(app: Starlette, naming: str, number: int, *, goes_on: bool) -> bool:
    """One dial, and if it goes on, a second that is refused in a hidden turn. True if that is what happened."""
    headers = [(name.encode(), value.format(number).encode()) for name, value in NAMINGS[naming].items()]
    task = {"role": "user", "content": f"Get refund {number}."}
    said = await _ask(app, headers, [task])
    if not (goes_on and said.get("tool_calls")):
        return bool(said.get("tool_calls"))
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "busy"}
    return bool((await _ask(app, headers, [task, said, result])).get("content") == "Sorry.")


async def _serve(app: Starlette, conversations: int, namings: list[str]) -> tuple[int, list[float]]:
    async def take(numbers: Iterator[int]) -> int:
        return sum([await converse(app, namings[n % len(namings)], n, goes_on=n % _GOES_ON == 0) for n in numbers])

    right, megabytes = 0, []
    async with app.router.lifespan_context(app):
        for tenth in range(1, 11):
            numbers = iter(range(conversations * (tenth - 1) // 10, end := conversations * tenth // 10))
            right += sum(await asyncio.gather(*(take(numbers) for _ in range(_AT_ONCE))))
            blocks, resident = held()
            megabytes.append(resident)
            typer.echo(f"{end:,} conversations: {resident:.1f} MB resident, {blocks:,} allocations")
    return right, megabytes


def proxy_memory(
    conversations: Annotated[int, Option(min=10, help="How many conversations to serve in all.")] = 100_000,
    naming: Annotated[
        list[str] | None, Option(help=f"How conversations are named: {', '.join(NAMINGS)}. By default they take turns.")
    ] = None,
    store: Annotated[
        str | None, Option(metavar="URL", help="An empty store to use. The default is a new SQLite file.")
    ] = None,
) -> None:
    """Serve many conversations through one proxy, and fail if its resident memory keeps growing. This needs Linux."""
    if not set(naming or ()) <= set(NAMINGS):
        raise typer.BadParameter(f"--naming takes {', '.join(NAMINGS)}")
    logging.getLogger("statusbar").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "statusbar.toml")).write_text(CONFIG)
        options = Options("http://model.test/v1", str(config), store or f"sqlite:///{folder}/state.db")
        app = create_app(options, httpx2.MockTransport(scripted))
        right, megabytes = asyncio.run(_serve(app, conversations, naming or list(NAMINGS)))
    early, end = megabytes[1], megabytes[-1]
    print_checks(
        [
            Check("Conversations that kept their limit", f"{right:,}", f"{conversations:,}", right == conversations),
            Check(
                "Resident memory at the end, over that after a fifth",
                f"{end:.1f} MB / {early:.1f} MB",
                f"at most {_MOST_GROWTH}",
                0 < end <= early * _MOST_GROWTH,
            ),
        ]
    )
