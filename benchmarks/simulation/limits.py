"""The calls that the model makes and the kinds of limit on them. A new kind is one line of `KINDS`."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

Arguments = Mapping[str, Any]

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

# What each reply costs. Only the model's name is real, for its list price of $2.50 a million input tokens.
MODEL, INPUT_TOKENS = "gpt-4o", 400
REPLY: dict[str, int | Decimal] = {"steps": 1, "tokens": INPUT_TOKENS, "usd": Decimal("0.001")}

_PUSHES = {"git -C repo push": 1, "git push a && env X=1 git push b": 2}


class Limit(NamedTuple):
    """A `Quota`'s arguments, and what they mean, said again without the product's code."""

    quota: Mapping[str, Any]  # all but the limit itself
    subject: str  # what the bar calls it
    matches: Callable[[str, Arguments], bool]
    target: Callable[[Arguments], str] = lambda arguments: ""
    amount: Callable[[Arguments], int | Decimal] = lambda arguments: 1
    is_valid: Callable[[Arguments], bool] = lambda arguments: True  # if not, the call must be refused
    unit: int = 1  # a case's limit is a small multiple of this

    @property
    def scope(self) -> str:
        return str(self.quota.get("scope", "conversation"))

    @property
    def tools(self) -> list[str]:
        return [self.quota["tool"]] if isinstance(self.quota["tool"], str) else self.quota["tool"]


def _tools(*names: str) -> Callable[[str, Arguments], bool]:
    return lambda tool, arguments: tool in names


def _merchant(arguments: Arguments) -> str:
    return str(arguments["merchant"]).lower()


def _customer(arguments: Arguments) -> str:
    return str(arguments["customer"]).lower()


def _usd(arguments: Arguments) -> Decimal:
    return max(Decimal(str(arguments.get("usd", 0))), Decimal(0))


def _has_usd(arguments: Arguments) -> bool:
    return _usd(arguments) > 0


def _length(arguments: Arguments) -> int:
    return len(arguments.get("text", ""))


def _is_markdown(arguments: Arguments) -> bool:
    return str(arguments.get("path")).endswith(".md")


def _edits(suffix: str) -> Callable[[str, Arguments], bool]:
    return lambda tool, arguments: tool == "edit" and arguments["path"].endswith(suffix)


def _pushes(arguments: Arguments) -> int:
    return _PUSHES[arguments["command"]]


def _is_push(tool: str, arguments: Arguments) -> bool:
    return tool == "shell" and arguments["command"] in _PUSHES


_DAILY = {"tool": "refund", "amount": "usd", "per": "customer", "scope": "tenant", "window": 86400}
_PUSH = {"tool": "shell", "command": "git push"}
_EITHER = ["search_docs", "refund"]

# No two have the same tools and scope, by which their rows are told apart.
KINDS: dict[str, Limit] = {
    "dial": Limit({"tool": "dial", "per": "merchant"}, "dial", _tools("dial"), _merchant),
    "search": Limit({"tool": "search_*"}, "search_*", _tools("search_web", "search_docs")),
    "all": Limit({"tool": "*"}, "all tools", _tools(*TOOLS), unit=2),
    "shared dial": Limit({"tool": "dial", "per": "merchant", "scope": "shared"}, "dial", _tools("dial"), _merchant),
    "shared refund": Limit({"tool": "refund", "scope": "shared"}, "refund", _tools("refund")),
    "tenant dial": Limit({"tool": "dial", "per": "merchant", "scope": "tenant"}, "dial", _tools("dial"), _merchant),
    "sum": Limit({"tool": "refund", "amount": "usd"}, "refund", _tools("refund"), amount=_usd, is_valid=_has_usd),
    "daily sum": Limit(_DAILY, "refund", _tools("refund"), _customer, _usd, _has_usd),
    "length": Limit({"tool": "edit", "amount": _length, "scope": "tenant"}, "edit", _tools("edit"), amount=_length),
    "list": Limit({"tool": ["dial", "search_web"]}, "dial or search_web", _tools("dial", "search_web")),
    "shared list": Limit({"tool": _EITHER, "scope": "shared"}, "search_docs or refund", _tools(*_EITHER)),
    "source": Limit({"tool": "edit", "when": {"path": "src/*"}}, "edit (path is src/*)", _edits(".py")),
    "markdown": Limit({"tool": "edit", "when": _is_markdown, "scope": "shared"}, "edit (matching)", _edits(".md")),
    "pushes": Limit(_PUSH, "shell (git push)", _is_push, amount=_pushes),
    "tenant pushes": Limit(_PUSH | {"scope": "tenant"}, "shell (git push)", _is_push, amount=_pushes),
}
