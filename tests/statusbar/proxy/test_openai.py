"""Rarer shapes of the two OpenAI APIs, with the real SDK before the proxy."""

import json

import pytest
from openai import OpenAI

from statusbar.proxy.call_ids import without_tag
from tests.support.chat import user
from tests.support.events import Script, chunk, function_call, quota, response, said
from tests.support.proxy import NAMED
from tests.support.wire import validate

CONTAINER = {"type": "container_reference", "container_id": "c"}
HOSTED_SHELL = [
    {"type": "shell_call", "id": "sh", "call_id": "s", "action": {"commands": ["ls"]}, "environment": CONTAINER},
    {"type": "shell_call_output", "id": "sh_out", "call_id": "s", "output": []},
]
TOOLS = [{"type": "function", "function": {"name": "dial"}}]


def client(http, **options):
    return OpenAI(api_key="k", base_url="http://testserver/v1", http_client=http, max_retries=0, **options)


def result(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "busy"}


@pytest.mark.parametrize("tool", ["video_read", "video_metadata"])
@pytest.mark.parametrize("execution", ["client", "server"])
def test_a_video_call_is_refused_if_the_agent_would_run_it(proxy, tool, execution):
    call = {"type": f"{tool}_call", "id": "v", "call_id": "c", "execution": execution, "video_id": "clip"}
    script = Script(response(call), response(said("No.")))
    reply = client(proxy(script, quota(tool, 0))).responses.create(model="m", input="Go.")
    assert reply.output[0].type == ("message" if execution == "client" else call["type"])
    if execution == "client":
        assert validate("openai_responses", script.requests[1]["input"][-1])["output"].startswith("Not run")


@pytest.mark.parametrize("headers", [None, NAMED])
@pytest.mark.parametrize(
    "replies",
    [
        [[*HOSTED_SHELL, function_call("A"), function_call("W", "wipe")]],
        [[function_call("A"), function_call("W", "wipe"), *HOSTED_SHELL]],
        [[function_call("W", "wipe")], [*HOSTED_SHELL, said("Hello.")]],
    ],
)
def test_a_hosted_shells_items_are_restored_once(proxy, replies, headers):
    script = Script(*(response(*output) for output in replies), response(said("Done.", "msg_2")))
    api = client(proxy(script, quota("wipe", 0)), default_headers=headers).responses
    output = [item.to_dict() for item in api.create(model="m", input=[user()], store=False).output]
    following = [result(item["call_id"]) for item in output if item["type"] == "function_call"] or [user()]
    api.create(model="m", input=[user(), *output, *following], store=False)
    sent = script.requests[-1]["input"]
    assert [item["id"] for item in sent if "id" in item] == [item["id"] for output in replies for item in output]
    assert json.dumps(sent).count("Not run") == 1


@pytest.mark.parametrize("chained", [False, True])
def test_compaction_gets_the_refusals_of_a_partly_refused_batch(proxy, chained):
    script = Script(response(function_call("A"), function_call("B")), {"id": "cmp", "output": []})
    api = client(proxy(script, quota("dial", 1))).responses
    reply = api.create(model="m", input=[user()])
    earlier = {"previous_response_id": reply.id} if chained else {}
    api.compact(model="m", input=[*([] if chained else [user(), *reply.output]), result("A")], **earlier)
    assert [item["call_id"] for item in script.requests[1]["input"] if "output" in item] == ["A", "B"]


def test_a_streamed_call_is_not_released_on_the_verdict_of_another(proxy):
    wipe = {"output_index": 0, "item": function_call("W", "wipe")}
    events = [{"type": f"response.output_item.{stage}", **wipe} for stage in ("added", "done")]
    events.append({"type": "response.completed", "response": response(function_call("A"), wipe["item"])})
    sent = proxy(Script(events), quota("wipe", 0)).post("/v1/responses", json={"input": "Go.", "stream": True}).text
    assert "dial" in sent and "wipe" not in sent


@pytest.mark.parametrize(
    ("choice", "then"),
    [
        ({"type": "function", "name": "dial"}, "auto"),
        ("required", "auto"),
        ({"type": "allowed_tools", "mode": "required"}, {"type": "allowed_tools", "mode": "auto"}),
    ],
)
def test_responses_does_not_force_a_refused_tool_again(proxy, choice, then):
    script = Script(response(function_call("A")), response(said("No.")))
    client(proxy(script, quota("dial", 0))).responses.create(model="m", input="Go.", tool_choice=choice)
    assert [request["tool_choice"] for request in script.requests] == [choice, then]


def chat_stream(*deltas, finish="tool_calls"):
    return [chunk({"role": "assistant"}), *map(chunk, deltas), chunk({}, finish)]


def fragment(id, **function):
    return {"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}


def streamed(http, **more):
    with client(http).chat.completions.stream(model="m", messages=[user()], **more) as stream:
        return stream.get_final_completion().choices[0].message


@pytest.mark.parametrize("repeated", [{}, {"name": "dial"}])
def test_a_call_whose_id_changes_in_mid_stream_stays_one_call(proxy, repeated):
    pieces = [fragment(id, arguments=piece, **repeated) for id, piece in (("b", '{"merchant":'), ("c", '"Acme"}'))]
    (call,) = streamed(proxy(Script(chat_stream(fragment("a", name="dial", arguments=""), *pieces)))).tool_calls
    assert (without_tag(call.id), call.function.name, call.function.arguments) == ("a", "dial", '{"merchant":"Acme"}')


@pytest.mark.parametrize(
    ("choice", "others", "then"),
    [(TOOLS[0], ["end"], "auto"), ("required", [], "auto"), ("required", ["end"], "required")],
)
def test_chat_asks_again_without_joined_labels_or_the_forced_tool(proxy, choice, others, then):
    thought = {"reasoning": "ha", "channel": "analysis", "region": "eu"}
    refused = chat_stream(thought, thought, fragment("a", name="dial", arguments="{}"))
    script = Script(refused, chat_stream({"content": "No."}, finish="stop"))
    tools = [*TOOLS, *({"type": "function", "function": {"name": name}} for name in others)]
    assert streamed(proxy(script, quota("dial", 0)), tools=tools, tool_choice=choice).content == "No."
    turn = script.requests[1]["messages"][1]
    assert [turn.get(field) for field in thought] == ["haha", None, "eu"]
    assert script.requests[1]["tool_choice"] == then
