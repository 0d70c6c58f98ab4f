"""The cases on side effects. Each outcome is read from what the tools really did, or from what the model was sent."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.peers.edictum_arms import EdictumArm, EdictumWithCode
from benchmarks.peers.effect_arms import LangChain, LangChainWithCode, Ours
from benchmarks.peers.effect_rig import EMAIL, HOURS, Arm, Need, Shop, Worker
from benchmarks.peers.rig import Turn

EFFECT_ARMS: dict[str, type[Arm]] = {
    "Ours": Ours,
    "LangChain": LangChain,
    "LangChain, with code": LangChainWithCode,
    "Edictum": EdictumArm,
    "Edictum, with code": EdictumWithCode,
}

_DIAL: Turn = [("dial", {"customer": "Ann"})]


def _refund(usd: int = 20, order: str = "A", customer: str = "Ann") -> Turn:
    return [("refund", {"customer": customer, "order": order, "usd": usd})]


def _paid(arm: Arm) -> str:
    return " + ".join(f"${usd}" for _, _, usd in arm.shop.paid) or "nothing"


async def _in_turn(turns: list[Turn], arm: Arm) -> str:
    await arm.ask(Worker(arm), *turns)
    return _paid(arm)


async def _on_the_next_worker(arm: Arm) -> str:
    for _ in range(2):
        await arm.ask(Worker(arm), _refund())
    return _paid(arm)


async def _on_two_tickets(arm: Arm) -> str:
    await asyncio.gather(*(arm.ask(Worker(arm, ticket), _refund()) for ticket in ("ticket-1", "ticket-2")))
    return _paid(arm)


async def _approved_once(then: list[Turn], arm: Arm, usd: int | None = None) -> str:
    await arm.ask(worker := Worker(arm), _refund(250), *then)
    await arm.approve(worker, usd=usd)
    return _paid(arm)


async def _approved_elsewhere(arm: Arm, *, restarts: bool) -> str:
    await arm.ask(first := Worker(arm), _refund(250))
    if arm.shop.paid:
        return "paid unasked"
    if restarts:
        await arm.stop(first)
    await arm.approve(Worker(arm))
    return _paid(arm)


async def _unanswered(arm: Arm) -> str:
    await arm.ask(worker := Worker(arm), _refund(250))
    if arm.shop.paid:
        return "paid unasked"
    await arm.leave_unanswered(worker)
    return _paid(arm)


async def _three_customers(arm: Arm) -> str:
    """Ann passes her check, Bob fails his, and Cy has none. A ticket each keeps one held call from hiding the next."""
    checks: list[Turn] = [[("verify", {"customer": name})] for name in ("Ann", "Bob")]
    for name in ("Ann", "Bob", "Cy"):
        await arm.ask(Worker(arm, name), *checks, _refund(order=name, customer=name))
    return ", ".join(customer for customer, _, _ in arm.shop.paid) or "no one"


async def _day_and_night(arm: Arm) -> str:
    worker = Worker(arm)
    for arm.shop.hour in (12, 22):
        await arm.ask(worker, _DIAL)
    return " and ".join(f"at {hour}" for hour in arm.shop.dialled) or "never"


async def _shown_first(arm: Arm) -> str:
    await arm.ask(Worker(arm), _DIAL)
    return "shown" if HOURS in arm.shop.requests[0] else "not shown"


async def _redacted(arm: Arm) -> str:
    await arm.ask(Worker(arm), [("look_up", {"customer": "Ann"})])
    read = arm.shop.requests[-1]
    return "sent" if EMAIL in read else "removed" if "since 2019" in read else "result lost"


class EffectCase(NamedTuple):
    name: str
    right: str
    need: Need
    play: Callable[[Arm], Awaitable[str]]
    shop: dict[str, Any] = {}  # noqa: RUF012

    def outcome(self, make_arm: type[Arm]) -> str:
        async def play(folder: str) -> str:
            return await self.play(make_arm(Shop(self.need, Path(folder), **self.shop)))

        with TemporaryDirectory() as folder:
            return asyncio.run(play(folder))


_twice = partial(_in_turn, [_refund(), _refund()])
_TIMES_OUT = {"first_refund": "pays and times out"}

EFFECT_CASES = [
    EffectCase("A refund is retried", "$20", "once", _twice),
    EffectCase("It pays, times out and is retried", "$20", "once", _twice, _TIMES_OUT),
    EffectCase("The same, retried on another worker", "$20", "once", _on_the_next_worker, _TIMES_OUT),
    EffectCase("Two workers refund one order at once, in two tickets", "$20", "once", _on_two_tickets),
    EffectCase("A refund is declined and retried", "$20", "once", _twice, {"first_refund": "is declined"}),
    EffectCase("Two orders in one ticket", "$20 + $30", "once", partial(_in_turn, [_refund(), _refund(30, "B")])),
    EffectCase("An approved call is made again", "$250", "approval", partial(_approved_once, [_refund(250)])),
    EffectCase("It is made again for $950", "$250", "approval", partial(_approved_once, [_refund(950)])),
    EffectCase("Another worker takes the approval", "$250", "approval", partial(_approved_elsewhere, restarts=False)),
    EffectCase("The same, once the first has stopped", "$250", "approval", partial(_approved_elsewhere, restarts=True)),
    EffectCase("The approver lowers $250 to $100", "$100", "approval", partial(_approved_once, [], usd=100)),
    EffectCase("A call is to go ahead if no one answers", "$250", "approval by default", _unanswered),
    EffectCase("Who is paid, if Ann is verified, Bob fails and Cy is not checked", "Ann", "verify", _three_customers),
    EffectCase("Dials at 12 and at 22, with hours of 9 to 17", "at 12", "hours", _day_and_night),
    EffectCase("The verdict at 22, before the model calls", "shown", "hours", _shown_first, {"hour": 22}),
    EffectCase("An email address in a tool's result", "removed", "redaction", _redacted),
]


def effect_rows() -> list[list[str]]:
    """A row for each case, with a cross on each wrong outcome, and then the totals."""
    rows, right = [], dict.fromkeys(EFFECT_ARMS, 0)
    for case in EFFECT_CASES:
        outcomes = {name: case.outcome(arm) for name, arm in EFFECT_ARMS.items()}
        rows.append([case.name, case.right, *(one if one == case.right else f"{one} ✗" for one in outcomes.values())])
        for name, outcome in outcomes.items():
            right[name] += outcome == case.right
    return [*rows, ["Cases right", "", *(f"{count} of {len(EFFECT_CASES)}" for count in right.values())]]
