"""The OpenAI Agents SDK: `StatusBarRunner(bar).run(agent, ...)` in place of `Runner.run(agent, ...)`."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from typing import Any

from statusbar import todo_tool
from statusbar.apis.base import Json, parse_arguments
from statusbar.apis.openai_responses.messages import OpenAIResponses
from statusbar.bar import StatusBar
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.gate import Gate
from statusbar.history.turns import Item
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.recast import mixed
from statusbar.integrations.threads import TODO_TOOL, Thread, directory_of, lacks_todo_tool
from statusbar.plain import plain
from statusbar.tracker.refusals import Refusal

with needing_extra("openai-agents"):
    from agents import (
        Agent,
        CustomTool,
        FunctionTool,
        Model,
        RunResult,
        RunResultStreaming,
        RunState,
        ToolGuardrailFunctionOutput,
        ToolOutputGuardrail,
    )
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from agents.run import AgentRunner
    from agents.run_internal import run_loop
    from agents.tool import DEFAULT_APPROVAL_REJECTION_MESSAGE

__all__ = ["StatusBarRunner"]

# How the SDK words a tool's exception. Its items have no error flag.
_FAILURE = "An error occurred while running the tool"


class _AgentsApi(OpenAIResponses):
    def read(self, message: Json) -> Item:
        item = super().read(message)
        if item.role != "result" or not item.results or not isinstance(text := item.results[0].value, str):
            return item
        failed = text.startswith(_FAILURE) or item.results[0].failed
        result = item.results[0]._replace(failed=failed, skipped=text == DEFAULT_APPROVAL_REJECTION_MESSAGE)
        return item._replace(results=(result,))


_API = _AgentsApi()


@dataclass(slots=True)
class _Run:
    thread: Thread
    gate: Gate
    in_tool: bool = False  # an agent used as a tool spends this run's quotas, but its history is not this run's
    models: dict[int, Model] = field(default_factory=dict)


_RUN: ContextVar[_Run | None] = ContextVar("statusbar_agents_run", default=None)


class StatusBarRunner(AgentRunner):
    """Runs agents with the bar, the guard and the TODO tool. The conversation is the session or `conversation_id`.

    It is a runner because nothing on an agent is told the session, or follows a handoff.
    """

    def __init__(self, bar: StatusBar) -> None:
        self._directory = directory_of(bar)
        self._gate = Gate(self._directory)
        _install()

    async def run(self, starting_agent: Agent[Any], input: Any, **kwargs: Any) -> RunResult:
        with self._running(input, kwargs):
            return await super().run(starting_agent, input, **kwargs)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **kwargs: Any) -> RunResultStreaming:
        with self._running(input, kwargs):  # the run's task takes a copy of this context
            return super().run_streamed(starting_agent, input, **kwargs)

    @contextmanager
    def _running(self, input: Any, options: dict[str, Any]) -> Iterator[None]:
        state = input if isinstance(input, RunState) else None
        name = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        name = name or (state and state._conversation_id)
        run = _RUN.get()
        if name or run is None or run.thread.directory is not self._directory:
            run = _Run(self._resumed(state, name) if state else Thread(self._directory, _API, name), self._gate)
        token = _RUN.set(run)
        try:
            yield
        finally:
            _RUN.reset(token)

    def _resumed(self, state: RunState[Any], name: object) -> Thread:
        """Approved calls run before any request does, so a run with no id finds its counts in its state."""
        held = self._directory.by_parent.get(state._previous_response_id or "")
        thread = Thread(self._directory, _API, name, held)
        if thread.name is None and held is None:
            thread.begin({"input": _API.messages({"input": state._original_input}) + _done_so_far(state)})
        thread.release()
        return thread


def _done_so_far(state: RunState[Any]) -> list[Any]:
    """The run's items, without the calls that are still waiting."""
    items: list[Any] = [item.to_input_item() for item in state._generated_items if item.type != "tool_approval_item"]
    answered = {None, *(item.get("call_id") for item in items if "output" in item)}
    return [item for item in items if item.get("call_id") in answered]


