"""Tell a failed tool result from a successful one, name the cause and offer a hint.

`classifier.classify` asks three questions, and each has a table to extend:

1. Did it fail? `verdict` unwraps the result and trusts flags, exit codes and fields. Only text with none of these is
   compared with the patterns in `signs`.
2. Why? `diagnosis` finds the telling line and looks its codes and words up in `causes`.
3. What may help? `hints` takes the cause's wording, and names an offered tool that fits one of its `REMEDIES`.
"""

from statusbar.tracker.errors.classifier import ToolError, classify
from statusbar.tracker.errors.rules import ErrorRule

__all__ = ["ErrorRule", "ToolError", "classify"]
