"""Holds each request's verdict and cap, and each figure of a budget, to the ledger."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from benchmarks.simulation.case import BudgetKind
from benchmarks.simulation.checks import Invariant, Violation
from benchmarks.simulation.ledger import Account, Ledger, Outlook, Range
from benchmarks.simulation.limits import Amount
from benchmarks.simulation.model import cap_of
from statusbar import State

ROW = re.compile(
    r"(?P<kind>steps|tokens|dollars|time) left: (?:over (?P<share>\d+)%|(?P<left>.+)) of (?P<total>[^,]+)"
    r"(?P<estimated>, estimated)?"
)
_KINDS: dict[str, BudgetKind] = {"steps": "steps", "tokens": "tokens", "dollars": "usd", "time": "seconds"}
_SECONDS = {"h": 3600, "min": 60, "s": 1}
_SMALLEST_DOLLARS = Decimal("0.0001")  # that a bar shows


def seconds_in(text: str) -> int:
    return sum(int(size) * _SECONDS[unit] for size, unit in re.findall(r"(\d+)([a-z]+)", text))


def says_last_turn(bar: str) -> bool:
    return "\nbudget: spent" in bar


def _where(ledger: Ledger) -> str:
    return ", ".join(f"{ledger.left(kind)} of {total} {kind} left" for kind, total in ledger.totals.items())


def _is_estimated(ledger: Ledger) -> bool:
    return bool(ledger.costs) and any(request.is_estimate for request in ledger.requests)


class BudgetChecks:
    def __init__(self, checked: Counter[str]) -> None:
        self._checked = checked

    def verdict(self, account: Account, outlook: Outlook, is_refused: bool, bar: str | None) -> bool | None:
        """Gives whether it is the agent's last turn, or None if nothing tells. `bar` is None where none was sent."""
        where = _where(account.ledger)
        if is_refused not in outlook.is_refused:
            what = "a request was refused" if is_refused else "a request went after the last turn or past the end"
            raise Violation(Invariant.BUDGET, f"{what}, with {where}")
        is_open = len(outlook.is_refused) > 1 or len(outlook.is_last) > 1
        self._checked["verdicts of a budget " + ("near its end" if is_open else "with one right answer")] += 1
        if bar is None:
            return True if is_refused else None if len(outlook.is_last) > 1 else True in outlook.is_last
        is_last = says_last_turn(bar)
        if is_last not in outlook.is_last or (is_refused and not is_last):
            raise Violation(Invariant.BUDGET, f"the bar {'gives a' if is_last else 'gives no'} last turn, with {where}")
        if is_last and account.last_turns and not is_refused:
            raise Violation(Invariant.BUDGET, f"a request went after the last turn, with {where}")
        self._checked["last turns"] += is_last and not is_refused
        return is_last

    def without_cap(self, ledger: Ledger, request: Mapping[str, Any], sent: dict[str, Any]) -> dict[str, Any]:
        """The request as it would be without the budget's cap, which may only lower its own."""
        if not (ledger.costs and ledger.enforces) or cap_of(sent) == request.get("max_tokens"):
            return sent
        if not 0 < cap_of(sent) <= cap_of(request):
            raise Violation(Invariant.BILL, f"a cap of {cap_of(request)} became {cap_of(sent)}")
        self._checked["requests capped"] += "max_tokens" in sent
        rest = {key: value for key, value in sent.items() if key != "max_tokens"}
        return rest | ({"max_tokens": request["max_tokens"]} if "max_tokens" in request else {})

    def bill(self, ledger: Ledger) -> None:
        """It would stay inside the budget even if each request under way were to use all of its cap."""
        for kind in ledger.costs if ledger.enforces else ():
            if (most := max(ledger.used(kind).low, ledger.billed(kind))) > ledger.totals[kind]:
                raise Violation(Invariant.BILL, f"the bill can come to {most} of {ledger.totals[kind]} {kind}")

    def bar(self, ledger: Ledger, text: str) -> None:
        rows = {_KINDS[found["kind"]]: found for row in text.splitlines() if (found := ROW.fullmatch(row))}
        if rows.keys() != ledger.totals.keys():
            raise Violation(Invariant.NUMBER, f"the bar has rows for {list(rows)}, with {_where(ledger)}")
        for kind, found in rows.items():
            read = seconds_in if kind == "seconds" else Decimal
            total, left = ledger.totals[kind], Range(*(max(one, 0) for one in ledger.left(kind)))
            self._within(found[0], read(found["total"]), Range(total, total))
            if found["share"]:
                tenths = [max((tenth for tenth in range(10) if tenth * total < one * 10), default=-1) for one in left]
                self._within(found[0], int(found["share"]), Range(*(10 * tenth for tenth in tenths)))
                if left.high * 5 <= total:
                    raise Violation(Invariant.NUMBER, f"{found[0]}: no figure, with a fifth or less left")
            else:
                unit = _SMALLEST_DOLLARS if kind == "usd" else 1
                self._within(found[0], read(found["left"]), Range(*(one // unit * unit for one in left)))
            if bool(found["estimated"]) != (kind in ledger.costs and _is_estimated(ledger)):
                raise Violation(Invariant.NUMBER, f"{found[0]}: wrong about being an estimate")

    def state(self, account: Account, state: State) -> None:
        ledger, spent = account.ledger, state.spent
        if spent is None or spent.estimated != _is_estimated(ledger):
            raise Violation(Invariant.NUMBER, f"state.spent is {spent!r}, with {_where(ledger)}")
        steps = ledger.used("steps").low + account.steps_under_way()
        self._within("state.spent.steps", spent.steps, Range(steps, steps))
        self._within("state.spent.seconds", Decimal(spent.seconds), ledger.used("seconds"))
        costs: dict[BudgetKind, Amount] = {"tokens": spent.tokens}
        if "usd" in ledger.costs:
            costs["usd"] = spent.usd
        for kind, used in costs.items():
            self._within(f"state.spent.{kind}", used, ledger.used(kind))
            ledger.narrow(kind, used)
        if "steps" in ledger.totals:
            left = max(ledger.totals["steps"] - steps, 0)
            self._within("state.steps_left", state.steps_left, Range(left, left))

    def _within(self, what: str, shown: Amount | None, true: Range) -> None:
        self._checked["figures with one right answer" if true.low == true.high else "figures with an estimate"] += 1
        if shown is None or not true.low <= shown <= true.high:
            raise Violation(Invariant.NUMBER, f"{what}: {shown}, where the reference has {true}")
