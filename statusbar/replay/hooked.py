"""What hooks leave in a coding agent's log: their denials, and bars that the agent has joined to a result."""

import re

from statusbar.agents import ASKING, Agent

# How each agent words the result of a call that a hook kept from running. A command's own output follows a heading
# or is not flagged as a failure, so it cannot pass for this.
_DENIED = {
    "claude-code": rf"PreToolUse:\S+ hook error: |Not run: |{ASKING}",
    "codex": r"(?:Script failed\n(?s:.*)Script error:\n)?(?:Command|Tool call) blocked by PreToolUse hook: ",
    "gemini": r"Tool execution blocked: |(?:Agent execution stopped by hook: )?Not run: ",
}
_CONTEXT = re.compile(r"\n{0,2}<hook_context>[^<]*</hook_context>")  # Gemini CLI escapes the brackets inside it
_BAR_AFTER_AN_ERROR = re.compile(r"\n\n<agent_status>\n[^<]*\n</agent_status>\Z")


def was_denied(agent: Agent, result: str, failed: bool | None) -> bool:
    """Codex flags no result."""
    is_flagged = failed or agent.name == "codex"
    return bool(is_flagged and agent.name in _DENIED and re.match(_DENIED[agent.name], result))


def without_bars(agent: Agent | None, text: str) -> str:
    """The tool's or the user's own words, which are all that the hooks saw."""
    if not (agent and agent.name == "gemini"):
        return text
    return _BAR_AFTER_AN_ERROR.sub("", _CONTEXT.sub("", text)).removeprefix("Tool result blocked: ")
