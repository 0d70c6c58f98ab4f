"""The calls that the model makes and the kinds of limit on them. A new kind is one line of `KINDS`."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from benchmarks.simulation.case import BudgetKind

Arguments = Mapping[str, Any]
Amount = int | Decimal

# "{marker}" becomes the user's marker text.
TODO_ITEM = "Help {marker}"
CALLS: dict[str, tuple[str, Arguments]] = {
    "dial Acme": ("dial", {"merchant": "Acme"}),
    "dial ACME": ("dial", {"merchant": "ACME"}),
    "dial Globex": ("dial", {"merchant": "Globex"}),
    "dial own": ("dial", {"merchant": "{marker}"}),
    "search web": ("search_web", {"query": "refunds"}),
    "search docs": ("search_docs", {"query": "refunds"}),
    "refund": ("refund", {"usd": 1, "customer": "C1"}),
    "refund float": ("refund", {"usd": 0.7, "customer": "C1"}),
    "refund text": ("refund", {"usd": "0.30", "customer": "c1"}),
    "refund cent": ("refund", {"usd": 0.01, "customer": "C1"}),
    "refund other": ("refund", {"usd": 1.5, "customer": "C2"}),
    "refund negative": ("refund", {"usd": -1, "customer": "C1"}),
    "refund nothing": ("refund", {"customer": "C1"}),
    "edit source": ("edit", {"path": "src/a.py", "text": "a"}),
    "edit detour": ("edit", {"path": "docs/../src/a.py", "text": "bb"}),
    "edit docs": ("edit", {"path": "docs/a.md", "text": "c"}),
    "push": ("shell", {"command": "git -C repo push"}),
    "push twice": ("shell", {"command": "git push a && env X=1 git push b"}),
    "no push": ("shell", {"command": "git stash push; echo 'git push'"}),
    "time": ("get_time", {}),
    "todo": ("write_todos", {"todos": [{"content": TODO_ITEM, "status": "in_progress"}]}),
}
TOOLS = tuple(dict.fromkeys(tool for tool, _ in CALLS.values()))
SPARE_TOOL = "fax"  # offered and never called, so adding it to a quota changes the settings and no count

# In seconds. A call still counts after one wait, and no longer after two.
WINDOW, WAIT = 3600, 2400

# A unit of tokens or dollars pays for one or two short turns.
BUDGET_UNITS: dict[BudgetKind, Amount] = {"steps": 1, "tokens": 1000, "usd": Decimal("0.003"), "seconds": WAIT // 2}

_PUSHES = {"git -C repo push": 1, "git push a && env X=1 git push b": 2}


class Limit(NamedTuple):
    """A `Quota`'s arguments, and what they mean, said again without the product's code."""

    quota: Mapping[str, Any]  # all but the limit itself
    subject: str  # what the bar calls it
    tools: tuple[str, ...]
    when: Callable[[Arguments], bool] = lambda arguments: True
    amount: Callable[[Arguments], Amount | None] = lambda arguments: 1  # None if the call must be refused
    unit: int = 1  # a case's limit is a small multiple of this

    @property
    def scope(self) -> str:
        return str(self.quota.get("scope", "conversation"))

    @property
    def patterns(self) -> list[str]:
        return [self.quota["tool"]] if isinstance(self.quota["tool"], str) else self.quota["tool"]

    @property
    def refuses(self) -> bool:
        return self.quota.get("on_limit") != "show"

    @property
    def in_store(self) -> bool:
        """Whether only the store can count it, so that no history adds to it."""
        return self.scope != "conversation" or "window" in self.quota

    def matches(self, tool: str, arguments: Arguments) -> bool:
        return tool in self.tools and self.when(arguments)

    def target(self, arguments: Arguments) -> str:
        return str(arguments.get(self.quota.get("per", ""), "")).lower()


def _usd(arguments: Arguments) -> Decimal | None:
    usd = Decimal(str(arguments.get("usd", -1)))
    return usd if usd >= 0 else None


def _length(arguments: Arguments) -> int:
    return len(arguments.get("text", ""))


def _is_markdown(arguments: Arguments) -> bool:
    return str(arguments.get("path")).endswith(".md")


def _is_source(arguments: Arguments) -> bool:
    return str(arguments.get("path")).endswith(".py")


def _pushes(arguments: Arguments) -> int:
    return _PUSHES.get(arguments.get("command", ""), 0)


def _is_push(arguments: Arguments) -> bool:
    return _pushes(arguments) > 0


_DIAL = {"tool": "dial", "per": "merchant"}
_SUM = {"tool": "refund", "amount": "usd"}
_PUSH = {"tool": "shell", "command": "git push"}
_SHARED, _TENANT = {"scope": "shared"}, {"scope": "tenant"}
_HOURLY, _REFUNDS = {"window": WINDOW}, {"refund_failures": True}
_EITHER = ["search_docs", "refund"]

# No two have the same subject and scope, by which their rows are told apart.
KINDS: dict[str, Limit] = {
    "dial": Limit(_DIAL, "dial", ("dial",)),
    "search": Limit({"tool": "search_*"}, "search_*", ("search_web", "search_docs")),
    "all": Limit({"tool": "*"}, "all tools", TOOLS, unit=2),
    "shared dial": Limit(_DIAL | _SHARED, "dial", ("dial",)),
    "shared refund": Limit({"tool": "refund"} | _SHARED | _REFUNDS, "refund", ("refund",)),
    "tenant dial": Limit(_DIAL | _TENANT | _HOURLY | _REFUNDS, "dial", ("dial",)),
    "sum": Limit(_SUM | _REFUNDS, "refund", ("refund",), amount=_usd),
    "hourly sum": Limit(_SUM | {"per": "customer"} | _TENANT | _HOURLY, "refund", ("refund",), amount=_usd),
    "hourly search": Limit({"tool": "search_web"} | _HOURLY, "search_web", ("search_web",)),
    "docs": Limit({"tool": "search_docs"} | _REFUNDS, "search_docs", ("search_docs",)),
    "shown time": Limit({"tool": "get_time", "on_limit": "show"}, "get_time", ("get_time",)),
    "length": Limit({"tool": "edit", "amount": _length} | _TENANT, "edit", ("edit",), amount=_length),
    "list": Limit({"tool": ["dial", "search_web"]}, "dial or search_web", ("dial", "search_web")),
    "shared list": Limit({"tool": _EITHER} | _SHARED | _HOURLY, "search_docs or refund", tuple(_EITHER)),
    "source": Limit({"tool": "edit", "when": {"path": "src/*"}}, "edit (path is src/*)", ("edit",), _is_source),
    "markdown": Limit({"tool": "edit", "when": _is_markdown} | _SHARED, "edit (matching)", ("edit",), _is_markdown),
    "pushes": Limit(_PUSH, "shell (git push)", ("shell",), _is_push, _pushes),
    "tenant pushes": Limit(_PUSH | _TENANT, "shell (git push)", ("shell",), _is_push, _pushes),
}
