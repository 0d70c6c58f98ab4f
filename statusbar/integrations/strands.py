"""Strands Agents, with any of its model providers: `Agent(plugins=[StatusBarPlugin(bar)])`."""

import json
from collections.abc import AsyncIterator, Callable
from copy import copy
from hashlib import sha256
from typing import Any

from statusbar import Conversation, Refusal, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Guard, Schema, abegin, by_alias, is_defined_by
from statusbar.integrations.runs import Run, checked
from statusbar.integrations.views import Json, changes, model_view, request_view, response_view, result_view, user_view

with needing_extra("strands"):
    from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent, BeforeToolCallEvent
    from strands.interrupt import InterruptException
    from strands.middleware import ExecuteToolStage, InvokeModelStage, ModelStopReason, ToolResultEvent
    from strands.plugins import Plugin
    from strands.tools.decorator import DecoratedFunctionTool
    from strands.tools.mcp import MCPAgentTool
    from strands.tools.tools import PythonAgentTool

    from statusbar.integrations.strands_costs import original, terms_of, unseen_in, usage_of, with_asides, with_cap

__all__ = ["StatusBarPlugin"]

_Next = Callable[[Any], AsyncIterator[Any]]


class StatusBarPlugin(Plugin):  # type: ignore[misc]
    """Gives a Strands agent the bar, the guard, the budget and the TODO tool.

    Args:
        bar: A bar, or one conversation. With a bar, the session manager's id names the conversation. With no session
            manager, each agent counts for itself.
        finish_todos: Whether a model that stops early is sent back to its open TODO items.
    """

    name = "statusbar"

    def __init__(self, bar: StatusBar | Conversation, *, finish_todos: bool = False) -> None:
        super().__init__()
        self._bar, self._finish_todos = checked(bar), finish_todos

    def init_agent(self, agent: Any) -> None:
        stages = _Stages(self._bar)
        agent.add_hook(lambda event: stages.start_for(event.agent), BeforeInvocationEvent)
        stages.count_asides(agent)
        agent.add_middleware(InvokeModelStage, stages.invoke_model)
        agent.add_hook(stages.stand_before_the_tools, BeforeToolCallEvent)
        if self._finish_todos:
            agent.add_hook(stages.send_back, AfterInvocationEvent)
        if self._bar.needs_todo_tool(agent.tool_names):
            schema = self._bar.todo_schema("anthropic")
            spec = {"description": schema["description"], "inputSchema": {"json": schema["input_schema"]}}
            agent.tool_registry.register_tool(PythonAgentTool(schema["name"], {"name": schema["name"], **spec}, _todos))


def _todos(tool_use: Json, **_: Any) -> Json:
    return _result(tool_use, write_todos(**tool_use["input"]), "success")


def _result(tool_use: Json, text: str, status: str) -> Json:
    return {"toolUseId": tool_use["toolUseId"], "status": status, "content": [{"text": text}]}


class _Interrupted(Exception):
    """Carries the event by which a tool stops to ask a person."""


_PAUSES = (_Interrupted, InterruptException)


class _Stages(Run):
    _guards = False

    def stand_before_the_tools(self, event: Any) -> None:
        """Middleware that is added last runs nearest the tool, where no other can change, retry or drop a call."""
        if not self._guards:
            self._guards = True
            event.agent.add_middleware(ExecuteToolStage, self.execute_tool)

    def start_for(self, agent: Any) -> None:
        # Without a session manager, the id is made up and too short to be unique.
        self.start(resumed=bool(agent.messages), id=agent.session_id if agent._session_manager else None)
        self.count_asides(agent)

    def count_asides(self, agent: Any) -> None:
        """Strands asks these models for summaries and the like, with no hook. They may be replaced between runs."""
        if not self.bar.has_budget:
            return
        if agent.aux_model is not agent.model:
            agent.aux_model = with_asides(agent.aux_model, self)
        agent.model = with_asides(agent.model, self)
        if summarizer := getattr(agent.conversation_manager, "summarization_agent", None):
            summarizer.model = with_asides(summarizer.model, self)

    async def send_back(self, event: Any) -> None:
        if event.result and event.result.stop_reason == "end_turn" and event.resume is None:
            event.resume = await self.chat.aunfinished(str(event.result))

    async def invoke_model(self, context: Any, next_fn: _Next) -> AsyncIterator[Any]:
        self.raise_if_stopped()
        groups = [_views(message) for message in context.messages]
        views = [view for group in groups for view in group]
        registry = context.agent.tool_registry
        tools = {**registry.registry, **registry.dynamic_tools}
        guarded = {name: _schema(tool) for name, tool in tools.items() if tool.tool_type != "structured_output"}
        request, provider = request_view(views, [spec["name"] for spec in context.tool_specs]), ""
        model, has_budget = original(context.model), self.bar.has_budget
        if has_budget:
            unseen = [block for message in context.messages for block in unseen_in(message["content"])]
            output = context.structured_output_model and context.structured_output_model.model_json_schema()
            terms, provider = terms_of(model, context.system_prompt, context.tool_specs, output, unseen)
            request |= terms
        call = await abegin(self.chat, request, guarded, provider)
        edits = changes(views, call.request["messages"])
        messages = [
            _edited(message, [next(edits) for _ in group])
            for message, group in zip(context.messages, groups, strict=True)
        ]
        async with call:
            async for event in next_fn(context.replace(messages=messages, model=with_cap(model, call))):
                # A stream that was cancelled has not told all of its usage.
                if isinstance(event, ModelStopReason) and event["stop"][0] != "cancelled":
                    usage = usage_of(event.usage) if has_budget else None
                    await call.acomplete(response_view(_views(event.message)[0], usage))
                yield event

    async def execute_tool(self, context: Any, next_fn: _Next) -> AsyncIterator[Any]:
        returned: list[Any] = []
        context, arguments = _validated(context, returned)
        # An unknown tool or an invalid call will not run. The final answer must pass even with no budget left.
        if context.tool is None or isinstance(arguments, Exception) or context.tool.tool_type == "structured_output":
            async for event in next_fn(context):
                yield event
            return
        if not hasattr(self, "chat"):  # the user's own code calls a tool before any run
            self.start_for(context.agent)
        tool_use, results = context.tool_use, []

        async def execute(name: str, arguments: Any, call_id: str) -> AsyncIterator[Any]:
            """The guard takes the last thing that a tool yields for its outcome."""
            async for event in next_fn(context):
                if "tool_interrupt_event" in event:
                    raise _Interrupted(event)
                if isinstance(event, ToolResultEvent):
                    results.append(event)
                else:
                    yield event
            yield results[-1].exception or (
                returned[-1] if returned else _outcome(context.tool, results[-1].tool_result)
            )

        guard = Guard(self.chat, context.tool.tool_name, _schema(context.tool), _PAUSES)
        events = guard.around(execute)(guard.tool, arguments, tool_use["toolUseId"])
        try:
            with self.noting_stop():
                async for event in events:
                    if not results and isinstance(event, Refusal):
                        # As an error, it would set off the hooks that retry failed calls.
                        results.append(ToolResultEvent(_result(tool_use, str(event), "success")))
                    elif not results:
                        yield event
        except _Interrupted as interrupted:
            results.append(interrupted.args[0])
        yield results[-1]


