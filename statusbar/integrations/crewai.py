"""CrewAI, with any of its models: `StatusBarAgent(role=..., statusbar=bar)` in place of `Agent`.

Its hooks are global, and an exception in one lets the call run, so the agent's own model and tools are wrapped.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import PrivateAttr, field_validator

from statusbar import Conversation, Refusal, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, by_alias, claim, is_defined_by
from statusbar.integrations.runs import Bound, Run, bound, checked

with needing_extra("crewai"):
    from crewai import Agent
    from crewai.tools import BaseTool
    from crewai.tools import tool as tool_from
    from crewai.utilities.llm_utils import create_llm
    from crewai.utilities.string_utils import sanitize_tool_name

    from statusbar.integrations.crewai_asides import count_own_requests, paid_by
    from statusbar.integrations.crewai_models import for_run

__all__ = ["StatusBarAgent"]

# The run of the innermost `kickoff`. It is not kept on the agent, which may have several kickoffs at once.
_KICKOFF: ContextVar[tuple[object, Run] | None] = ContextVar("statusbar_crewai_kickoff", default=None)


class StatusBarAgent(Agent):  # type: ignore[misc]
    """A CrewAI `Agent` that has the bar, the guard, the budget and the TODO tool. It takes CrewAI's own arguments too.

    Attributes:
        statusbar (StatusBar | Conversation): A conversation, or a bar. Give all the agents of a crew the same
            conversation, so that they share its limits. With a bar alone, each task counts for itself.
    """

    statusbar: Any
    _run: Run | None = PrivateAttr(None)  # while it works on a task

    @field_validator("statusbar")
    @classmethod
    def _is_a_bar(cls, bar: object) -> StatusBar | Conversation:
        if checked(bar).has_budget:
            count_own_requests(_payer_among)
        return checked(bar)

    def execute_task(self, *args: Any, **kwargs: Any) -> Any:
        with self._working():
            return super().execute_task(*args, **kwargs)

    async def aexecute_task(self, *args: Any, **kwargs: Any) -> Any:
        with self._working():
            return await super().aexecute_task(*args, **kwargs)

    def kickoff(self, *args: Any, **kwargs: Any) -> Any:
        with self._kicking_off():
            return super().kickoff(*args, **kwargs)

    async def kickoff_async(self, *args: Any, **kwargs: Any) -> Any:
        with self._kicking_off():
            return await super().kickoff_async(*args, **kwargs)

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
        if run.bar.has_budget:  # it plans, searches its knowledge and converts its output with these, and no executor
            self.llm = for_run(self.llm, run, takes_turns=False)  # type: ignore[has-type]
            if (config := self.planning_config) and config.llm:  # type: ignore[has-type]
                llm = for_run(create_llm(config.llm), run, takes_turns=False)
                self.planning_config = config.model_copy(update={"llm": llm})
        return run

    @contextmanager
    def _working(self) -> Iterator[None]:
        """After an error the agent restarts its task from inside the first try. Both tries share one conversation."""
        outer = self._run
        self._run = outer or self._started()
        try:
            self._run.raise_if_stopped()
            with paid_by(self._run):
                yield
        finally:
            self._run = outer

    @contextmanager
    def _kicking_off(self) -> Iterator[None]:
        token = _KICKOFF.set((self, run := self._run or self._started()))
        try:
            with paid_by(run):
                yield
        finally:
            _KICKOFF.reset(token)

    def _with_todo_tool(self, tools: list[Any] | None) -> list[Any]:
        # An agent with tools is prompted in another way, and may lose its structured output.
        if tools and self.statusbar.needs_todo_tool(sanitize_tool_name(tool.name) for tool in tools):
            return [*tools, tool_from("write_todos")(write_todos)]
        return list(tools or ())

    def _equip(self, executor: Any) -> None:
        agent, kickoff = _KICKOFF.get() or (None, None)
        run = self._run or (kickoff if agent is self else None) or self._started()
        executor.llm = for_run(executor.llm, run, takes_turns=True)
        executor.original_tools = [bound(tool, _Guarded, run) for tool in executor.original_tools]
        claim(run.chat, {sanitize_tool_name(tool.name): _schema(tool) for tool in executor.original_tools})
        executor.tools = [tool.to_structured_tool() for tool in executor.original_tools]


def _payer_among(agents: Iterable[Any]) -> Run | None:
    """The first of a crew's agents that has a budget pays for the crew's own requests."""
    ours = (agent for agent in agents if isinstance(agent, StatusBarAgent) and agent.statusbar.has_budget)
    return next((agent._started() for agent in ours), None)


def _schema(tool: Any) -> Schema:
    return None if tool.name == "write_todos" else dict(tool.args_schema.model_json_schema())


class _Guarded(Bound):
    @property
    def cache_function(self) -> Callable[[Any, Any], bool]:
        """A crew's cache would go on refusing a call that has since been approved or allowed."""
        own = vars(self)["cache_function"]
        return lambda arguments, result: not isinstance(result, Refusal) and own(arguments, result)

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
