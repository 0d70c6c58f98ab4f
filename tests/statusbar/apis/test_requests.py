"""What a request offers, and what a reply says of its model and its tokens."""

import pytest

from statusbar.apis import APIS, api_named

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS
DIAL = {"type": "function", "name": "dial"}
ADDED = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "mail"}}}


@pytest.mark.parametrize("name", APIS)
def test_a_tool_in_our_own_schema_is_offered_and_a_bare_request_offers_none(name):
    api = api_named(name)
    assert api.offered_tools({"tools": [api.tool_schema("dial", "", {})]}) == ["dial"]
    assert api.offered_tools({}) == []
    assert api.offered_tools({"tools": [print]}) is None


@pytest.mark.parametrize(
    ("name", "asked", "offered"),
    [
        (CHAT, {"tools": [{"custom": {"name": "sql"}}], "functions": [{"name": "dial"}]}, ["sql", "dial"]),
        (RESPONSES, {"tools": [{"type": "namespace", "name": "phone", "tools": [DIAL]}]}, ["dial"]),
        (RESPONSES, {"tools": [{"type": "web_search_preview"}, {"type": "shell"}]}, ["web_search", "shell"]),
        (RESPONSES, {"tools": [{"type": "video_read"}]}, ["video_read", "video_metadata"]),
        (RESPONSES, {"tools": [{"type": "mcp", "allowed_tools": {"tool_names": ["ask"]}}]}, ["ask"]),
        (RESPONSES, {"input": [{"type": "additional_tools", "role": "developer", "tools": [DIAL]}]}, ["dial"]),
        (RESPONSES, {"tools": [DIAL, {"type": "mcp", "server_label": "wiki"}]}, None),
        (RESPONSES, {"tools": [DIAL, {"type": "tool_search", "execution": "client"}]}, None),
        (RESPONSES, {"prompt": {"id": "stored"}}, None),
        (RESPONSES, {"previous_response_id": "r"}, None),
        (ANTHROPIC, {"tools": [DIAL], "messages": [{"role": "system", "content": [ADDED]}]}, ["dial", "mail"]),
        (ANTHROPIC, {"tools": [DIAL, {"type": "browser_toolset_20260801"}]}, None),
        (ANTHROPIC, {"thread": {"type": "continue", "previous_message_id": "m"}}, None),
        (GEMINI, {"tools": [{"function_declarations": [DIAL]}, {"codeExecution": {}}]}, ["dial", "code_execution"]),
        (GEMINI, {"tools": [{"computerUse": {}}]}, None),
        (GEMINI, {"cachedContent": "cachedContents/1"}, None),
    ],
)
def test_offered_tools_are_named_as_calls_name_them_or_not_at_all(name, asked, offered):
    assert api_named(name).offered_tools(asked) == offered


def test_only_a_chat_stream_has_to_ask_for_usage():
    asked, whole = {"stream": True, "stream_options": {"other": 1}}, {"stream": False}
    assert api_named(CHAT).with_usage(asked)["stream_options"] == {"other": 1, "include_usage": True}
    assert asked["stream_options"] == {"other": 1} and api_named(CHAT).with_usage(whole) is whole
    assert all(api_named(name).with_usage(asked) is asked for name in APIS[1:])
