"""The rules through the real SDKs and their own tool runners. The models are scripted."""

import json
from contextlib import suppress

import pytest
from anthropic import beta_tool
from pydantic import BaseModel

from statusbar import Approval, Condition, Once, Prerequisite, Quota, StatusBar
from tests.support.providers import AnthropicProvider, GeminiProvider, ResponsesProvider

REFUND = [("refund", {"order": 7})]
VERIFIED = Prerequisite("refund", after="verify", check={"verified": True})


def by_gemini(chat, turns, tools):
    model = GeminiProvider(*turns)
    chat.wrap(model.client()).models.generate_content(model="m", contents="Go.", config={"tools": tools})
    return "gemini", [{"contents": context} for context in model.contexts]


def by_anthropic(chat, turns, tools):
    model, messages = AnthropicProvider(*turns), [{"role": "user", "content": "Go."}]
    runner = chat.wrap(model.client()).beta.messages.tool_runner
    runner(model="m", max_tokens=9, tools=list(map(beta_tool, tools)), messages=messages).until_done()
    return "anthropic", [{"messages": context} for context in model.contexts]


def by_responses(chat, turns, tools):
    runner = pytest.importorskip("openai.lib.responses_tool_runner")
    model = ResponsesProvider(*turns)
    functions = [
        runner.RegisteredFunction(
            {"type": "function", "name": tool.__name__, "parameters": {"type": "object"}, "strict": False},
            lambda arguments, tool=tool: str(tool(**arguments)),
        )
        for tool in tools
    ]
    client = chat.wrap(model.client())
    runner.ResponsesToolRunner(functions=functions).run(client, {"model": "m", "input": "Go."}, max_steps=9)
    return "openai_responses", [{"input": context} for context in model.contexts]


def restarted(rule, api, request):
    """A conversation that knows only what the history shows."""
    chat = StatusBar(rules=[rule]).conversation()
    chat.project(request, api)
    return chat


class Verdict(BaseModel):
    verified: bool


def as_text(verified):
    return json.dumps({"verified": verified})


def as_blocks(verified):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    return [{"type": "text", "text": as_text(verified)}, image]


@pytest.mark.parametrize("ok", [False, True])
@pytest.mark.parametrize(
    ("run", "form"),
    [
        *[(by_gemini, form) for form in (dict, as_text, Verdict)],
        *[(by_anthropic, form) for form in (as_text, as_blocks)],
        *[(by_responses, form) for form in (dict, as_text)],
    ],
)
def test_a_check_reads_the_same_from_a_guard_and_from_the_history(run, form, ok):
    chat, paid = StatusBar(rules=[VERIFIED]).conversation(), []

    def verify(customer: str):
        return form(verified=ok)

    def refund(order: int):
        paid.append(order)
        return "paid"

    api, requests = run(chat, [[("verify", {"customer": "Ann"})], REFUND], [chat.guard(verify), chat.guard(refund)])
    assert len(paid) == ok
    assert restarted(VERIFIED, api, requests[1]).admit(*REFUND[0]).allowed == ok


