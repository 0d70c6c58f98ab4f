"""The billed routes that carry no bar, through a wrapped client and through the proxy. The replies are scripted."""

import json
from contextlib import nullcontext
from decimal import Decimal
from types import SimpleNamespace

import httpx2
import pytest

from statusbar import Budget, BudgetExceeded, StatusBar
from statusbar.apis.routes import side_route
from tests.support.billed import client_of, spent_at, through
from tests.support.proxy import stream_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:A response came with no usage", "ignore:.*experimental", "ignore::DeprecationWarning"
)
TOKENS = {"input_tokens": 1000, "output_tokens": 100}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
TOTALS = {"total_input_tokens": 1000, "total_output_tokens": 60, "total_thought_tokens": 40, "total_tokens": 1100}
INTERACTION = {"id": "i", "status": "completed", "model": "gemini-2.5-flash", "usage": TOTALS}
IMAGE = {**TOKENS, "input_tokens_details": {"text_tokens": 1000, "image_tokens": 0}}
AUDIO, FLASH = ("a.mp3", b"\xff" * 40_000), {"model": "gemini-2.5-flash", "input": "Hi."}
# For each route: its SDK, the call, the reply, and its steps, tokens and dollars by the provider's price list.
ROUTES = {
    "compact": (
        "openai_chat",
        lambda c: c.responses.compact(model="gpt-4o", input="Hi."),
        {"usage": TOKENS},
        (0, 1100, "0.0035"),
    ),
    "completions": (
        "openai_chat",
        lambda c: c.completions.create(model="gpt-3.5-turbo-instruct", prompt="Hi."),
        {"usage": CHAT},
        (0, 1100, "0.0017"),
    ),
    "streamed completions": (
        "openai_chat",
        lambda c: [
            one.choices[0] for one in c.completions.create(model="gpt-3.5-turbo-instruct", prompt="Hi.", stream=True)
        ],
        [{"choices": [{"text": "Hi."}]}, {"choices": [], "usage": CHAT}],
        (0, 1100, "0.0017"),
    ),
    "embeddings": (
        "openai_chat",
        lambda c: c.embeddings.create(model="text-embedding-3-small", input="Hi. " * 2000),
        {"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 1000}},
        (0, 1000, "0.00002"),
    ),
    "image": (
        "openai_chat",
        lambda c: c.images.generate(model="gpt-image-1", prompt="A cat."),
        {"usage": IMAGE},
        (0, 1100, "0.009"),
    ),
    "streamed edit": (
        "openai_chat",
        lambda c: list(c.images.edit(model="gpt-image-1.5", prompt="A cat.", image=("a.png", b"png"), stream=True)),
        [{"type": "image_edit.completed", "usage": IMAGE}],
        (0, 1100, "0.0082"),
    ),
    "speech": (
        "openai_chat",
        lambda c: c.audio.speech.create(model="tts-1", voice="alloy", input="a" * 1000),
        b"\xff\xfb",
        (0, 0, "0.015"),
    ),
    "whisper": (
        "openai_chat",
        lambda c: c.audio.transcriptions.create(model="whisper-1", file=AUDIO),
        {"usage": {"type": "duration", "seconds": 10}},
        (0, 0, "0.001"),
    ),
    "transcription": (
        "openai_chat",
        lambda c: c.audio.transcriptions.create(model="gpt-4o-transcribe", file=AUDIO),
        {"usage": TOKENS},
        (0, 1100, "0.0035"),
    ),
    "interaction": ("gemini", lambda c: c.interactions.create(**FLASH), INTERACTION, (1, 1100, "0.00055")),
    "streamed interaction": (
        "gemini",
        lambda c: list(c.interactions.create(**FLASH, stream=True)),
        [{"event_type": "interaction.completed", "interaction": INTERACTION}],
        (1, 1100, "0.00055"),
    ),
    "embedContent": (
        "gemini",
        lambda c: c.models.embed_content(model="gemini-embedding-001", contents="Hi. " * 2000),
        {"usageMetadata": {"promptTokenCount": 1000}},
        (0, 1000, "0.00015"),
    ),
    "cache": (
        "gemini",
        lambda c: c.caches.create(model="gemini-2.5-flash", config={"contents": "Hi. " * 2000}),
        {"usageMetadata": {"totalTokenCount": 1000}},
        (0, 1000, "0.0003"),
    ),
}
UNSEEN = {
    "batch": (
        "openai_chat",
        lambda c: c.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f"),
    ),
    "video": ("openai_chat", lambda c: c.videos.create(prompt="A cat.")),
    "anthropic's batch": ("anthropic", lambda c: c.messages.batches.create(requests=[])),
    "gemini's batch": ("gemini", lambda c: c.batches.create(model="gemini-2.5-flash", src="files/f")),
}


@pytest.fixture(params=["wrapped", "proxy"])
def served(request, proxy):
    """Gives a client under a budget, the requests that reached the provider, and what has been spent."""

    def serve(api, *replies, mode="enforce", **parts):
        sent = []

        def handle(request):
            reply = replies[min(len(sent), len(replies) - 1)]
            sent.append(request)
            if isinstance(reply, int | bytes):
                status, content = (reply, b"{}") if isinstance(reply, int) else (200, reply)
                return httpx2.Response(status, stream=httpx2.ByteStream(content))
            if isinstance(reply, list):
                return stream_of(*reply)
            return httpx2.Response(
                200, headers={"content-type": "application/json"}, stream=httpx2.ByteStream(json.dumps(reply).encode())
            )

        if request.param == "wrapped":
            chat = StatusBar(budget=Budget(**parts), mode=mode).conversation("c")
            return SimpleNamespace(
                client=chat.wrap(client_of(api, handle)), sent=sent, spent=lambda: chat.state().spent
            )
        config = "[budget]\n" + "".join(f"{part} = {amount}\n" for part, amount in parts.items())
        http = proxy(handle, config, "http://model.test", mode=mode)
        return SimpleNamespace(client=client_of(api, through(http)), sent=sent, spent=lambda: spent_at(http))

    return serve


def figures(spent):
    return spent.steps, spent.tokens, spent.usd


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_counts_what_its_reply_states_and_gets_no_bar(served, route):
    api, call, reply, (steps, tokens, usd) = ROUTES[route]
    it = served(api, reply, tokens=10**6, usd=100)
    call(it.client)
    assert figures(it.spent()) == (steps, tokens, Decimal(usd)) and not it.spent().estimated
    assert b"agent_status" not in it.sent[0].content


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_that_the_budget_cannot_pay_for_is_not_sent(served, route):
    api, call, reply, _ = ROUTES[route]
    it = served(api, reply, usd="0.00001")
    with pytest.raises(Exception, match="too little left"):
        call(it.client)
    assert it.sent == []


@pytest.mark.parametrize("route", ["embeddings", "speech", "whisper", "embedContent"])
def test_a_route_is_sent_until_the_budget_is_spent_and_no_further(served, route):
    api, call, reply, (_, _, usd) = ROUTES[route]
    it = served(api, reply, usd=Decimal(usd) * Decimal("9.5"))
    with pytest.raises(Exception, match="too little left"):
        for _ in range(20):
            call(it.client)
    assert 5 <= len(it.sent) <= 9


@pytest.mark.parametrize("route", ["compact", "interaction", "embedContent"])
def test_a_rejected_request_is_free_and_one_with_no_usage_is_not(served, route):
    api, call, _, _ = ROUTES[route]
    it = served(api, 400, {"status": "completed"}, tokens=10**6)
    with pytest.raises(Exception, match="400"):
        call(it.client)
    assert it.spent().tokens == 0
    call(it.client)
    assert it.spent().tokens > 1000 and it.spent().estimated


def test_interactions_are_capped_and_take_a_step_each(served):
    it = served("gemini", INTERACTION, steps=3, tokens=10_000)
    with pytest.raises(Exception, match="budget of steps"):
        for _ in range(9):
            it.client.interactions.create(**FLASH)
    caps = [json.loads(one.content)["generation_config"]["max_output_tokens"] for one in it.sent]
    assert len(caps) == 3 and max(caps) < 10_000


async def test_async_clients_count_too():
    def handle(request):
        return httpx2.Response(
            200,
            json=INTERACTION
            if "interactions" in request.url.path
            else {"usage": TOKENS, "usageMetadata": {"promptTokenCount": 7}},
        )

    chat = StatusBar(budget=Budget(tokens=10**6)).conversation("c")
    gemini = chat.wrap(client_of("gemini", handle))
    await gemini.aio.interactions.create(**FLASH)
    await gemini.aio.models.embed_content(model="gemini-embedding-001", contents="Hi.")
    await chat.wrap(client_of("openai_chat", handle, True)).responses.compact(model="gpt-4o", input="Hi.")
    assert chat.state().spent.tokens == 2207


@pytest.mark.parametrize("ending", ["get", "cancel"])
def test_an_interaction_in_the_background_is_settled_when_it_ends(served, ending):
    waiting = {"id": "i", "status": "in_progress"}
    it = served("gemini", waiting, 404, waiting, INTERACTION, tokens=50_000)
    it.client.interactions.create(**FLASH, background=True)
    with pytest.raises(Exception, match="404"):
        it.client.interactions.get("i")
    it.client.interactions.get("i")
    assert it.spent().tokens > 5000
    for _ in range(2):
        getattr(it.client.interactions, ending)("i")
    assert figures(it.spent())[:2] == (1, 1100)


@pytest.mark.parametrize("ending", ["retrieve", "cancel", "resume", "cancel with no usage"])
def test_a_response_in_the_background_is_settled_however_it_ends(served, ending):
    waiting = {"id": "r", "status": "queued", "model": "gpt-4o", "output": []}
    done = {
        **waiting,
        "status": "cancelled" if "cancel" in ending else "completed",
        "usage": None if "no" in ending else TOKENS,
    }
    last = [{"type": "response.completed", "response": done}] if ending == "resume" else done
    it = served("openai_chat", waiting, 404, last, tokens=50_000)
    responses = it.client.responses
    responses.create(model="gpt-4o", input="Hi.", background=True)
    with pytest.raises(Exception, match="404"):
        responses.retrieve("r")
    reserved = it.spent().tokens
    if ending == "resume":
        list(responses.retrieve("r", stream=True, starting_after=3))
    else:
        getattr(responses, ending.split()[0])("r")
    assert reserved > 5000 and figures(it.spent())[:2] == (1, reserved if "no" in ending else 1100)


def test_a_background_stream_that_was_left_early_is_settled_when_it_is_resumed():
    waiting = {"id": "r", "status": "in_progress", "output": []}
    created = {"type": "response.created", "response": waiting}
    completed = {"type": "response.completed", "response": {**waiting, "status": "completed", "usage": TOKENS}}
    chat = StatusBar(budget=Budget(tokens=50_000)).conversation("c")
    client = chat.wrap(client_of("openai_chat", lambda request: stream_of(created, completed)))
    with client.responses.create(model="gpt-4o", input="Hi.", background=True, stream=True) as events:
        next(events)
    list(client.responses.retrieve("r", stream=True, starting_after=0))
    assert chat.state().spent.tokens == 1100


@pytest.mark.parametrize("route", UNSEEN)
@pytest.mark.parametrize(
    ("settings", "goes"), [({"usd": 5}, False), ({"steps": 5}, True), ({"usd": 5, "mode": "show"}, True)]
)
def test_a_cost_that_cannot_be_seen_is_refused_by_an_enforced_budget_of_money(served, route, settings, goes):
    api, call = UNSEEN[route]
    it = served(api, {}, **settings)
    with nullcontext() if goes else pytest.raises(Exception, match=r"cannot be seen.*not wrapped"):
        call(it.client)
    assert len(it.sent) == goes


@pytest.mark.parametrize(
    ("api", "path"),
    [
        *[("openai_chat", path) for path in ("realtime", "responses", "beta.responses", "live", "live.forks")],
        *[("gemini", path) for path in ("aio.live", "aio.live.music")],
    ],
)
def test_a_socket_is_refused_too_and_the_original_client_keeps_its_own(api, path):
    bare = client_of(api, None)
    wrapped = StatusBar(budget=Budget(tokens=5000)).conversation("c").wrap(bare)
    for name in path.split("."):
        bare, wrapped = getattr(bare, name), getattr(wrapped, name)
    with pytest.raises(BudgetExceeded, match="live session cannot be seen"):
        wrapped.connect(model="m")
    assert "connect" not in vars(bare)


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/v1/publishers/google/models/text-embedding-005:predict", "Embeddings"),
        ("/v1/publishers/google/models/imagen-4:predict", "Unseen"),
        ("/v1/publishers/google/models/veo-3:predictLongRunning", "Unseen"),
        ("/openai/deployments/mine/Embeddings/", "Embeddings"),
        ("/v1/sessions/s/events", "Unseen"),
        *[
            (f"/v1/{free}", "NoneType")
            for free in ("moderations", "files", "batches/b/cancel", "messages/count_tokens")
        ],
        ("/v1/vector_stores/v/file_batches", "NoneType"),
    ],
)
def test_a_path_leads_to_its_route(path, kind):
    assert type(side_route("POST", path)).__name__ == kind and side_route("GET", path) is None


def test_with_no_budget_a_route_passes_byte_for_byte():
    sent = []
    bare = client_of("openai_chat", lambda request: sent.append(request.content) or stream_of())
    for client in (bare, StatusBar().wrap(bare)):
        list(client.completions.create(model="m", prompt="Hi.", stream=True))
    assert sent[0] == sent[1]
