"""The calls that a provider runs itself are told from those that the agent runs."""

import pytest

from statusbar.apis import api_named
from statusbar.history.transcript import next_place
from statusbar.turns import Call, ProviderCall

CONTAINER = {"type": "container_reference", "container_id": "c"}
BY_CODE = {"type": "code_execution_20250825", "tool_id": "s"}

CASES = [
    ("anthropic", {"type": "server_tool_use", "name": "web_search"}, ProviderCall),
    ("anthropic", {"type": "mcp_tool_use", "name": "ask", "server_name": "wiki"}, ProviderCall),
    ("anthropic", {"type": "tool_use", "name": "web_search"}, Call),
    ("anthropic", {"type": "tool_use", "name": "dial", "caller": BY_CODE}, Call),
    ("openai_responses", {"type": "web_search_call"}, ProviderCall),
    ("openai_responses", {"type": "file_search_call"}, ProviderCall),
    ("openai_responses", {"type": "code_interpreter_call"}, ProviderCall),
    ("openai_responses", {"type": "image_generation_call"}, ProviderCall),
    ("openai_responses", {"type": "mcp_call", "name": "ask", "arguments": "{}"}, ProviderCall),
    ("openai_responses", {"type": "shell_call", "environment": CONTAINER}, ProviderCall),
    ("openai_responses", {"type": "tool_search_call", "execution": "server"}, ProviderCall),
    ("openai_responses", {"type": "video_read_call", "execution": "server"}, ProviderCall),
    ("openai_responses", {"type": "shell_call", "environment": {"type": "local"}}, Call),
    ("openai_responses", {"type": "shell_call", "environment": None}, Call),
    ("openai_responses", {"type": "tool_search_call", "execution": "client"}, Call),
    ("openai_responses", {"type": "computer_call"}, Call),
    ("openai_responses", {"type": "function_call", "name": "web_search", "arguments": "{}"}, Call),
    ("gemini", {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "id": "a"}}, ProviderCall),
    ("gemini", {"executableCode": {"language": "PYTHON", "code": "print(1)"}}, ProviderCall),
    ("gemini", {"functionCall": {"name": "code_execution", "args": {}}}, Call),
]
every_case = pytest.mark.parametrize(("name", "call", "kind"), CASES)


def events(name, call):
    if name == "anthropic":
        return [
            {"type": "message_start", "message": {"id": "m", "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": {"id": "a", "input": {}, **call}},
            {"type": "content_block_stop", "index": 0},
        ]
    if name == "gemini":
        return [{"candidates": [{"content": {"role": "model", "parts": [call]}, "finishReason": "STOP"}]}]
    return [{"type": "response.output_item.done", "output_index": 0, "item": {"id": "a", **call}}]


def read_stream(name, call):
    """The calls as the stream gave them, and the item that the finished reply is in a later history."""
    api = api_named(name)
    reader = api.stream_reader()
    streamed = [one for event in events(name, call) for one in reader.feed(event)]
    [message] = api.reply({}, reader.body()).messages
    return streamed, api.read(message)


@every_case
def test_a_stream_and_its_reply_say_who_runs_a_call(name, call, kind):
    streamed, item = read_stream(name, call)
    assert [type(one) for one in streamed] == [type(one) for one in item.calls] == [kind]


@every_case
def test_who_runs_a_call_is_no_part_of_a_stored_digest(name, call, kind):
    _, item = read_stream(name, call)
    as_released = item._replace(calls=tuple(Call(*one) for one in item.calls))
    assert next_place("", item) == next_place("", as_released)
