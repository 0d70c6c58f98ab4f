"""Anthropic's resumption, fallbacks and toolsets, with the real SDK before the proxy."""

import httpx2
import pytest
from anthropic import Anthropic, beta_tool
from anthropic.lib.middleware import BetaAutoResumeMiddleware

from statusbar import Quota, StatusBar
from statusbar.proxy.call_ids import without_tag
from tests.support.chat import user
from tests.support.events import FALLBACK, Script, block_events, message, message_events, quota, text, use
from tests.support.proxy import NAMED

ASK = {"model": "m", "max_tokens": 9, "messages": [user()], "tools": [{"name": "dial", "input_schema": {}}]}
RESUMING = {"resumption": {"type": "enabled"}, "fallbacks": "default"}
PAUSED = {
    "stop": "max_tokens",
    "stop_details": {"type": "max_tokens", "resumption": {"type": "available", "token": "T"}},
}
DONE = message_events(block_events(0, text("Done.")), stop="end_turn", id="msg_9")
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])


def client(http, resumes=False, **options):
    middleware = [BetaAutoResumeMiddleware(max_resumes=2)] if resumes else []
    return Anthropic(api_key="k", base_url="http://testserver", http_client=http, middleware=middleware, **options)


def streamed(sdk, **more):
    with sdk.beta.messages.stream(**{**ASK, **more}) as stream:
        return stream.get_final_message()


def brief(reply):
    return [without_tag(getattr(block, "id", "")) or getattr(block, "text", block.type) for block in reply.content]


def cut_call(index):
    return block_events(index, use("cut", merchant="a"), lambda whole: [whole[:5]], incomplete=True)


def resumed_call():
    start, first, *rest = block_events(0, use("cut", merchant="a"), lambda whole: [whole[:5], whole[5:]])
    return message_events([start, {**first, "replayed": True}, *rest], id="msg_2")


def test_cut_text_gives_its_index_to_the_fallback(proxy):
    blocks = block_events(0, text("Sur"), incomplete=True), block_events(0, FALLBACK), block_events(1, text("Hello"))
    reply = streamed(client(proxy(Script(message_events(*blocks, stop="end_turn")))), **RESUMING)
    assert brief(reply) == ["fallback", "Hello"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_call_does_not_shift_the_verdicts(proxy, stream):
    content = FALLBACK, use("WIPE", "wipe"), use("DIAL")
    events = message_events(cut_call(0), *(block_events(*entry) for entry in enumerate(content)))
    sdk = client(proxy(Script(events if stream else message(*content)), quota("wipe", 0)))
    reply = streamed(sdk, **RESUMING) if stream else sdk.beta.messages.create(**ASK, **RESUMING)
    assert brief(reply) == ["fallback", "DIAL"]


@named_or_not
@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_a_resumed_call_is_charged_once(proxy, headers, scope):
    script = Script(message_events(block_events(0, text("ok")), cut_call(1), **PAUSED), resumed_call())
    reply = streamed(client(proxy(script, f'{quota("dial", 1)}scope = "{scope}"'), True, default_headers=headers))
    assert brief(reply) == ["ok", "cut"] and reply.content[1].input == {"merchant": "a"}


def test_a_cut_call_that_is_refused_on_resuming_never_reaches_the_agent(proxy):
    script = Script(message_events(block_events(0, text("ok")), cut_call(1), **PAUSED), resumed_call(), DONE)
    assert brief(streamed(client(proxy(script, quota("dial", 0)), True))) == ["ok", "Done."]
    assert [request["resumption"].get("token") for request in script.requests] == [None, "T", None]


@named_or_not
@pytest.mark.parametrize("limit", [1, 2])
def test_the_refusals_of_a_paused_turn_wait_for_its_end(proxy, headers, limit):
    paused = message_events(block_events(0, use("A")), block_events(1, use("W", "wipe")), cut_call(2), **PAUSED)
    script = Script(paused, resumed_call(), DONE)
    sdk = client(proxy(script, quota("wipe", 0) + quota("dial", limit)), True, default_headers=headers)
    reply = streamed(sdk)
    assert brief(reply) == ["A", "cut"][:limit]
    assert [block["id"] for block in script.requests[1]["messages"][-1]["content"]] == ["A", "W"]
    results = [{"type": "tool_result", "tool_use_id": block.id, "content": "busy"} for block in reply.content]
    streamed(sdk, messages=[user(), {"role": "assistant", "content": reply.content}, user(results)])
    *turn, answers = script.requests[2]["messages"][1:]
    assert [block["id"] for part in turn for block in part["content"]] == ["A", "W", "cut"]
    assert [block["tool_use_id"] for block in answers["content"]] == ["A", "W", "cut"]


def test_asking_again_leaves_out_the_tokens_that_are_good_once(proxy):
    script = Script(message(use("a")), message(text("Done."), stop="end_turn"))
    tokens = {"resumption": {"type": "enabled", "token": "T"}, "fallback_credit_token": "C"}
    client(proxy(script, quota("dial", 0))).beta.messages.create(**ASK, **tokens)
    first, second = [{key: request.get(key) for key in tokens} for request in script.requests]
    assert (first, second) == (tokens, {"resumption": {"type": "enabled"}, "fallback_credit_token": None})


def test_the_refusal_of_a_toolsets_member_names_the_toolset(proxy):
    script = Script(message({**use("a", "navigate"), "toolset_name": "browser"}), message(text("Done.")))
    client(proxy(script, quota("navigate", 0))).messages.create(**ASK)
    assert script.requests[1]["messages"][-1]["content"][0]["toolset_name"] == "browser"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("options", "released"), [(RESUMING, ["fallback", "real"]), ({}, ["early", "fallback"])])
