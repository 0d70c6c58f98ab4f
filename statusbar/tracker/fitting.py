"""Fitting one request into what is left of a budget: whether it may go, whether it is the last, and its output cap.

Everything is worked out in tokens of output. Once the prompt is paid for, each part of the budget can pay for some
number of those, which is that part's *room*. The part with the least room decides.

Two rooms are worked out. The room for this turn alone decides whether the request may be sent. The room that remains if
one more turn must follow decides whether this turn is the last. The output cap is a share of one of the two.
"""

from collections.abc import Sequence
from math import ceil, inf
from typing import NamedTuple

from statusbar.tracker.budget import Allowance, Spending
from statusbar.tracker.events import Cost

# A request goes with no cap only if the budget can pay for this many tokens, whatever its model is thought to allow.
ANY_REPLY = 128_000
_ECHO = 1.2  # the tokens that one token of a reply may take in the next prompt
_BAR_GROWTH = 40  # the tokens that a bar needs to tell of the last turn
_SHORTEST_ANSWER, _LONGEST_ANSWER = 64, 1024
_ANSWERS_A_BUDGET = 32  # the room that is kept for an answer is about 1/32 of the whole budget
_MODEST_CAP = 2048  # a request's own cap up to this says how long its replies are; a higher one is only a ceiling


class Ask(NamedTuple):
    """A request, as the budget sees it."""

    steps: int = 1
    prompt: int = 0  # the most tokens that it can have
    likely: int = 0  # the tokens that it is expected to have
    next_prompt: int = 0  # the most that the following prompt is expected to have, apart from this reply
    own_cap: int | None = 0
    longest: int = 0  # the longest reply that the model can give where there is no cap
    highest_cap: int = 0  # the highest cap that the model is sure to accept
    least: int = 0  # the lowest cap that its API accepts
    replies: int = 1
    rates: tuple[float, float] = (0, 0)  # the most that a token of input and one of output can cost
    has_tools: bool = True  # if so, the model may need another turn for its answer
    is_aside: bool = False  # it is no turn of the agent, so it may not use the room for the last turn
    siblings: int = 0  # the requests that may yet come while it is under way, besides those that are known

    @property
    def wanted(self) -> int:
        return self.longest if self.own_cap is None else self.own_cap

    def cost(self, steps: int, prompt: int, output: int) -> Cost:
        return Cost(steps, prompt + output, ceil(prompt * self.rates[0] + output * self.rates[1]))


class Fitting:
    def __init__(self, ask: Ask, allowances: Sequence[Allowance], spending: Spending, own_room: Cost) -> None:
        """`own_room` is what has been kept for the last turn of the agent that asks."""
        self._ask, own_room = ask, Cost() if ask.is_aside else own_room
        kept = spending.kept.plus(own_room, -1)
        self.free = {one.kind: one.left - getattr(kept, one.kind, 0) for one in allowances}
        others = max(spending.claims - any(own_room), 0)
        self._crowd = 1 + others + ask.siblings
        self._wanted = ask.wanted
        # These are the lengths of reply that the budget tries to leave for the answer and for a turn with tools.
        whole = min(self._rooms({one.kind: one.total for one in allowances if one.kind != "steps"}, Cost()).values())
        fair = min(max(whole / _ANSWERS_A_BUDGET / self._crowd, _SHORTEST_ANSWER), _LONGEST_ANSWER)
        self._answer = min(self._wanted, max(int(fair), spending.longest_reply, ask.least))
        stated = ask.own_cap if ask.own_cap and ask.own_cap <= min(_MODEST_CAP, whole / 4) else self._answer
        self._usual = min(self._wanted, max(spending.longest_reply or stated, _SHORTEST_ANSWER, ask.least))
        # Until some results have been seen, they are taken to be as long as a few short answers.
        self._growth = _BAR_GROWTH + (0 if ask.next_prompt > ask.likely else int(fair) + 2 * _SHORTEST_ANSWER)
        # Other agents will take all that is not kept, so kept room allows for the longest prompt and a longer bar.
        self._doubt = ask.prompt - ask.likely + 2 * _BAR_GROWTH
        self._has_company = others > 0

    def leaves_no_next_turn(self) -> list[str]:
        """The parts of the budget that cannot pay for this turn and one more. If there are any, this is the last."""
        return [kind for kind, room in self._rooms_with_a_next_turn().items() if room < self._usual]

    def cannot_pay(self) -> list[str]:
        """The parts of the budget that cannot pay for the prompt and a short reply."""
        least = min(self._wanted, max(_SHORTEST_ANSWER, self._ask.least))
        return [kind for kind, room in self._rooms_for_this_turn().items() if room < least and kind != "seconds"]

    def cap(self, *, is_last: bool) -> int | None:
        """The output cap to send, or None if the request can go as it is."""
        ask = self._ask
        whole = min({**self._rooms_for_this_turn(), "seconds": inf}.values())  # the last turn may start late
        room = whole if is_last or ask.is_aside else min(self._rooms_with_a_next_turn().values())
        share = min(room, whole if is_last else whole / 2)  # the other half is for requests that may come meanwhile
        if ask.own_cap is None:
            fits = max(ask.longest, ANY_REPLY) <= share
        else:
            fits = ask.own_cap <= (
                min(room, whole / 3) if self._crowd > 1 and not is_last else room if ask.has_tools else whole
            )
        if fits:
            return None
        # This reply is paid for again in the next prompt. So taking a third leaves enough for a next reply as long.
        share = share / self._crowd if is_last or ask.is_aside else min(share / self._crowd, whole / 3)
        cap = int(min(whole, ask.highest_cap, max(share, self._answer if is_last else self._usual)))
        return None if cap == ask.own_cap else max(cap, 0)

    def room_to_keep(self, *, is_last: bool) -> Cost:
        """What to keep from the other agents, so that this agent can afford a last turn after this one."""
        ask = self._ask
        if is_last or not ask.has_tools:
            return Cost()
        return ask.cost(1, ask.next_prompt + self._doubt + self._growth + self._usual, self._answer)

    def _rooms_for_this_turn(self) -> dict[str, float]:
        return self._rooms(self.free, self._ask.cost(self._ask.steps, self._ask.prompt, 0))

    def _rooms_with_a_next_turn(self) -> dict[str, float]:
        """The rooms if one more turn must follow. This reply is then paid for twice: as output, then as input."""
        ask, now = self._ask, self._rooms_for_this_turn()
        # A lone agent may plan on the likely size of its prompt, since it gets the excess back before its next turn.
        # If other agents are at work, all that it reserves and keeps must really be free.
        first = ask.prompt + self._doubt if self._has_company else ask.likely
        both = ask.cost(ask.steps + 1, first + ask.next_prompt + self._growth, self._answer)
        return {kind: min(room, now[kind]) for kind, room in self._rooms(self.free, both, _ECHO).items()}

    def _rooms(self, free: dict[str, float], first: Cost, echoes: float = 0) -> dict[str, float]:
        """For each part of the budget, the tokens of output that it can pay for after `first`."""
        ask, rooms = self._ask, {"": inf}
        each = {"tokens": echoes + ask.replies, "usd": echoes * ask.rates[0] + ask.replies * ask.rates[1]}
        for kind, amount in free.items():
            left = amount - getattr(first, kind, 0)
            is_out = left < 0 or (kind == "seconds" and not left)
            rooms[kind] = -1 if is_out else left // each[kind] if each.get(kind) else inf
        return rooms
