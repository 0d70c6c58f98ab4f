"""An MCP server's tools as the harness's own."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from anyio.from_thread import BlockingPortal, start_blocking_portal

from harness.results import value_text
from harness.tools import Tool

if TYPE_CHECKING:
    from mcp import Client, types
from statusbar.installing import how_to_add


@contextmanager
def mcp_tools(
    server: str | Sequence[str], *, env: Mapping[str, str] | None = None, prefix: str = "", timeout: float = 60
) -> Iterator[list[Tool]]:
    """Connect to an MCP server for the length of a `with` block, and give its tools. It needs the `mcp` extra.

    Args:
        server: The server's HTTP or HTTPS URL, or a command that starts it and speaks over standard input and output. A
            command is one line or a list of words.
        env: Environment variables for the command. Apart from these, it gets only a few basic ones such as `PATH`.
        prefix: Text to put before each tool's name, so that the tools of two servers do not clash.
        timeout: For how many seconds to wait for each of the server's answers.

    Raises:
        ConnectionError: The server did not come up.
    """
    try:
        from mcp import Client, StdioServerParameters, stdio_client
    except ImportError as error:
        raise ImportError(f"MCP servers need the mcp extra: {how_to_add('mcp')}") from error

    with ExitStack() as stack:
        # The server's log would garble the live view, but its last line explains a failed start.
        log = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace"))
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            label = urlsplit(server).netloc.rpartition("@")[2]
            # A lost connection then fails one call, not the whole block.
            client = Client(server, read_timeout_seconds=timeout, keep_open_on_network_error=True)
        else:
            words = split_command(server) if isinstance(server, str) else list(server)
            if not words:
                raise ValueError("the MCP server's command is empty")
            label = words[0]  # The arguments may hold a key.
            command = StdioServerParameters(command=words[0], args=words[1:], env=dict(env or {}))
            client = Client(stdio_client(command, errlog=log), read_timeout_seconds=timeout)

        portal = stack.enter_context(start_blocking_portal())
        try:
            connection = portal.wrap_async_context_manager(client)
            connection.__enter__()
            # Closed without the block's exception, which the client would hand back wrapped in a group.
            stack.callback(connection.__exit__, None, None, None)
            listed = portal.call(_list_tools, client)
        except Exception as error:
            log.seek(0)
            said = "".join(f"; it wrote: {line[:200]}" for line in log.read().strip().splitlines()[-1:])
            raise ConnectionError(f"cannot connect to the MCP server {label}: {_first_cause(error)}{said}") from error
        yield [_as_tool(remote, prefix, client, portal) for remote in listed]


async def _list_tools(client: "Client") -> list["types.Tool"]:
    page = await client.list_tools()
    tools = list(page.tools)
    cursors = set()
    while page.next_cursor and page.next_cursor not in cursors:
        cursors.add(page.next_cursor)
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _as_tool(remote: "types.Tool", prefix: str, client: "Client", portal: BlockingPortal) -> Tool:
    def run(**arguments: Any) -> "types.CallToolResult | str":
        try:
            result: types.CallToolResult = portal.call(client.call_tool, remote.name, arguments)
        except Exception as error:  # The client's frames would tell the model nothing.
            return f"Error: the MCP call failed: {_first_cause(error)}"
        return result

    hints = remote.annotations
    return Tool(
        name=re.sub(r"[^A-Za-z0-9_-]", "_", prefix + remote.name)[:64],  # MCP allows more than model APIs do.
        description=remote.description or "",
        parameters={"properties": {}, **remote.input_schema},
        run=run,
        show=_shown,
        parallel=hints is None or not (hints.destructive_hint or hints.read_only_hint is False),
    )


def _shown(result: "types.CallToolResult | str") -> str:
    if isinstance(result, str):
        return result
    text = _result_text(result)
    if result.is_error:
        return f"Error: {text.removeprefix('Error: ') or 'the tool gave no reason'}"
    return value_text(text)


def _result_text(result: "types.CallToolResult") -> str:
    parts = []
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource":
            parts.append(getattr(block.resource, "text", f"[binary resource {block.resource.uri} left out]"))
        elif block.type == "resource_link":
            parts.append(f"[resource {block.uri}]")
        else:
            parts.append(f"[{block.type} left out: tool results carry only text]")
    if result.structured_content is not None and all(block.type != "text" for block in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)


def _first_cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def split_command(command: str, windows: bool = os.name == "nt") -> list[str]:
    """On Windows a backslash separates folders, and escapes nothing."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if windows:
        words.escape = ""
    return list(words)
