"""How each agent names its hook events, and where it keeps their settings."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from statusbar.agents import AGENTS, Agent

Moment = Literal["start", "prompt", "before", "after", "success", "failure", "batch", "stop"]
# Marks a hook for the model's stop that was installed without --finish-todos, and so acts only for a rule on finishing.
RULES_ONLY = "--rules-only"


class Dialect(NamedTuple):
    agent: Agent
    events: Mapping[str, Moment]
    shell: str  # the shell tool's name in an event
    folder: str  # of its settings, in a project or the user's home
    file: str
    home_variable: str  # the environment variable that moves the user's settings
    first_use: str  # what the user must do before the hooks run
    allows_comments: bool = False  # in its settings
    can_halt: bool = True  # whether a hook may end the turn
    full_bars: bool = False  # whether each bar repeats every row, and not only those that have changed
    # The permission modes in which a hook's "ask" is known to keep a call from running unasked. Codex runs such a call.
    # Gemini CLI waits for ever where there is no terminal, and its events do not say whether there is one.
    asking_modes: tuple[str, ...] = ()
    has_exit_codes: bool = True  # whether the result of a command says that it failed
    # The bar does not wait for these tools to end. They may send no result, or they enclose a subagent's calls.
    unawaited: tuple[str, ...] = ()

    @property
    def has_batches(self) -> bool:
        return "batch" in self.events.values()

    def event_for(self, moment: Moment) -> str:
        return next(name for name, each in self.events.items() if each == moment)


CLAUDE_CODE = Dialect(
    AGENTS["claude-code"],
    {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "success",
        "PostToolUseFailure": "failure",
        "PostToolBatch": "batch",  # has every result as the model reads it, but does not say which failed
        "Stop": "stop",
    },
    shell="Bash",
    folder=".claude",
    file="settings.json",
    home_variable="CLAUDE_CONFIG_DIR",
    first_use="Start Claude Code again if it is running. Its /hooks command lists the hooks.",
    asking_modes=("default", "acceptEdits", "plan", "auto"),
)

CODEX = Dialect(
    AGENTS["codex"],
    {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "Stop": "stop",
    },
    shell="Bash",
    folder=".codex",
    file="hooks.json",
    home_variable="CODEX_HOME",
    first_use="No limit holds until you review and trust the hooks: start Codex and use its /hooks command.",
    can_halt=False,  # it takes `"continue": false` before a call for a broken hook, and runs the call
    has_exit_codes=False,
    unawaited=("apply_patch",),
)

GEMINI = Dialect(
    AGENTS["gemini"],
    {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "stop",
    },
    shell="run_shell_command",
    folder=".gemini",
    file="settings.json",
    home_variable="GEMINI_CLI_HOME",
    first_use="Start Gemini CLI again if it is running. A project's hooks run only in a folder that you have trusted.",
    allows_comments=True,
    full_bars=True,  # its events show neither a compaction nor a subagent, so any earlier bar may be out of sight
    unawaited=("invoke_agent",),
)

DIALECTS = {dialect.agent.name: dialect for dialect in (CLAUDE_CODE, CODEX, GEMINI)}
