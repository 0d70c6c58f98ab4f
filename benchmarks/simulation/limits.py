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
    "refund": ("refund", {"usd": 20}),
    "time": ("get_time", {}),
    "todo": ("write_todos", {"todos": [{"content": TODO_ITEM, "status": "in_progress"}]}),
}
TOOLS = tuple(dict.fromkeys(tool for tool, _ in CALLS.values()))


class Limit(NamedTuple):
    """A `Quota`'s arguments, and what they mean, said again without the product's code."""

    quota: Mapping[str, Any]  # all but the limit itself
    subject: str  # what the bar calls it
    matches: Callable[[str, Arguments], bool]
    target: Callable[[Arguments], str] = lambda arguments: ""
    amount: Callable[[Arguments], int | Decimal] = lambda arguments: 1
    unit: int = 1  # a case's limit is a small multiple of this

    @property
    def scope(self) -> str:
        return str(self.quota.get("scope", "conversation"))


def _tools(*names: str) -> Callable[[str, Arguments], bool]:
    return lambda tool, arguments: tool in names


def _merchant(arguments: Arguments) -> str:
    return str(arguments["merchant"]).lower()


KINDS: dict[str, Limit] = {
    "dial": Limit({"tool": "dial", "per": "merchant"}, "dial", _tools("dial"), _merchant),
    "search": Limit({"tool": "search_*"}, "search_*", _tools("search_web", "search_docs")),
    "all": Limit({"tool": "*"}, "all tools", _tools(*TOOLS), unit=2),
    "shared dial": Limit({"tool": "dial", "per": "merchant", "scope": "shared"}, "dial", _tools("dial"), _merchant),
    "shared refund": Limit({"tool": "refund", "scope": "shared"}, "refund", _tools("refund")),
}
