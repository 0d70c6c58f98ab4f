"""A scripted model on loopback, for real clients. It tests plumbing, and says nothing of how a real model behaves."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.coding_agents import wire

# How the clients ask for a summary of the history.
_COMPACTION = ("a <summary> block", "CONTEXT CHECKPOINT COMPACTION", "updated <state_snapshot>", "the <state_snapshot>")
SUMMARY = "<summary>Some chores are done.</summary>"


@dataclass
class Call:
    name: str
    arguments: dict | str  # a string is the input of a free-form tool, such as Codex's `exec`
    namespace: str | None = None


@dataclass
class Turn:
    calls: list[Call] = field(default_factory=list)
    text: str = ""
    input_tokens: int = 100  # a large number makes a client compact
    output_tokens: int = 10


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def messages(self):
        return next((self.body[key] for key in ("messages", "input", "contents") if key in self.body), [])

    @property
    def news(self):
        """All text that follows the model's last turn."""
        last = max((at for at, message in enumerate(self.messages) if _is_the_models(message)), default=-1)
        return "\n".join(strings(self.messages[last + 1 :]))

    def said_by(self, *roles):
        return "\n".join(strings([message for message in self.messages if message.get("role") in roles]))


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def _is_the_models(message):
    return message.get("role") in ("assistant", "model") or message.get("type", "").endswith("_call")


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request of an agent's loop with the next turn of the script, and "Done." when that has run out.

    `requests` are those of the loop. `asides` are the others, such as requests for a title or a summary.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.asides = [], []
        self.numbers = count(1)
        self._scripts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def script(self, *turns, prompt=""):
        """A turn is a Turn, a Call, a list of parallel Calls, a text, or a function from the Request to one of these.

        With `prompt`, the script is for the agent that was given those words, such as a subagent.
        """
        self._scripts.insert(0, (prompt, deque(turns)))

    def answer(self, request):
        offers_tools = request.body.get("tools") or any("tools" in message for message in request.messages)
        if any(words in request.news for words in _COMPACTION):
            self.asides.append(request)
            return Turn(text=SUMMARY)
        if not offers_tools:
            self.asides.append(request)
            return Turn(text="{}" if "responseJsonSchema" in request.body.get("generationConfig", {}) else "Chores")
        self.requests.append(request)
        prompts = "\n".join(strings([each for each in request.messages if not _is_the_models(each)]))
        turns = next((turns for prompt, turns in self._scripts if prompt in prompts), None)
        turn = turns.popleft() if turns else "Done."
        turn = turn(request) if callable(turn) else turn
        if isinstance(turn, str):
            return Turn(text=turn)
        return turn if isinstance(turn, Turn) else Turn(turn if isinstance(turn, list) else [turn])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = self.path.partition("?")[0]
        if route.endswith(("count_tokens", "countTokens")):
            return self._send(200, "application/json", '{"input_tokens": 100, "totalTokens": 100}')
        reply = next((reply for ending, reply in wire.ROUTES.items() if route.endswith(ending)), None)
        if reply is None:
            return self.do_GET()
        turn = self.server.answer(Request(self.path, {key.lower(): text for key, text in self.headers.items()}, body))
        whole, events = reply(turn, next(self.server.numbers), body.get("model"))
        if body.get("stream") or "stream" in route:
            return self._send(200, "text/event-stream", "".join(map(wire.as_event, events)))
        return self._send(200, "application/json", json.dumps(whole))

    def do_GET(self):
        self._send(404, "application/json", '{"error": {"message": "not scripted"}}')

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
