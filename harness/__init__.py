"""A small, complete agent built on statusbar's public names."""

from harness.agent import Agent
from harness.files import file_tools
from harness.mcp_client import mcp_tools
from harness.outcome import Outcome, Result
from harness.scripted import ScriptedModel
from harness.shell import shell_tool
from harness.tools import Tool

__all__ = ["Agent", "Outcome", "Result", "ScriptedModel", "Tool", "file_tools", "mcp_tools", "shell_tool"]
