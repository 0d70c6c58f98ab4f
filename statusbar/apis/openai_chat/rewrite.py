"""How the proxy rewrites replies and histories in Chat Completions."""

from collections.abc import Sequence

from statusbar.apis.base import Api, Json
from statusbar.apis.openai_chat.messages import API
from statusbar.apis.rewrite import Answers, Rewriter, StreamRewriter, Withheld, frame, with_tag
from statusbar.apis.sse import encode

_CALL_FIELDS = ("tool_calls", "function_call")


def _has_calls(message: Json | None) -> bool:
    return bool(message and (message.get("tool_calls") or message.get("function_call")))


def _plain_text(event: Json) -> str | None:
    """The text of a chunk that holds nothing else. Nearly every chunk is one, and needs no change."""
    try:
        (choice,) = event["choices"]
        ((field, text),) = choice["delta"].items()
    except (LookupError, ValueError, TypeError, AttributeError):
        return None
    more = choice.get("finish_reason") or choice.get("index") or event.get("usage") or event.get("error")
    return text if field == "content" and type(text) is str and not more else None


def _without_calls(choice: Json, field: str) -> Json:
    bare = {
        **choice,
        field: {key: value for key, value in (choice.get(field) or {}).items() if key not in _CALL_FIELDS},
    }
    return {**bare, "finish_reason": "stop"} if choice.get("finish_reason") in _CALL_FIELDS else bare


class ChatRewriter(Rewriter):
    api = API

    def unenforceable(self, request: Json) -> str:
        if request.get("n") not in (None, 1) and (request.get("tools") or request.get("functions")):
            return "with n above 1 it is unknown which choice's calls the agent will run"
        return ""

    def refusals(self, body: Json, withheld: Withheld) -> Answers:
        if not withheld:
            return []
        calls = self.calls(body)
        if not body["choices"][0]["message"].get("tool_calls"):
            return [(0, {"role": "function", "name": calls[0].tool, "content": withheld[0]})]
        return [(at, {"role": "tool", "tool_call_id": calls[at].id, "content": why}) for at, why in withheld.items()]

    def without(self, body: Json, withheld: Withheld, closing: str) -> Json:
        first, *others = body["choices"]
        message = first["message"]
        known = [call for call in message.get("tool_calls") or () if self.api.read(_asking(call)).calls]
        choice = _without_calls(first, "message")
        if released := [call for position, call in enumerate(known) if position not in withheld]:
            choice = {**first, "message": {**choice["message"], "tool_calls": released}}
        if closing:
            said = self.api.read({**message, "role": "assistant"}).text
            choice["message"]["content"] = f"{said}\n\n{closing}" if said else closing
            choice["finish_reason"] = "stop"
        return {**body, "choices": [choice, *others]}

    def tagged(self, body: Json, tag: str) -> Json:
        first, *others = body["choices"]
        if not (calls := first["message"].get("tool_calls")):
            return body
        message = {**first["message"], "tool_calls": [with_tag(call, "id", tag) for call in calls]}
        return {**body, "choices": [{**first, "message": message}, *others]}

    def unforced(self, request: Json, has_other_tools: bool) -> Json:
        choice = request.get("tool_choice")
        if isinstance(choice, dict) and isinstance(allowed := choice.get("allowed_tools"), dict):
            return {**request, "tool_choice": {**choice, "allowed_tools": {**allowed, "mode": "auto"}}}
        if isinstance(choice, dict) or (choice == "required" and not has_other_tools):
            return {**request, "tool_choice": "auto"}
        return {**request, "function_call": "auto"} if isinstance(request.get("function_call"), dict) else request

    def without_unjudged(self, request: Json, body: Json) -> Json:
        """Only the first choice is judged."""
        choices = body.get("choices") or []
        if not any(_has_calls(choice.get("message")) for choice in choices[1:]):
            return body
        return {**body, "choices": [choices[0], *(_without_calls(choice, "message") for choice in choices[1:])]}

    def stream_rewriter(self, request: Json, enforcing: bool) -> StreamRewriter:
        return _ChatStreamRewriter(self.api, enforcing)


def _asking(call: Json) -> Json:
    return {"role": "assistant", "tool_calls": [call]}


