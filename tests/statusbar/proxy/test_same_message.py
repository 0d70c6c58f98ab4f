"""For any stream, cut at any byte, the SDK builds the same message through the proxy, less the refused calls."""

import json
import random
from itertools import pairwise

import httpx2
import pytest
from anthropic import Anthropic
from google import genai
from openai import OpenAI

from statusbar.proxy.routes import rewriter_for
from tests.support import streams
from tests.support.chat import event_stream, user
from tests.support.events import FALLBACK, block_events, chunk, function_call, message_events, quota, response, said
from tests.support.events import text as text_block
from tests.support.events import use as use_block
from tests.support.proxy import BorrowedClient

WORDS = ["Hello", " 退款", '"}{', "\\", "\n\ndata: [DONE]", "\u2028", "🙂", " "]
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


class Chance(random.Random):
    def maybe(self, value, otherwise=None):
        return value if self.random() < 0.3 else type(value)() if otherwise is None else otherwise

    def words(self):
        return "".join(self.choices(WORDS, k=self.randint(1, 4)))

    def id(self, prefix):
        return f"{prefix}_{self.getrandbits(128):032x}"

    def extras(self):
        return self.maybe({"novel": {"a": [1, self.words()]}})

    def cut(self, whole, most=3):
        cuts = sorted({self.randrange(len(whole)) for _ in range(self.randint(0, most))} | {0, len(whole)})
        return [whole[start:end] for start, end in pairwise(cuts)]

    def kinds(self, *others):
        """A reply's parts. With no allowed call beside a refused one, the proxy would ask again."""
        kinds = self.choices(["dial", "wipe", "text", *others], k=self.randint(1, 6))
        return self.sample([*kinds, "dial"], len(kinds) + 1) if "wipe" in kinds else kinds

    def mingled(self, runs):
        """The runs' events in any order that keeps each run's own, and the order in which they start."""
        waiting, started = [list(run) for run in runs], []
        while waiting or started:
            if waiting and (not started or self.random() < 0.3):
                run = waiting.pop(0)
                started.append(run)
            else:
                run = self.choice(started)
            yield run.pop(0)
            started = [one for one in started if one]

    def wire(self, events, api):
        named, plain = api in ("openai_responses", "anthropic"), api == "gemini"  # its SDK reads only plain frames
        end = self.choice(["\n", "\r\n", "\r"])
        frames = []
        for event in events:
            name = f"event: {event['type']}{end}" if named else ""
            data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=self.random() < 0.5)
            start = "data: " if plain else f"{self.maybe(f': ping{end}{end}')}{name}data:{self.maybe(' ')}"
            frames.append(f"{start}{data}{end}{end}")
        whole = "".join(frames).encode()
        return self.cut(whole, self.choice([0, 10, len(whole)]))


def chat_events(chance):
    runs, calls = [], 0
    for kind in chance.kinds("reasoning_content", "refusal"):
        if kind in ("dial", "wipe"):
            name, *rest = chance.maybe(chance.cut(kind), [kind])
            head = {"id": chance.id("call"), "type": "function", "function": {"name": name, "arguments": ""}}
            parts = [{"name": piece} for piece in rest]
            parts += [{"arguments": piece} for piece in chance.cut(json.dumps({"to": {"a": chance.words()}}))]
            fragments = [{**head, **chance.extras()}, *({"function": part} for part in parts)]
            runs.append(
                [{"tool_calls": [{"index": calls, **part}], **chance.maybe({"content": ""})} for part in fragments]
            )
            calls += 1
        else:
            runs.append([{"content" if kind == "text" else kind: piece} for piece in chance.cut(chance.words())])
    events = [chunk({"role": "assistant", **chance.extras()}), *map(chunk, chance.mingled(runs))]
    for event in events[1:]:
        event["choices"][0].update(chance.maybe({"logprobs": {"content": [{"token": "t", "logprob": -1.0}]}}))
    reason = chance.maybe("length", "tool_calls" if calls else "stop")
    if chance.random() < 0.5:
        events.append(chunk({}))
    events[-1]["choices"][0]["finish_reason"] = reason
    usage = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
    return [*events, *chance.maybe([{**chunk({}), "choices": [], "usage": usage}]), *chance.maybe(["[DONE]"])]


