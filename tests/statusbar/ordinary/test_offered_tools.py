"""A hint names a tool only if the request offers it."""

import pytest

from statusbar import ErrorRule, StatusBar
from tests.support.apis import APIS, bars_in, request_in
from tests.support.chat import step, user

MISSING = "FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'"


def offering(api, names, error):
    tools = {
        "openai_chat": [{"type": "function", "function": {"name": name}} for name in names],
        "openai_responses": [{"type": "function", "name": name} for name in names],
        "anthropic": [{"name": name, "input_schema": {"type": "object"}} for name in names],
        "gemini": [{"functionDeclarations": [{"name": name} for name in names]}],
    }
    return request_in(api, [user(), *step("read_file", error, path="a.txt")]) | {"tools": tools[api]}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("bound", [True, False])
@pytest.mark.parametrize(("error", "cure"), [(MISSING, "list_folder"), ("Error: file is on tape", "restore")])
def test_the_requests_tools_reach_the_hint(api, bound, error, cure):
    bar = StatusBar(error_rules=[ErrorRule(pattern="on tape", kind="unavailable", suggest="restore")])
    for names in (["read_file", cure], ["read_file"]):
        sent = (bar.conversation() if bound else bar).project(offering(api, names, error), api)
        assert (f"the {cure} tool" in bars_in(sent)[-1]) == (cure in names)
