"""How the proxy rewrites replies and histories in Gemini's `generateContent`."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from statusbar.apis.base import Api, Json
from statusbar.apis.content import field_of, parts_of
from statusbar.apis.gemini.messages import API
from statusbar.apis.rewrite import Answers, Rewriter, StreamRewriter, Withheld, frame, interleave
from statusbar.apis.sse import encode
from statusbar.turns import Call

_SIGNATURE = "thoughtSignature"
_NO_SIGNATURE = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")  # Google's stand-ins
_STANDARD = str.maketrans("-_", "+/", "=")  # the Python SDK sends a signature back in the URL-safe alphabet
_WITH_IDS = ("functionCall", "function_call", "functionResponse", "function_response")


def _key(fields: Any, *spellings: str) -> str:
    """A request may spell a field in camelCase or snake_case."""
    return next((key for key in spellings if isinstance(field_of(fields, key), dict)), "")


def _call_key(part: Json) -> str:
    return _key(part, *_WITH_IDS[:2])


def _is_result(part: Json) -> bool:
    return bool(_key(part, *_WITH_IDS[2:]))


def _parts(content: Any) -> list[Json]:
    parts = field_of(content, "parts")
    return [parts] if isinstance(parts, dict) else parts_of(parts)


def _reply_parts(body: Json) -> list[Json]:
    return _parts((body.get("candidates") or [{}])[0].get("content"))


def _holding(candidate: Json, parts: list[Json]) -> Json:
    return {**candidate, "content": {"role": "model", **(candidate.get("content") or {}), "parts": parts}}


def _with_parts(body: Json, parts: list[Json]) -> Json:
    first, *others = body["candidates"]
    return {**body, "candidates": [_holding(first, parts), *others]}


def _without_calls(candidate: Json) -> Json:
    parts = _parts(candidate.get("content"))
    kept = [part for part in parts if not _call_key(part)]
    return _holding(candidate, kept) if len(kept) < len(parts) else candidate


def _with_id(part: Json, edit: Callable[[str], str]) -> Json:
    if not (key := _key(part, *_WITH_IDS)) or (id := edit(str(part[key].get("id") or ""))) == part[key].get("id", ""):
        return part
    edited = {**part[key], "id": id}
    return {**part, key: edited if id else {name: value for name, value in edited.items() if name != "id"}}


class GeminiRewriter(Rewriter):
    api = API
    needs = "a 'contents' list"
    usage_field = "usageMetadata"
    keeps_ids = False

    def serves(self, path: str) -> bool:
        """Code Assist's /v1internal:generateContent has no model in its path, and a body of another form."""
        return path.endswith((":generatecontent", ":streamgeneratecontent")) and path.count("/") > 1

    def unenforceable(self, request: Json) -> str:
        config = request.get(_key(request, "generationConfig", "generation_config")) or {}
        several = config.get("candidateCount", config.get("candidate_count")) not in (None, 0, 1)
        if several and self.api.offered_tools(request) != []:
            return "with candidateCount above 1 it is unknown which candidate's calls the agent will run"
        return ""

    def whole(self, parsed: Any) -> Json:
        """Without alt=sse, a stream is one JSON list of its chunks."""
        if not isinstance(parsed, list):
            return super().whole(parsed)
        reader = self.api.stream_reader()
        for chunk in parsed:
            reader.feed(chunk)
        return reader.body()

    def from_model(self, message: Json) -> bool:
        return self.api.read(message).role == "model"

    def marks(self, message: Json) -> list[str]:
        found = (part.get(_SIGNATURE) or part.get("thought_signature") for part in _parts(message))
        return [str(mark).translate(_STANDARD) for mark in found if mark and mark not in _NO_SIGNATURE]

    def as_references(self, reply: list[Json]) -> list[Json]:
        """Some clients send calls back without their ids."""
        bare = [self.with_ids(message, lambda id: "") for message in reply]
        return bare if bare != reply else []

    def with_ids(self, message: Json, edit: Callable[[str], str]) -> Json:
        parts = _parts(message)
        edited = [_with_id(part, edit) for part in parts]
        return {**message, "parts": edited} if edited != parts else message

    def calls_in(self, message: Json) -> list[Call]:
        return list(self.api.read({"role": "model", "parts": list(filter(_call_key, _parts(message)))}).calls)

    def refusals(self, body: Json, withheld: Withheld) -> Answers:
        calls = self.calls(body)
        named = [{**({"id": call.id} if call.id else {}), "name": call.tool} for call in calls]
        return [(at, {"functionResponse": {**named[at], "response": {"error": why}}}) for at, why in withheld.items()]

    def with_refusals(self, following: list[Any], answers: Answers) -> list[Any]:
        """All the responses to a turn's calls must be in one message."""
        if not answers:
            return following
        if not (following and any(map(_is_result, _parts(following[0])))):
            following = [{"role": "user", "parts": []}, *following]
        return [{**following[0], "parts": interleave(_parts(following[0]), answers, _is_result)}, *following[1:]]

    def without(self, body: Json, withheld: Withheld, closing: str) -> Json:
        parts, position, signature = [], count(), None
        for part in _reply_parts(body):
            if _call_key(part) and next(position) in withheld:
                signature = signature or part.get(_SIGNATURE)
            elif _call_key(part) and signature:  # the API wants a signature on a turn's first call
                parts.append({_SIGNATURE: signature, **part})
                signature = None
            else:
                parts.append(part)
        if closing:
            said = self.api.read({"role": "model", "parts": parts}).text
            parts.append({"text": f"\n\n{closing}" if said else closing})
        return _with_parts(body, parts)

    def tagged(self, body: Json, tag: str) -> Json:
        number = count()
        parts = [
            _with_id(part, lambda id: f"{id or f'_sb{next(number)}'}{tag}") if _call_key(part) else part
            for part in _reply_parts(body)
        ]
        return _with_parts(body, parts)

    def without_unjudged(self, request: Json, body: Json) -> Json:
        """Only the first candidate is judged."""
        candidates = body.get("candidates") or []
        judged = [*candidates[:1], *map(_without_calls, candidates[1:])]
        return body if judged == candidates else {**body, "candidates": judged}

    def saying(self, text: str) -> Json:
        return {"role": "model", "parts": [{"text": text}]}

    def unforced(self, request: Json, has_other_tools: bool) -> Json:
        outer = _key(request, "toolConfig", "tool_config")
        if not (inner := _key(request.get(outer), "functionCallingConfig", "function_calling_config")):
            return request
        config = request[outer][inner]
        free = {key: value for key, value in config.items() if not key.startswith("allowed")}
        if str(config.get("mode")).upper() != "ANY" or (free == config and has_other_tools):
            return request
        return {**request, outer: {**request[outer], inner: {**free, "mode": "AUTO"}}}

    def stream_rewriter(self, request: Json, enforcing: bool) -> StreamRewriter:
        return _ContentStreamRewriter(self.api, enforcing)


