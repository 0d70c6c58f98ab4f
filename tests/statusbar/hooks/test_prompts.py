"""The agents' own permission prompts: asking through them, and what a declined call costs."""

import json

import pytest

from tests.statusbar.hooks.test_allow import ASK, RULE, allow, runs
from tests.support.hooks import PUSHES, Session, denial_in

DECLINED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


@pytest.fixture
def transcript(project):
    (project / "statusbar.toml").write_text(PUSHES)
    return project / "transcript.jsonl"


def push(session):
    call = session.call("git push")
    return call, session.send("before", **call).get("hookSpecificOutput", {})


def used(session):
    return session.state().quotas[0].used


def report(agent, call):
    """The line in each agent's transcript for a call that the person has declined."""
    if agent == "claude-code":
        result = {"type": "tool_result", "content": DECLINED, "is_error": True, "tool_use_id": call["tool_use_id"]}
        return {"message": {"content": [result]}, "toolDenialKind": "user-rejected", "toolDenialBeforeRun": True}
    if agent == "codex":
        item = {"type": "CommandExecution", "id": call["tool_use_id"], "status": "declined"}
        return {"type": "event_msg", "payload": {"type": "item_completed", "item": item}}
    result = [{"functionResponse": {"response": {"error": "[Operation Cancelled] Reason: User denied execution."}}}]
    named = {"id": "one", "name": call["tool_name"], "args": call["tool_input"]}
    return {"toolCalls": [{**named, "status": "cancelled", "result": result}]}


@pytest.mark.parametrize(("config", "free"), [(ASK, 2), (RULE.format("approval"), 0)])
def test_claude_code_asks_each_time_whatever_was_answered_before(config, free, project):
    (project / "statusbar.toml").write_text(config)
    session = Session("claude-code", permission_mode="default")
    assert all(runs(session, *["git push"] * free))
    for response in (DECLINED, "pushed", DECLINED):
        call, answer = push(session)
        assert answer["permissionDecision"] == "ask"
        if response == "pushed":
            session.send("success", **call)
            allow(status=1)
        session.send("batch", tool_calls=[{**call, "tool_response": response}])
    assert session.state().calls == {"Bash": free + 1} and session.state().refused == 0


def test_where_nobody_can_be_asked_the_call_is_free_and_can_be_allowed(project):
    (project / "statusbar.toml").write_text(ASK.replace("2", "0"))
    session = Session("claude-code", permission_mode="default")
    call, answer = push(session)
    session.send("batch", tool_calls=[{**call, "tool_response": answer["permissionDecisionReason"]}])
    assert used(session) == 0 and "statusbar allow" in answer["permissionDecisionReason"]
    allow()
    assert push(session)[1] == {} and push(session)[1]["permissionDecision"] == "ask"


@pytest.mark.parametrize(
    ("agent", "mode"),
    [("claude-code", "bypassPermissions"), ("claude-code", "new"), ("codex", "default"), ("gemini", "default")],
)
def test_an_ask_is_a_denial_where_the_prompt_is_not_known_to_hold(agent, mode, project):
    (project / "statusbar.toml").write_text(ASK)
    assert runs(Session(agent, permission_mode=mode), *["git push"] * 3) == [True, True, False]


def test_nobody_is_asked_about_a_call_that_a_limit_refuses(project):
    (project / "statusbar.toml").write_text(RULE.format("approval") + PUSHES.replace("2", "0"))
    assert "limit of 0" in denial_in(Session("claude-code", permission_mode="default").before("git push"))


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_a_declined_call_is_given_back_once_and_a_missing_result_is_not(agent, transcript):
    session = Session(agent, transcript_path=str(transcript))
    transcript.write_text('{"cut\n' + json.dumps(report(agent, push(session)[0])) + "\n")
    session.send("prompt", prompt="not that")
    assert used(session) == 0
    for _ in range(2):
        push(session)
        session.send("prompt", prompt="go on")
    assert used(session) == 2 and runs(session, "git push") == [False]


def test_a_declined_call_frees_its_once(transcript, project):
    (project / "statusbar.toml").write_text(RULE.format("once"))
    session = Session("claude-code", transcript_path=str(transcript))
    transcript.write_text(json.dumps(report("claude-code", push(session)[0])))
    assert runs(session, "git push", "git push") == [True, False]


def test_words_are_no_report_if_the_call_may_have_run(transcript):
    session = Session("claude-code")
    session.run("git push", DECLINED)
    stopped = f"{DECLINED} Correction to the text above: this call was stopped while running."
    session.send("batch", tool_calls=[{**push(session)[0], "tool_response": stopped}])
    assert used(session) == 2
