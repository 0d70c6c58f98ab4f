"""Budgets, through the real SDKs and through `spend`. The model is scripted."""

from decimal import Decimal
from functools import partial

import httpx2
import pytest

from statusbar import Budget, BudgetExceeded, LimitWarning, Refusal, StatusBar
from statusbar.apis.openai_chat.usage_chunk import UsageChunkFilter
from tests.support import chat as scripted
from tests.support.metered import USAGE, Metered
from tests.support.talk import entered, every_api, every_form, limit_warnings, with_a_conversation

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
sync_and_async = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
# 600 fresh, 400 cached and 100 output tokens, at each maker's published prices.
DOLLARS = {"openai_chat": "0.003", "openai_responses": "0.003", "anthropic": "0.00342", "gemini": "0.000442"}
BIG = Budget(tokens=10**7, usd=100)


def look(page):
    return f"page {page}"


async def run_out(loop, owner, *failures):
    """A model that never stops calling. Whether each call ran."""
    ran, tool = [], owner.guard(look)
    with pytest.raises(BudgetExceeded):
        for page in range(30):
            ran.append(not isinstance(await loop.step(tool, *failures, page=page), Refusal))
    return ran


@every_api
@streamed_or_not
@sync_and_async
async def test_usage_is_counted_and_a_run_that_will_not_stop_is_ended(api, stream, asynchronous):
    chat = StatusBar(budget=Budget(tokens=6500, usd=1)).conversation("c")
    loop = Metered(chat, api, stream=stream, asynchronous=asynchronous)
    assert await run_out(loop, chat) == [True, True, True, True, False]
    assert "no tool will run, and this last turn is for the answer" in loop.bar
    assert "it is time to answer" in str(loop.model.requests[-2])
    spent = chat.state().spent
    assert (spent.steps, spent.tokens, spent.usd, spent.estimated) == (5, 5500, 5 * Decimal(DOLLARS[api]), False)
    assert len(loop.sent) == 5


@every_api
@with_a_conversation
@streamed_or_not
@pytest.mark.parametrize("budget", [Budget(steps=4), Budget(tokens=5400)], ids=["steps", "tokens"])
async def test_every_form_of_conversation_stops_at_the_same_turn(api, form, stream, budget):
    with entered(StatusBar(budget=budget), form) as owner:
        assert await run_out(Metered(owner, api, stream=stream), owner) == [True, True, True, False]


@pytest.mark.parametrize("api", ["openai_chat", "openai_responses", "anthropic"])
@with_a_conversation
async def test_an_http_retry_costs_no_turn_not_even_the_last(api, form):
    busy = httpx2.Response(503, headers={"retry-after-ms": "1"})
    with entered(StatusBar(budget=Budget(steps=4)), form) as owner:
        loop = Metered(owner, api)
        assert await run_out(loop, owner, busy) == [True, True, True, False]
    assert len(loop.sent) == 8 and loop.sent[::2] == loop.sent[1::2]


async def test_workers_share_a_budget_and_a_larger_one_takes_the_history_up(worker):
    def fresh(tokens):
        loop.served_by(chat := worker(budget=Budget(tokens=tokens)).conversation("c"))
        return chat.guard(look)

    loop = Metered(None, "openai_chat", stream=True)
    results = [await loop.step(fresh(5400), page=page) for page in range(4)]
    assert [isinstance(result, Refusal) for result in results] == [False, False, False, True]
    for _ in range(2):
        with pytest.raises(BudgetExceeded, match="tokens"):
            await loop.step(fresh(5400), page=4)
    assert await loop.step(fresh(100_000), page=4) == "page 4"
    assert "tokens left: over 90% of 100000" in loop.bar
    assert scripted.extends(loop.model.requests[-1], loop.model.requests[-2])


async def test_a_child_spends_its_parents_budget_and_each_gets_a_last_turn(worker):
    parent = worker(budget=Budget(tokens=6200)).conversation("c")
    loop = Metered(parent, "openai_chat")
    # Its prompt is billed at ten times its estimate, and the room for its last turn must follow that.
    loop.create = partial(loop.create, tools=[{"type": "function", "function": {"name": "look"}}])
    await loop.step(parent.guard(look), page=0)
    child = worker(budget=Budget(tokens=6200)).conversation("c").child("research")
    assert await run_out(Metered(child, "gemini"), child) == [True, False]
    assert await run_out(loop, parent) == [True, False]
    assert "tokens left: 1800 of 6200" in loop.bar


