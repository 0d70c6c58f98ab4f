"""Gemini's routes, with the real SDK and a scripted model."""

import json

import httpx2
import pytest
from google.genai import errors

from tests.support.events import Script, quota
from tests.support.proxy import ACME, GLOBEX, NAMED, ONE_DIAL, Gemini, GeminiAgent, assert_valid_and_growing

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
ROUTE = "/v1beta/models/m:generateContent"
GO = {
    "contents": [{"role": "user", "parts": [{"text": "Go."}]}],
    "tools": [{"functionDeclarations": [{"name": "dial"}]}],
}


def reply(*parts, finish="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}]}


def call(name, **fields):
    return {"functionCall": {"name": name, **fields}}


@streamed_or_not
@named_or_not
@pytest.mark.parametrize("keeps_ids", [True, False])
@pytest.mark.parametrize("workers", [1, 2])
def test_limits_hold_and_hidden_turns_come_back(proxy, tmp_path, stream, headers, keeps_ids, workers):
    model = Gemini([ACME, ACME], [ACME, ACME, GLOBEX], [ACME], [ACME, GLOBEX, ACME], [GLOBEX])
    store = f"sqlite:///{tmp_path}/state.db" if workers > 1 else None
    agent = GeminiAgent([proxy(model.handle, store=store) for _ in range(workers)], stream, headers=headers)
    agent.keeps_ids = keeps_ids
    assert agent.run().say("Thanks.").dialled == {"Acme": 3, "Globex": 3}
    assert_valid_and_growing(model)
    seen = json.dumps(model.contexts[-1])
    assert seen.count("Not run") == 4 and "3/3" in seen and "4/3" not in seen


@streamed_or_not
@named_or_not
def test_a_model_that_keeps_dialling_is_stopped(proxy, stream, headers):
    model = Gemini(*[[ACME]] * 4)
    agent = GeminiAgent(proxy(model.handle, ONE_DIAL), stream, headers=headers).run()
    assert agent.text.startswith("Stopped") and (agent.dialled, agent.tokens) == ({"Acme": 1}, (10, 2))
    agent.say("Thanks.")
    assert_valid_and_growing(model)


def test_users_whose_calls_have_no_ids_do_not_get_each_others_hidden_turns(proxy):
    models = [Gemini([ACME], [("dial", {"merchant": "Acme", "pin": "1234"})], "Sorry."), Gemini([ACME], "Sorry.")]
    http = proxy(lambda request: model.handle(request), ONE_DIAL)
    for model in models:
        GeminiAgent(http).run().say("Thanks.")
        assert ("1234" in json.dumps(model.contexts[-1])) == (model is models[0])


@streamed_or_not
def test_the_sdk_raises_on_a_quota_that_raises(proxy, stream):
    agent = GeminiAgent(proxy(Gemini([ACME], [ACME]).handle, ONE_DIAL + 'on_limit = "raise"\n'), stream)
    with pytest.raises(errors.ClientError, match="the limit of 1 call"):
        agent.run()


def test_a_refused_first_call_leaves_its_signature_to_the_next(proxy):
    model = Script(reply({**call("wipe"), "thoughtSignature": "c2ln"}, call("dial")))
    body = proxy(model, quota("wipe", 0)).post(ROUTE, json=GO, headers=NAMED).json()
    assert body == reply({**call("dial"), "thoughtSignature": "c2ln"})


def test_a_stream_without_sse_is_a_list_and_is_judged(proxy):
    chunks = [reply({"text": "Hm."}, finish=None), reply(call("wipe"), call("dial"))]
    http = proxy(lambda request: httpx2.Response(200, json=chunks), quota("wipe", 0))
    response = http.post("/v1beta/models/m:streamGenerateContent", json=GO, headers=NAMED)
    assert response.json() == [reply({"text": "Hm."}, call("dial"))]


def test_a_call_in_fragments_goes_out_whole_and_a_blocked_prompt_passes(proxy):
    piece = {"functionCall": {"partialArgs": [{"jsonPath": "$.to", "stringValue": "Acme"}]}}
    fragments = [
        reply(call("wipe", willContinue=True), piece, call("dial", willContinue=True), finish=None),
        reply(piece),
    ]
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    http = proxy(Script(fragments, [blocked]), quota("wipe", 0))
    texts = [http.post("/v1/models/m:streamGenerateContent?alt=sse", json=GO, headers=NAMED).text for _ in range(2)]
    assert [json.loads(text.removeprefix("data: ")) for text in texts] == [
        reply(call("dial", args={"to": "Acme"})),
        blocked,
    ]


def test_a_forced_call_is_not_forced_again(proxy):
    model = Script(reply(call("dial")), reply({"text": "Sorry."}))
    forced = {"function_calling_config": {"mode": "any", "allowed_function_names": ["dial"]}}
    proxy(model, quota("dial", 0)).post(ROUTE, json={**GO, "tool_config": forced})
    assert [request["tool_config"] for request in model.requests] == [
        forced,
        {"function_calling_config": {"mode": "AUTO"}},
    ]


def test_several_candidates_with_tools_are_refused(proxy):
    response = proxy(None).post(ROUTE, json={**GO, "generationConfig": {"candidateCount": 2}})
    assert response.json()["error"]["code"] == "cannot_enforce"


def test_a_route_to_a_model_that_is_not_read_passes_with_one_warning(proxy, caplog):
    http = proxy(Script({"a": 1}, {"a": 1}))
    assert [http.post("/v1internal:generateContent", json={"request": GO}).json() for _ in range(2)] == [{"a": 1}] * 2
    assert caplog.text.count("no bar and no limit") == 1
