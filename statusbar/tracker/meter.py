"""One agent's part in the budget: its requests, and the room that is kept for its last turn.

A request takes the most that it can cost before it is sent, and its reply puts the true cost in the place of that. So a
request whose reply never comes stays counted, and nothing has to notice that its worker has died.
"""

from itertools import islice, pairwise
from typing import Any

from statusbar.tracker.budget import Spending
from statusbar.tracker.events import Cost, Prompt, Reserved, Settled, Spent

_KEPT_OPEN = 1000
_KEPT_SETTLED = 16


class Meter:
    def __init__(self) -> None:
        self.sends = False  # until the budget has judged one of its requests, its steps come from its turns
        self.has_begun = False  # one of its requests has been sent
        self.steps_paid = 0  # the turns that `spend` has counted, which must not count again when they end
        self.open: dict[str, Reserved] = {}
        self.settled: dict[str, tuple[Reserved, bool]] = {}  # with their cost so far, and whether that is an estimate
        self.prompts: dict[str, Prompt] = {}  # the prompts of the latest requests that were answered, by place
        self.reported: list[Cost] = []  # the latest turns that `spend` reported without a reservation
        self.growth = 0  # the most that one turn's results have added to its prompt
        self.room = Cost()  # what its last turn is expected to cost
        self.kept = Cost()  # that room while it is at work, and nothing once it has answered
        self.last_turn: int | None = None  # the steps taken since the last turn was announced, if it was
        self.given_after = 0  # how often the budget had been raised by then

    @property
    def claims(self) -> int:
        """How many claims it has on what is free: one for each open request, or else one for its kept room."""
        return len(self.open) or int(any(self.kept))

    @property
    def latest(self) -> Cost:
        """The cost of the latest turn that was reported with no request seen. Before any, it is just the step."""
        return self.reported[-1]._replace(steps=1) if self.reported else Cost(steps=1)

    def is_on_last_turn(self, spending: Spending) -> bool:
        """Whether it has been given its last turn, and nothing has been added to the budget since."""
        return self.last_turn is not None and self.given_after == len(spending.raises)

    def rise(self, kind: str) -> int:
        """How fast the reported turns are growing in cost: the smaller of the last two increases, and at least zero."""
        costs = [getattr(cost, kind, 0) for cost in self.reported]
        return max(min((later - earlier for earlier, later in pairwise(costs)), default=0), 0)

    def reserve(self, event: Reserved, spending: Spending) -> None:
        if event.id in self.open or event.id in self.settled:
            return  # written twice, after a store's reply was lost
        claims = self.claims
        self.open = _latest({**self.open, event.id: event}, _KEPT_OPEN)
        self._add(event.cost, bool(event.cost.tokens), spending)
        if event.room is not None:
            self.sends = self.has_begun = True
            self.room, self.growth = event.room, max(self.growth, event.prompt.growth)
        self._keep(self.kept if event.room is None else event.room, claims, spending)

    def settle(self, event: Settled, spending: Spending) -> None:
        claims = self.claims
        if request := self.open.pop(event.id, None):
            was_estimated = bool(request.cost.tokens)
        elif event.id in self.settled:
            request, was_estimated = self.settled.pop(event.id)
        else:
            return
        self._add(event.cost.plus(request.cost, -1), event.estimated - was_estimated, spending)
        now = request._replace(cost=event.cost), event.estimated
        self.settled = _latest({**self.settled, event.id: now}, _KEPT_SETTLED)
        is_turn = request.room is not None
        if request.room is not None and event.prompt:
            # The next prompt holds this one and its reply, and both may be longer than was foreseen.
            more = max(event.prompt - request.prompt.tokens, 0) + max(event.output - spending.longest_reply, 0)
            if more and request.room.tokens and self.room == request.room:
                steps, tokens, usd = self.room
                self.room = Cost(steps, tokens + more, usd * (tokens + more) // tokens)
            prompt = request.prompt._replace(tokens=event.prompt, output=event.output)
            self.prompts = _latest({**self.prompts, prompt.place: prompt}, _KEPT_SETTLED)
            spending.dearest = Cost(*map(max, spending.dearest, event.cost))
            spending.longest_reply = max(spending.longest_reply, event.output)
            if not prompt.growth:
                spending.unforeseen = prompt.tokens - prompt.size
        room = self.room if any(self.kept) else self.kept
        self._keep(room if event.has_calls or self.open or not is_turn else Cost(), claims, spending)

    def spend(self, event: Spent, spending: Spending) -> None:
        self._add(cost := Cost(*event[:3]), event.estimated, spending)
        self.steps_paid += event.steps
        if event.is_request and self.last_turn is not None:
            self.last_turn += 1
        if event.steps or event.is_request:
            spending.dearest = Cost(*map(max, spending.dearest, cost))
            self.reported = [*self.reported[-2:], cost]
        if spending.started is None:
            spending.started = event.at

    def go_on(self, spending: Spending) -> None:
        """Keep the room for its last turn again, because a call has shown that the agent is still at work."""
        self._keep(self.room, self.claims, spending)

    def give_last_turn(self, given: bool, spending: Spending) -> None:
        self.last_turn, self.given_after, self.room = 0 if given else None, len(spending.raises), Cost()
        self._keep(Cost(), self.claims, spending)

    def _add(self, cost: Cost, estimates: int, spending: Spending) -> None:
        spending.used = spending.used.plus(cost)
        spending.estimates += estimates
        if self.last_turn is not None:
            self.last_turn = max(self.last_turn + cost.steps, 0)

    def _keep(self, room: Cost, claims_before: int, spending: Spending) -> None:
        spending.kept, self.kept = spending.kept.plus(self.kept, -1).plus(room), room
        spending.claims += self.claims - claims_before


def _latest(items: dict[str, Any], most: int) -> dict[str, Any]:
    return items if len(items) <= most else dict(islice(items.items(), len(items) - most, None))
