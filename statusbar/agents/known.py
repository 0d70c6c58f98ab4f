"""One table for each coding agent. docs/reference/coding-agents.md gives the versions that were run."""

from statusbar.agents.table import Agent

# How our hook's question in Claude Code's permission prompt begins. Where nobody can be asked, it is the call's result.
ASKING = "statusbar needs approval for this call: "

CLAUDE_CODE = Agent(
    name="claude-code",
    title="Claude Code",
    user_agent="claude-cli/",
    shell_tools={"Bash": "command", "PowerShell": "command", "Monitor": "command"},
    edit_tools=("Edit", "MultiEdit", "NotebookEdit"),
    write_tools=("Write",),
    folder_mark="Primary working directory: ",
    worktrees=".claude/worktrees/",
    list_tools=("TodoWrite",),
    task_tools=("TaskCreate", "TaskUpdate"),
    failure=r"\A(?:Exit code -?[1-9]|<tool_use_error>|PreToolUse:\S+ hook error: |Claude requested permissions to "
    r"|Permission (?:to use|for) .{1,500} has been denied|The user doesn't want to proceed"
    rf"|This command requires approval|{ASKING})",
    no_outcome=r"(?m)^Command (?:running in background with ID|was manually backgrounded|timed out after"
    r"|.{0,80}was moved to the background)|^\[Request interrupted by user",
    noise=r"\A(?:<tool_use_error>|PreToolUse:\S+ hook error: )|</tool_use_error>\Z|<usage>[\w\s:]{0,200}</usage>\Z",
    reminders=("<system-reminder>", "<task-notification>", "Stop hook feedback:"),
    conversation_headers=("x-claude-code-session-id",),
    subagent_header="x-claude-code-agent-id",
)

_CODEX_EXIT = r"\A(?:(?:Chunk ID|Wall time): .*\n){0,2}(?:Process exited with code|Exit code:) "
CODEX = Agent(
    name="codex",
    title="Codex",
    user_agent="codex",
    shell_tools={"exec_command": "cmd", "write_stdin": "chars"}
    | dict.fromkeys(("Bash", "shell", "shell_command", "local_shell", "container.exec"), "command"),
    edit_tools=("apply_patch",),
    write_tools=("apply_patch",),
    folder_mark="<environment_context>\n  <cwd>",
    list_tools=("update_plan",),
    patch_tools=("apply_patch",),
    script_tools=("exec",),
    failure=rf"{_CODEX_EXIT}-?[1-9]|\A(?:Script failed\n|apply_patch verification failed|unsupported call: )",
    success=rf"{_CODEX_EXIT}0\n",
    no_outcome=r"\A(?:(?:Chunk ID|Wall time): .*\n){0,2}Process running with session ID ",
    noise=r"(?m)^(?:Chunk ID: \w+|Wall time:? [\d.]+ seconds|Original token count: \d+)\n"
    r'|"(?:chunk_id|wall_time_seconds|original_token_count)":[\w."-]{1,40},',
    reminders=("<environment_context>", "<turn_aborted>", "<subagent_notification>"),
    conversation_headers=("session-id",),
    subagent_header="thread-id",
)

_UNTRUSTED = r"\A<untrusted_context>\n|\n</untrusted_context>\Z"
_PROCESS_IDS = r"(?:\nBackground PIDs: [\w(), ]{1,200})?\nProcess Group PGID: [\w()]+(?=(?:\n</untrusted_context>)?\Z)"
GEMINI = Agent(
    name="gemini",
    title="Gemini CLI",
    user_agent="GeminiCLI",
    shell_tools={"run_shell_command": "command"},
    edit_tools=("replace",),
    write_tools=("write_file",),
    folder_mark="**Workspace Directories:**\n  - ",
    worktrees=".gemini/worktrees/",
    list_tools=("write_todos",),
    failure=rf"\n(?:Exit Code: -?[1-9]\d*|Signal: \w+){_PROCESS_IDS}",
    success=_PROCESS_IDS,
    no_outcome=r"\A(?:<untrusted_context>\n)?Command (?:(?:moved to|is running in) background"
    r"|was (?:automatically )?cancelled)|(?m:^Signal: \w+$)",
    noise=rf"\A(?:<untrusted_context>\n)?Output: |{_UNTRUSTED}|{_PROCESS_IDS}",
    reminders=("<session_context>",),
)

OPENCODE = Agent(
    name="opencode",
    title="opencode",
    user_agent="opencode/",
    shell_tools={"bash": "command"},
    edit_tools=("edit", "multiedit", "apply_patch"),
    write_tools=("write", "apply_patch"),
    folder_mark="<env>\n  Working directory: ",
    list_tools=("todowrite",),
    patch_tools=("apply_patch",),
    # A command's result has no exit code, and another tool's error is bare text.
    noise=r'(?<=\A<task) id="\w+"',
    reminders=("<system-reminder>", "Continue if you have next steps"),
    conversation_headers=("x-parent-session-id", "x-session-id"),
    subagent_header="x-session-id",
)

QWEN_CODE = Agent(
    name="qwen-code",
    title="Qwen Code",
    user_agent="QwenCode/",
    shell_tools={"run_shell_command": "command"},
    edit_tools=("edit",),
    write_tools=("write_file",),
    folder_mark="I'm currently working in the directory: ",
    list_tools=("todo_write",),
    failure=rf"\n(?:Exit Code: -?[1-9]\d*\nSignal: \(none\)|Signal: [1-9S]\w*){_PROCESS_IDS}",
    success=rf"\nExit Code: 0\nSignal: (?:0|\(none\)){_PROCESS_IDS}",
    noise=rf"\A(?:Command: (?s:.*?)\n)?Directory: .*\nOutput: |\n(?:Error|Signal): \(none\)|{_PROCESS_IDS}",
    reminders=("<system-reminder>",),
)

AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX, GEMINI, OPENCODE, QWEN_CODE)}