def responses_events(chance):
    output, runs = [], []
    for index, kind in enumerate(chance.kinds("reasoning", "web_search_call", "novel")):
        item = {"type": kind, "id": chance.id("item"), "summary": []}
        at, inner, empty = {"output_index": index}, [], {}
        if kind == "text":
            item, empty = said(chance.words(), item["id"]), {"content": []}
            part, inside = item["content"][0], {**at, "item_id": item["id"], "content_index": 0}
            inner = [{"type": "response.content_part.added", **inside, "part": {**part, "text": ""}}]
            inner += [
                {"type": "response.output_text.delta", **inside, "delta": piece, "logprobs": []}
                for piece in chance.cut(part["text"])
            ]
        elif kind in ("dial", "wipe"):
            item, empty = function_call(chance.id("call"), kind, to=chance.words()), {"arguments": ""}
            delta = {"type": "response.function_call_arguments.delta", **at, "item_id": item["id"]}
            inner = [{**delta, "delta": piece} for piece in chance.cut(item["arguments"])]
        output.append(item := {**item, **chance.extras()})
        added, done = ({"type": f"response.output_item.{stage}", **at} for stage in ("added", "done"))
        inner += chance.maybe([{"type": "response.novel", **at}])
        runs.append([{**added, "item": {**item, **empty}}, *inner, {**done, "item": item}])
    body = {**response(*output, id=chance.id("resp")), **chance.extras()}
    events = [{"type": "response.created", "response": {**body, "status": "in_progress", "output": []}}]
    events += [
        *chance.maybe([{"type": "keepalive"}]),
        *chance.maybe([{**runs[0][0], "item": None}]),
        *chance.mingled(runs),
    ]
    events.append({"type": "response.completed", "response": {**body, **chance.maybe({"output": None})}})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def anthropic_events(chance):
    def block(kind):
        made = {
            "text": text_block(chance.words()),
            "thinking": {"type": "thinking", "thinking": chance.words(), "signature": chance.id("sig")},
            "server": {**use_block(chance.id("srv"), "web_search", query=chance.words()), "type": "server_tool_use"},
            "novel": {"type": "novel", "data": chance.words()},
            "fallback": FALLBACK,
        }.get(kind) or use_block(chance.id("toolu"), kind, to=chance.words())
        return {**made, **chance.extras()}

    runs, kinds = [], chance.kinds("thinking", "server", "novel", "fallback")
    for index, kind in enumerate(kinds):
        if kind == "fallback" and chance.random() < 0.7:
            runs.append(
                block_events(index, block(chance.choice(["text", "wipe", "dial"])), chance.cut, incomplete=True)
            )
        runs.append([*block_events(index, block(kind), chance.cut), *chance.maybe([{"type": "ping"}])])
    runs += chance.maybe([block_events(len(kinds), block("text"), chance.cut, incomplete=True)])
    start, *events = message_events(*runs, stop=chance.choice(["tool_use", "max_tokens", "end_turn"]))
    earlier = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 1, "input_tokens": 8}}
    events[-2:-2] = chance.maybe([earlier])
    return [{**start, "message": {**start["message"], **chance.extras()}}, *events]


def gemini_events(chance):
    parts = []
    for kind in chance.kinds("thought", "executableCode"):
        if kind in ("dial", "wipe"):
            call = {"id": chance.id("call"), "name": kind, "args": {"to": {"a": chance.words()}}}
            parts.append({"functionCall": call, **chance.maybe({"thoughtSignature": "c2ln"})})
        elif kind == "executableCode":
            parts.append({kind: {"language": "PYTHON", "code": chance.words()}})
        else:
            parts += [
                {"text": piece, **({"thought": True} if kind == "thought" else {})}
                for piece in chance.cut(chance.words())
            ]
    envelope = {"responseId": chance.id("reply"), "modelVersion": "m", **chance.extras()}
    candidates = [
        {"content": {"role": "model", "parts": piece}, **chance.maybe({"index": 0})} for piece in chance.cut(parts, 6)
    ]
    candidates += chance.maybe([{}])
    candidates[-1].update(finishReason=chance.maybe("MAX_TOKENS", "STOP"), **chance.maybe({"avgLogprobs": -1.0}))
    events = [
        {"candidates": [one], **envelope, **chance.maybe({"usageMetadata": {"promptTokenCount": 3}})}
        for one in candidates
    ]
    events += chance.maybe([{**envelope}])
    events[-1]["usageMetadata"] = {"promptTokenCount": 3, "candidatesTokenCount": 4}
    return events


