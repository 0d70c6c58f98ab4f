"""One user's loop on any API's real SDK. The model is scripted: a test says what it replies to each request."""

import itertools
import json
import uuid
import warnings
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pytest

import statusbar
from tests.support import chat
from tests.support.apis import APIS, FIELD, bars_in
from tests.support.providers import AnthropicProvider, GeminiProvider, Provider, ResponsesProvider

ACME = ("dial", {"merchant": "Acme"})
THREE_DIALS = statusbar.Quota("dial", 3, per="merchant")

every_api = pytest.mark.parametrize("api", APIS)
# The forms are: no conversation, a `with` block with no id, a `with` block with an id, and a bound object.
every_form = pytest.mark.parametrize("form", ["unnamed", "private", "named", "bound"])
with_a_conversation = pytest.mark.parametrize("form", ["private", "named", "bound"])
with_an_id = pytest.mark.parametrize("form", ["named", "bound"])

_private = WeakKeyDictionary()  # each bar's conversations with no id, which a program would keep for its users


@contextmanager
def entered(bar, form, id="ticket-42"):
    """Yields the object whose `wrap`, `guard` and `project` a program of this form calls."""
    if form == "private":
        with _private.setdefault(bar, {}).setdefault(id, bar.conversation()):
            yield bar
    elif form == "named":
        with bar.conversation(id):
            yield bar
    else:
        yield bar.conversation(id) if form == "bound" else bar


def state_of(bar, form, request, api="openai_chat", id="ticket-42"):
    with entered(bar, "named" if form == "bound" else form, id):
        return bar.state(request, api)


def phone(owner, reply="on hold"):
    """A guarded `dial`, and the list of the dials that really happened."""
    dialled = []

    def dial(merchant, user_id=None):
        dialled.append(merchant)
        return reply

    return owner.guard(dial), dialled


@contextmanager
def limit_warnings():
    """Yields a list that holds, once the block ends, the text of each `LimitWarning`, repeats included."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(one.message) for one in caught if issubclass(one.category, statusbar.LimitWarning)]


class Call(NamedTuple):
    id: str | None
    tool: str
    arguments: dict


class _ChatProvider(Provider):
    client = ResponsesProvider.client

    def reply(self, body, turn):
        if isinstance(turn, str):
            return chat.completion(chat.answer(turn))
        return chat.completion(chat.asks(*(chat.call(tool, self.id("call"), **arguments) for tool, arguments in turn)))


class Talk:
    """Keeps its history in the API's own form, and sends the same message objects each time."""

    def __init__(self, owner, api="openai_chat", text="Get my refund.", asynchronous=False):
        self.api, self.history = api, []
        self.model = dict(zip(APIS, _PROVIDERS, strict=True))[api]()
        self.model.id = lambda prefix: f"{prefix}_{uuid.uuid4().hex}"
        self._unwrapped = self.model.client(**{} if api == "gemini" else {"asynchronous": asynchronous})
        self._asynchronous = asynchronous
        self.served_by(owner)
        self.say(text)

    def served_by(self, owner):
        self.client = owner.wrap(self._unwrapped)
        return self

    def another(self, text):
        """A new history on the same wrapped client."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), history=[])
        other.say(text)
        return other

    def say(self, text, role="user"):
        if self.api == "gemini":
            self.history.append({"role": role.replace("assistant", "model"), "parts": [{"text": text}]})
        else:
            self.history.append({"role": role, "content": text})

    def ask(self, *turn):
        """The model replies with a text, or with these (tool, arguments). Keeps the reply, and returns its calls."""
        return self._keep(self._create(turn))

    async def ask_async(self, *turn):
        return self._keep(await self._create(turn))

    def answer(self, calls, outputs):
        pairs = list(zip(calls, map(str, outputs), strict=True))
        if self.api == "openai_chat":
            self.history += [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in pairs]
        elif self.api == "openai_responses":
            self.history += [{"type": "function_call_output", "call_id": c.id, "output": text} for c, text in pairs]
        elif self.api == "anthropic":
            blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in pairs]
            self.history.append({"role": "user", "content": blocks})
        else:
            parts = [{"functionResponse": {"name": call.tool, "response": {"output": text}}} for call, text in pairs]
            self.history.append({"role": "user", "parts": parts})

    def step(self, tool, *turn):
        """One request, and its calls run through `tool`. Returns their results."""
        calls = self.ask(*turn)
        outputs = [tool(**call.arguments) for call in calls]
        self.answer(calls, outputs)
        return outputs

    def reload(self):
        """As a server does that keeps its histories in a database."""
        self.history = json.loads(json.dumps(self.history))

    @property
    def request(self):
        return {FIELD[self.api]: self.history}

    @property
    def sent(self):
        return [request[FIELD[self.api]] for request in self.model.requests]

    @property
    def bar(self):
        """The bar at the very end of the last request."""
        return "".join(bars_in(self.sent[-1][-1]))

    def each_request_extends_the_last(self):
        return all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(self.sent))

    def _create(self, turn):
        self.model.turns = [turn[0] if isinstance(turn[0], str) else list(turn)]
        return self._send({"model": "scripted", FIELD[self.api]: list(self.history)})

    def _send(self, request):
        if self.api == "openai_chat":
            return self.client.chat.completions.create(**request)
        if self.api == "openai_responses":
            return self.client.responses.create(**request)
        if self.api == "anthropic":
            return self.client.messages.create(**request, max_tokens=99)
        return (self.client.aio if self._asynchronous else self.client).models.generate_content(**request)

    def _keep(self, reply):
        if self.api == "openai_chat":
            self.history.append(said := reply.choices[0].message.model_dump(exclude_unset=True))
            return [Call(c["id"], c["function"]["name"], chat.arguments_of(c)) for c in said.get("tool_calls", ())]
        if self.api == "openai_responses":
            self.history += [item.model_dump(exclude_unset=True) for item in reply.output]
            return [Call(c.call_id, c.name, json.loads(c.arguments)) for c in reply.output if c.type == "function_call"]
        if self.api == "anthropic":
            self.history.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            return [Call(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        self.history.append(reply.candidates[0].content.model_dump(mode="json", by_alias=True, exclude_none=True))
        return [Call(None, call.name, call.args) for call in reply.function_calls or ()]


class UnnamedTalk(Talk):
    """Sends its requests with no name through `begin`, and runs its calls in the conversation that the bar found."""

    def served_by(self, owner):
        self.owner, self.client = owner, self._unwrapped
        return self

    def step(self, tool, *turn):
        def run(**arguments):
            with self.chat:
                return tool(**arguments)

        return super().step(run, *turn)

    def _send(self, request):
        asked = self.owner.begin(request, self.api)
        self.chat, reply = asked.conversation, super()._send(asked.request)
        asked.complete(reply.model_dump(mode="json", by_alias=True, exclude_none=True))
        return reply


_PROVIDERS = (_ChatProvider, ResponsesProvider, AnthropicProvider, GeminiProvider)
