"""Logs of runs that had the hooks. The wordings are those of the real agents."""

import pytest

from tests.support.replay import lines

REFUSAL = (
    "Not run: the limit of 2 calls to Bash running git push in this conversation was reached (statusbar refusal v1)"
)
BAR = "<agent_status>\nerror not_found: the path may be wrong\n</agent_status>"
CONTEXT = f"<hook_context>{BAR.replace('<', '&lt;').replace('>', '&gt;')}</hook_context>"
MISSING = "cat: a.txt: No such file or directory"


def claude(text, failed=True):
    call = {"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "git push"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": text, "is_error": failed}
    turns = {"assistant": call, "user": result}
    return [{"type": role, "uuid": role, "message": {"role": role, "content": [turns[role]]}} for role in turns]


def codex(text):
    call = {"type": "function_call", "call_id": "a", "name": "exec_command", "arguments": '{"cmd": "git push"}'}
    result = {"type": "function_call_output", "call_id": "a", "output": text}
    return [{"type": "response_item", "payload": one} for one in (call, result)]


def gemini(text, key="error", status=None):
    call = {"id": "a", "name": "run_shell_command", "args": {"command": "git push"}}
    call |= {"status": status or ("error" if key == "error" else "success")}
    call["result"] = [{"functionResponse": {"response": {key: text}}}]
    asked = {"id": "u", "type": "user", "content": [{"text": "Push it"}, {"text": CONTEXT}]}
    return [{"sessionId": "s", "projectHash": "p"}, asked, {"id": "m", "type": "gemini", "toolCalls": [call]}]


@pytest.mark.parametrize(
    "records",
    [
        claude(f"PreToolUse:Bash hook error: {REFUSAL}."),
        claude("PreToolUse:Bash hook error: Not run: this call is under a limit, which cannot be checked."),
        codex(f"Command blocked by PreToolUse hook: {REFUSAL}"),
        codex(
            f"Script failed\nWall time 1 seconds\nOutput:\nScript error:\nCommand blocked by PreToolUse hook: {REFUSAL}"
        ),
        gemini(f"Tool execution blocked: {REFUSAL}."),
        [record | {"permissionDecision": {"decision": "reject"}} for record in claude("The user doesn't want to")],
        codex("exec command rejected by user"),
        gemini("[Operation Cancelled] Reason: User denied execution.", status="cancelled"),
    ],
)
def test_a_denied_or_declined_call_did_not_run_and_is_no_error(replay, records):
    run = replay.run(lines(records))
    assert (sum(run["calls"].values()), run["refused"], run["errors"]) == (0, 1, [])


@pytest.mark.parametrize(
    "records",
    [
        claude(f"PreToolUse:Bash hook error: {REFUSAL}.", failed=False),
        claude(f"Exit code 1\nPreToolUse:Bash hook error: {REFUSAL}."),
        codex(f"Process exited with code 1\nOutput:\nCommand blocked by PreToolUse hook: {REFUSAL}"),
        gemini(f"Tool execution blocked: {REFUSAL}.", "output"),
    ],
)
def test_a_command_that_prints_a_denial_did_run(replay, records):
    run = replay.run(lines(records))
    assert (sum(run["calls"].values()), run["refused"]) == (1, 0)


@pytest.mark.parametrize(
    "records",
    [
        gemini(f"Output: {MISSING}\nExit Code: 1\nProcess Group PGID: 7\n\n{CONTEXT}", "output"),
        gemini(f"{MISSING}\n\n{BAR}"),
    ],
)
def test_our_own_bar_is_neither_the_error_nor_the_task(replay, records):
    run = replay.run(lines(records))
    assert ([error["message"] for error in run["errors"]], run["task"]) == ([MISSING], "Push it")
    assert "agent_status" not in run["timeline"][-1]["calls"][0]["result"]
