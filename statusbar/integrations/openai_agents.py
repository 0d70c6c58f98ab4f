"""The OpenAI Agents SDK: `StatusBarRunner(bar).run(agent, ...)` in place of `Runner.run(agent, ...)`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

from statusbar import BudgetExceeded, Conversation, ModelCall, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, abegin
from statusbar.integrations.recast import mixed
from statusbar.integrations.sources import Source, Tenant

with needing_extra("openai-agents"):
    from agents import (
        Agent,
        CustomTool,
        FunctionTool,
        ItemHelpers,
        Model,
        ModelSettings,
        OpenAIResponsesCompactionSession,
        RunContextWrapper,
        RunResult,
        RunResultStreaming,
        RunState,
    )
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from agents.run import AgentRunner
    from agents.run_internal import run_loop
    from agents.tool import DEFAULT_APPROVAL_REJECTION_MESSAGE

    from statusbar.integrations.openai_agents_costs import provider_of, terms_of, usage_of, with_cap
    from statusbar.integrations.openai_agents_pauses import install as install_pauses
    from statusbar.integrations.openai_agents_tools import guarded, schema_of, unguarded_in

__all__ = ["StatusBarRunner"]

# How the SDK words a tool's exception. Its items have no error flag.
_FAILURE = "An error occurred while running the tool"


_API = "openai_responses"


@dataclass(slots=True)
class _Run:
    bar: StatusBar | Conversation
    found: Conversation | None  # None until the first request, if nothing names it
    in_tool: bool = False  # an agent that runs here is a subagent, whichever runner it uses
    models: dict[int, Model] = field(default_factory=dict)
    tools: dict[str, Schema] = field(default_factory=dict)  # those that the current agent runs through the guard
    resumed: dict[str, Any] | None = None  # the history by which a saved run is still to be found

    @property
    def chat(self) -> StatusBar | Conversation:
        if self.in_tool and self.found is None:
            self.found = self.bar.current()
        return self.found or self.bar

    async def begin(self, request: dict[str, Any], provider: str) -> ModelCall:
        call = await abegin(self.chat, request, self.tools, provider, _API)
        self.found = call.conversation
        return call

    @contextmanager
    def running_tool(self) -> Iterator[None]:
        token = _RUN.set(_Run(self.chat, None, in_tool=True))
        try:
            yield
        finally:
            _RUN.reset(token)


_RUN: ContextVar[_Run | None] = ContextVar("statusbar_agents_run", default=None)
_GUARDING: WeakSet[Callable[..., Any]] = WeakSet()  # our wrappers of `get_all_tools`


class StatusBarRunner(AgentRunner):
    """Runs agents of the OpenAI Agents SDK with the bar, the guard, the budget and the TODO tool.

    Use it in place of the SDK's `Runner`. Its `run`, `run_sync` and `run_streamed` take the same arguments. It is a
    runner because nothing on an agent is told the session or follows a handoff.

    Args:
        bar: A bar, or one conversation. With a bar, the session's id names the conversation, or else the run's
            `conversation_id` does.
        tenant: The tenant's name, or a function that finds it in the run's `context`.
        finish_todos: Whether a model that stops early is sent back to its open TODO items. `run_streamed` raises
            `ValueError` if this is on.
    """

    def __init__(self, bar: StatusBar | Conversation, *, tenant: Tenant = None, finish_todos: bool = False) -> None:
        self._source, self._finish_todos = Source(bar, tenant), finish_todos
        _install()
        if bar.has_budget:
            _count_compactions()

    async def run(self, starting_agent: Agent[Any], input: Any, **kwargs: Any) -> RunResult:
        with self._running(input, kwargs) as run:
            result = await super().run(starting_agent, input, **kwargs)
            while self._finish_todos and run.found and isinstance(result.final_output, str):
                if not (reminder := await run.found.aunfinished(result.final_output)):
                    break
                input, kwargs = _continued(result, reminder, kwargs)
                result = await super().run(result.last_agent, input, **kwargs)
            return result

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **kwargs: Any) -> RunResultStreaming:
        if self._finish_todos:
            raise ValueError(
                "finish_todos does not work with run_streamed, because a stream ends with its run. "
                "Leave it out, and call chat.unfinished() after the stream"
            )
        with self._running(input, kwargs):  # the run's task takes a copy of this context
            return super().run_streamed(starting_agent, input, **kwargs)

    @contextmanager
    def _running(self, input: Any, options: dict[str, Any]) -> Iterator[_Run]:
        state = input if isinstance(input, RunState) else None
        name = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        name = name or (state._conversation_id if state else None)
        context = options.get("context")
        context = state._context if context is None and state else context
        context = context.context if isinstance(context, RunContextWrapper) else context
        run = _Run(self._source.bar, self._source.current(name, context))
        if state and name is None and (run.found is None or self._source.bar.current() is None):
            # Approved calls run before any request does. A state that was saved as JSON has only its history to go by.
            paused: _Run | None = getattr(state._context, "_statusbar_run", None)
            carried = paused.found if paused and paused.bar is run.bar else None
            run.found, run.resumed = carried or run.found, None if carried else _request_so_far(state)
        _guard_tools_of(Agent)  # a subclass may be newer than the runner
        token = _RUN.set(run)
        try:
            yield run
        finally:
            _RUN.reset(token)


def _continued(result: RunResult, reminder: str, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The input and options of a run that takes up where this one ended."""
    options = {**options, "context": result.context_wrapper}
    if options.get("previous_response_id") or options.get("auto_previous_response_id"):
        return reminder, {**options, "previous_response_id": result.last_response_id}
    if options.get("session") is not None or options.get("conversation_id"):
        return reminder, options
    return [*result.to_input_list(), {"role": "user", "content": reminder}], options