@pytest.mark.parametrize("ok", [False, True])
@pytest.mark.parametrize(
    "form", [as_text, lambda ok: str({"verified": ok}), lambda ok: [{"type": "text", "text": as_text(ok)}]]
)
def test_a_check_reads_a_chat_completions_history(form, ok):
    call = {"id": "1", "type": "function", "function": {"name": "verify", "arguments": "{}"}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": form(ok)}]
    assert restarted(VERIFIED, "openai_chat", {"messages": messages}).admit(*REFUND[0]).allowed == ok


class Lost(Exception):
    pass


@pytest.mark.parametrize("error", [KeyError("receipt"), Lost("no receipt"), TimeoutError()])
@pytest.mark.parametrize("run", [by_gemini, by_anthropic])
def test_an_exception_that_a_runner_turns_into_a_flag_frees_nothing(run, error):
    once, paid = Once("refund", per="order"), []
    chat = StatusBar(rules=[once]).conversation()

    def refund(order: int):
        paid.append(order)
        raise error

    api, requests = run(chat, [REFUND, REFUND], [chat.guard(refund)])
    assert paid == [7] and "unknown" in str(requests[-1])
    assert "unknown" in restarted(once, api, requests[1]).admit(*REFUND[0]).refusal


@pytest.mark.parametrize("run", [by_gemini, by_anthropic, by_responses])
def test_a_reported_failure_frees_the_target_and_an_approval_lets_one_call_run(run):
    once, results = Once("refund", per="order"), ['{"error": "The card was declined."}', "paid"]
    chat = StatusBar(rules=[once, Approval("refund")]).conversation()

    @chat.guard
    def refund(order: int):
        return results.pop(0)

    run(chat, [REFUND], [refund])
    assert len(results) == 2
    chat.approve(chat.approvals()[0].id)
    api, requests = run(chat, [REFUND, REFUND], [refund])
    assert results == ["paid"] and restarted(once, api, requests[1]).admit(*REFUND[0]).allowed
    chat.approve(chat.approvals()[0].id)
    assert "already done" in str(run(chat, [REFUND, REFUND], [refund])[1][-1]) and not results


def ask(chat, api, fields):
    """How many requests reached the provider."""
    model = {"anthropic": AnthropicProvider, "gemini": GeminiProvider}.get(api, ResponsesProvider)()
    client, messages = chat.wrap(model.client()), [{"role": "user", "content": "Go."}]
    if api == "gemini":
        client.models.generate_content(model="m", contents="Go.", config=fields)
    elif api == "anthropic":
        client.beta.messages.create(model="m", max_tokens=9, messages=messages, **fields)
    elif api == "responses":
        client.responses.create(model="m", input="Go.", **fields)
    else:
        client.chat.completions.create(model="m", messages=messages, **fields)
    return len(model.requests)


SERVER = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.test"}
OWN = {"type": "function", "name": "refund", "parameters": {}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def connector(**toolset):
    tools = [{"type": "mcp_toolset", "mcp_server_name": "shop", **toolset}]
    return {"mcp_servers": [{"type": "url", "name": "shop", "url": "https://shop.test"}], "tools": tools}


HOSTED = [
    ("responses", {"tools": [{"type": "web_search_preview"}]}, "web_search"),
    ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell"),
    ("responses", {"tools": [{**SERVER, "allowed_tools": ["refund"]}]}, "ref*"),
    ("responses", {"tools": [SERVER]}, "refund"),
    ("chat", {"web_search_options": {}}, "web_search"),
    ("chat", {"tools": [SEARCH]}, "web_search"),
    ("anthropic", {"tools": [SEARCH]}, "web_search"),
    ("anthropic", connector(), "refund"),
    ("anthropic", connector(default_config={"enabled": False}, configs={"refund": {"enabled": True}}), "refund"),
    ("gemini", {"tools": [{"google_search": {}}]}, "google_search"),
    ("gemini", {"tools": [{"code_execution": {}}]}, "code_execution"),
]


@pytest.mark.parametrize(("api", "fields", "tool"), HOSTED)
def test_a_rule_on_a_tool_that_the_provider_runs_stops_the_request(api, fields, tool):
    for settings in {"rules": [Once(tool)]}, {"quotas": [Quota(tool, 1, on_limit="ask")]}:
        with pytest.raises(ValueError, match=r"not sent.*chat\.wrap\(mcp_client\)"):
            ask(StatusBar(**settings), api, fields)
    for bar in (
        StatusBar(rules=[Once(tool)], mode="show"),
        StatusBar(rules=[Condition("*", lambda call: True)]),
        StatusBar([Quota(tool, 1)], rules=[Prerequisite("send", after=tool)], guarded=["send"]),
    ):
        assert ask(bar, api, fields) == 1


@pytest.mark.parametrize(
    ("api", "fields", "tool"),
    [
        ("responses", {"tools": [SERVER, OWN]}, "refund"),
        ("responses", {"tools": [{**SERVER, "allowed_tools": ["look_up"]}]}, "refund"),
        ("responses", {"tools": [{"type": "shell"}]}, "shell"),
        ("anthropic", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash"),
        ("anthropic", {"tools": [{"name": "web_search", "input_schema": {}}]}, "web_search"),
        ("anthropic", connector(default_config={"enabled": False}, configs={"look_up": {"enabled": True}}), "refund"),
    ],
)
def test_a_rule_on_a_tool_that_the_provider_cannot_run_lets_the_request_go(api, fields, tool):
    assert ask(StatusBar(rules=[Approval(tool)]).conversation(), api, fields) == 1


def test_a_stopped_request_reaches_no_one_and_takes_no_step():
    chat, model = StatusBar(rules=[Once("web_search")]).conversation(), ResponsesProvider()
    with suppress(ValueError):
        chat.wrap(model.client()).responses.create(model="m", input="Go.", tools=[{"type": "web_search"}])
    assert (model.requests, chat.state().steps) == ([], 0)
