"""A call that stops to ask a person, and is entered again with the answer, is one call."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

from statusbar.conversation.gate import Gate
from statusbar.tracker.rules import signature_of

_KEPT = 10_000


class Pauses:
    """The calls that were charged and now wait. One that resumes in another process is charged again."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[Hashable, str], bool] = {}

    def add(self, key: Hashable, tool: str, arguments: Any) -> None:
        self._waiting[key, signature_of(tool, arguments)] = True
        if len(self._waiting) > _KEPT:
            self._waiting.pop(next(iter(self._waiting)), None)

    def take(self, key: Hashable, tool: str, arguments: Any) -> bool:
        """True once for each pause, and only if the arguments are still those that were charged."""
        return bool(self._waiting) and self._waiting.pop((key, signature_of(tool, arguments)), False)


@dataclass(slots=True)
class _Paused:
    """Carries the signal past the gate, which would take it for a failure and might refund the call."""

    _signal: Exception


class PausingGate:
    """For frameworks in which a tool pauses by raising one of `signals`. `key` identifies the call."""

    def __init__(self, gate: Gate, signals: tuple[type[Exception], ...]) -> None:
        self._gate, self._signals, self._pauses = gate, signals, Pauses()

    def call(self, key: Hashable, tool: str, arguments: Any, run: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            try:
                return run()
            except self._signals as signal:
                return _Paused(signal)

        resumed = self._pauses.take(key, tool, arguments)
        return self._end(key, tool, arguments, attempt() if resumed else self._gate.call(tool, arguments, attempt))

    async def acall(self, key: Hashable, tool: str, arguments: Any, run: Callable[[], Awaitable[Any]]) -> Any:
        async def attempt() -> Any:
            try:
                return await run()
            except self._signals as signal:
                return _Paused(signal)

        resumed = self._pauses.take(key, tool, arguments)
        outcome = await (attempt() if resumed else self._gate.acall(tool, arguments, attempt))
        return self._end(key, tool, arguments, outcome)

    def _end(self, key: Hashable, tool: str, arguments: Any, outcome: Any) -> Any:
        if isinstance(outcome, _Paused):
            self._pauses.add(key, tool, arguments)
            raise outcome._signal
        return outcome
