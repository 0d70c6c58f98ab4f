"""Requests shaped like the coding agents'. tests/coding_agents runs the real ones."""

import json
from secrets import token_hex

import httpx2
import pytest

from tests.support import chat
from tests.support.apis import bars_in
from tests.support.billed import spent_at
from tests.support.events import Script, message, quota, text, use
from tests.support.proxy import ACME, NAMED, ONE_DIAL, AnthropicAgent, Chat, ChatAgent

CLAUDE = {"User-Agent": "claude-cli/2.1.358 (external, cli)", "X-Claude-Code-Session-Id": "b32ce5f0"}
SUBAGENT = {**CLAUDE, "X-Claude-Code-Agent-Id": "a1"}
TOOLS = [{"name": "dial", "input_schema": {}}]


def test_a_forked_subagent_does_not_count_its_parents_calls_again(proxy):
    model = AnthropicAgent.provider([ACME], [ACME], "Done.", [ACME], [ACME])
    model.id = lambda prefix: f"{prefix}_{token_hex(12)}"
    http = proxy(model.handle)
    parent, fork = AnthropicAgent(http, headers=CLAUDE).run(), AnthropicAgent(http, headers=SUBAGENT)
    fork.messages = list(parent.messages)
    assert fork.say("Go on.").dialled == {"Acme": 1}
    assert "4/3" not in json.dumps(model.contexts[-1])


def test_another_programs_session_header_names_nothing(proxy):
    response = proxy(Chat().handle).post("/v1/chat/completions", json=chat.body([]), headers={"x-session-id": "1"})
    assert "x-statusbar-stored-as" not in response.headers


@pytest.mark.parametrize("headers", [CLAUDE, NAMED], ids=["coding agent", "named"])
def test_a_title_gets_no_bar_and_takes_no_step_but_its_tokens_count(proxy, headers):
    model = AnthropicAgent.provider([ACME])
    http = proxy(model.handle, ONE_DIAL + "[budget]\nsteps = 9\ntokens = 50_000")
    agent, title = AnthropicAgent(http, headers=headers), {"messages": [chat.user("Write a title.")]}
    agent.step()
    for _ in range(6):
        http.post("/v1/messages", json=title, headers={**headers, "x-api-key": agent.key})
    agent.step()
    assert [request["messages"] for request in model.requests[1:-1]] == [title["messages"]] * 6
    assert "8 of 9" in bars_in(model.requests[-1:])[-1] and spent_at(http).tokens == 8 * 12


@pytest.mark.parametrize(
    ("headers", "tool", "flag", "failed"),
    [
        (CLAUDE, "Bash", False, False),
        (CLAUDE, "Bash", True, True),
        (CLAUDE, "mcp__a", False, True),
        ({}, "Bash", False, True),
    ],
)
def test_claude_code_flags_every_failure_of_its_own_tools(proxy, headers, tool, flag, failed):
    model = Script(message(text("Done."), stop="end_turn"))
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "Error: connection refused", "is_error": flag}
    history = [chat.user(), {"role": "assistant", "content": [use("t1", tool)]}, {"role": "user", "content": [result]}]
    proxy(model).post("/v1/messages", json={"messages": history, "tools": TOOLS}, headers=headers)
    assert ("error" in bars_in(model.requests)[-1]) == failed


SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.mark.parametrize(
    ("prompt", "line", "runs"),
    [
        (f"To finish, run `{SUBMIT}`.", SUBMIT, True),
        (f"To finish, run `{SUBMIT}`.", f"{SUBMIT} && cat patch.txt", True),
        (f"To finish, run `{SUBMIT}`.", f"{SUBMIT} && git push", False),
        ("Go.", f"{SUBMIT} && cat patch.txt", False),
    ],
)
def test_mini_swe_agent_may_submit_past_a_limit_on_its_shell(proxy, prompt, line, runs):
    http = proxy(Chat([("bash", {"command": line})]).handle, quota("bash", 0))
    assert ("tool_calls" in http.post("/v1/chat/completions", json=chat.body([chat.user(prompt)])).text) == runs


def test_a_client_that_names_no_conversation_is_reported_once(proxy, caplog):
    ChatAgent(proxy(Chat([ACME]).handle), headers={"User-Agent": "QwenCode/0.24.4"}).run()
    assert caplog.text.count("Qwen Code does not name its conversations") == 1


@pytest.mark.parametrize(
    ("config", "status"),
    [
        (quota("(shell)", 2), 400),
        (quota("*", 2), 400),
        (quota("exec", 2), 200),
        (quota("(shell)", 2) + '\non_limit = "show"', 200),
        ('mode = "show"\n' + quota("(shell)", 2), 200),
        ("[budget]\nsteps = 9", 200),
    ],
)
def test_a_quota_that_cannot_see_into_a_script_is_an_error(proxy, config, status):
    body = {**chat.body([chat.user()]), "tools": [{"type": "function", "function": {"name": "exec"}}]}
    response = proxy(Chat().handle, config).post("/v1/chat/completions", json=body, headers={"user-agent": "codex"})
    assert response.status_code == status and ("hooks install codex" in response.text) == (status == 400)


@pytest.mark.parametrize(
    ("config", "headers", "status"),
    [
        (ONE_DIAL, {}, 400),
        ("[budget]\nsteps = 9", {}, 400),
        ('[[rules]]\nkind = "once"\ntool = "dial"\nscope = "conversation"', {}, 400),
        (ONE_DIAL, NAMED, 200),
        (ONE_DIAL + 'scope = "shared"', {}, 200),
        (ONE_DIAL + 'on_limit = "show"', {}, 200),
    ],
)
def test_gemini_cli_must_name_a_conversation_that_has_limits(proxy, config, headers, status):
    headers = {**headers, "user-agent": "GeminiCLI/0.72.0"}
    body = {**chat.body([chat.user()]), "tools": [{"type": "function", "function": {"name": "dial"}}]}
    response = proxy(Chat().handle, config).post("/v1/chat/completions", json=body, headers=headers)
    assert response.status_code == status and ("GEMINI_CLI_CUSTOM_HEADERS" in response.text) == (status == 400)


def test_the_words_cover_the_shell_and_the_patch_tool_that_openai_defines(proxy):
    calls = [
        {"type": "apply_patch_call", "operation": {"type": "update_file", "path": "./a.py", "diff": ""}},
        {"type": "shell_call", "action": {"commands": ["ls # first", "echo 'x' > a.py"]}},
        {"type": "shell_call", "action": {"commands": ["sed -i s/a/b/ b.py", "cat <<END", "git push"]}},
        {"type": "shell_call", "action": {"commands": ["git push"]}},
    ]
    reply = {"id": "resp_0", "output": [{**call, "call_id": f"call_{at}"} for at, call in enumerate(calls)]}
    config = """quotas = [
        { tool = "(edit)", per = "(file)", limit = 1 },
        { tool = "(shell)", command = "git push", limit = 1 },
    ]"""
    http = proxy(lambda request: httpx2.Response(200, json=reply), config)
    released = http.post("/v1/responses", json={"input": "Go."}, headers=NAMED).json()["output"]
    assert [call["call_id"] for call in released] == ["call_0", "call_2"]


def test_a_websocket_is_turned_away_without_asking_the_upstream(live_proxy):
    headers = {"connection": "Upgrade", "upgrade": "websocket"}
    assert live_proxy(None).get("/v1/responses", headers=headers).status_code == 426
