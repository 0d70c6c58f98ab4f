"""Scripted Responses, Anthropic and Gemini servers behind the real SDKs. They hold histories as the real ones do."""

import itertools
import json

import httpx2
from openai import AsyncOpenAI, OpenAI

from tests.support.chat import event_stream

DIAL = ("dial", {"merchant": "Acme"})


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class Provider:
    """Each turn is a list of (tool, arguments), a text, or an HTTP response. After the last, it answers "Done."."""

    def __init__(self, *turns):
        self.turns = list(turns)
        self.requests = []
        self.contexts = []  # for each request that was answered, all that the model read
        self.held = {}
        self.pulled = 0  # stream events that the client has taken
        self._ids = itertools.count(1)

    def handle(self, request):
        body = json.loads(request.content or "{}")
        if early := self.without_the_model(request, body):
            return early
        self.requests.append(body)
        turn = self.turns.pop(0) if self.turns else "Done."
        if isinstance(turn, httpx2.Response):
            return turn
        reply = self.reply(body, turn)
        if body.get("stream") or "stream" in request.url.path:
            return event_stream(self._counted(self.events(reply)))
        return httpx2.Response(200, json=reply)

    def without_the_model(self, request, body):
        return None

    def _counted(self, events):
        for event in events:
            self.pulled += 1
            yield sse(event)

    def id(self, prefix):
        return f"{prefix}_{next(self._ids)}"

    def http(self, asynchronous=False):
        return (httpx2.AsyncClient if asynchronous else httpx2.Client)(transport=httpx2.MockTransport(self.handle))


class ResponsesProvider(Provider):
    def client(self, asynchronous=False, **options):
        cls = AsyncOpenAI if asynchronous else OpenAI
        return cls(api_key="test", base_url="http://model.test/v1", http_client=self.http(asynchronous), **options)

    def without_the_model(self, request, body):
        route = request.url.path.split("/")[2:]
        if route[0] == "conversations":
            id = route[1] if route[1:] else self.id("conv")
            self.held[id] = self.held.get(id, []) + body.get("items", [])
            return httpx2.Response(200, json={"id": id, "object": "conversation", "created_at": 1, "data": []})
        return httpx2.Response(200, json=self.finished) if request.method == "GET" else None

    def reply(self, body, turn):
        sent = body.get("input", [])
        conversation = body.get("conversation")
        conversation = conversation["id"] if isinstance(conversation, dict) else conversation
        context = self.held.get(body.get("previous_response_id") or conversation, [])
        context = context + ([{"role": "user", "content": sent}] if isinstance(sent, str) else sent)
        self.contexts.append(context)
        output = [{"type": "reasoning", "id": self.id("rs"), "summary": [], "encrypted_content": "opaque"}]
        if isinstance(turn, str):
            content = [{"type": "output_text", "text": turn, "annotations": []}]
            output.append(
                {
                    "type": "message",
                    "id": self.id("msg"),
                    "role": "assistant",
                    "status": "completed",
                    "content": content,
                }
            )
        else:
            output += [
                {
                    "type": "function_call",
                    "id": self.id("fc"),
                    "call_id": self.id("call"),
                    "name": tool,
                    "arguments": json.dumps(arguments),
                    "status": "completed",
                }
                for tool, arguments in turn
            ]
        id = self.id("resp")
        self.held[id] = self.held[conversation or id] = context + output
        self.finished = {
            "id": id,
            "object": "response",
            "created_at": 1,
            "model": "scripted",
            "status": "completed",
            "output": output,
        }
        return {**self.finished, "status": "queued", "output": []} if body.get("background") else self.finished

    def events(self, reply):
        yield {"type": "response.created", "response": {**reply, "status": "in_progress", "output": []}}
        for index, item in enumerate(reply["output"]):
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": "response.completed", "response": reply}


class AnthropicProvider(Provider):
    def client(self, asynchronous=False, **options):
        from anthropic import Anthropic, AsyncAnthropic

        cls = AsyncAnthropic if asynchronous else Anthropic
        return cls(api_key="test", base_url="http://model.test", http_client=self.http(asynchronous), **options)

    def without_the_model(self, request, body):
        previous = body.get("thread", {}).get("previous_message_id")
        if previous and previous not in self.held:
            error = {"type": "not_found_error", "message": "gone", "details": {"error_code": "thread_not_found"}}
            return httpx2.Response(404, json={"type": "error", "error": error})
        return None

    def reply(self, body, turn):
        context = self.held.get(body.get("thread", {}).get("previous_message_id"), []) + body["messages"]
        self.contexts.append(context)
        content = [{"type": "thinking", "thinking": "Let me see.", "signature": self.id("sig")}]
        if isinstance(turn, str):
            content.append({"type": "text", "text": turn})
        else:
            content += [
                {"type": "tool_use", "id": self.id("toolu"), "name": tool, "input": arguments}
                for tool, arguments in turn
            ]
        id = self.id("msg")
        self.held[id] = [*context, {"role": "assistant", "content": content}]
        return {
            "id": id,
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": content,
            "stop_reason": "end_turn" if isinstance(turn, str) else "tool_use",
            "usage": {"input_tokens": 10, "output_tokens": 2},
        }

    def events(self, reply):
        yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            if block["type"] == "tool_use":
                text = json.dumps(block["input"])
                empty, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": part} for part in (text[:4], text[4:])],
                )
            else:
                empty = {field: "" for field in block if field != "type"}
                deltas = [{"type": f"{field}_delta", field: block[field]} for field in empty]
            yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": 2}}
        yield {"type": "message_stop"}


class GeminiProvider(Provider):
    SIGNATURE = "+/+/c2ln"  # the SDK sends it back in URL-safe base64

    def client(self, **options):
        from google import genai

        http = {"base_url": "http://model.test", "httpx_client": self.http(), "httpx_async_client": self.http(True)}
        return genai.Client(api_key="test", http_options=http, **options)

    def reply(self, body, turn):
        self.contexts.append(body["contents"])
        if isinstance(turn, str):
            parts = [{"text": turn[:2]}, {"text": turn[2:]}]
        else:
            parts = [{"functionCall": {"name": tool, "args": arguments}} for tool, arguments in turn]
            parts[0]["thoughtSignature"] = self.SIGNATURE
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}

    def events(self, reply):
        *first, last = reply["candidates"][0]["content"]["parts"]
        yield from ({"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in first)
        yield {"candidates": [{"content": {"role": "model", "parts": [last]}, "finishReason": "STOP"}]}


def each_extends_the_last(contexts):
    return len(contexts) > 1 and all(
        later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(contexts)
    )


def typed_phone(bar):
    """A guarded `dial` that an SDK can describe, and the list of the dials that really happened."""
    dialled = []

    @bar.guard
    def dial(merchant: str) -> str:
        """Phone a merchant."""
        dialled.append(merchant)
        return "no answer"

    return dial, dialled
