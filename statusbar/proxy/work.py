"""Where the work for one request is done: on the event loop while it is small, and else on the bar's threads."""

from collections.abc import Callable
from typing import Any, TypeVar

from statusbar.runtime import Runtime
from statusbar.threads import is_large

_Result = TypeVar("_Result")


class Work:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.is_slow = False

    def takes_in(self, value: Any) -> None:
        """Once anything of a request is large, all of its later steps leave the loop."""
        self.is_slow = self.is_slow or is_large(value)

    async def compute(self, step: Callable[..., _Result], *arguments: Any) -> _Result:
        """For a step that needs no store and no lock."""
        return await self.run(step, *arguments) if self.is_slow else step(*arguments)

    async def run(
        self,
        step: Callable[..., _Result],
        *arguments: Any,
        waits: bool = False,
        undo: Callable[[_Result], object] | None = None,
    ) -> _Result:
        """For a step that may use the store. It `waits` if it needs a file, or a lock that is held."""
        return await self._runtime.off_loop(lambda: step(*arguments), is_slow=self.is_slow or waits, undo=undo)
