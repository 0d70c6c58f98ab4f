"""A scripted server of all four APIs. It bills what it is sent, obeys output caps, and rejects an invalid cap."""

import json
import uuid
from decimal import Decimal

import httpx2

from statusbar import BudgetExceeded
from tests.support import chat
from tests.support.metered import MODELS, Metered, _Anthropic, _Chat, _Gemini, _Responses

_PROVIDERS = {"openai_chat": _Chat, "openai_responses": _Responses, "anthropic": _Anthropic, "gemini": _Gemini}
_RATES = {"gpt-4o": ("2.5", "10"), "claude-sonnet-4-5": ("3", "15"), "gemini-2.5-flash": ("0.3", "2.5")}
_LONGEST = {"openai_chat": 16_384, "openai_responses": 16_384, "anthropic": 64_000, "gemini": 65_536}


def cap_in(api, body):
    if api == "gemini":
        return body.get("generationConfig", {}).get("maxOutputTokens")
    return (
        body.get("max_output_tokens")
        if api == "openai_responses"
        else body.get("max_tokens", body.get("max_completion_tokens"))
    )


def _is_valid(api, body):
    if (cap := cap_in(api, body)) is None:
        return api != "anthropic"
    thinking = body.get("thinking", {}).get("budget_tokens")
    fits = thinking is None or 1024 <= thinking < cap
    return fits and type(cap) is int and (16 if api == "openai_responses" else 1) <= cap <= _LONGEST[api]


def _usage(api, prompt, output):
    if api == "gemini":
        return {"promptTokenCount": prompt, "candidatesTokenCount": output}
    names = ("prompt_tokens", "completion_tokens") if api == "openai_chat" else ("input_tokens", "output_tokens")
    return dict(zip(names, (prompt, output), strict=True))


class Server:
    """Its model never stops calling, and thinks for `output` tokens before each call."""

    def __init__(self, api, output=100):
        self.api, self.output, self.usages, self.requests = api, output, [], []

    def billed(self, part):
        if part == "usd":
            reading, writing = map(Decimal, _RATES[MODELS[self.api]])
            return sum(prompt * reading + output * writing for prompt, output in self.usages) / 10**6
        return len(self.usages) if part == "steps" else sum(map(sum, self.usages))

    def handle(self, request):
        body = json.loads(request.content)
        if not _is_valid(self.api, body):
            return httpx2.Response(400, json={"error": {"message": "the output cap is invalid"}})
        usage = len(request.content) // 4, min(self.output, cap_in(self.api, body) or self.output)
        self.usages.append(usage)
        self.requests.append(body)
        model = _PROVIDERS[self.api]([("look", {"order": "late"})])
        model.extras = {"model": MODELS[self.api], "usage": _usage(self.api, *usage)}
        model.id = lambda prefix: f"{prefix}_{uuid.uuid4().hex}"
        return model.handle(request)


def client_of(api, handle, asynchronous=False, **options):
    """The API's real SDK, whose requests go to `handle`."""
    model = _PROVIDERS[api]()
    model.handle = handle
    return model.client(asynchronous, **{"max_retries": 0, **options})


def through(http, name="c"):
    """A handler that sends each request to the proxy of which `http` is a client."""

    def handle(request):
        headers = {"content-type": request.headers.get("content-type", ""), "X-Statusbar-Conversation": name}
        reply = http.request(request.method, request.url.raw_path.decode(), content=request.read(), headers=headers)
        return httpx2.Response(reply.status_code, headers=reply.headers, content=reply.content)

    return handle


def agent_at(http):
    """The one named conversation of the proxy of which `http` is a test client."""
    (agent,) = http.app.routes[-1].app._bar._directory._named.values()
    return agent


def spent_at(http):
    return http.app.routes[-1].app._bar.conversation(agent_at(http).journal.whose["conversation"]).state().spent


def loop_on(owner, api, handle, *, stream=False, asynchronous=False):
    """`owner` is None where `handle` leads to the proxy."""
    loop, client = Metered(None, api, stream=stream, asynchronous=asynchronous), client_of(api, handle, asynchronous)
    loop.client = owner.wrap(client) if owner else client
    return loop


async def run_out(loop, **options):
    """Goes on until the budget stops it, and gives the error. Any other error goes on to the test."""
    for _ in range(300):
        try:
            await loop.ask(model=MODELS[loop.api], **options)
        except Exception as error:
            if isinstance(error, BudgetExceeded) or "statusbar proxy: the budget of" in str(error):
                return error
            raise
        made = chat.call("look", f"call_{uuid.uuid4().hex}", order="late")
        loop.history += [chat.asks(made), chat.result(made, "found " * 40)]
    raise AssertionError("the budget never stopped the loop")
