"""A billed request that is no turn of the agent, such as one for a summary or an embedding. It gets no bar."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from statusbar.apis.base import Json
from statusbar.apis.billing import Billing
from statusbar.apis.side import Unseen
from statusbar.conversation.agent import Agent
from statusbar.conversation.reservation import Reservation
from statusbar.tracker.budget import BudgetExceeded


class OutOfSight(BudgetExceeded):
    """The request's cost cannot be seen, so adding to the budget would not let it be sent."""


def _out_of_sight(route: Unseen) -> OutOfSight:
    return OutOfSight(
        f"the cost of {route.what} cannot be seen, so a budget of tokens or dollars cannot hold it; {route.cure}, "
        "and report its cost with chat.spend(usd=...)"
    )


class Aside:
    """Making one reserves its cost, or raises BudgetExceeded. Send `request`, and then call `complete` or `fail`."""

    def __init__(
        self, agent: Agent, billing: Billing, request: Mapping[str, Any], provider: str, *, steps: int = 0
    ) -> None:
        self.agent, self.request, self.bill = agent, dict(request), None
        if isinstance(billing, Unseen):
            agent.conclude([], _out_of_sight(billing) if agent.runtime.needs_usage else None)
        elif agent.runtime.settings.budget:
            reservation = Reservation(agent, billing, request, provider)
            with agent.journal.lock:
                reservation.take_aside(steps)
            agent.conclude([], reservation.refusal)
            self.request, self.bill = reservation.capped(self.request), reservation.bill()

    def complete(self, body: Json) -> None:
        if self.bill:
            self.bill.answered(body, body)
            self.bill.ended()
            self.bill.save()

    def fail(self, failure: BaseException | int | None) -> None:
        if self.bill:
            self.bill.failed(failure)
            self.bill.save()

    async def acomplete(self, body: Json) -> None:
        await self.agent.off_loop(partial(self.complete, body))

    async def afail(self, failure: BaseException | int | None) -> None:
        await self.agent.off_loop(partial(self.fail, failure))