class _ContentStreamRewriter(StreamRewriter):
    """What was held goes out in the closing chunk, since the Python SDK's chat drops a turn that has an empty chunk."""

    def __init__(self, api: Api, enforcing: bool) -> None:
        self._api, self._enforcing = api, enforcing
        self._turns = 0

    def begin_turn(self) -> None:
        self._reader = self._api.stream_reader()
        self._turns += 1
        self._held: list[Json | None] = []  # None stands for a whole call, which is written afresh as it was judged
        self._holding = False
        self._envelope: Json = {}
        self._candidate: Json = {}

    def feed(self, event: Json) -> list[bytes]:
        if event.get("error"):
            self.failed = True
            return [frame(event, named=False)]
        self._reader.feed(event)
        candidates = [passed for one in event.get("candidates") or () if (passed := self._pass(one))]
        if self._holding or not event.get("candidates"):
            self._envelope.update(event)
        return [frame({**event, "candidates": candidates}, named=False)] if candidates else []

    def _pass(self, candidate: Json) -> Json | None:
        if candidate.get("index"):
            return None if self._turns > 1 else _without_calls(candidate) if self._enforcing else candidate
        self._holding |= bool(candidate.get("finishReason"))
        early = []
        for part in _parts(candidate.get("content")):
            key = _call_key(part)
            self._holding |= bool(key)
            if not self._holding:
                early.append(part)
            elif not (key and part[key].get("willContinue")):
                self._held.append(None if key else part)
        if not self._holding:
            return candidate
        self._candidate.update(_without_calls(candidate))
        return _holding({"index": 0} if "index" in candidate else {}, early) if early else None

    def body(self, said_done: bool) -> Json | None:
        blocked = field_of(self._envelope.get("promptFeedback"), "blockReason")
        return self._reader.body() if self._reader.ended or blocked else None

    def release(self, withheld: Withheld, shown: Json, closing: str, tag: str) -> list[bytes]:
        calls, position = filter(_call_key, _reply_parts(shown)), count()
        kept = [part for part in self._held if part is not None or next(position) not in withheld]
        self._tail = [next(calls) if part is None else part for part in kept]
        if closing:
            self._tail.append(_reply_parts(shown)[-1])
        elif withheld and kept and None not in kept:  # another turn follows
            return [frame({"candidates": [_holding({}, self._tail)]}, named=False)]
        return []

    def end(self, shown: Sequence[Json], usage: Json) -> list[bytes]:
        candidate = _holding(self._candidate, self._tail) if self._tail else self._candidate
        filled = {"candidates": candidate and [candidate], "usageMetadata": usage}
        return [frame({**self._envelope, **{key: value for key, value in filled.items() if value}}, named=False)]

    def keep_alive(self) -> bytes:
        return b"\n"  # the SDKs choke on a comment

    def error(self, detail: Json) -> bytes:
        """Bare JSON with a number for its code, as the API sends it. The JavaScript SDK sees no other form."""
        code = detail.get("code")
        status = code if isinstance(code, int) else 502 if detail.get("type") == "api_error" else 400
        return encode({"error": {"status": code, **detail, "code": status}}) + b"\n"
