"""The time of a call under five limits of different kinds, beside its time under one."""

from contextlib import closing

from benchmarks.stress.cost import Arm, medians
from benchmarks.stress.figures import Figure
from statusbar import Quota, Refusal, StatusBar
from statusbar.stores import Store, open_store

_ROOM = 10**9
_CUSTOMERS = 200

# Every call is charged to all five.
QUOTAS = [
    Quota("refund", _ROOM, per="customer", scope="shared"),
    Quota("refund", _ROOM, per="customer", amount="usd", window=86400, scope="tenant"),
    Quota(["refund", "credit"], _ROOM, scope="tenant"),
    Quota("refund", _ROOM, when={"reason": "late*"}, scope="shared"),
    Quota("*", _ROOM, name="all calls"),
]


def _arm(store: Store, quotas: list[Quota]) -> Arm:
    chat = StatusBar(quotas, store).conversation(f"{len(quotas)} limits", tenant="shop")
    refund = chat.guard(lambda customer, usd, reason: "refunded", name="refund")

    def write(customer: str) -> None:
        if isinstance(answer := refund(customer, "19.99", "late delivery"), Refusal):
            raise RuntimeError(answer)

    return Arm(write)


def five_against_one(url: str | None, calls: int, seed: int) -> list[Figure]:
    with closing(open_store(url)) as store:
        median = medians({"one": _arm(store, QUOTAS[:1]), "five": _arm(store, QUOTAS)}, calls, _CUSTOMERS, seed)
    return [
        Figure("guarded call under one limit, µs", round(median["one"] * 1e6)),
        Figure("guarded call under five mixed limits, µs", round(median["five"] * 1e6)),
        Figure("five limits / one", round(median["five"] / median["one"], 2), at_most=1.5, timed=True),
    ]