def test_the_bar_is_coarse_then_exact_then_says_to_answer(worker):
    chat, bars = worker(budget=Budget(tokens=10_000)).conversation("c"), []
    for tokens in (500, *[900] * 9):
        chat.spend("mine", input_tokens=tokens)
        bars.append(chat.next_bar())
    assert "tokens left: over 90% of 10000" in bars[0] and "over 30% of" in bars[7]
    assert "tokens left: 2300 of 10000\nbudget: nearly spent, it is time to answer" in bars[8]
    assert "no tool will run" in bars[9]
    chat.spend("mine", input_tokens=1)  # a cheap last turn does not take that back
    assert not chat.admit("look")
    with pytest.raises(BudgetExceeded):
        chat.next_bar()


def test_seconds_run_from_the_first_turn_across_restarts(worker):
    def at(now):
        bar = worker(budget=Budget(seconds=100))
        bar._runtime.clock = lambda: now
        return bar.conversation("c")

    assert "time left: over 90%" in at(1000).next_bar()
    assert at(1050).admit("look")
    assert "time to answer" in at(1085).next_bar()
    assert not at(1101).admit("look")
    assert "no tool will run" in at(1102).next_bar()
    at(1103).spend("mine")
    with pytest.raises(BudgetExceeded, match="seconds"):
        at(1104).next_bar()


@streamed_or_not
async def test_cache_writes_for_an_hour_cost_more(stream):
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 3000}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    chat = StatusBar(budget=BIG).conversation()
    await Metered(chat, "anthropic", stream=stream, usage=usage).ask()
    assert chat.state().spent.usd == Decimal("0.00375") + Decimal("0.012")


async def test_a_gateway_that_leaves_the_cache_out_of_the_prompt_is_not_free():
    chat = StatusBar(budget=BIG).conversation()
    await Metered(chat, "openai_chat", usage={**USAGE["openai_chat"], "prompt_tokens": 200}).ask()
    assert (chat.state().spent.tokens, chat.state().spent.usd) == (700, Decimal("0.002"))


@pytest.mark.parametrize(
    "model", ["openai/gpt-4o", "ft:gpt-4o-mini-2024-07-18:acme::1", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"]
)
def test_gateway_fine_tuned_and_bedrock_names_have_prices(model):
    chat = StatusBar(budget=BIG).conversation()
    chat.spend(model, input_tokens=1000)
    assert 0 < chat.state().spent.usd < 0.005


@every_api
async def test_a_model_with_no_price_is_reported_once_and_is_not_free(api):
    chat = StatusBar(budget=BIG).conversation()
    loop = Metered(chat, api, model="in-house")
    with limit_warnings() as said:
        await loop.step(chat.guard(look), page=1)
        await loop.ask()
    assert len(said) == 1 and "no price for 'in-house'" in said[0] and "--model" not in said[0]
    assert (chat.state().spent.usd, ", estimated" in loop.bar) == (Decimal("0.045"), True)


@every_api
@streamed_or_not
async def test_a_reply_with_no_usage_is_reported_and_estimated(api, stream):
    chat = StatusBar(budget=BIG).conversation()
    with pytest.warns(LimitWarning, match="no usage"):
        await Metered(chat, api, stream=stream, usage=None).ask("word " * 300)
    spent = chat.state().spent
    least = 100 if api == "anthropic" else 300  # its request caps the reply at 100 tokens
    assert (spent.steps, spent.estimated) == (1, True) and least < spent.tokens < 3 * least and spent.usd > 0


@every_api
@pytest.mark.parametrize("read", [0, 1, 3])
@pytest.mark.parametrize("closes", [True, False])
async def test_a_stream_that_is_left_half_read_is_not_free(api, read, closes):
    chat = StatusBar(budget=BIG).conversation()
    loop = Metered(chat, api, stream=True)
    loop.model.turns = [[("look", {"page": page}) for page in range(5)]]
    with limit_warnings() as said:
        stream = loop.create()
        for _ in range(read):
            next(stream)
        if closes:
            stream.close()
        await loop.ask()
    spent, turns = chat.state().spent, len(loop.sent)  # Gemini sends nothing until a chunk is asked for
    assert (spent.steps, spent.tokens > 1100, spent.estimated) == (turns, turns > 1, turns > 1)
    assert not (closes and read) or any("cut short" in text for text in said)


async def test_an_estimate_counts_the_tools_but_not_an_images_length():
    chat = StatusBar(budget=BIG).conversation()
    loop = Metered(chat, "openai_chat", usage=None)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "aB3+" * 500_000}}
    loop.history = [{"role": "user", "content": [image]}]
    with pytest.warns(LimitWarning):
        await loop.ask(tools=[{"type": "function", "function": {"name": "look", "description": "word " * 6000}}])
    assert 15_000 < chat.state().spent.tokens < 16_000


