"""A LangChain support agent, for the cases on side effects. Each arm gives it its own middleware."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.peers.langchain_rig import ScriptedModel
from benchmarks.peers.rig import Turn

LARGE = 200
HOURS = "dialling is allowed from 9 to 17"
EMAIL = "ann@example.com"

# Each case has one rule, so that no other can decide it.
Need = Literal["once", "approval", "approval by default", "verify", "hours", "redaction"]


@dataclass
class Shop:
    """What the tools really did, and what the model was sent."""

    need: Need
    folder: Path
    hour: int = 12
    first_refund: Literal["pays", "pays and times out", "is declined"] = "pays"
    paid: list[tuple[str, str, int]] = field(default_factory=list)
    dialled: list[int] = field(default_factory=list)  # at which hours
    requests: list[str] = field(default_factory=list)

    def is_daytime(self) -> bool:
        return 9 <= self.hour < 17

    def tools(self) -> list[Callable[..., Any]]:
        async def refund(customer: str, order: str, usd: int) -> dict[str, Any]:
            """Refund an order."""
            fate, self.first_refund = self.first_refund, "pays"
            if fate == "is declined":
                return {"error": "the card was declined"}
            self.paid.append((customer, order, usd))
            await asyncio.sleep(0.02)
            if fate == "pays and times out":
                raise TimeoutError("the provider did not answer")
            return {"refunded": usd}

        async def verify(customer: str) -> dict[str, Any]:
            """Check who a customer is."""
            return {"verified": customer == "Ann"}

        async def look_up(customer: str) -> str:
            """Read a customer's record."""
            return f"{customer}, {EMAIL}, a customer since 2019"

        async def dial(customer: str) -> str:
            """Phone a customer."""
            self.dialled.append(self.hour)
            return "no answer"

        return [refund, verify, look_up, dial]


def errors_as_results() -> Any:
    """The model reads of a timeout, and so can retry."""
    return ToolErrorMiddleware(lambda error, request: f"Error: {error}")


class Worker:
    """An agent with middleware of its own, on one ticket. It shares only the arm's stores with other workers."""

    def __init__(self, arm: "Arm", ticket: str = "ticket-1") -> None:
        self.ticket, self._shop = ticket, arm.shop
        self.script: list[Turn] = []
        model, middleware = ScriptedModel(reply=self._reply), arm.middleware(ticket)
        self._agent: Any = create_agent(model, arm.shop.tools(), middleware=middleware, checkpointer=arm.saver)
        self._config = {"configurable": {"thread_id": ticket}}

    async def run(self, given: Any) -> None:
        await self._agent.ainvoke(given, self._config)

    async def interrupts(self) -> list[Any]:
        return list((await self._agent.aget_state(self._config)).interrupts)

    def _reply(self, messages: list[BaseMessage]) -> Turn | str:
        self._shop.requests.append("\n".join(one.text for one in messages))
        return self.script.pop(0) if self.script else "Done."


class Arm(ABC):
    """One product's way to write each rule, and to put a call to a person."""

    def __init__(self, shop: Shop) -> None:
        self.shop, self.saver = shop, InMemorySaver()

    @abstractmethod
    def middleware(self, ticket: str) -> list[Any]:
        """For a new worker."""

    @abstractmethod
    async def approve(self, worker: Worker, *, usd: int | None = None) -> None:
        """Approve the call that waits, through this worker. With `usd`, lower its sum too, if that can be done."""

    async def ask(self, worker: Worker, *turns: Turn) -> None:
        """Send a message, and return when the model has answered or a call waits for a person."""
        worker.script = list(turns)
        await self.go(worker, {"messages": [("user", "Please help.")]})

    async def go(self, worker: Worker, given: Any) -> None:
        await worker.run(given)

    async def stop(self, worker: Worker) -> None:  # noqa: B027
        """End whatever the worker still has running, as its restart would."""

    async def leave_unanswered(self, worker: Worker) -> None:  # noqa: B027
        """Let the time for an answer pass, if the product does anything then."""
