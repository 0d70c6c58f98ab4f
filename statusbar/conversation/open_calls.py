"""The calls that models have asked for, and whose results have not been sent back yet."""

from collections.abc import Iterable, Mapping, Sequence
from threading import RLock
from typing import Any
from weakref import WeakSet

from statusbar.conversation.agent import Agent, History, OpenCall
from statusbar.tracker.events import CallSummary
from statusbar.tracker.matching import EXACTLY, LOOSELY, Likeness, match


class OpenCalls:
    """Which conversations have a call open, by the call's signature and by its tool."""

    def __init__(self) -> None:
        self.lock = RLock()
        self._agents: dict[str, WeakSet[Agent]] = {}

    def agents_with(self, key: str) -> list[Agent]:
        return list(self._agents.get(key, ()))

    def open(self, agent: Agent, history: History, calls: Sequence[tuple[CallSummary, Any]]) -> None:
        """Each call comes with its arguments."""
        with self.lock:
            for call, arguments in calls:
                history.open_calls.append(OpenCall(call, arguments, history.open_calls))
                agent.requests.tools.add(call.tool)
                for key in (call.signature, call.tool):
                    self._agents.setdefault(key, WeakSet()).add(agent)

    def close(self, agent: Agent, histories: Sequence[History]) -> None:
        with self.lock:
            keys = _keys(one for history in histories for one in history.open_calls)
            for history in histories:
                history.open_calls = []
            for key in (keys - _keys(agent.open_calls())) & self._agents.keys():
                self._agents[key].discard(agent)
                if not self._agents[key]:
                    del self._agents[key]


def _keys(calls: Iterable[OpenCall]) -> set[str]:
    return {key for one in calls for key in (one.call.signature, one.call.tool)}


def find_open(agent: Agent, call: CallSummary, how: Sequence[Likeness] = LOOSELY) -> OpenCall | None:
    """The call that the model asked for. One that has been taken already is being tried again."""
    candidates = [one for one in agent.open_calls() if one.call.tool == call.tool and call.id in ("", one.call.id)]
    for likenesses in (EXACTLY, how) if candidates else ():
        for taken in (False, True):
            if found := match({0: call}, {one: one.call for one in candidates if one.taken == taken}, likenesses):
                return found[0]
    return None


def extends(given: Any, asked: Any) -> bool:
    """Whether a loop has only added arguments of its own."""
    if not (isinstance(given, Mapping) and isinstance(asked, Mapping)):
        return False
    return all(given.get(key) == value for key, value in asked.items())
