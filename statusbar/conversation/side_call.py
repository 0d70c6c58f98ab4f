"""A request on a billed route that carries no bar, whose reply may be streamed or fetched later."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from statusbar.apis.base import Json
from statusbar.conversation.requester import Requester
from statusbar.threads import is_large
from statusbar.turns import Call

if TYPE_CHECKING:
    from statusbar.apis.side import SideRoute


class SideCall:
    """Has the methods of an `Exchange`. Making one reserves the request's cost, or raises BudgetExceeded."""

    def __init__(self, requester: Requester, route: "SideRoute", request: Json, url: str) -> None:
        self.api, self._directory = route, requester.directory
        aside = requester.aside(request, route, url, steps=route.steps(request))
        self.agent, self.bill, self.request = aside.agent, aside.bill, aside.request
        self.fail, self.afail = aside.fail, aside.afail
        if requester.runtime.needs_usage and requester.runtime.settings.mode != "observe":
            self.request = route.with_usage(self.request)
        self.added_usage = self.request.get("stream_options") != request.get("stream_options")
        self._body: Json = {}  # a reply that is audio or plain text gives none
        self._unfinished = ""

    def saw(self, calls: Sequence[Call]) -> None:
        """Calls are not read from these routes."""

    def finish(self, body: Json) -> None:
        self._body = body

    async def afinish(self, body: Json) -> None:
        self.finish(body)

    def end(self) -> None:
        """No more of this response will come. Without its usage, all that was reserved stays counted."""
        if self.bill is None:
            return
        body, background = self._body, self.agent.background
        if unfinished := self.api.unfinished(body):
            self._directory.unfinished[unfinished] = background[unfinished] = self
            self._unfinished = unfinished
        if unfinished and self.request.get("background"):
            return
        if not unfinished and self.bill.reported(body):
            background.pop(self._unfinished, None)
        self.bill.ended()
        self.bill.save()

    async def aend(self) -> None:
        await self.agent.off_loop(self.end)


async def begin_side_call(requester: Requester, route: "SideRoute", request: Json, url: str) -> SideCall:
    work = partial(SideCall, requester, route, request, url)
    is_slow = is_large([request]) or bool(requester.agent and requester.agent.is_busy)
    return await requester.runtime.off_loop(
        work, is_slow=is_slow, undo=lambda call: call.bill.withdraw() if call.bill else None
    )
