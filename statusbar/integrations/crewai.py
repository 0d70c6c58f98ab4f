"""CrewAI, with any of its models: `StatusBarAgent(role=..., statusbar=bar)` in place of `Agent`.

Its hooks are global, and an exception in one lets the call run, so the agent's own model and tools are wrapped.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import PrivateAttr, field_validator

from statusbar import Conversation, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, by_alias, claim, is_defined_by
from statusbar.integrations.runs import Bound, Run, bound, checked
from statusbar.integrations.views import Json, model_view, response_view

with needing_extra("crewai"):
    from crewai import Agent
    from crewai.tools import BaseTool
    from crewai.tools import tool as tool_from
    from crewai.types.usage_metrics import UsageMetrics
    from crewai.utilities.agent_utils import extract_tool_call_info
    from crewai.utilities.string_utils import sanitize_tool_name

__all__ = ["StatusBarAgent"]

# A model keeps only a running total, which agents that share it add to at the same time.
_USAGE: ContextVar[Any] = ContextVar("statusbar_crewai_usage", default=None)


class StatusBarAgent(Agent):  # type: ignore[misc]
    """Give a crew's agents one conversation to share its limits. With a bar alone, each task counts for itself."""

    statusbar: Any
    _run: Run | None = PrivateAttr(None)  # while it works on a task

    @field_validator("statusbar")
    @classmethod
    def _is_a_bar(cls, bar: object) -> StatusBar | Conversation:
        return checked(bar)

    def execute_task(self, *args: Any, **kwargs: Any) -> Any:
        with self._working():
            return super().execute_task(*args, **kwargs)

    async def aexecute_task(self, *args: Any, **kwargs: Any) -> Any:
        with self._working():
            return await super().aexecute_task(*args, **kwargs)

    def create_agent_executor(self, tools: list[Any] | None = None, task: Any = None) -> None:
        super().create_agent_executor(self._with_todo_tool(self.tools if tools is None else tools), task)
        self._equip(self.agent_executor)

    def _prepare_kickoff(self, *args: Any, **kwargs: Any) -> Any:
        """An agent that runs with no crew builds its executor here."""
        self.tools = self._with_todo_tool(self.tools)  # type: ignore[has-type]
        executor, *rest = super()._prepare_kickoff(*args, **kwargs)
        self._equip(executor)
        return executor, *rest

    def _started(self) -> Run:
        run = Run(self.statusbar)
        run.start()
        return run

    @contextmanager
    def _working(self) -> Iterator[None]:
        """After an error the agent starts its task again from inside the first try, and that must refill nothing."""
        outer = self._run
        self._run = outer or self._started()
        try:
            self._run.raise_if_stopped()
            yield
        finally:
            self._run = outer

    def _with_todo_tool(self, tools: list[Any] | None) -> list[Any]:
        # An agent with tools is prompted in another way, and may lose its structured output.
        if tools and self.statusbar.needs_todo_tool(sanitize_tool_name(tool.name) for tool in tools):
            return [*tools, tool_from("write_todos")(write_todos)]
        return list(tools or ())

    def _equip(self, executor: Any) -> None:
        run = self._run or self._started()
        executor.llm = bound(executor.llm, _WithBar, run)
        executor.original_tools = [bound(tool, _Guarded, run) for tool in executor.original_tools]
        claim(run.chat, {sanitize_tool_name(tool.name): _schema(tool) for tool in executor.original_tools})
        executor.tools = [tool.to_structured_tool() for tool in executor.original_tools]


def _schema(tool: Any) -> Schema:
    return None if tool.name == "write_todos" else dict(tool.args_schema.model_json_schema())


class _Guarded(Bound):
    def run(self, *args: Any, **kwargs: Any) -> Any:
        if is_defined_by("crewai", type(self).__bases__[-1], "run"):
            return BaseTool.run(self, *args, **kwargs)  # a decorated function's own `run` would go round `_run`
        # A class with its own `run` may never reach `_run`. If it does, the charge made there replaces this one.
        function = partial(super().run, *args, **kwargs)  # type: ignore[misc]
        return self.statusbar_run.call(sanitize_tool_name(self.name), _schema(self), kwargs, function)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        """CrewAI calls this with validated arguments, whether the model calls tools or writes its calls as text."""
        function, schema = super()._run, _schema(self)  # type: ignore[misc]

        def run() -> Any:
            result = function(*args, **kwargs)
            return asyncio.run(result) if asyncio.iscoroutine(result) else result

        return self.statusbar_run.call(sanitize_tool_name(self.name), schema, by_alias(kwargs, schema), run)


class _WithBar(Bound):
    def call(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
        self.statusbar_run.raise_if_stopped()
        with self.statusbar_run.noting_stop():
            call = self.statusbar_run.chat.begin(_request(messages, tools))
        with _metered() as usage:
            answer = super().call(call.request["messages"], tools, *args, **kwargs)  # type: ignore[misc]
        call.complete(self._response(answer, usage))
        return answer

    async def acall(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
        self.statusbar_run.raise_if_stopped()
        with self.statusbar_run.noting_stop():
            call = await self.statusbar_run.chat.abegin(_request(messages, tools))
        with _metered() as usage:
            answer = await super().acall(call.request["messages"], tools, *args, **kwargs)  # type: ignore[misc]
        await call.acomplete(self._response(answer, usage))
        return answer

    def _track_token_usage_internal(self, usage_data: Json) -> None:
        super()._track_token_usage_internal(usage_data)  # type: ignore[misc]
        if (usage := _USAGE.get()) is not None and (more := UsageMetrics.from_provider_dict(usage_data)):
            usage.add_usage_metrics(more)

    def _response(self, answer: Any, usage: Any) -> Json:
        calls = filter(None, map(extract_tool_call_info, answer)) if isinstance(answer, list) else ()
        view = model_view("" if isinstance(answer, list) else str(answer), calls)
        cache = usage.cached_prompt_tokens, usage.cache_creation_tokens
        return response_view(view, self.model, usage.prompt_tokens, usage.completion_tokens, *cache)


@contextmanager
def _metered() -> Iterator[Any]:
    token = _USAGE.set(usage := UsageMetrics())
    try:
        yield usage
    finally:
        _USAGE.reset(token)


def _request(messages: Any, tools: Any) -> Json:
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
    return {"messages": messages, "tools": tools}
