import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from statusbar import Budget, StatusBar
from tests.contract.endpoint import MODEL
from tests.contract.test_contract import ACME, last_bar, phone, three_dials
from tests.support.providers import ResponsesProvider

litellm = pytest.importorskip("litellm")

CALL = {"id": "call_1", "type": "function", "function": {"name": "dial", "arguments": '{"merchant": "Acme"}'}}
TOOLS = [{"type": "function", "function": {"name": "dial", "parameters": {"type": "object", "properties": {}}}}]
AWS = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_region_name": "us-east-1"}
MODELS = {
    "openai/gpt-4.1": {},
    "azure/gpt-4.1": {"api_version": "2025-01-01"},
    "groq/llama-3.3-70b-versatile": {},
    "openrouter/openai/gpt-4.1": {},
    "hosted_vllm/any": {},
    "mistral/mistral-large-latest": {},
    "anthropic/claude-sonnet-4-5": {},
    "gemini/gemini-2.5-flash": {},
    "bedrock/converse/amazon.nova-pro-v1:0": AWS,
}


@pytest.fixture
def recorder():
    """Keeps each body and rejects it, so that it need not speak any provider's language."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_error(400)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", MODELS)
async def test_a_provider_gets_the_bar_sync_async_and_streamed(name, recorder):
    messages = [
        {"role": "user", "content": "Phone Acme."},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "busy"},
    ]
    before, client = json.dumps(messages), three_dials().wrap(litellm)
    for stream in False, True:
        options = {"tools": TOOLS, "api_base": recorder.url, "api_key": "k", "stream": stream, **MODELS[name]}
        with pytest.raises(litellm.BadRequestError):
            list(client.completion(name, messages, **options))
        with pytest.raises(litellm.BadRequestError):
            await anext(await client.acompletion(name, messages, **options))
    assert len(recorder.bodies) >= 4 and all("1/3" in body for body in recorder.bodies)
    assert json.dumps(messages) == before


def test_the_responses_api_gets_the_bar(recorder):
    items = [
        {"role": "user", "content": "Phone Acme."},
        {"type": "function_call", "call_id": "call_1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "call_1", "output": "busy"},
    ]
    with pytest.raises(litellm.BadRequestError):
        three_dials().wrap(litellm).responses(items, "openai/gpt-4.1", api_base=recorder.url, api_key="k")
    assert "1/3" in recorder.bodies[0]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_router_stops_at_three(model, stream):
    chat, (dial, dialled), prompt = three_dials().conversation(), phone(), model.script(*[[ACME]] * 5)
    deployment = {"model": f"hosted_vllm/{MODEL}", "api_base": model.url}
    router = chat.wrap(litellm.Router([{"model_name": "any", "litellm_params": deployment}]))
    dial, messages = chat.guard(dial), [{"role": "user", "content": prompt}]
    for _ in range(5):
        response = await router.acompletion("any", messages, tools=TOOLS, stream=stream)
        if stream:
            assert isinstance(response, litellm.CustomStreamWrapper)
            response = litellm.stream_chunk_builder([chunk async for chunk in response])
        messages.append(message := response.choices[0].message)
        messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": dial("Acme")})
    assert len(dialled) == 3 and "3/3" in last_bar(model.requests[prompt][3])


def test_a_stream_that_is_left_at_its_finish_reason_is_paid_for(model):
    chat = StatusBar(budget=Budget(tokens=10_000)).conversation()
    messages = [{"role": "user", "content": model.script()}]
    stream = chat.wrap(litellm).completion(f"openai/{MODEL}", messages, stream=True)
    next(chunk for chunk in stream if chunk.choices[0].finish_reason)
    assert (chat.state().spent.tokens, chat.state().spent.estimated) == (model.billed, False)


def test_a_function_of_litellm_cannot_be_wrapped():
    with pytest.raises(TypeError, match="litellm"):
        StatusBar().wrap(litellm.completion)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_responses_history_that_the_provider_holds_stops_at_three(stream):
    from tests.support.proxy import on_loopback  # it needs SDKs that an environment without LiteLLM may lack

    provider, (dial, dialled), chat = ResponsesProvider(*[[ACME]] * 5), phone(), three_dials().conversation()
    client, dial, request = chat.wrap(litellm), chat.guard(dial), {"input": "Phone Acme."}
    with on_loopback(provider.handle) as url:
        for _ in range(5):
            options = {"model": f"openai/{MODEL}", "api_base": f"{url}/v1", "api_key": "k", "stream": stream}
            response = await client.aresponses(**request, **options)
            response = [event async for event in response][-1].response if stream else response
            result = {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": dial("Acme")}
            request = {"input": [result], "previous_response_id": response.id}
    assert len(dialled) == 3 and all(f"{n}/3" in str(provider.requests[n]) for n in (1, 2, 3))