def gemini_message(http):
    """This SDK adds nothing up, so the chunks are joined here. A refused call's signature moves to the next call."""
    client = genai.Client(
        api_key="k", http_options={"base_url": "http://testserver", "httpx_client": BorrowedClient(http)}
    )
    built, parts = {}, []
    for reply in client.models.generate_content_stream(model="m", contents="Go."):
        fields = reply.model_dump(exclude_none=True, exclude={"sdk_http_response"})
        candidate = fields.pop("candidates", [{}])[0]
        parts += candidate.pop("content", {}).get("parts", [])
        built |= {**fields, **candidate, "index": 0}
    for part in parts:
        part.update(part.pop("function_call", {}), thought_signature=None)
    return {**built, "parts": parts}, parts


def chat_message(http):
    with OpenAI(**options(http)).chat.completions.stream(model="m", messages=[user()]) as stream:
        built = stream.until_done().current_completion_snapshot.to_dict()
    built["choices"][0]["message"].pop("parsed", None)  # the SDK's own, set by whichever chunk comes last
    calls = built["choices"][0]["message"].get("tool_calls") or []
    for call in calls:
        del call["index"]
    return built, calls


def responses_message(http):
    with OpenAI(**options(http)).responses.stream(model="m", input=[user()]) as stream:
        done = {event.output_index: event.item.id for event in stream if event.type == "response.output_item.done"}
        built = stream.get_final_response().to_dict()
    assert done == dict(enumerate(item["id"] for item in built["output"]))
    return built, built["output"]


def anthropic_message(http):
    with Anthropic(**options(http, "")).beta.messages.stream(model="m", max_tokens=9, messages=[user()]) as stream:
        built = stream.get_final_message().to_dict()
    built["incomplete_content"] = built.get("incomplete_content") or []
    return built, built["content"]


def options(http, path="/v1"):
    return {"api_key": "k", "base_url": f"http://testserver{path}", "http_client": http, "max_retries": 0}


APIS = {
    "openai_chat": (chat_events, chat_message),
    "openai_responses": (responses_events, responses_message),
    "anthropic": (anthropic_events, anthropic_message),
    "gemini": (gemini_events, gemini_message),
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_the_sdk_builds_the_same_message_less_the_refused_calls(proxy, api, seeds):
    def upstream(request):
        return event_stream(pieces)

    events, built = APIS[api]
    direct, through = httpx2.Client(transport=httpx2.MockTransport(upstream)), proxy(upstream, quota("wipe", 0))
    refusals = 0
    for seed in seeds:
        chance = Chance(seed)
        pieces = chance.wire(events(chance), api)
        expected, parts = built(direct)
        kept = [part for part in parts if (part.get("function") or part).get("name") != "wipe"]
        refusals += len(parts) - len(kept)
        parts[:] = kept
        assert built(through)[0] == expected, f"seed {seed}"
    assert refusals > len(seeds) / 4


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("grown", ["calls", "rows"])
def test_ten_times_the_stream_is_ten_times_the_rewriting(api, grown):
    paths = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1beta/models/m:generateContent")
    rewriter = rewriter_for(dict(zip(APIS, paths, strict=True))[api])

    def work(size):
        events = streams.inserts(api, **{"calls": 2, "rows": 1, grown: size})
        stream = rewriter.stream_rewriter({}, enforcing=True)
        with streams.counted_work() as counted:
            stream.begin_turn()
            for event in events:
                stream.feed(event)
            body = stream.body(said_done=False)
            withheld = dict.fromkeys(range(0, len(rewriter.calls(body)), 2), "No.")
            shown = rewriter.without(body, withheld, "")
            assert stream.release(withheld, shown, "", "") + stream.end([shown], {})
        return counted

    small, large = work(30), work(300)
    assert large.calls < 12 * small.calls and large.parsed <= 12 * small.parsed
