"""Tell a failed tool result from a successful one, name the cause and offer a hint.

`classifier.judge` asks three questions, and each has a table to extend:

1. Did it fail? `verdict` unwraps the result and trusts flags, exit codes and fields. Only text with none of these is
   compared with the patterns in `signs`.
2. Why? `diagnosis` finds the telling line and looks its codes and words up in `causes`.
3. What may help? `hints` takes the cause's wording, and names an offered tool that fits one of its `REMEDIES`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["ErrorRule", "ToolError", "classify"]

if TYPE_CHECKING:
    from statusbar.tracker.errors.rules import ErrorRule
    from statusbar.tracker.errors.tool_error import ToolError, classify
else:  # a hook starts a process for each result, and needs none of these

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".rules" if name == "ErrorRule" else ".tool_error", __name__), name)
