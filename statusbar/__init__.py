"""True call counts, quotas, a TODO list and error hints at the tail of every LLM agent request."""

from statusbar.bar import StatusBar
from statusbar.events import Event
from statusbar.rows import cwd_row, time_row
from statusbar.stores import StoreError
from statusbar.tracker.errors import ErrorRule, ToolError, classify
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.quotas import Quota
from statusbar.tracker.refusals import QuotaExceeded, Refusal
from statusbar.tracker.state import State
from statusbar.tracker.todos import write_todos

__all__ = [
    "ErrorRule",
    "Event",
    "LoopRule",
    "Quota",
    "QuotaExceeded",
    "Refusal",
    "State",
    "StatusBar",
    "StoreError",
    "ToolError",
    "classify",
    "cwd_row",
    "time_row",
    "write_todos",
]