def _request_so_far(state: RunState[Any]) -> dict[str, Any]:
    """A saved run's history. Waiting calls go last, where they are not counted but their ids still identify the run."""
    if state._previous_response_id:
        return {"input": [], "previous_response_id": state._previous_response_id}
    items: list[Any] = [item.to_input_item() for item in state._generated_items if item.type != "tool_approval_item"]
    answered = {None, *(item.get("call_id") for item in items if "output" in item)}
    done = [item for item in items if item.get("call_id") in answered]
    waiting = [item for item in items if item.get("call_id") not in answered]
    return {"input": list(map(_flagged, ItemHelpers.input_to_new_input_list(state._original_input) + done + waiting))}


def _flagged(item: Any) -> Any:
    output = item.get("output") if isinstance(item, dict) else None
    if output == DEFAULT_APPROVAL_REJECTION_MESSAGE:
        return {**item, "skipped": True}
    return {**item, "failed": True} if isinstance(output, str) and output.startswith(_FAILURE) else item


def _unflagged(item: Any) -> Any:
    if isinstance(item, dict) and ("failed" in item or "skipped" in item):
        return {key: value for key, value in item.items() if key not in ("failed", "skipped")}
    return item


@cache
def _install() -> None:
    """The SDK has no hook around a run's models or approvals. These wrappers change nothing outside our runs."""
    install_pauses()
    get_model = run_loop.get_model

    @wraps(get_model)
    def model_of(agent: Agent[Any], run_config: Any) -> Model:
        model, run = get_model(agent, run_config), _RUN.get()
        if run is None:
            return model
        if id(model) not in run.models:
            run.models[id(model)] = mixed(model, _CarriesBar, _model=model, _run=run)
        return run.models[id(model)]

    run_loop.get_model = model_of


def _guard_tools_of(cls: type[Agent[Any]]) -> None:
    """Wrap `get_all_tools` in this class of agent, and in each subclass that has its own."""
    if cls.get_all_tools not in _GUARDING:
        cls.get_all_tools = _guarding(cls.get_all_tools)  # type: ignore[method-assign]
    for subclass in cls.__subclasses__():
        _guard_tools_of(subclass)


