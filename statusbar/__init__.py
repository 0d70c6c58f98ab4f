"""True call counts, quotas, a TODO list and error hints at the tail of every LLM agent request."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from statusbar.bar import StatusBar
    from statusbar.conversation.approvals import ApprovalRequest
    from statusbar.conversation.conversation import Conversation, ModelCall
    from statusbar.conversation.gate import NoConversation
    from statusbar.conversation.obstacles import Decision
    from statusbar.events import Event
    from statusbar.reporting import LimitWarning
    from statusbar.rows import cwd_row, time_row
    from statusbar.rules.approval import Approval
    from statusbar.rules.base import Calls
    from statusbar.rules.condition import Condition
    from statusbar.rules.fact import Fact
    from statusbar.rules.once import Once
    from statusbar.rules.prerequisite import Prerequisite
    from statusbar.state import Count, Outcome, QuotaUse, State, TargetCount, Todo, TurnState
    from statusbar.stores import StoreError
    from statusbar.todo_tool import write_todos
    from statusbar.tracker.budget import Budget, BudgetExceeded
    from statusbar.tracker.errors import ErrorRule, ToolError, classify
    from statusbar.tracker.limits import Quota
    from statusbar.tracker.loops import LoopRule
    from statusbar.tracker.refusals import QuotaExceeded, Refusal

__all__ = [
    "Approval",
    "ApprovalRequest",
    "Budget",
    "BudgetExceeded",
    "Calls",
    "Condition",
    "Conversation",
    "Count",
    "Decision",
    "ErrorRule",
    "Event",
    "Fact",
    "LimitWarning",
    "LoopRule",
    "ModelCall",
    "NoConversation",
    "Once",
    "Outcome",
    "Prerequisite",
    "Quota",
    "QuotaExceeded",
    "QuotaUse",
    "Refusal",
    "State",
    "StatusBar",
    "StoreError",
    "TargetCount",
    "Todo",
    "ToolError",
    "TurnState",
    "classify",
    "cwd_row",
    "time_row",
    "write_todos",
]

# Each name is imported when it is first used, since a hook starts a new process for every event.
_MODULES = {
    "conversation.approvals": "ApprovalRequest",
    "conversation.obstacles": "Decision",
    "bar": "StatusBar",
    "conversation.conversation": "Conversation ModelCall",
    "conversation.gate": "NoConversation",
    "events": "Event",
    "reporting": "LimitWarning",
    "rows": "cwd_row time_row",
    "rules.approval": "Approval",
    "rules.base": "Calls",
    "rules.condition": "Condition",
    "rules.fact": "Fact",
    "rules.once": "Once",
    "rules.prerequisite": "Prerequisite",
    "state": "Count Outcome QuotaUse State TargetCount Todo TurnState",
    "stores": "StoreError",
    "todo_tool": "write_todos",
    "tracker.budget": "Budget BudgetExceeded",
    "tracker.errors": "ErrorRule ToolError classify",
    "tracker.limits": "Quota",
    "tracker.loops": "LoopRule",
    "tracker.refusals": "QuotaExceeded Refusal",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = found = getattr(import_module(f"statusbar.{module}"), name)
                return found
        raise AttributeError(f"module 'statusbar' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
