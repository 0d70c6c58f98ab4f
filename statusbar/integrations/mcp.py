"""An MCP `Client` or `ClientSession` whose tool calls are guarded. `chat.wrap` makes one."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from statusbar.conversation.dispatchers import check_arguments
from statusbar.conversation.gate import Gate
from statusbar.conversation.requester import Requester
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.recast import mixed
from statusbar.integrations.schemas import as_received, problem_with
from statusbar.plain import plain_arguments
from statusbar.tracker.refusals import Refusal

with needing_extra("mcp"):
    from mcp import Client, ClientSession
    from mcp.types import CallToolResult, InputRequiredResult, TextContent, Tool

__all__: list[str] = []


class _NeedsInput(Exception):
    """Carries the result by which a tool asks for input. The answer comes as a new call."""


class _RunsLater(Exception):
    """Carries the result of an extension, such as a task, which does not yet say how the call came out."""


class _Guard:
    def __init__(self, requester: Requester) -> None:
        self._rules, self._gate = requester.runtime.rules, Gate(requester.runtime, requester.agent)
        self._gate.hands_on, self._gate.pauses, self._gate.defers = True, (_NeedsInput,), (_RunsLater,)
        self._schemas: dict[str, dict[str, Any]] = {}  # of each listed tool's parameters

    def around(self, original: Any) -> Any:
        mixin = _GuardedClient if isinstance(original, Client) else _GuardedSession
        return mixed(original, mixin, _unguarded=original, _guard=self)

    def listed(self, tools: Sequence[Tool]) -> None:
        """From now on only this client counts the calls of these tools."""
        runtime = self._gate.runtime
        self._gate.claim([tool.name for tool in tools])
        for tool in tools:
            if not isinstance(properties := tool.input_schema.get("properties"), dict):
                continue
            self._schemas[tool.name] = tool.input_schema
            # A pattern may cover tools that the server adds later, and the user cannot change those.
            is_named = any(tool.name in limit.tools for limit in runtime.limits.for_tool(tool.name))
            if is_named and not tool.input_schema.get("additionalProperties"):
                check_arguments(runtime, tool.name, list(properties))

    async def _admitted(self, name: str, arguments: Any, send: Callable[[], Awaitable[Any]]) -> Any:
        """The call is counted as the tool will receive it, as far as its schema tells."""
        runtime, schema = self._gate.runtime, self._schemas.get(name, {})
        given = as_received({} if arguments is None else plain_arguments(arguments), schema)
        # A server may run what its schema forbids, so a call can cost nothing only if it is not sent.
        if any(limit.refuses for limit in runtime.limits.for_tool(name)) and (problem := problem_with(given, schema)):
            text = f"Error: invalid arguments: {problem}"
            result = CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)
            self._gate.turn_down((name, given, "", None), result)
            return result
        if not isinstance(whole := as_received(given, schema, fill=True), dict):
            return await self._gate.acall((name, given, "", None), send)
        return await self._gate.acall((name, {key: whole[key] for key in given}, "", whole), send)

    async def call(self, name: str, arguments: Any, request: Callable[[], Awaitable[Any]]) -> Any:
        async def send() -> Any:
            """The client's own rounds of input and its resends stay inside this one admission."""
            result = await request()
            if isinstance(result, InputRequiredResult):
                raise _NeedsInput(result)
            if not isinstance(result, CallToolResult):
                raise _RunsLater(result)
            return result

        try:
            result = await self._admitted(name, arguments, send)
        except (_NeedsInput, _RunsLater) as unfinished:
            return unfinished.args[0]
        if isinstance(result, Refusal):
            return CallToolResult(content=[TextContent(type="text", text=str(result))], is_error=True)
        return self._marked(name, result) if result.is_error else result

    def _marked(self, name: str, result: CallToolResult) -> CallToolResult:
        """Most loops pass on a result's text and drop its flag, so the text has to show the failure too."""
        content = list(result.content)
        texts = [(index, block) for index, block in enumerate(content) if isinstance(block, TextContent)]
        if self._rules.error(name, "\n".join(block.text for _, block in texts)):
            return result
        if texts:
            index, block = texts[0]
            content[index] = block.model_copy(update={"text": f"Error: {block.text}"})
        else:
            content.append(TextContent(type="text", text="Error: the tool failed."))
        return result.model_copy(update={"content": content})


class _GuardedCalls:
    _unguarded: Any
    _guard: _Guard

    async def call_tool(self, name: str, arguments: Any = None, *args: Any, **kwargs: Any) -> Any:
        send = partial(self._unguarded.call_tool, name, arguments, *args, **kwargs)
        return await self._guard.call(name, arguments, send)

    async def request(self, method: Any, params: Any, **kwargs: Any) -> Any:
        return await self._sent(method.name, params, partial(self._unguarded.request, method, params, **kwargs))

    async def _sent(self, method: str, params: Any, send: Callable[[], Awaitable[Any]]) -> Any:
        """A request that the caller has written out may be a call of a tool too."""
        if method != "tools/call":
            return await send()
        given = dict(params)
        return await self._guard.call(given["name"], given.get("arguments"), send)

    async def list_tools(self, *args: Any, **kwargs: Any) -> Any:
        page = await self._unguarded.list_tools(*args, **kwargs)
        self._guard.listed(page.tools)
        return page


class _GuardedSession(_GuardedCalls):
    async def send_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        send = partial(self._unguarded.send_request, request, *args, **kwargs)
        return await self._sent(request.method, request.params, send)


class _GuardedClient(_GuardedCalls):
    @property
    def session(self) -> Any:
        return self._guard.around(self._unguarded.session)


def wrap(client: Any, requester: Requester) -> Any:
    if not isinstance(client, Client | ClientSession):
        raise TypeError(f"wrap an MCP Client or ClientSession, not {type(client).__name__}")
    # The newer bar takes the older one's place.
    return _Guard(requester).around(client._unguarded if isinstance(client, _GuardedCalls) else client)
