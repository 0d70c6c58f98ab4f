"""A loop on any API's real SDK, sync or async, streamed or not, whose scripted model reports usage."""

import inspect
import json
import uuid

from tests.support import chat
from tests.support.apis import FIELD, bars_in, request_in
from tests.support.providers import AnthropicProvider, GeminiProvider, Provider, ResponsesProvider

MODELS = {
    "openai_chat": "gpt-4o",
    "openai_responses": "gpt-4o",
    "anthropic": "claude-sonnet-4-5",
    "gemini": "gemini-2.5-flash",
}
# Each is 1,000 tokens in, of which 400 were cached, and 100 out.
USAGE = {
    "openai_chat": {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}},
    "openai_responses": {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 400}},
    "anthropic": {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100},
    "gemini": {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 100},
}


class _Chat(Provider):
    client = ResponsesProvider.client

    def reply(self, body, turn):
        calls = [] if isinstance(turn, str) else [chat.call(tool, self.id("call"), **given) for tool, given in turn]
        return {**chat.completion(chat.asks(*calls) if calls else chat.answer(turn)), **self.extras}

    def events(self, reply):
        envelope = {"id": "c", "object": "chat.completion.chunk", "model": reply["model"]}
        for frame in chat.stream_events(reply["choices"][0]["message"])[:-1]:
            yield {**json.loads(frame.removeprefix(b"data:")), **envelope}
        if self.requests[-1].get("stream_options", {}).get("include_usage"):
            yield {**envelope, "choices": [], "usage": reply["usage"]} if reply["usage"] else {"choices": [{}]}


class _Responses(ResponsesProvider):
    def reply(self, body, turn):
        self.finished = {**super().reply(body, turn), "status": "completed", **self.extras}
        return (
            {**self.finished, "status": "queued", "output": [], "usage": None}
            if body.get("background")
            else self.finished
        )

    def events(self, reply):
        for event in super().events(reply):
            is_first = event["type"] == "response.created"
            yield {**event, "response": {**event["response"], "usage": None}} if is_first else event


class _Anthropic(AnthropicProvider):
    def reply(self, body, turn):
        return {**super().reply(body, turn), **self.extras}

    def events(self, reply):
        usage = reply["usage"]
        for event in super().events({**reply, "usage": usage and {**usage, "output_tokens": 1}}):
            is_last = event["type"] == "message_delta"
            yield {**event, "usage": usage and {"output_tokens": usage["output_tokens"]}} if is_last else event


class _Gemini(GeminiProvider):
    def client(self, asynchronous, **options):
        return super().client()

    def reply(self, body, turn):
        return {
            **super().reply(body, turn),
            "modelVersion": self.extras["model"],
            "usageMetadata": self.extras["usage"],
        }

    def events(self, reply):
        *first, last = super().events(reply)
        yield from ({**event, "modelVersion": reply["modelVersion"]} for event in first)
        yield {**reply, **last}


class Metered:
    """`owner` is a bar, a conversation, or None for the bare client."""

    def __init__(self, owner, api, *, stream=False, asynchronous=False, **extras):
        self.api, self.stream, self.asynchronous = api, stream, asynchronous
        self.model = dict(zip(MODELS, (_Chat, _Responses, _Anthropic, _Gemini), strict=True))[api]()
        self.model.extras = {"model": MODELS[api], "usage": USAGE[api], **extras}
        self.model.id = self._new_id
        self.sent, self.ids, self.history = [], [], [chat.user("Où est ma commande ?  ")]
        self._messages = {}
        handle = self.model.handle
        self.model.handle = lambda request: self.sent.append(request.content) or handle(request)
        self._bare = self.model.client(asynchronous, max_retries=2)
        self.client = owner.wrap(self._bare) if owner else self._bare

    def _new_id(self, prefix):
        self.ids.append(f"{prefix}_{uuid.uuid4().hex}")
        return self.ids[-1]

    def served_by(self, owner):
        self.client = owner.wrap(self._bare)

    @property
    def bar(self):
        return bars_in(self.model.requests[-1])[-1]

    def create(self, **options):
        request, client = {**request_in(self.api, self.history), "model": "an-alias"}, self.client
        # As in a real loop, earlier messages are the very same objects each time.
        request[FIELD[self.api]] = [self._messages.setdefault(repr(one), one) for one in request[FIELD[self.api]]]
        request |= options
        if self.api == "gemini":
            models = (client.aio if self.asynchronous else client).models
            return (models.generate_content_stream if self.stream else models.generate_content)(**request)
        request |= {"stream": True} if self.stream else {}
        if self.api == "anthropic":
            return client.messages.create(**{"max_tokens": 100, **request})
        return (client.responses if self.api == "openai_responses" else client.chat.completions).create(**request)

    async def ask(self, *turns, **options):
        """The reply, or all of its chunks."""
        self.model.turns = list(turns)
        reply = self.create(**options)
        reply = await reply if inspect.isawaitable(reply) else reply
        if not self.stream:
            return reply
        return [chunk async for chunk in reply] if self.asynchronous else list(reply)

    async def step(self, tool, *failures, **arguments):
        """The model asks for one call, after these failed responses, and gets its result."""
        await self.ask(*failures, [(tool.__name__, arguments)])
        given = [id for id in self.ids if id.startswith(("call", "toolu"))]
        made = chat.call(tool.__name__, given[-1] if given else f"call_{uuid.uuid4().hex}", **arguments)
        result = tool(**arguments)
        self.history += [chat.asks(made), chat.result(made, str(result))]
        return result
