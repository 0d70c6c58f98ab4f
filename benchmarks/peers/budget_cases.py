"""Budgets of tokens and dollars. Each outcome is read from the requests that reached the server."""

import json
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.peers.budget_rigs import Ask, Server, agent_guard, ours, usage_limits

Rig = Callable[[Server], AbstractContextManager[Ask]]

BUDGETS: dict[str, Rig] = {"ours": ours, "UsageLimits": usage_limits, "AgentGuard": agent_guard}


def _bill(server: Server) -> str:
    tokens, usd = (sum(bill[part] for bill in server.bills) for part in (0, 1))
    return f"{f'${usd:.4f}' if server.usd else f'{tokens:,}'} in {len(server.bills)}"


def _requests(rig: Rig, server: Server) -> str:
    with rig(server) as ask:
        ask()
    return _bill(server)


def _restarted(rig: Rig, server: Server) -> str:
    for _ in range(5):
        _requests(rig, server)
    return _bill(server)


def _at_once(rig: Rig, server: Server) -> str:
    with rig(server) as ask, ThreadPoolExecutor(12) as pool:
        for question in [pool.submit(ask) for _ in range(12)]:
            question.result()
    return _bill(server)


def _answered(rig: Rig, server: Server) -> str:
    with rig(server) as ask:
        return "yes" if ask() else "no"


def _told(rig: Rig, server: Server) -> str:
    _requests(rig, server)
    return "yes" if "tokens" in json.dumps(server.requests[-1]["messages"]) else "no"


class BudgetCase(NamedTuple):
    name: str
    play: Callable[[Rig, Server], str]
    server: dict[str, Any]

    def outcome(self, rig: Rig) -> str:
        with TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outcome = self.play(rig, Server(Path(folder), **self.server))
        warned = any(one.category.__module__.startswith(("statusbar", "pydantic_ai", "agentguard")) for one in caught)
        return f"{outcome}, warns" if warned else outcome


_TOKENS, _USD = {"tokens": 10_000}, {"usd": "0.05"}
_LONG_ANSWERS = {"instructions": 0, "output": 1450, "searches": 1, "seconds": 3, "durable": True}

BUDGET_CASES = [
    BudgetCase("A model that never stops, under 10,000 tokens", _requests, _TOKENS),
    BudgetCase("The same, streamed", _requests, _TOKENS | {"streams": True}),
    BudgetCase("The same, with no usage reported", _requests, _TOKENS | {"reports_usage": False}),
    BudgetCase("A model that never stops, under $0.05", _requests, _USD),
    BudgetCase("The same, with cached input", _requests, _USD | {"caches": True}),
    BudgetCase("The same, with no known price", _requests, _USD | {"model": "our-own-model"}),
    BudgetCase(
        "Five runs of three requests, with restarts, under 10,000 tokens",
        _restarted,
        _TOKENS | {"searches": 3, "durable": True},
    ),
    BudgetCase(
        "One request of 50,000 tokens, under 10,000",
        _requests,
        _TOKENS | {"instructions": 50_000, "counts_first": True},
    ),
    BudgetCase("Twelve long answers at once, under 10,000 tokens", _at_once, _TOKENS | _LONG_ANSWERS),
    BudgetCase("The model is told what is left", _told, _TOKENS),
    BudgetCase("A model that heeds what it is told gets to answer", _answered, _TOKENS | {"heeds": True}),
]