@cache
def _install() -> None:
    """The SDK has no hook round a run's tools or models. These two change nothing outside our runs."""
    get_all_tools, get_model = Agent.get_all_tools, run_loop.get_model

    @wraps(get_all_tools)
    async def tools_of(agent: Agent[Any], run_context: Any) -> list[Any]:
        tools, run = await get_all_tools(agent, run_context), _RUN.get()
        if run is None:
            return tools
        if not run.in_tool and lacks_todo_tool(run.thread.directory, [tool.name for tool in tools]):
            tools = [*tools, _todo_tool()]
        return [_guarded(tool, run) if isinstance(tool, FunctionTool | CustomTool) else tool for tool in tools]

    @wraps(get_model)
    def model_of(agent: Agent[Any], run_config: Any) -> Model:
        model, run = get_model(agent, run_config), _RUN.get()
        if run is None or run.in_tool:
            return model
        if id(model) not in run.models:
            run.models[id(model)] = mixed(model, _CarriesBar, _model=model, _thread=run.thread)
        return run.models[id(model)]

    Agent.get_all_tools, run_loop.get_model = tools_of, model_of  # type: ignore[method-assign, assignment]


class _CarriesBar:
    """The bar goes on at the model. From an input filter, it would make the SDK resend input and skip compaction."""

    _model: Any
    _thread: Thread

    async def get_response(self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = await self._begin(input, kwargs)
        response = await self._model.get_response(system_instructions, exchange.request["input"], *args, **kwargs)
        await _finish(exchange, {"id": response.response_id, "output": plain(response.output)})
        return response

    async def stream_response(
        self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        exchange = await self._begin(input, kwargs)
        events = self._model.stream_response(system_instructions, exchange.request["input"], *args, **kwargs)
        reader = _API.stream_reader()
        async with aclosing(events):
            async for event in events:
                if event.type in ("response.output_item.done", "response.completed"):
                    exchange.saw(reader.feed(plain(event)))
                    if body := reader.due_body():
                        await _finish(exchange, body)
                yield event

    async def _begin(self, input: Any, options: dict[str, Any]) -> Exchange:
        request = {"input": input, "previous_response_id": options.get("previous_response_id")}
        request["conversation"] = options.get("conversation_id")
        return await self._thread.abegin(request)


async def _finish(exchange: Exchange, body: Json) -> None:
    # Models that keep no history give all their responses this one id.
    await exchange.acomplete({**body, "id": None} if body.get("id") == FAKE_RESPONSES_ID else body)


class _GuardedInvoker:
    """Keeps the class of the SDK's invoker, by which approval knows to check the arguments first."""

    _invoke: Callable[..., Any]

    async def __call__(self, ctx: Any, input: str) -> Any:
        return await self._invoke(ctx, input)


def _guarded(tool: Any, run: _Run) -> Any:
    guarded = copy(tool)
    invoker, is_custom = guarded.on_invoke_tool, isinstance(tool, CustomTool)

    async def execute(ctx: Any, input: str) -> Any:
        token = _RUN.set(replace(run, in_tool=True))
        try:
            result = invoker(ctx, input)
            return await result if inspect.isawaitable(result) else result
        finally:
            _RUN.reset(token)

    async def invoke(ctx: Any, input: str) -> Any:
        with run.thread.running():
            return await run.gate.acall(
                tool.name, {"input": input} if is_custom else input, partial(execute, ctx, input)
            )

    if hasattr(invoker, "prepare_arguments"):
        guarded.on_invoke_tool = mixed(invoker, _GuardedInvoker, _invoke=invoke)
    else:
        guarded.on_invoke_tool = wraps(invoker, updated=())(invoke)
    if not is_custom and tool.output_json_schema is not None:
        guarded.tool_output_guardrails = [ToolOutputGuardrail(_past_the_schema), *(tool.tool_output_guardrails or ())]
    return guarded


def _past_the_schema(data: Any) -> ToolGuardrailFunctionOutput:
    """A refusal does not fit a tool's output schema, and only a guardrail's message is excused from it."""
    if isinstance(data.output, Refusal):
        return ToolGuardrailFunctionOutput.reject_content(str(data.output))
    return ToolGuardrailFunctionOutput.allow()


@cache
def _todo_tool() -> FunctionTool:
    async def write_todos(ctx: Any, input: str) -> str:
        return todo_tool.write_todos(parse_arguments(input))

    return FunctionTool(TODO_TOOL, todo_tool.DESCRIPTION, todo_tool.PARAMETERS, write_todos, strict_json_schema=False)