class _ChatStreamRewriter(StreamRewriter):
    """Released calls are written afresh from the judged body, so an agent cannot assemble them in another way."""

    def __init__(self, api: Api, enforcing: bool) -> None:
        self._api, self._enforcing = api, enforcing
        self._identity: Json = {}  # the first turn's id and time, which every chunk repeats
        self._latest: Json = {}
        self._unread: list[str] = []  # text that has gone out, and that the reader will get in one piece
        self._turns = 0
        self._said = False

    def begin_turn(self) -> None:
        self._reader = self._api.stream_reader()
        self._turns += 1
        self._gap = "\n\n" if self._said else ""
        self._legacy = False
        self._finish: Json | None = None
        self._after: list[Json] = []  # chunks with no choices that follow the finish, such as usage

    def feed(self, event: Json) -> list[bytes]:
        if self._turns == 1 and self._identity and (text := _plain_text(event)):
            self._said, self._latest = True, event
            self._unread.append(text)
            return [b"data: %b\n\n" % encode(event)]
        self._read_text()
        if event.get("error"):
            self.failed = True
            return [frame({**event, "choices": []} if "choices" in event else event, named=False)]
        self._reader.feed(event)
        if not event.get("choices"):
            if self._finish or event.get("usage"):
                self._after.append(event)
                return []
            return [frame(event, named=False)] if self._turns == 1 else []
        if not self._identity and event.get("id"):
            self._identity = {key: event[key] for key in ("id", "created") if key in event}
        self._latest = event
        choices = [passed for choice in event["choices"] if (passed := self._pass(event, choice))]
        return [frame({**event, **self._identity, "choices": choices}, named=False)] if choices else []

    def _read_text(self) -> None:
        if self._unread:
            self._reader.feed(self._chunk({"content": "".join(self._unread)}))
            self._unread = []

    def _pass(self, event: Json, choice: Json) -> Json | None:
        if choice.get("index"):
            if self._turns > 1:
                return None
            return _without_calls(choice, "delta") if self._enforcing else choice
        delta = choice.get("delta") or {}
        held = _has_calls(delta) or bool(choice.get("finish_reason"))
        if held or self._turns > 1:
            self._legacy |= bool(delta.get("function_call"))
            # The SDKs join a repeated role like any other text.
            dropped = (*_CALL_FIELDS, "role") if self._turns > 1 else _CALL_FIELDS
            delta = {key: value for key, value in delta.items() if key not in dropped}
            if choice.get("finish_reason"):
                logprobs = {"logprobs": None} if choice.get("logprobs") else {}
                self._finish = {**event, "choices": [{**choice, **logprobs, "delta": {}}]}
            if all(value is None for value in (*delta.values(), choice.get("logprobs"))):
                return None
            choice = {**choice, "delta": delta, "finish_reason": None}
        if delta.get("content"):
            if self._gap and isinstance(delta["content"], str):
                delta["content"] = self._gap + delta["content"]
            self._said, self._gap = True, ""
        return choice

    def body(self, said_done: bool) -> Json | None:
        if not (self._finish or said_done):
            return None
        self._read_text()
        body = self._reader.body()
        message = body["choices"][0]["message"]
        if self._legacy and message.get("tool_calls"):
            message["function_call"] = message.pop("tool_calls")[0]["function"]
        return body

    def release(self, withheld: Withheld, shown: Json, closing: str, tag: str) -> list[bytes]:
        message = shown["choices"][0]["message"]
        deltas: list[Json] = [
            {"tool_calls": [{"index": index, **call}]} for index, call in enumerate(message.get("tool_calls") or ())
        ]
        if message.get("function_call"):
            deltas.append({"function_call": message["function_call"]})
        if closing:
            deltas.append({"content": f"\n\n{closing}" if self._said else closing})
        return [frame(self._chunk(delta), named=False) for delta in deltas]

    def _chunk(self, delta: Json) -> Json:
        envelope = {key: value for key, value in self._latest.items() if key != "usage"}
        return {**envelope, **self._identity, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}

    def end(self, shown: Sequence[Json], usage: Json) -> list[bytes]:
        finish, last = self._finish or self._chunk({}), shown[-1]["choices"][0]
        reason = last["finish_reason"] or ("tool_calls" if _has_calls(last["message"]) else "stop")
        chunks = [{**finish, "choices": [{**finish["choices"][0], "finish_reason": reason}]}, *self._after]
        if usage and not any(chunk.get("usage") for chunk in chunks):
            chunks[-1] = {**chunks[-1], "usage": usage}
        chunks = [chunk for chunk in chunks if usage or chunk.get("choices") or not chunk.get("usage")]
        chunks = [{**chunk, "usage": usage or None} if chunk.get("usage") else chunk for chunk in chunks]
        return [*(frame({**chunk, **self._identity}, named=False) for chunk in chunks), b"data: [DONE]\n\n"]

    def keep_alive(self) -> bytes:
        return frame(self._chunk({}), named=False) if self._latest else b": waiting\n\n"

    def error(self, detail: Json) -> bytes:
        return frame({"error": detail}, named=False)