async def test_a_background_response_is_paid_for_once_when_it_is_fetched():
    chat = StatusBar(budget=BIG).conversation()
    loop = Metered(chat, "openai_responses")
    queued = await loop.ask(background=True)
    for _ in range(2):
        loop.client.responses.retrieve(queued.id)
    assert (chat.state().spent.steps, chat.state().spent.tokens) == (1, 1100)


@sync_and_async
@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}])
async def test_a_caller_gets_the_chunks_that_it_would_have_got_without_a_budget(asynchronous, options):
    chat, seen = StatusBar(budget=BIG).conversation(), []
    for owner in (chat, None):
        loop = Metered(owner, "openai_chat", stream=True, asynchronous=asynchronous)
        seen.append(await loop.ask("Hello.", **({"stream_options": options} if options else {})))
    assert seen[0] == seen[1] and chat.state().spent.tokens == 1100


async def test_the_usage_chunk_is_hidden_in_a_response_that_was_read_whole():
    frames = [*scripted.stream_events(scripted.answer())[:-1], b'data: {"choices":[],"usage":{"prompt_tokens":7}}\n\n']
    whole = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=b"".join(frames))
    chat = StatusBar(budget=Budget(tokens=1000)).conversation()
    chunks = await Metered(chat, "openai_chat", stream=True).ask(whole)
    assert ([len(chunk.choices) for chunk in chunks], chat.state().spent.tokens) == ([1, 1], 7)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_only_the_usage_chunk_is_dropped_however_the_bytes_are_cut(newline, size):
    kept = [b'data: {"choices":[],"prompt_filter_results":[]}', b": ping", b'data: {"choices":[{}],"usage":{"a":1}}']
    events = [*kept, b'id: 4\ndata: {"choices":[],\ndata: "usage":{"a":1}}', b"data: [DONE]"]
    data, hiding = b"".join(event + b"\n\n" for event in events).replace(b"\n", newline), UsageChunkFilter()
    passed = b"".join(hiding.feed(data[at : at + size]) for at in range(0, len(data), size))
    assert [line for line in passed.splitlines() if line] == [*kept, b"data: [DONE]"]
    assert not hiding.rest().strip()


async def test_geminis_own_tool_loop_is_ended_too():
    chat = StatusBar(budget=Budget(steps=4)).conversation()
    loop = Metered(chat, "gemini")
    loop.model.turns = [[("read", {"page": page})] for page in range(9)]

    @chat.guard
    def read(page: int) -> str:
        """Read a page."""
        return "text"

    with pytest.raises(BudgetExceeded):
        loop.client.chats.create(model="an-alias", config={"tools": [read]}).send_message("Read on.")
    assert (len(loop.sent), chat.state().calls) == (4, {"read": 3})


@every_form
def test_a_loop_with_no_tools_is_ended_too(form):
    with entered(StatusBar(budget=Budget(steps=3)), form) as owner, pytest.raises(BudgetExceeded):
        loop = Metered(owner, "openai_chat")
        for turn in range(9):
            loop.create()
            loop.history += [scripted.answer(), scripted.user(f"More, {turn}.")]
    assert len(loop.sent) == 3


def test_a_turn_whose_usage_nobody_reports_is_not_passed_over_in_silence():
    for turn in (lambda chat: chat.admit("look"), lambda chat: chat.spend("gpt-4o")):
        chat = StatusBar(budget=BIG).conversation()
        with pytest.warns(LimitWarning, match="chat.spend"):
            turn(chat)
            chat.next_bar()


def test_other_costs_take_no_step():
    chat = StatusBar(budget=Budget(usd="0.30", steps=5)).conversation()
    chat.spend(usd=0.1)
    chat.spend(usd="0.20")
    assert (chat.state().spent.steps, chat.state().spent.usd, chat.admit("look").allowed) == (0, Decimal("0.3"), False)


@pytest.mark.parametrize("fields", [{}, {"steps": 0}, {"tokens": 1.5}, {"usd": 0}, {"usd": "$5"}, {"dollars": 5}])
def test_a_bad_budget_is_one_line_that_names_the_field(fields):
    with pytest.raises(ValueError, match=rf"\ABudget\.{next(iter(fields), 'steps')}: .+\Z"):
        Budget(**fields)
