"""The proxy between the real SDKs and scripted providers that reject a history as the real ones would."""

import itertools
import json
import re
import threading
from base64 import b64encode
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex

import httpx2
from anthropic import Anthropic
from google import genai
from openai import OpenAI

from tests.support import chat
from tests.support.providers import AnthropicProvider, GeminiProvider, Provider, ResponsesProvider, sse

ACME, GLOBEX = ("dial", {"merchant": "Acme"}), ("dial", {"merchant": "Globex"})
THREE_DIALS = '[[quotas]]\ntool = "dial"\nlimit = 3\nper = "merchant"\n'
ONE_DIAL = THREE_DIALS.replace("3", "1")
NAMED = {"X-Statusbar-Conversation": "refund-1"}
SCHEMA = {"type": "object", "properties": {"merchant": {"type": "string"}}}


class Chat(Provider):
    def reply(self, body, turn):
        self.contexts.append(body["messages"])
        if isinstance(turn, str):
            message = chat.answer(turn)
        else:
            message = chat.asks(*(chat.call(tool, self.id("call"), **arguments) for tool, arguments in turn))
        return {**chat.completion({**message, "reasoning_content": self.id("thought")}), "id": self.id("chatcmpl")}

    def events(self, reply):
        message = reply["choices"][0]["message"]
        first, *others = [json.loads(event[5:]) for event in chat.stream_events(message)[:-1]]
        first["choices"][0]["delta"]["reasoning_content"] = message["reasoning_content"]
        for event in (first, *others, {**first, "choices": [], "usage": reply["usage"]}):
            yield {**event, "id": reply["id"]}


class Responses(ResponsesProvider):
    def reply(self, body, turn):
        reply = super().reply(body, turn)
        return {**reply, "usage": {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}}

    def events(self, reply):
        return ({**event, "sequence_number": number} for number, event in enumerate(super().events(reply)))


