"""A call that stops to ask a person, and is entered again with the answer, is one call."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

from statusbar.ledger.gate import Gate

_KEPT = 10_000


class Pauses:
    """The calls that were charged and now wait. One that resumes in another process is charged again."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, bool] = {}

    def add(self, key: Hashable) -> None:
        self._waiting[key] = True
        if len(self._waiting) > _KEPT:
            self._waiting.pop(next(iter(self._waiting)), None)

    def take(self, key: Hashable) -> bool:
        return self._waiting.pop(key, False)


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

        return self._end(key, attempt() if self._pauses.take(key) else self._gate.call(tool, arguments, attempt))

    async def acall(self, key: Hashable, tool: str, arguments: Any, run: Callable[[], Awaitable[Any]]) -> Any:
        async def attempt() -> Any:
            try:
                return await run()
            except self._signals as signal:
                return _Paused(signal)

        resumed = self._pauses.take(key)
        return self._end(key, await (attempt() if resumed else self._gate.acall(tool, arguments, attempt)))

    def _end(self, key: Hashable, outcome: Any) -> Any:
        if isinstance(outcome, _Paused):
            self._pauses.add(key)
            raise outcome._signal
        return outcome