def _guarding(get_all_tools: Callable[..., Awaitable[list[Any]]]) -> Any:
    @wraps(get_all_tools)
    async def tools_of(agent: Agent[Any], run_context: Any) -> list[Any]:
        tools, run = await get_all_tools(agent, run_context), _RUN.get()
        outermost = type(agent).get_all_tools
        if run is None or (outermost is not tools_of and outermost in _GUARDING):  # a subclass may add more tools
            return tools
        if history := run.resumed:
            run.resumed, run.found = None, await run.chat.afind(history, _API)
        if not run.in_tool:
            run_context._statusbar_run = run  # a `RunState` keeps a copy of this context
        run.tools = {tool.name: schema_of(tool) for tool in tools if isinstance(tool, FunctionTool | CustomTool)}
        run.bar.check_unguarded(unguarded_in(agent, tools), guarded=run.tools)
        if run.bar.needs_todo_tool(tool.name for tool in tools):
            tools = [*tools, _todo_tool(run.bar)]
        return [
            guarded(tool, run.tools.get(tool.name), run) if isinstance(tool, FunctionTool | CustomTool) else tool
            for tool in tools
        ]

    _GUARDING.add(tools_of)
    return tools_of


@cache
def _count_compactions() -> None:
    """In a run with a budget, a session compacts through a wrapped client, and waits if the budget cannot pay."""
    session: Any = OpenAIResponsesCompactionSession
    client, compact = session.client.fget, session._run_compaction

    def client_of(self: Any) -> Any:
        run = _RUN.get()
        return run.chat.wrap(client(self)) if run and run.bar.has_budget else client(self)

    @wraps(compact)
    async def compact_if_paid(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            await compact(self, *args, **kwargs)
        except BudgetExceeded:
            if _RUN.get() is None:  # one of our runs may have its answer already
                raise

    session.client, session._run_compaction = property(client_of), compact_if_paid


class _CarriesBar:
    """A model that adds the bar. In an input filter, a bar would make the SDK resend input and skip compaction."""

    _model: Any
    _run: _Run

    async def get_response(
        self, system_instructions: Any, input: Any, model_settings: ModelSettings, *args: Any, **kwargs: Any
    ) -> Any:
        call, input, settings = await self._begin(system_instructions, input, model_settings, args, kwargs)
        async with call:
            response = await self._model.get_response(system_instructions, input, settings, *args, **kwargs)
            await call.acomplete(self._body(response.response_id, response))
        return response

    async def stream_response(
        self, system_instructions: Any, input: Any, model_settings: ModelSettings, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        call, input, settings = await self._begin(system_instructions, input, model_settings, args, kwargs)
        if settings.include_usage is None and call.needs_usage:  # it is asked for only of OpenAI's own server
            settings = replace(settings, include_usage=True)
        events = self._model.stream_response(system_instructions, input, settings, *args, **kwargs)
        async with call, aclosing(events):
            async for event in events:
                if event.type in ("response.completed", "response.incomplete"):
                    await call.acomplete(self._body(event.response.id, event.response))
                yield event

    async def _begin(
        self, instructions: Any, input: Any, settings: ModelSettings, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[ModelCall, Any, ModelSettings]:
        request = {
            "input": input if isinstance(input, str) else list(map(_flagged, input)),
            "previous_response_id": options.get("previous_response_id"),
            "conversation": options.get("conversation_id"),
        }
        provider = ""
        if self._run.bar.has_budget:
            given = dict(zip(("tools", "output_schema", "handoffs"), args, strict=False)) | options
            request, provider = request | terms_of(self._model, instructions, settings, given), provider_of(self._model)
        call = await self._run.begin(request, provider)
        sent = call.request["input"]
        sent = sent if isinstance(sent, str) else list(map(_unflagged, sent))
        return call, sent, settings if call.output_cap is None else with_cap(self._model, settings, call)

    def _body(self, id: str | None, response: Any) -> dict[str, Any]:
        return {
            "id": None if id == FAKE_RESPONSES_ID else id,  # the one id of all responses that no server keeps
            "output": [_plain(item) for item in response.output],
            **(usage_of(response) if self._run.bar.has_budget else {}),
        }


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json", exclude_unset=True) if hasattr(value, "model_dump") else value


def _todo_tool(bar: StatusBar | Conversation) -> FunctionTool:
    async def answer(ctx: Any, input: str) -> str:
        return write_todos(input)

    todo = bar.todo_schema()["function"]
    return FunctionTool(todo["name"], todo["description"], todo["parameters"], answer, strict_json_schema=False)
