"""The calls that a model may make, and the rules and quotas that a case may have.

Each rule is given twice: as the product's settings, and as plain functions and numbers for the reference.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from statusbar import Calls

A_DAY = 86_400


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]


CALLS = {
    "refund": Call("refund", {"order": "O1", "customer": "ann", "usd": 50}),
    "refund large": Call("refund", {"order": "O1", "customer": "ann", "usd": 250}),
    "refund respelt": Call("refund", {"order": "o1", "customer": "Ann", "usd": 250}),
    "refund second": Call("refund", {"order": "O2", "customer": "ann", "usd": 300}),
    "refund bob": Call("refund", {"order": "O3", "customer": "bob", "usd": 100}),
    "verify": Call("verify", {"customer": "ann"}),
    "verify bob": Call("verify", {"customer": "bob"}),
    "lookup": Call("lookup", {"id": "ANN"}),
    "lookup bob": Call("lookup", {"id": "bob"}),
    "move": Call("move", {"customer": "ann"}),
    "move all": Call("move", {}),
    "test": Call("bash", {"command": "pytest -q"}),
    "commit": Call("bash", {"command": "git commit -m x"}),
    "list": Call("bash", {"command": "ls"}),
    "edit": Call("edit", {"path": "a.py"}),
    "dial": Call("dial", {"merchant": "acme"}),
    "dial other": Call("dial", {"merchant": "bolt"}),
}
TOOLS = tuple(dict.fromkeys(call.tool for call in CALLS.values()))
CHECKS = ("verify", "lookup")  # the tools that may go without a guard


class Picker(NamedTuple):
    tool: str
    per: str | None = None
    when: Callable[[dict[str, Any]], bool] = lambda arguments: True

    def target(self, call: Call) -> str | None:
        """None for a call that it does not pick."""
        if call.tool != self.tool or not self.when(call.arguments):
            return None
        return str(call.arguments.get(self.per or "", "")).lower()


@dataclass(frozen=True)
class Rule:
    own: Picker
    settings: dict[str, Any] = field(default_factory=dict)  # for the product, beside its tool and `per`

    @property
    def pickers(self) -> list[Picker]:
        return [value for value in vars(self).values() if isinstance(value, Picker)]


@dataclass(frozen=True)
class Once(Rule):
    scope: str = "conversation"
    window: float = inf
    timeout: float = 300


@dataclass(frozen=True)
class Approval(Rule):
    expires: float = A_DAY


@dataclass(frozen=True, kw_only=True)
class Prerequisite(Rule):
    after: Picker
    since: Picker | None = None
    within: float = inf
    if_negative: str = "passed"  # its state after a call that succeeds, and says "verified": false


@dataclass(frozen=True, kw_only=True)
class Condition(Rule):
    check: Callable[[bool, str | None, Any], object]  # takes whether it is day, the tenant and the arguments
    is_async: bool = False


@dataclass(frozen=True, kw_only=True)
class Quota(Rule):
    limit: int
    amount: str | None = None
    scope: str = "conversation"
    window: float = inf
    asks: bool = False
    refunds: bool = False


def _once(own: Picker, command: str | None = None, **fields: Any) -> Once:
    return Once(own, {"command": command, **fields}, **fields)


def _quota(own: Picker, *, asks: bool = False, refunds: bool = False, **fields: Any) -> Quota:
    settings = {**fields, "on_limit": "ask" if asks else "refuse", "refund_failures": refunds}
    return Quota(own, settings, asks=asks, refunds=refunds, **fields)


def _is_large(arguments: dict[str, Any]) -> bool:
    return bool(arguments["usd"] > 200)


def _by_day(is_day: bool, tenant: str | None, arguments: Any) -> object:
    return is_day or "it is night"


def _acme_by_day(is_day: bool, tenant: str | None, arguments: Any) -> object:
    return (arguments["merchant"] == "acme" or "it is not on the list") if is_day else "it is night"


def _raises_for_bolt(is_day: bool, tenant: str | None, arguments: Any) -> object:
    return {"acme": True if is_day else 1}[arguments["merchant"]]


def _small_or_north(is_day: bool, tenant: str | None, arguments: Any) -> object:
    return tenant == "north" or (is_day and arguments["usd"] < 300)


_ORDER, _CUSTOMER, _REFUND = Picker("refund", "order"), Picker("refund", "customer"), Picker("refund")
_LARGE, _DIAL, _MERCHANT = Picker("refund", when=_is_large), Picker("dial"), Picker("dial", "merchant")
_VERIFY, _MOVE, _LOOKUP = Picker("verify", "customer"), Picker("move", "customer"), Picker("lookup", "id")
_COMMIT = Picker("bash", when=lambda arguments: arguments["command"].startswith("git commit"))
_TEST = Picker("bash", when=lambda arguments: arguments["command"].startswith("pytest"))
_VERIFIED = {"after": "verify", "check": {"verified": True}}
_TESTED = {"command": "git commit", "after": Calls("bash", command="pytest"), "since": "edit"}

# A case has at most one rule of each family, so that a row of the bar can be of only one rule. They stand in the order
# in which a model hears of them: `Once`, the other rules, a conversation's own quotas, and the quotas in the store.
FAMILIES: list[dict[str, Rule]] = [
    {
        "once": _once(_ORDER),
        "once-tenant": _once(_ORDER, scope="tenant", timeout=80),
        "once-shared": _once(_ORDER, scope="shared", timeout=80),
        "once-window": _once(_ORDER, scope="shared", window=160, timeout=80),
    },
    {"once-customer": _once(_CUSTOMER, window=120)},
    {
        "once-dial": _once(_MERCHANT, scope="tenant", window=80),
        "once-merchant": _once(_MERCHANT, scope="shared", timeout=40),
    },
    {"once-commit": _once(_COMMIT, "git commit", window=120, timeout=40)},
    {
        "large": Approval(_LARGE, {"when": _is_large}),
        "large-brief": Approval(_LARGE, {"when": _is_large, "expires": 120}, expires=120),
    },
    {"every-refund": Approval(_REFUND, {"expires": 160}, expires=160)},
    {"every-dial": Approval(_DIAL, {"expires": 80}, expires=80)},
    {
        "verified": Prerequisite(_CUSTOMER, _VERIFIED, after=_VERIFY, if_negative="unmet"),
        "verified-lately": Prerequisite(_CUSTOMER, {"after": "verify", "within": 80}, after=_VERIFY, within=80),
        "verified-since": Prerequisite(
            _CUSTOMER, _VERIFIED | {"since": "move"}, after=_VERIFY, since=_MOVE, if_negative="unmet"
        ),
        "verified-each-time": Prerequisite(
            _CUSTOMER,
            {"after": "verify", "since": "refund", "check": lambda result: result["verified"] or "it is someone else"},
            after=_VERIFY,
            since=_CUSTOMER,
            if_negative="unmet",
        ),
        "looked-up": Prerequisite(
            _CUSTOMER,
            {"after": Calls("lookup", per="id"), "since": "move", "within": 120}
            | {"check": lambda result: {True: True}[result["verified"]]},
            after=_LOOKUP,
            since=_MOVE,
            within=120,
            if_negative="failed",  # since the check raises
        ),
    },
    {"tested": Prerequisite(_COMMIT, _TESTED, after=_TEST, since=Picker("edit"))},
    {
        "hours": Condition(_DIAL, check=_by_day),
        "hours-async": Condition(_DIAL, check=_by_day, is_async=True),
        "listed": Condition(_MERCHANT, check=_acme_by_day),
        "raising": Condition(_MERCHANT, check=_raises_for_bolt),
        "raising-async": Condition(_DIAL, check=_raises_for_bolt, is_async=True),
    },
    {"small": Condition(_REFUND, check=_small_or_north)},
    {
        "refunds": _quota(_REFUND, limit=2, refunds=True),
        "refunds-ask": _quota(_REFUND, limit=1, asks=True),
        "refunds-ask-back": _quota(_CUSTOMER, limit=1, asks=True, refunds=True),
    },
    {"dials": _quota(_MERCHANT, limit=2, refunds=True), "dials-ask": _quota(_DIAL, limit=1, asks=True)},
    {"commands": _quota(Picker("bash"), limit=4, refunds=True)},
    {
        "cap": _quota(_REFUND, limit=600, amount="usd", scope="shared", refunds=True),
        "cap-window": _quota(_REFUND, limit=400, amount="usd", scope="tenant", window=120),
        "cap-ask": _quota(_REFUND, limit=300, amount="usd", scope="shared", window=160, asks=True, refunds=True),
    },
    {"all-dials": _quota(_DIAL, limit=3, scope="shared", window=120, refunds=True)},
]
RULES = {name: rule for family in FAMILIES for name, rule in family.items()}