def test_with_resumption_a_call_before_a_fallback_is_neither_charged_nor_released(proxy, stream, options, released):
    content = use("early"), FALLBACK, use("real")
    events = message_events(*(block_events(*entry) for entry in enumerate(content)))
    sdk = client(proxy(Script(events if stream else message(*content)), quota("dial", 1)))
    assert brief(streamed(sdk, **options) if stream else sdk.beta.messages.create(**ASK, **options)) == released


def test_a_runner_that_starts_early_cannot_pass_a_limit_before_a_fallback(proxy):
    ran = []

    def dial() -> str:
        ran.append(1)
        return "busy"

    content = use("a"), use("b"), use("c"), FALLBACK, use("d")
    script = Script(message_events(*(block_events(*entry) for entry in enumerate(content))), DONE)
    runner = client(proxy(script, quota("dial", 1))).beta.messages.tool_runner
    runner(**{**ASK, "tools": [beta_tool(dial)]}, **RESUMING, stream=True, run_tools_eagerly=True).until_done()
    assert ran == [1]


@pytest.mark.parametrize(
    ("choice", "tools", "then"),
    [
        ({"type": "tool", "name": "dial"}, ["dial", "end"], "auto"),
        ({"type": "any"}, ["dial"], "auto"),
        ({"type": "any"}, ["dial", "end"], "any"),
    ],
)
def test_a_refused_tool_is_not_forced_again(proxy, choice, tools, then):
    script = Script(message(use("a")), message(text("Done.")))
    asked = {**ASK, "tools": [{"name": name, "input_schema": {}} for name in tools], "tool_choice": choice}
    client(proxy(script, quota("dial", 0))).messages.create(**asked)
    assert script.requests[1]["tool_choice"] == {"type": then}


@pytest.mark.parametrize("guarded", [False, True])
def test_a_wrapped_client_counts_a_resumed_call_once(guarded):
    def dial(merchant: str) -> str:
        return "busy"

    bar = StatusBar([Quota("dial", 1)])
    owner = bar.conversation() if guarded else bar
    script = Script(message_events(block_events(0, text("ok")), cut_call(1), **PAUSED), resumed_call(), DONE)
    sdk = owner.wrap(client(httpx2.Client(transport=httpx2.MockTransport(script)), True))
    tools = [beta_tool(owner.guard(dial) if guarded else dial)]
    sdk.beta.messages.tool_runner(**{**ASK, "tools": tools}, stream=True).until_done()
    result = script.requests[-1]["messages"][-1]["content"][0]["content"]
    assert result.startswith("busy") and "dial: 1/1" in result
