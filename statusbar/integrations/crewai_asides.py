"""Counting the requests that CrewAI makes outside our agents: for a crew's plan, its other agents, memory and
knowledge.

CrewAI has no hook for these, so a few of its methods are wrapped once an agent has a budget. The wrappers change
nothing in a crew that has no such agent.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache, wraps
from importlib import import_module
from typing import Any, cast

from crewai import Crew
from crewai.knowledge.storage.knowledge_storage import KnowledgeStorage
from crewai.memory.unified_memory import Memory
from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner

from statusbar.integrations.crewai_embedders import paid_embedder
from statusbar.integrations.crewai_models import for_run
from statusbar.integrations.runs import Run

_FindPayer = Callable[[Iterable[Any]], Run | None]

# Many agents may share one memory, so the context says who pays. CrewAI copies it into the threads that save memories.
_PAYER: ContextVar[Run | None] = ContextVar("statusbar_crewai_payer", default=None)


@contextmanager
def paid_by(run: Run | None) -> Iterator[None]:
    """Inside the block, this run pays for the requests of any memory or knowledge, if it has a budget."""
    token = _PAYER.set(run if run and run.bar.has_budget else _PAYER.get())
    try:
        yield
    finally:
        _PAYER.reset(token)


@cache
def count_own_requests(payer_among: _FindPayer) -> None:
    """`payer_among` takes a crew's agents, and gives the run that pays for the crew's own requests."""
    _count_plans(payer_among)
    _count_other_agents(payer_among)
    _count_memory()
    _count_knowledge(payer_among)


def _count_plans(payer_among: _FindPayer) -> None:
    plan = CrewPlanner._handle_crew_planning

    @wraps(plan)
    def paid_plan(planner: Any) -> Any:
        if run := payer_among(task.agent for task in planner.tasks):
            planner.planning_agent_llm = for_run(create_llm(planner.planning_agent_llm), run, takes_turns=False)
        return plan(planner)

    CrewPlanner._handle_crew_planning = paid_plan


def _members(crew: Any) -> list[Any]:
    return [*crew.agents, *(task.agent for task in crew.tasks), crew.manager_agent]


def _count_other_agents(payer_among: _FindPayer) -> None:
    execute, aexecute = Crew._execute_tasks, Crew._aexecute_tasks

    @contextmanager
    def paying_for(crew: Any) -> Iterator[None]:
        """Our own agents pay for themselves. The others get their models back, since they may work in other crews."""
        run, others = payer_among(_members(crew)), [crew.manager_agent]
        if run and run.bar.needs_usage:
            others += _members(crew)
        plain = (one for one in others if run and getattr(one, "llm", None) and not hasattr(one, "statusbar"))
        models = [(one, one.llm) for one in plain]
        try:
            for agent, llm in models:
                agent.llm = for_run(llm, cast(Run, run), takes_turns=False)
            with paid_by(run):
                yield
        finally:
            for agent, llm in models:
                agent.llm = llm

    @wraps(execute)
    def paid(crew: Any, *args: Any, **kwargs: Any) -> Any:
        with paying_for(crew):
            return execute(crew, *args, **kwargs)

    @wraps(aexecute)
    async def apaid(crew: Any, *args: Any, **kwargs: Any) -> Any:
        with paying_for(crew):
            return await aexecute(crew, *args, **kwargs)

    Crew._execute_tasks, Crew._aexecute_tasks = paid, apaid


def _count_memory() -> None:
    own_llm, own_embedder = Memory._llm.fget, Memory._embedder.fget

    def llm(memory: Any) -> Any:
        run = _PAYER.get()
        return for_run(own_llm(memory), run, takes_turns=False) if run else own_llm(memory)

    def embedder(memory: Any) -> Any:
        run = _PAYER.get()
        return paid_embedder(own_embedder(memory), run) if run else own_embedder(memory)

    Memory._llm, Memory._embedder = property(llm), property(embedder)


def _count_knowledge(payer_among: _FindPayer) -> None:
    """A crew embeds its sources when it is made. It embeds them again when it starts, with those of its agents."""
    module: Any = import_module("crewai.crew")
    own_client, make_crew, prepare = KnowledgeStorage._get_client, Crew.__init__, module.prepare_kickoff

    @wraps(own_client)
    def paid_client(storage: Any) -> Any:
        run, client = _PAYER.get(), own_client(storage)
        if run and run.bar.needs_usage and hasattr(client, "embedding_function"):
            client = copy(client)
            client.embedding_function = paid_embedder(client.embedding_function, run)
        return client

    @wraps(make_crew)
    def paid_crew(crew: Any, /, **fields: Any) -> None:
        with paid_by(payer_among(fields.get("agents") or ()) if fields.get("knowledge_sources") else None):
            make_crew(crew, **fields)

    @wraps(prepare)
    def paid_start(crew: Any, *args: Any, **kwargs: Any) -> Any:
        has_sources = any(getattr(one, "knowledge_sources", None) for one in (crew, *crew.agents))
        with paid_by(payer_among(_members(crew)) if has_sources else None):
            return prepare(crew, *args, **kwargs)

    KnowledgeStorage._get_client, Crew.__init__, module.prepare_kickoff = paid_client, paid_crew, paid_start
