"""How the proxy rewrites replies and histories in OpenAI Responses."""

from collections.abc import Iterator, Sequence
from itertools import count
from secrets import token_hex
from typing import Any

from statusbar.apis.base import Api, Json
from statusbar.apis.blocks import Blocks
from statusbar.apis.content import parts_of
from statusbar.apis.openai_responses.messages import API, is_agents_call
from statusbar.apis.rewrite import Answers, Rewriter, StreamRewriter, Withheld, frame, with_tag
from statusbar.turns import Call

_ENDINGS = ("response.completed", "response.incomplete")
_WITHOUT_TEXT = ("computer_call_output", "tool_search_output")
_WHITE_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
_BLANK_IMAGE = f"data:image/png;base64,{_WHITE_PIXEL}"


def _calls(body: Json) -> list[Json]:
    return list(filter(is_agents_call, parts_of(body.get("output"))))


def _refusal(call: Json, why: str) -> Json:
    """The provider rejects a call with no result, so one whose result cannot be text gets an empty result."""
    result = {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": why}
    if call.get("caller"):
        result["caller"] = call["caller"]
    return {
        "function_call": result,
        "custom_tool_call": result,
        "apply_patch_call": {**result, "status": "failed"},
        "video_metadata_call": {**result, "execution": "client"},
        "video_read_call": {**result, "execution": "client", "status": "completed"},
        "local_shell_call": {"type": result["type"], "id": call.get("call_id"), "output": why},
        "shell_call": {
            **result,
            "output": [{"stdout": "", "stderr": why, "outcome": {"type": "exit", "exit_code": 1}}],
        },
        "computer_call": {**result, "output": {"type": "computer_screenshot", "image_url": _BLANK_IMAGE}},
        "tool_search_call": {
            "type": "tool_search_output",
            "call_id": call.get("call_id"),
            "execution": "client",
            "tools": [],
        },
    }[call["type"]]


def _tagged(item: Any, tag: str) -> Any:
    return with_tag(item, "call_id", tag) if isinstance(item, dict) and is_agents_call(item) else item


def _without_calls(event: Json) -> Json:
    response = event.get("response")
    if not (isinstance(response, dict) and _calls(response)):
        return event
    return {
        **event,
        "response": {**response, "output": [item for item in response["output"] if not is_agents_call(item)]},
    }


class ResponsesRewriter(Rewriter):
    api = API
    needs = "an 'input' string or list"
    history_routes = ("compact",)

    def unenforceable(self, request: Json) -> str:
        if request.get("background") and (request.get("tools") or request.get("prompt")):
            return "the calls of a background response are fetched later, where no quota is checked"
        return ""

    def hides_calls(self, request: Json) -> bool:
        messages = parts_of(self.api.messages(request))
        if self.api.parent(request) or not any(map(self.refers_to, messages)):
            return False
        # By id alone: reading the calls would parse the arguments of the whole history.
        ids = [(str(item.get("type")), str(item["call_id"])) for item in messages if item.get("call_id")]
        made = {call_id for kind, call_id in ids if kind.endswith("_call")}
        return any(kind.endswith("_call_output") and call_id not in made for kind, call_id in ids)

    def from_model(self, message: Json) -> bool:
        if "role" in message:
            return bool(message["role"] == "assistant")
        return self.api.read(message).role != "result" and message.get("type") != "compaction_trigger"

    def marks(self, message: Json) -> list[str]:
        return (
            [str(message.get("id") or message.get("encrypted_content"))] if message.get("type") == "reasoning" else []
        )

    def ids_in(self, message: Json) -> list[str]:
        found = message.get("id") or message.get("encrypted_content")
        return [str(found)] if found else []

    def hosted_results(self, messages: Sequence[Any]) -> set[int]:
        """Only a shell's call says that it ran in the provider's container."""
        found, hosted = set(), {}
        for index, item in enumerate(messages):
            kind = item.get("type") if isinstance(item, dict) else None
            if kind == "shell_call":
                hosted[str(item.get("call_id"))] = not is_agents_call(item)
            elif kind == "shell_call_output" and hosted.get(str(item.get("call_id"))):
                found.add(index)
        return found

    def refers_to(self, message: Json) -> str:
        is_reference = "role" not in message and message.get("type") in (None, "item_reference")
        return str(message.get("id") or "") if is_reference else ""

    def as_references(self, reply: list[Json]) -> list[Json]:
        return [{"type": "item_reference", "id": item["id"]} for item in reply if item.get("id")]

    def calls_in(self, message: Json) -> list[Call]:
        return super().calls_in(message) if is_agents_call(message) else []

    def refusals(self, body: Json, withheld: Withheld) -> Answers:
        calls = _calls(body)
        return [(at, _refusal(calls[at], why)) for at, why in withheld.items()]

    def explains(self, answers: Answers) -> bool:
        return all(answer["type"] not in _WITHOUT_TEXT for _, answer in answers)

    def without(self, body: Json, withheld: Withheld, closing: str) -> Json:
        position = count()
        output = [
            item for item in parts_of(body["output"]) if not is_agents_call(item) or next(position) not in withheld
        ]
        if closing:
            content = [{"type": "output_text", "text": closing, "annotations": [], "logprobs": []}]
            message = {"type": "message", "id": f"msg_{token_hex(24)}", "role": "assistant", "status": "completed"}
            output.append({**message, "content": content})
        return {**body, "output": output}

    def tagged(self, body: Json, tag: str) -> Json:
        return {**body, "output": [_tagged(item, tag) for item in body["output"]]}

    def unforced(self, request: Json, has_other_tools: bool) -> Json:
        choice = request.get("tool_choice")
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            return {**request, "tool_choice": {**choice, "mode": "auto"}}
        forced = isinstance(choice, dict) or (choice == "required" and not has_other_tools)
        return {**request, "tool_choice": "auto"} if forced else request

    def ask_again(self, request: Json, body: Json, reply: list[Json], results: list[Json]) -> Json:
        if self.held_in(request):
            return {**request, "input": results}
        if request.get("previous_response_id") and request.get("store") is not False:
            return {**request, "previous_response_id": body.get("id"), "input": results}
        return super().ask_again(request, body, reply, results)

    def with_parent(self, request: Json, response_id: str) -> Json:
        return {**request, "previous_response_id": response_id} if response_id else request

    def asking(self, calls: Sequence[Call]) -> list[Json]:
        return [
            {"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": call.arguments}
            for call in calls
        ]

    def held_in(self, request: Json) -> str | None:
        return None if request.get("previous_response_id") else self.api.parent(request)

    def stream_rewriter(self, request: Json, enforcing: bool) -> StreamRewriter:
        return _ResponseStreamRewriter(self.api)


def _message_events(index: int, message: Json) -> Iterator[Json]:
    (part,) = message["content"]
    item, inside = {"output_index": index}, {"output_index": index, "item_id": message["id"], "content_index": 0}
    yield {"type": "response.output_item.added", **item, "item": {**message, "status": "in_progress", "content": []}}
    yield {"type": "response.content_part.added", **inside, "part": {**part, "text": ""}}
    yield {"type": "response.output_text.delta", **inside, "delta": part["text"], "logprobs": []}
    yield {"type": "response.output_text.done", **inside, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", **inside, "part": part}
    yield {"type": "response.output_item.done", **item, "item": message}


class _ResponseStreamRewriter(StreamRewriter):
    """The response keeps the first turn's id throughout, because the SDKs reject a stream whose id changes."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._blocks = Blocks("output_index")
        self._sequence = count()
        self._turns = 0
        self._identity: Json = {}
        self._output: list[Json] = []
        self._earlier_ids: set[Any] = set()

    def begin_turn(self) -> None:
        self._reader = self._api.stream_reader()
        self._turns += 1
        self._ending: Json | None = None
        self._earlier_ids = {item["id"] for item in self._output if item.get("id")}

    def _frame(self, event: Json) -> bytes:
        if self._turns > 1 and isinstance(event.get("response"), dict):
            event = {**event, "response": {**event["response"], **self._identity}}
        if self._turns > 1 and isinstance(event.get("item"), dict):
            event = {**event, "item": self._distinct(event["item"], "id")}
        return frame({**self._distinct(event, "item_id"), "sequence_number": next(self._sequence)})

    def _distinct(self, holder: Json, field: str) -> Json:
        """Some servers use the same item ids in every turn, and the SDK rejects a stream that repeats one."""
        return with_tag(holder, field, f"_{self._turns}") if holder.get(field) in self._earlier_ids else holder

    def feed(self, event: Json) -> list[bytes]:
        self._reader.feed(event)
        return [self._frame(passed) for passed in self._pass(event)]

    def _pass(self, event: Json) -> list[Json]:
        kind = str(event.get("type"))
        if kind == "response.output_item.added" and not event.get("item"):
            return []  # the SDK skips it too, and the item may follow under the same number
        if "output_index" not in event and ("item" in event or "item_id" in event):
            # Some compatible servers number nothing.
            event = {**event, "output_index": event.get("item_id") or (event["item"] or {}).get("id")}
        if "output_index" in event:
            return self._pass_item(kind, event)
        if kind in _ENDINGS:
            self._ending = event
            return []
        self.failed = kind in ("response.failed", "error") or bool(event.get("error"))
        if isinstance(response := event.get("response"), dict) and not self.failed:
            if self._turns > 1:
                return []
            self._identity = {key: response[key] for key in ("id", "created_at") if key in response}
        return [_without_calls(event)]

    def _pass_item(self, kind: str, event: Json) -> list[Json]:
        item = event.get("item") or {}
        if not self._blocks.knows(event):
            self._blocks.open(event, is_call=is_agents_call(item) or (not item and "_call_" in kind))
        elif is_agents_call(item) and not self._blocks.is_call(event):
            raise ValueError("the upstream's stream gave a call the index of another item")
        return self._blocks.feed(event)

    def body(self, said_done: bool) -> Json | None:
        return self._reader.body() if self._ending else None

    def release(self, withheld: Withheld, shown: Json, closing: str, tag: str) -> list[bytes]:
        # The closing event's calls were judged, and they need not be the ones that were streamed.
        allowed = {(str(call.get("call_id") or ""), call.get("name")) for call in _calls(shown)}
        judged = len(_calls(shown)) + len(withheld)

        def allows(position: int, events: list[Json]) -> bool:
            item = next((event["item"] for event in reversed(events) if event.get("item")), None)
            known = not item or (f"{item.get('call_id') or ''}{tag}", item.get("name")) in allowed
            return known and position < judged and position not in withheld

        held = self._blocks.release(allows)
        events = [{**event, "item": _tagged(event["item"], tag)} if "item" in event else event for event in held]
        output = shown["output"]
        self._output += [self._distinct(item, "id") for item in output]
        if closing:
            events += _message_events(self._blocks.next_number(), output[-1])
        return [self._frame(event) for event in events]

    def end(self, shown: Sequence[Json], usage: Json) -> list[bytes]:
        response = {**shown[-1], "output": self._output, **({"usage": usage} if usage else {})}
        return [self._frame({**(self._ending or {}), "response": response})]

    def keep_alive(self) -> bytes:
        # The SDKs take no event before the response's first.
        return self._frame({"type": "keepalive"}) if self._identity else b": waiting\n\n"

    def error(self, detail: Json) -> bytes:
        # The event's own fields, and `error` too, which is what makes the SDKs raise.
        fields = {key: detail.get(key) for key in ("code", "message", "param")}
        return self._frame({"type": "error", **fields, "error": detail})
