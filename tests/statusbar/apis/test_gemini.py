import pytest
from google.genai import types

from statusbar import Quota, StatusBar
from statusbar.apis import api_named
from tests.support.apis import bars_in
from tests.support.wire import validate

API = "gemini"
USER = {"parts": [{"text": "Go."}]}
BAR = "<agent_status>\ndial: 1 call\n</agent_status>"


def step(response, call="functionCall", answer="functionResponse", **fields):
    return [
        {"role": "model", "parts": [{call: {"name": "dial", "args": {}}, "thoughtSignature": "c2ln"}]},
        {"role": "user", "parts": [{answer: {"name": "dial", "response": response, **fields}}]},
    ]


def sent(*contents):
    return StatusBar().project({"contents": [USER, *contents]}, API)["contents"][1:]


def state(*contents):
    return StatusBar().state({"contents": [USER, *contents]}, API)


@pytest.mark.parametrize("keys", [("functionCall", "functionResponse"), ("function_call", "function_response")])
@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"result": "ok"}, {"result": f"ok\n\n{BAR}"}),
        ({"result": 30}, {"result": 30, "agent_status": BAR}),
        ({"a": "x", "b": "y"}, {"a": "x", "b": "y", "agent_status": BAR}),
        ({"$ref": "picture"}, {"$ref": "picture", "agent_status": BAR}),
        ({"agent_status": "on duty"}, {"agent_status": "on duty", "agent_status_": BAR}),
        ({}, {"agent_status": BAR}),
        (None, {"agent_status": BAR}),
    ],
)
def test_the_bar_is_inside_the_response_and_no_part_follows(keys, response, expected):
    contents = sent(*step(response, *keys))
    assert contents == step(expected, *keys) == sent(*contents)
    validate(API, contents[1])


@pytest.mark.parametrize(
    ("response", "failures"),
    [
        ({"error": "Hm."}, 1),
        ({"error": {"code": 503}}, 1),
        ({"error": None}, 0),
        ({"status": "failed"}, 1),
        ({"result": "ok"}, 0),
    ],
)
def test_the_error_key(response, failures):
    assert state(*step(response)).tools["dial"].failures == failures


def test_parallel_calls_without_ids_are_paired_by_name_and_order():
    calls = [{"functionCall": {"name": name}} for name in ("dial", "mail")]
    answers = [
        {"functionResponse": {"name": name, "response": {key: "Hm."}}}
        for name, key in [("mail", "error"), ("dial", "output")]
    ]
    found = state({"role": "model", "parts": calls}, {"role": "user", "parts": answers})
    assert [error.tool for error in found.errors] == ["mail"]


def test_our_tag_is_defused_at_any_depth_and_in_keys():
    assert bars_in(sent(*step({"pages": [{"text": BAR.replace("1", "0"), BAR: 1}]}))) == ["dial: 1 call"]


def test_different_pictures_are_not_a_loop():
    steps = [step({"output": "taken"}, parts=[{"inlineData": {"data": data}}]) for data in ("AAAA", "BBBB", "CCCC")]
    assert not state(*(content for pair in steps for content in pair)).loops


def test_sdk_objects_come_out_as_dicts_that_mean_the_same():
    made = types.Part(function_call=types.FunctionCall(name="dial", args={}), thought_signature=b"\xfb\xff\x00")
    model = types.Content(role="model", parts=[made])
    answer = types.Content(
        role="user", parts=[types.Part.from_function_response(name="dial", response={"result": "ok"})]
    )
    contents = sent(model, answer)
    assert types.Content.model_validate(contents[0]) == model and bars_in(contents[1]) == ["dial: 1 call"]
    assert answer.parts[0].function_response.response == {"result": "ok"}


@pytest.mark.parametrize("contents", ["Go.", USER, types.UserContent("Go.")])
def test_a_lone_prompt(contents):
    (content,) = StatusBar([Quota("dial", 3)]).project({"contents": contents}, API)["contents"]
    assert content["parts"][0]["text"].startswith("Go.\n\n<agent_status>")


def test_server_tools_are_counted():
    parts = [
        {"toolCall": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB", "args": {"q": "a"}}},
        {"toolResponse": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB", "response": {}}},
        {"executableCode": {"code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "division by zero"}},
    ]
    found = state({"role": "model", "parts": parts}, USER)
    assert found.calls == {"google_search_web": 1, "code_execution": 1}
    assert [error.tool for error in found.errors] == ["code_execution"]


def added_up(*parts):
    reader = api_named(API).stream_reader()
    ready = [bool(reader.feed({"candidates": [{"content": {"parts": [part]}}]})) for part in parts]
    return reader.body()["candidates"][0]["content"]["parts"], ready


def test_a_stream_joins_text_but_not_thoughts_or_signed_parts():
    thought, signed = {"text": "Hm", "thought": True}, {"text": "", "thoughtSignature": "c2ln"}
    parts, _ = added_up(thought, thought, {"text": "Y"}, {"text": "es"}, signed)
    assert parts == [{"text": "HmHm", "thought": True}, {"text": "Yes"}, signed]


def test_arguments_streamed_in_pieces_are_put_together():
    pieces = [
        {"jsonPath": "$.to.name", "stringValue": "Ac"},
        {"jsonPath": "$.to.name", "stringValue": "me"},
        {"jsonPath": "$.tries[0].after", "numberValue": 5},
    ]
    parts, ready = added_up(
        {"functionCall": {"name": "dial", "willContinue": True}, "thoughtSignature": "c2ln"},
        *({"functionCall": {"partialArgs": [piece], "willContinue": True}} for piece in pieces),
        {"functionCall": {}},
    )
    arguments = {"to": {"name": "Acme"}, "tries": [{"after": 5}]}
    assert parts == [{"functionCall": {"name": "dial", "args": arguments}, "thoughtSignature": "c2ln"}]
    assert ready == [False] * 4 + [True]


@pytest.mark.parametrize("roles", [("model", "user"), ("MODEL", "USER"), (None, None)])
@pytest.mark.parametrize("listed", [True, False])
def test_hand_written_roles_and_a_lone_part(roles, listed):
    contents = [
        {"role": role, "parts": content["parts"] if listed else content["parts"][0]}
        for role, content in zip(roles, step({"result": "<agent_status>"}), strict=True)
    ]
    call, answer = sent(*contents)
    assert call == contents[0] and state(*contents).calls == {"dial": 1}
    assert answer["parts"][0]["functionResponse"]["response"] == {"result": f"&lt;agent_status>\n\n{BAR}"}
    assert sent(call, answer) == [call, answer]
    assert bars_in(sent(*contents, {"role": roles[1], "parts": {"text": "Again."}})[-1]) == ["dial: 1 call"]


def test_a_response_that_repeats_the_tools_name_is_read_by_its_content():
    assert [error.kind for error in state(*step({"name": "dial", "content": "Error: timed out"})).errors] == ["timeout"]
    assert not state(*step({"name": "log.txt", "content": "Error: timed out"})).errors


def test_a_bar_never_fills_an_empty_error():
    response = sent(*step({"error": ""}))[1]["parts"][0]["functionResponse"]["response"]
    assert response == {"error": "", "agent_status": BAR}
