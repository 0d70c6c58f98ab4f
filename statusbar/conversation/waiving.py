"""An admission for the hooks, where a person may have waived a rule for one call, or can be asked at once."""

from collections.abc import Collection
from typing import Any

from statusbar.conversation.admission import Admission, Demand
from statusbar.conversation.agent import Agent
from statusbar.conversation.obstacles import Obstacle
from statusbar.tracker.events import CallSummary

LOOP = "loop"  # stands for the watch for loops among the ids of rules


class WaivingAdmission(Admission):
    """The call is still counted, and every rule and limit that is not waived still holds."""

    def __init__(self, agent: Agent, call: CallSummary, arguments: Any, waived: Collection[str], can_ask: bool) -> None:
        """With `can_ask`, the caller promises to ask a person before the call runs, if `asked` is then not empty."""
        super().__init__(agent, call, arguments)
        self._waived, self._can_ask = {*waived}, can_ask
        self.asked: list[Obstacle] = []
        self.needing_approval: list[Obstacle] = []  # with their own reasons, which a refusal does not give
        # For each full quota: its place in the call's `each_use()`, and how much more room the call needs.
        self.lacking: dict[Obstacle, tuple[int, int]] = {}
        if self._ruling:
            self._ruling.waived = self._waived

    @property
    def stopped_by(self) -> list[Obstacle]:
        return [one for one in self._obstacles if one.refuses]

    def _decide(self) -> list[Obstacle]:
        obstacles = super()._decide()
        stopping = [one for one in obstacles if one.refuses]
        self.needing_approval = [one for one in stopping if one.action == "ask"]
        if not (self._can_ask and stopping and all(one.action == "ask" for one in stopping)):
            return obstacles
        self.asked += stopping
        self._waived.update([one.id for one in stopping])
        return super()._decide()

    def _own_obstacles(self, demands: list[Demand]) -> list[Obstacle]:
        found = super()._own_obstacles(demands)
        return [one for one in found if one.id or one.passed.name != LOOP] if LOOP in self._waived else found

    def _over(self, demand: Demand, used: int) -> Obstacle | None:
        if obstacle := super()._over(demand, used):
            place = self._call.each_use().index((demand.limit.id, demand.use))
            self.lacking[obstacle] = place, used + demand.use.amount - self._cap(demand)
        return obstacle