class Gemini(GeminiProvider):
    """The first call of each turn has a signature, and a turn with none is rejected."""

    gives_ids = False

    def reply(self, body, turn):
        for content in body["contents"]:
            calls = [part for part in content["parts"] if "functionCall" in part]
            assert not calls or calls[0]["thoughtSignature"]
            assert all(("id" in part["functionCall"]) == self.gives_ids for part in calls)
        # It has the signs that URL-safe base64 replaces, but cannot spell "4/3" or a tag by chance.
        self.SIGNATURE = "+/+/" + b64encode(token_hex(15).encode()).decode()
        reply = super().reply({"contents": json.loads(_same_signatures(body["contents"]))}, turn)
        for part in reply["candidates"][0]["content"]["parts"]:
            if self.gives_ids and "functionCall" in part:
                part["functionCall"]["id"] = self.id("call")
        return {**reply, "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 2}}

    def events(self, reply):
        return ({**event, "usageMetadata": reply["usageMetadata"]} for event in super().events(reply))


def _same_signatures(contents):
    """The SDK sends a signature back in another alphabet, and keys in another order."""
    return re.sub(
        r'(?<="thoughtSignature": ")[^"]+',
        lambda found: found[0].replace("-", "+").replace("_", "/"),
        json.dumps(contents, sort_keys=True),
    )


def stream_of(*events):
    return chat.event_stream([event if isinstance(event, bytes) else sse(event) for event in events])


def assert_every_call_answered(context):
    """Each turn's calls get their results, in order, before anything else is said."""
    waiting = []
    for message in context:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        made = [call["id"] for call in message.get("tool_calls") or ()]
        made += [block["id"] for block in blocks if block["type"] == "tool_use"]
        answered = [message["tool_call_id"]] if message.get("role") == "tool" else []
        answered += [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        made += [part["functionCall"]["name"] for part in message.get("parts", ()) if "functionCall" in part]
        answered += [
            part["functionResponse"]["name"] for part in message.get("parts", ()) if "functionResponse" in part
        ]
        if "call_id" in message:
            (answered if message["type"].endswith("_output") else made).append(message["call_id"])
        assert answered == waiting[: len(answered)]
        assert answered or not (waiting and message.get("role"))
        waiting = waiting[len(answered) :] + made
    assert not waiting


def assert_valid_and_growing(provider):
    """Byte for byte: key order counts too."""
    texts = [json.dumps(context)[:-1] for context in provider.contexts]
    assert len(texts) > 1
    for earlier, later in itertools.pairwise(texts):
        assert later.startswith(earlier)
    for context in provider.contexts:
        assert_every_call_answered(context)


class Agent:
    """An ordinary loop on an official SDK. Streams go through the SDK's accumulating helper."""

    def __init__(self, https, stream=False, key="sk-ann", headers=None, text="Get my refunds."):
        self.https = https if isinstance(https, list) else [https]  # taken in turn, as by a load balancer
        self.stream, self.key, self.headers = stream, key, headers
        self.messages = [{"role": "user", "content": text}]
        self.dialled = Counter()
        self.replies = []
        self.events = []
        self.text = None

    def client(self, sdk=OpenAI, path="/v1"):
        http = self.https[len(self.replies) % len(self.https)]
        url = str(http.base_url).rstrip("/") + path
        return sdk(api_key=self.key, base_url=url, http_client=http, default_headers=self.headers, max_retries=0)

    def dial(self, arguments):
        self.dialled[arguments["merchant"]] += 1
        return "no answer"

    def run(self):
        while self.step():
            assert len(self.replies) < 30
        return self

    def say(self, text):
        self.messages.append({"role": "user", "content": text})
        return self.run()


class ChatAgent(Agent):
    provider = Chat

    def step(self):
        api = self.client().chat.completions
        tools = [{"type": "function", "function": {"name": "dial", "parameters": SCHEMA, "strict": True}}]
        request = {"model": "scripted", "messages": self.messages, "tools": tools}
        if self.stream:
            with api.stream(**request, stream_options={"include_usage": True}) as stream:
                self.events = [event.chunk for event in stream if event.type == "chunk"]
                reply = stream.get_final_completion()
        else:
            reply = api.create(**request)
        message = reply.choices[0].message
        calls = message.tool_calls or []
        assert message.role == "assistant"
        assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
        self.replies.append(reply)
        self.text, self.tokens = message.content, (reply.usage.prompt_tokens, reply.usage.completion_tokens)
        made = [chat.call("dial", call.id, **json.loads(call.function.arguments)) for call in calls]
        said = {**(chat.asks(*made) if made else chat.answer()), "content": message.content}
        self.messages.append({**said, "reasoning_content": getattr(message, "reasoning_content", None)})
        self.messages += [chat.result(call, self.dial(chat.arguments_of(call))) for call in made]
        return bool(calls)


class ResponsesAgent(Agent):
    provider = Responses
    keeps_history = True

    def parent(self):
        return {}

    def step(self):
        api = self.client().responses
        tools = [{"type": "function", "name": "dial", "parameters": SCHEMA, "strict": False}]
        request = {"model": "scripted", "input": self.messages, "tools": tools, **self.parent()}
        if self.stream:
            with api.stream(**request) as stream:
                self.events = list(stream)
                reply = stream.get_final_response()
            kinds = [event.type for event in self.events]
            assert [event.sequence_number for event in self.events] == list(range(len(kinds)))
            assert kinds.count("response.created") == kinds.count("response.completed") == 1
            done = [(event.output_index, event.item.id) for event in self.events if event.type.endswith("item.done")]
            assert done == list(enumerate(item.id for item in reply.output))
        else:
            reply = api.create(**request)
        self.replies.append(reply)
        self.text, self.tokens = reply.output_text, (reply.usage.input_tokens, reply.usage.output_tokens)
        calls = [item for item in reply.output if item.type == "function_call"]
        said = [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        self.messages = [*self.messages, *said] if self.keeps_history else []
        self.messages += [
            {"type": "function_call_output", "call_id": call.call_id, "output": self.dial(json.loads(call.arguments))}
            for call in calls
        ]
        return bool(calls)


class ChainingAgent(ResponsesAgent):
    keeps_history = False

    def parent(self):
        return {"previous_response_id": self.replies[-1].id} if self.replies else {}


class ConversationAgent(ResponsesAgent):
    keeps_history = False

    def parent(self):
        return {"conversation": "conv_1"}


class AnthropicAgent(Agent):
    provider = AnthropicProvider
    keeps_history = True

    def parent(self):
        return {}

    def step(self):
        api = self.client(Anthropic, "").messages
        tools = [{"name": "dial", "input_schema": SCHEMA}]
        request = {"model": "scripted", "max_tokens": 99, "messages": self.messages, "tools": tools}
        if self.stream:
            with api.stream(**request, extra_body=self.parent()) as stream:
                self.events = list(stream)
                reply = stream.get_final_message()
            kinds = [event.type for event in self.events]
            assert [kinds.count(f"message_{part}") for part in ("start", "delta", "stop")] == [1, 1, 1]
            starts = [event.index for event in self.events if event.type == "content_block_start"]
            assert starts == list(range(len(reply.content)))
        else:
            reply = api.create(**request, extra_body=self.parent())
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        self.replies.append(reply)
        self.text = "".join(block.text for block in reply.content if block.type == "text")
        self.tokens = reply.usage.input_tokens, reply.usage.output_tokens
        said = {"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in reply.content]}
        self.messages = [*self.messages, said] if self.keeps_history else []
        if calls:
            results = [{"type": "tool_result", "tool_use_id": c.id, "content": self.dial(c.input)} for c in calls]
            self.messages.append({"role": "user", "content": results})
        return bool(calls)


class ThreadAgent(AnthropicAgent):
    keeps_history = False

    def parent(self):
        previous = {"type": "continue", "previous_message_id": self.replies[-1].id} if self.replies else None
        return {"thread": previous or {"type": "create"}}


class GeminiAgent(Agent):
    provider = Gemini
    keeps_ids = True

    def step(self):
        http = self.https[len(self.replies) % len(self.https)]
        options = {"base_url": str(http.base_url), "httpx_client": BorrowedClient(http), "headers": self.headers}
        client = genai.Client(api_key=self.key, http_options=options)
        said = [
            one if "parts" in one else {"role": "user", "parts": [{"text": one["content"]}]} for one in self.messages
        ]
        tools = [{"function_declarations": [{"name": "dial", "parameters_json_schema": SCHEMA}]}]
        request = {"model": "scripted", "contents": said, "config": {"tools": tools}}
        models = client.models
        chunks = (
            list(models.generate_content_stream(**request)) if self.stream else [models.generate_content(**request)]
        )
        assert [bool(chunk.candidates[0].finish_reason) for chunk in chunks].index(True) == len(chunks) - 1
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        calls = [part.function_call for part in parts if part.function_call]
        for call in calls:
            call.id = call.id if self.keeps_ids else None
        self.replies.append(chunks[-1])
        self.text, usage = "".join(part.text or "" for part in parts), chunks[-1].usage_metadata
        self.tokens = usage.prompt_token_count, usage.candidates_token_count
        self.messages.append({"role": "model", "parts": parts if calls else [{"text": self.text}]})
        results = [{"id": call.id, "name": "dial", "response": {"output": self.dial(call.args)}} for call in calls]
        if calls:
            self.messages.append({"role": "user", "parts": [{"function_response": result} for result in results]})
        return bool(calls)


class BorrowedClient(httpx2.Client):
    """The Gemini SDK wants a client of its own."""

    def __init__(self, http):
        super().__init__(transport=http._transport, trust_env=False)

    def close(self):
        pass


WITH_HISTORY = [ChatAgent, ResponsesAgent, AnthropicAgent]
AGENTS = [*WITH_HISTORY, ChainingAgent, ConversationAgent, ThreadAgent]


@contextmanager
def on_loopback(handle):
    """Serve a mock transport's handler over real HTTP. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            url = httpx2.URL("http://model.test").copy_with(raw_path=self.requestline.split()[1].encode())
            request = httpx2.Request(self.command, url, headers=self.headers.items(), content=content)
            request.extensions["socket"] = self.connection
            response = handle(request)
            try:
                self.send_response(response.status_code)
                for name, value in response.headers.multi_items():
                    self.send_header(name, value)
                self.end_headers()
                for chunk in response.stream:
                    self.wfile.write(chunk)
            except ConnectionError:
                pass

        do_GET = do_POST = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
