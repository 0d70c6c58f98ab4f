"""Our rules and LangChain's own middleware, for the cases on side effects."""

import json
from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, ToolCallLimitMiddleware
from langgraph.types import Command

from benchmarks.peers.effect_rig import HOURS, LARGE, Arm, Worker, errors_as_results
from statusbar import Approval, Condition, Once, Prerequisite, StatusBar
from statusbar.integrations.langchain import StatusBarMiddleware


class _Interrupting(Arm):
    """A call that waits is an interrupt of the graph, which says what decisions it takes."""

    async def approve(self, worker: Worker, *, usd: int | None = None) -> None:
        (interrupt,) = await worker.interrupts()
        (action,), (review,) = interrupt.value["action_requests"], interrupt.value["review_configs"]
        decision: dict[str, Any] = {"type": "approve"}
        if usd is not None and "edit" in review["allowed_decisions"]:
            decision = {"type": "edit", "edited_action": {"name": "refund", "args": action["args"] | {"usd": usd}}}
        await worker.run(Command(resume={"decisions": [decision]}))


class Ours(_Interrupting):
    def _bar(self) -> StatusBar:
        large = Approval("refund", when=lambda arguments: arguments["usd"] > LARGE)
        rules: dict[str, list[Any]] = {
            "once": [Once("refund", per="order", scope="shared")],
            "approval": [large],
            "approval by default": [large],
            "verify": [Prerequisite("refund", after="verify", per="customer", check={"verified": True})],
            "hours": [Condition("dial", lambda call: self.shop.is_daytime() or HOURS)],
            "redaction": [],
        }
        return StatusBar(store=f"sqlite:///{self.shop.folder / 'state.db'}", rules=rules[self.shop.need])

    def middleware(self, ticket: str) -> list[Any]:
        return [errors_as_results(), StatusBarMiddleware(self._bar())]


class LangChain(_Interrupting):
    """It has no rule for a prerequisite. Its nearest to "once" is a limit of one refund in a thread."""

    def middleware(self, ticket: str) -> list[Any]:
        large = _held("refund", lambda request: request.tool_call["args"]["usd"] > LARGE)
        rules: dict[str, list[Any]] = {
            "once": [ToolCallLimitMiddleware(tool_name="refund", thread_limit=1)],
            "approval": [large],
            "approval by default": [large],
            "verify": [],
            "hours": [_held("dial", lambda request: not self.shop.is_daytime())],
            "redaction": [PIIMiddleware("email", apply_to_tool_results=True)],
        }
        return [errors_as_results(), *rules[self.shop.need]]


class LangChainWithCode(LangChain):
    """The approval middleware's predicate reads the thread, and holds a doubtful refund for a person."""

    def middleware(self, ticket: str) -> list[Any]:
        def may_be_paid(request: Any) -> bool:
            return any("declined" not in result for result in _results(request, "refund", "order"))

        def is_unverified(request: Any) -> bool:
            return [json.loads(result) for result in _results(request, "verify", "customer")[-1:]] != [
                {"verified": True}
            ]

        if when := {"once": may_be_paid, "verify": is_unverified}.get(self.shop.need):
            return [errors_as_results(), _held("refund", when)]
        return super().middleware(ticket)


def _held(tool: str, when: Callable[[Any], bool]) -> Any:
    return HumanInTheLoopMiddleware({tool: {"allowed_decisions": ["approve", "edit", "reject"], "when": when}})


def _results(request: Any, tool: str, argument: str) -> list[str]:
    """Of the thread's earlier calls to a tool that share an argument with this call."""
    messages, value = request.state["messages"], request.tool_call["args"][argument]
    calls = [call for message in messages for call in getattr(message, "tool_calls", ())]
    ids = {call["id"] for call in calls if call["name"] == tool and call["args"][argument] == value}
    return [message.text for message in messages if getattr(message, "tool_call_id", None) in ids]