def _schema(tool: Any) -> Schema:
    schema: Json = tool.tool_spec["inputSchema"]
    return None if tool.tool_name == "write_todos" else schema.get("json", schema)


def _validated(context: Any, returned: list[Any]) -> tuple[Any, Any]:
    """The arguments that the tool will receive or their error, and a context whose tool does not validate again.

    A function's own value is added to `returned`, before Strands makes text of it.
    """
    tool, given = context.tool, context.tool_use.get("input", {})
    if not (isinstance(tool, DecoratedFunctionTool) and is_defined_by("strands", type(tool), "stream")):
        return context, given
    try:
        outcome = tool._metadata.validate_input(given)
    except ValueError as error:
        outcome = error

    def validate_input(input: Any) -> Any:
        if isinstance(outcome, Exception):
            raise outcome
        return dict(outcome)

    def wrap_tool_result(id: str, result: Any, exception: Exception | None = None) -> Any:
        event = tool._wrap_tool_result(id, result, exception)
        if event.tool_result is not result:
            returned.append(result)
        return event

    twin = copy(tool)
    twin._wrap_tool_result = wrap_tool_result
    twin._metadata = copy(tool._metadata)
    twin._metadata.validate_input = validate_input
    arguments = outcome if isinstance(outcome, Exception) else by_alias(outcome, _schema(tool))
    return context.replace(tool=twin), arguments


def _outcome(tool: Any, result: Json) -> Any:
    """In MCP's form, which the rules read."""
    parts, failed = _parts(result["content"]), result.get("status") == "error"
    if failed and isinstance(tool, MCPAgentTool) and not result.get("isError"):  # the client's flag, not the server's
        return ConnectionError(" ".join(part.get("text", "") for part in parts))
    return {"isError": failed, "content": parts, "structuredContent": result.get("structuredContent")}


def _parts(blocks: list[Json]) -> list[Json]:
    return [
        {"type": "text", "text": block["text"] if "text" in block else json.dumps(block["json"], default=str)}
        if "text" in block or "json" in block
        else {"type": "media", "digest": sha256(repr(block).encode()).hexdigest()}
        for block in blocks
    ]


def _is_said(block: Json) -> bool:
    return "toolResult" not in block and "cachePoint" not in block


def _views(message: Json) -> list[Json]:
    """One for each of a message's tool results, then one for whatever else the user says in it."""
    blocks = message["content"]
    if message["role"] == "assistant":
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        text = "\n".join(block["text"] for block in blocks if "text" in block)
        return [model_view(text, [(use["toolUseId"], use["name"], use["input"]) for use in uses])]
    views = [
        result_view(result["toolUseId"], "", _parts(result["content"]), failed=result.get("status") == "error")
        for block in blocks
        if (result := block.get("toolResult"))
    ]
    said = list(filter(_is_said, blocks))
    return [*views, user_view(_parts(said))] if said else views


def _with_parts(blocks: list[Json], parts: list[Json] | None) -> list[Json]:
    if parts is None:
        return blocks
    old = _parts(blocks)
    return [blocks[n] if n < len(old) and part == old[n] else {"text": part["text"]} for n, part in enumerate(parts)]


def _edited(message: Json, edits: list[tuple[Any, str]]) -> Json:
    if all(edit == (None, "") for edit in edits):
        return message
    blocks = message["content"]
    contents = iter([parts for parts, _ in edits])
    results = iter(
        [
            {**block, "toolResult": {**result, "content": _with_parts(result["content"], next(contents))}}
            for block in blocks
            if (result := block.get("toolResult"))
        ]
    )
    said = iter(_with_parts(list(filter(_is_said, blocks)), next(contents, None)))
    edited = [next(results) if "toolResult" in block else next(said) if _is_said(block) else block for block in blocks]
    # Roles must alternate, so a bar in a message of its own becomes a block of its own.
    return {**message, "content": [*edited, *said, *[{"text": bar} for _, bar in edits if bar]]}
