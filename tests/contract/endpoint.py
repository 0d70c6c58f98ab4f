"""A scripted Chat Completions server on loopback. It tests plumbing, and says nothing about real models."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from uuid import uuid4

MODEL = "gpt-4.1"


def text_of(message):
    content = message.get("content") or ""
    if message["role"] == "tool" and str(content).startswith('{"'):  # ADK sends every result as a JSON object
        with suppress(ValueError):
            return "\n".join(map(str, json.loads(content).values()))
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def cap_of(request):
    return request.get("max_completion_tokens") or request.get("max_tokens")


def chat_message(turn):
    """A turn is a text, or a list of (tool, arguments)."""
    if isinstance(turn, str):
        return {"role": "assistant", "content": turn}
    functions = [{"name": tool, "arguments": json.dumps(arguments)} for tool, arguments in turn]
    calls = [{"id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": None, "tool_calls": calls}


@dataclass
class Endpoint:
    """Plays one script for each prompt. A request belongs to the prompt that its users' messages hold last."""

    message_for: object = chat_message
    scripts: dict = field(default_factory=dict)
    requests: dict = field(default_factory=lambda: defaultdict(list))  # by prompt
    together: threading.Barrier | None = None  # holds each request until another user's has come too
    reasoning: int = 0  # the tokens that it thinks in each reply, as far as the request's cap allows
    status: int = 200  # of every response
    mishaps: list = field(default_factory=list)  # statuses for the first responses, which ask the SDK to try again
    tier: str | None = None
    bills: list = field(default_factory=list)  # the usage of each reply
    asides: list = field(default_factory=list)  # the requests that are no turn of a script
    aside: object = None  # gives the message for such a request, or None for any other

    @property
    def billed(self):
        return sum(usage["total_tokens"] for usage in self.bills)

    def bill(self, request, message):
        """Four characters are a token."""
        prompt = len(json.dumps([request.get(key) for key in ("messages", "tools", "response_format")])) // 4
        said = len(json.dumps(message)) // 4
        output = min(said + self.reasoning, cap_of(request) or inf)
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        self.bills.append(usage | {"completion_tokens_details": {"reasoning_tokens": max(output - said, 0)}})
        return self.bills[-1]

    def embed(self, request):
        tokens = len(json.dumps(request["input"])) // 4
        self.bills.append(usage := {"prompt_tokens": tokens, "total_tokens": tokens})
        data = [{"object": "embedding", "index": n, "embedding": [0.5] * 8} for n in range(len(request["input"]))]
        return {"object": "list", "model": request["model"], "data": data, "usage": usage}

    def script(self, *turns):
        """The prompt to which the model plays these turns, and then answers "Done."."""
        prompt = f"Do job {len(self.scripts) + 1:03}."
        self.scripts[prompt] = list(turns)
        return prompt

    def reply(self, request):
        if message := self.aside and self.aside(request):
            self.asides.append(request)
            return message
        said = "\n".join(text_of(message) for message in request["messages"] if message["role"] == "user")
        if not any(prompt in said for prompt in self.scripts):  # a summary may have taken the user's place
            said = json.dumps(request["messages"])
        prompt = max(self.scripts, key=said.rfind)
        assert prompt in said, said
        self.requests[prompt].append(request)
        if self.together:
            self.together.wait(30)
        return self.message_for(self.scripts[prompt].pop(0) if self.scripts[prompt] else "Done.")

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        endpoint = self.server.endpoint
        if self.path.endswith("/embeddings"):
            return self._send(200, "application/json", json.dumps(endpoint.embed(request)))
        if endpoint.mishaps:
            if (status := endpoint.mishaps.pop(0)) == 504:  # the model has answered, but the gateway gave up
                endpoint.bill(request, chat_message("Lost."))
            return self._send(status, "application/json", json.dumps({"error": {"message": "Later."}}), retry=True)
        message = endpoint.reply(request)
        if endpoint.status != 200:
            return self._send(endpoint.status, "application/json", json.dumps({"error": {"message": "No."}}))
        head = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": MODEL, "service_tier": endpoint.tier}
        end = {"index": 0, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
        usage = endpoint.bill(request, message)
        if request.get("stream"):
            chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in _deltas(message)]
            chunks.append({"choices": [{**end, "delta": {}}]})
            if (request.get("stream_options") or {}).get("include_usage"):
                chunks.append({"choices": [], "usage": usage})
            events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
            kind, body = "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        else:
            whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
            kind, body = "application/json", json.dumps(whole)
        return self._send(200, kind, body)

    def _send(self, status, kind, body, retry=False):
        self.send_response(status)
        self.send_header("x-should-retry", str(retry).lower())
        self.send_header("retry-after-ms", "1")
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


def _deltas(message):
    yield {"role": "assistant", "content": message["content"]}
    for index, call in enumerate(message.get("tool_calls", ())):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield {"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": arguments[:5]}}]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": arguments[5:]}}]}
