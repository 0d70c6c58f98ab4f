"""Counting the requests that CrewAI makes outside our agents: for a crew's plan, for its manager and for memory.

CrewAI has no hook for these, so a few of its methods are wrapped once an agent has a budget. The wrappers change
nothing in a crew that has no such agent.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache, wraps
from typing import Any

from crewai import Crew
from crewai.memory.unified_memory import Memory
from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner
from openai import OpenAI

from statusbar.integrations.crewai_models import for_run
from statusbar.integrations.runs import Run

_FindPayer = Callable[[Iterable[Any]], Run | None]

# Many agents may share one memory, so the context says who pays. CrewAI copies it into the threads that save memories.
_PAYER: ContextVar[Run | None] = ContextVar("statusbar_crewai_payer", default=None)


@contextmanager
def paid_by(run: Run | None) -> Iterator[None]:
    """Inside the block, this run pays for the requests of any memory, if it has a budget."""
    token = _PAYER.set(run if run and run.bar.has_budget else _PAYER.get())
    try:
        yield
    finally:
        _PAYER.reset(token)


@cache
def count_own_requests(payer_among: _FindPayer) -> None:
    """`payer_among` takes a crew's agents, and gives the run that pays for the crew's own requests."""
    _count_plans(payer_among)
    _count_managers(payer_among)
    _count_memory()


def _count_plans(payer_among: _FindPayer) -> None:
    plan = CrewPlanner._handle_crew_planning

    @wraps(plan)
    def paid_plan(planner: Any) -> Any:
        if run := payer_among(task.agent for task in planner.tasks):
            planner.planning_agent_llm = for_run(create_llm(planner.planning_agent_llm), run, takes_turns=False)
        return plan(planner)

    CrewPlanner._handle_crew_planning = paid_plan


def _count_managers(payer_among: _FindPayer) -> None:
    execute, aexecute = Crew._execute_tasks, Crew._aexecute_tasks

    def payer_of(crew: Any) -> Run | None:
        """A manager that is one of our agents pays for itself."""
        run, manager = payer_among(crew.agents), crew.manager_agent
        if run and manager and not hasattr(manager, "statusbar"):
            manager.llm = for_run(manager.llm, run, takes_turns=False)
        return run

    @wraps(execute)
    def paid(crew: Any, *args: Any, **kwargs: Any) -> Any:
        with paid_by(payer_of(crew)):
            return execute(crew, *args, **kwargs)

    @wraps(aexecute)
    async def apaid(crew: Any, *args: Any, **kwargs: Any) -> Any:
        with paid_by(payer_of(crew)):
            return await aexecute(crew, *args, **kwargs)

    Crew._execute_tasks, Crew._aexecute_tasks = paid, apaid


def _count_memory() -> None:
    own_llm, own_embedder = Memory._llm.fget, Memory._embedder.fget

    def llm(memory: Any) -> Any:
        run = _PAYER.get()
        return for_run(own_llm(memory), run, takes_turns=False) if run else own_llm(memory)

    def embedder(memory: Any) -> Any:
        run, found = _PAYER.get(), own_embedder(memory)
        if run and isinstance(getattr(found, "client", None), OpenAI):  # as in the default embedder
            found = copy(found)
            found.client = run.chat.wrap(found.client)
        return found

    Memory._llm, Memory._embedder = property(llm), property(embedder)
