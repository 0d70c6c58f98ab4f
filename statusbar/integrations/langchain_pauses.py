"""A call that waits for a person, as an interrupt of LangGraph in the shapes of `HumanInTheLoopMiddleware`.

LangGraph's `interrupt()` matches answers to questions by their order in a task, and keeps an answer that names no
interrupt for every later resume. Our question is not put on each attempt, so it would get answers that were meant for
others. Our interrupt therefore has an id of its own, and reads only the answer in the current resume.
"""

from asyncio import gather
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from hashlib import blake2b
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_CALL,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
)
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt
from pydantic_core import to_jsonable_python

from statusbar.integrations.guards import Answer
from statusbar.integrations.views import Json

_OURS = "statusbar_approval"  # the field of an interrupt's value that has the request's id
_ONLY: ContextVar[tuple[ToolNode, int] | None] = ContextVar("statusbar_only_call", default=None)


def _pausable() -> Json | None:
    """The running task's options, if its graph can pause and be resumed."""
    try:
        options = get_config().get("configurable", {})
    except RuntimeError:  # no graph is running
        return None
    return options if options.get(CONFIG_KEY_CHECKPOINTER) and CONFIG_KEY_CALL in options else None


def pause(approval: str, tool: str, arguments: Any) -> None:
    """Raises the interrupt, unless the run cannot pause."""
    if (options := _pausable()) is None:
        return
    shown = to_jsonable_python(arguments, serialize_unknown=True, bytes_mode="base64")
    action = {"name": tool, "args": shown if isinstance(shown, dict) else {"input": shown}}
    value = {
        "action_requests": [{**action, "description": f"This call to {tool} needs a person's approval."}],
        "review_configs": [{"action_name": tool, "allowed_decisions": ["approve", "reject"]}],
        _OURS: approval,
    }
    id = blake2b(f"{options[CONFIG_KEY_TASK_ID]} {approval}".encode(), digest_size=16).hexdigest()
    raise GraphInterrupt((Interrupt(value, id),))


def answer_given() -> Answer | None:
    """What this resume says to the request on which the running task last paused."""
    if (options := _pausable()) is None:
        return None
    loop, where = _loop_of(options), (options[CONFIG_KEY_TASK_ID], INTERRUPT)
    raised = [one for write in list(loop.checkpoint_pending_writes) if write[:2] == where for one in write[2]]
    shown = next((one for one in raised if isinstance(one.value, dict) and _OURS in one.value), None)
    if shown is None:
        return None
    unnamed = options[CONFIG_KEY_SCRATCHPAD].get_null_resume(True)  # taken, so that the tool's own pause cannot get it
    if (named := options.get(CONFIG_KEY_RESUME_MAP)) is not None:
        return _read(shown.value[_OURS], named.get(shown.id))
    while loop.is_nested:
        loop = _loop_of(loop.config["configurable"])
    is_new = isinstance(loop.input, Command) and loop.input.resume is not None
    return _read(shown.value[_OURS], unnamed) if is_new else None


def _loop_of(options: Json) -> Any:
    """The run of the graph that a task belongs to. LangGraph shows a task neither its input nor its last interrupt."""
    return options[CONFIG_KEY_CALL].keywords["schedule_task"].__self__


def _read(approval: str, said: Any) -> Answer | None:
    """A decision may come in a list of one, or alone. Anything else, an edit too, leaves the request waiting."""
    match said.get("decisions", [said]) if isinstance(said, dict) else None:
        case [{"type": "approve" | "reject" as kind} as decision]:
            return Answer(approval, kind == "approve", str(decision.get("message") or ""))
    return None


def _results(outcomes: list[Any]) -> list[Any]:
    """The results of a batch's finished tasks. If any paused, the node pauses once, with all their interrupts."""
    errors = [one for one in outcomes if isinstance(one, BaseException)]
    if fault := next((one for one in errors if not isinstance(one, GraphInterrupt)), None):
        raise fault
    if errors:
        raise GraphInterrupt([interrupt for one in errors for interrupt in one.args[0]])
    return outcomes


class PausingToolNode(ToolNode):
    """A node that pauses is run again whole, so in a batch that may pause each call is a task, whose result is kept."""

    may_ask: Callable[[str], bool]

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        calls, kind = self._whole_batch(input)
        if not self._may_pause(calls):
            return super()._func(input, config, runtime)
        run = partial(super()._func, input)

        def tool_call(index: int) -> Any:
            _ONLY.set((self, index))  # a task has a context of its own
            return run(get_config(), runtime)

        started = [task(tool_call)(index) for index in range(len(calls))]
        return self._combine_tool_outputs(_results([one.exception() or one.result() for one in started]), kind)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        calls, kind = self._whole_batch(input)
        if not self._may_pause(calls):
            return await super()._afunc(input, config, runtime)
        run = partial(super()._afunc, input)

        async def tool_call(index: int) -> Any:
            _ONLY.set((self, index))
            return await run(get_config(), runtime)

        started = [task(tool_call)(index) for index in range(len(calls))]
        return self._combine_tool_outputs(_results(await gather(*started, return_exceptions=True)), kind)

    def _whole_batch(self, input: Any) -> Any:
        _ONLY.set(None)  # one of this node's own tools may be running the graph again
        return self._parse_input(input)

    def _may_pause(self, calls: list[Any]) -> bool:
        return len(calls) > 1 and _pausable() is not None and any(self.may_ask(call["name"]) for call in calls)

    def _parse_input(self, input: Any) -> Any:
        (calls, kind), only = super()._parse_input(input), _ONLY.get()
        return [calls[only[1]]] if only and only[0] is self else calls, kind

    def _combine_tool_outputs(self, outputs: Any, input_type: Any) -> Any:
        only = _ONLY.get()
        return outputs[0] if only and only[0] is self else super()._combine_tool_outputs(outputs, input_type)
