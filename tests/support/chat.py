"""Chat Completions histories, and a scripted model behind the real SDK."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
from openai import AsyncOpenAI, OpenAI

_ids = itertools.count(1)
BAR = re.compile(r"<agent_status>\n.*?\n</agent_status>", re.DOTALL)


def user(text="Get my refunds."):
    return {"role": "user", "content": text}


def answer(text="Done."):
    return {"role": "assistant", "content": text}


def call(tool, call_id=None, /, **arguments):
    call_id = f"call_{next(_ids)}" if call_id is None else call_id
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(to, content):
    return {"role": "tool", "tool_call_id": to["id"], "content": content}


def step(tool, content="ok", call_id=None, /, **arguments):
    made = call(tool, call_id, **arguments)
    return [asks(made), result(made, content)]


def dials(*merchants, content="busy"):
    return [message for merchant in merchants for message in step("dial", content, merchant=merchant)]


def body(messages):
    return {"model": "scripted", "messages": messages}


def bar_of(message):
    content = message.get("content") or ""
    text = content if isinstance(content, str) else content[-1].get("text", "")
    found = BAR.findall(text)
    return found[-1] if found else ""


def last_bar(request):
    return bar_of(request["messages"][-1])


def extends(later, earlier):
    return later["messages"][: len(earlier["messages"])] == earlier["messages"]


def completion(message):
    reason = "tool_calls" if message.get("tool_calls") else "stop"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [choice],
        "usage": usage,
    }


def stream_events(message):
    deltas = [{"role": "assistant", "content": message.get("content")}]
    for index, made in enumerate(message.get("tool_calls") or ()):
        arguments = made["function"]["arguments"]
        deltas.append({"tool_calls": [{**made, "index": index, "function": {**made["function"], "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": part}}]}
            for part in (arguments[:5], arguments[5:])
        ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": completion(message)["choices"][0]["finish_reason"]})
    envelope = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return [f"data: {json.dumps({**envelope, 'choices': [choice]})}\n\n".encode() for choice in choices] + [
        b"data: [DONE]\n\n"
    ]


class _Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        yield from self.chunks

    async def __aiter__(self):
        for chunk in self.chunks:
            yield chunk


def event_stream(chunks):
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=_Chunks(chunks))


class Scripted:
    """`script(request)` gives the next assistant message, or an HTTP response. `requests` are the bodies received."""

    def __init__(self, script=lambda request: asks(call("dial", merchant="Acme"))):
        self.script = script
        self.requests = []

    def handle(self, request):
        sent = json.loads(request.content)
        self.requests.append(sent)
        message = self.script(sent)
        if isinstance(message, httpx2.Response):
            return message
        return (
            event_stream(stream_events(message))
            if sent.get("stream")
            else httpx2.Response(200, json=completion(message))
        )

    def client(self, **options):
        http = httpx2.Client(transport=httpx2.MockTransport(self.handle))
        return OpenAI(api_key="test", base_url="http://model.test/v1", http_client=http, **options)

    def async_client(self, **options):
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self.handle))
        return AsyncOpenAI(api_key="test", base_url="http://model.test/v1", http_client=http, **options)


def ask(client, messages):
    """One request; appends the reply and returns its calls."""
    message = client.chat.completions.create(**body(messages)).choices[0].message
    messages.append(message.model_dump(exclude_unset=True))
    return messages[-1].get("tool_calls") or []


def arguments_of(made):
    return json.loads(made["function"]["arguments"])


def run_rounds(client, tool, messages, rounds, run=map):
    for _ in range(rounds):
        calls = ask(client, messages)
        outputs = run(lambda made: tool(**arguments_of(made)), calls)
        messages += [result(made, output) for made, output in zip(calls, outputs, strict=True)]
    return messages


def ask_unnamed(bar, model, messages):
    """One request with no name, sent as an adapter sends it. Appends the reply; returns its conversation and calls."""
    asked = bar.begin(body(messages))
    messages.append(reply := model.script(asked.request))
    model.requests.append(json.loads(json.dumps(asked.request)))
    asked.complete(completion(reply))
    return asked.conversation, reply.get("tool_calls") or []


def run_unnamed_rounds(bar, model, tool, messages, rounds):
    """Each turn's calls run in the conversation that the bar found for its request."""
    for _ in range(rounds):
        chat, calls = ask_unnamed(bar, model, messages)
        with chat:
            messages += [result(made, tool(**arguments_of(made))) for made in calls]
    return messages


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def phone(bar, reply="busy"):
    """A guarded `dial`, and the list of the dials that really happened."""
    dialled = []

    def dial(merchant):
        dialled.append(merchant)
        if isinstance(reply, Exception):
            raise reply
        return reply

    return bar.guard(dial), dialled
