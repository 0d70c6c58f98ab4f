"""Tell a failed tool result from a successful one, name the kind of failure and offer a hint."""

from statusbar.tracker.errors.classifier import classify
from statusbar.tracker.errors.model import ToolError
from statusbar.tracker.errors.rules import ErrorRule

__all__ = ["ErrorRule", "ToolError", "classify"]
