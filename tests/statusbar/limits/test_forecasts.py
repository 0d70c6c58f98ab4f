"""How well a budget foresees a prompt: never too low for ordinary text, and not so high that the run ends early."""

import base64
import itertools
import random
from contextlib import suppress

import pytest

from statusbar import Budget, BudgetExceeded, StatusBar
from statusbar.stores import open_store
from tests.statusbar.limits.test_last_turn import outage
from tests.statusbar.limits.test_reservations import LAST, Model, ask, asking
from tests.support.chat import answer, result, user


def reserved_for(request, api="openai_chat"):
    chat = StatusBar(budget=Budget(tokens=10**8)).conversation()
    chat.begin(request, api)
    return chat.state().spent.tokens


# Each count is the higher of what tiktoken's cl100k_base and o200k_base give for the text, written 100 times.
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("1 2 3.5, 7 8 ", 1300),
        ("1,2,3;", 600),
        ("Η παραγγελία στάλθηκε τη Δευτέρα. ", 3001),
        ("ההזמנה נשלחה ביום שני ", 2001),
        ("🦖🦩", 600),
    ],
)
def test_the_estimate_is_not_below_a_tokenizers_count(text, tokens):
    assert tokens <= reserved_for(asking([user(text * 100)], max_tokens=1)) <= 2 * tokens


def test_an_image_that_is_given_as_bytes_is_not_taken_for_text():
    image = {"inline_data": {"mime_type": "image/png", "data": random.Random(0).randbytes(200_000)}}
    request = {"contents": [{"role": "user", "parts": [image]}], "config": {"max_output_tokens": 1}}
    assert 5000 < reserved_for(request, "gemini") < 6000


def _responses(number, blob, usage):
    reply = [
        {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": blob},
        {"type": "function_call", "call_id": f"call_{number}", "name": "look", "arguments": "{}"},
    ]
    found = {"type": "function_call_output", "call_id": f"call_{number}", "output": f"found {number}"}
    return {"status": "completed", "output": reply, "usage": usage}, [*reply, found]


def _anthropic(number, blob, usage):
    content = [
        {"type": "thinking", "thinking": "In short.", "signature": blob},
        {"type": "tool_use", "id": f"toolu_{number}", "name": "look", "input": {}},
    ]
    reply = {"role": "assistant", "content": content}
    found = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": f"found {number}"}
    return {**reply, "usage": usage}, [reply, {"role": "user", "content": [found]}]


@pytest.mark.parametrize("tokens", [12_000, 20_000])
@pytest.mark.parametrize(
    ("api", "field", "cap", "turn"),
    [
        ("openai_responses", "input", "max_output_tokens", _responses),
        ("anthropic", "messages", "max_tokens", _anthropic),
    ],
)
def test_encrypted_reasoning_counts_as_the_provider_counted_it(tokens, api, field, cap, turn):
    chat, history, prompt, billed = StatusBar(budget=Budget(tokens=tokens)).conversation(), [user()], 100, 0
    with suppress(BudgetExceeded):
        for number in range(50):
            asked = chat.begin({"model": "m", field: history, cap: 4096, "tools": [{"name": "look"}]}, api)
            output = min(1500, asked.request[cap])
            blob = base64.b64encode(random.Random(number).randbytes(4 * output)).decode()
            body, added = turn(number, blob, {"input_tokens": prompt, "output_tokens": output})
            asked.complete(body)
            history, billed, prompt = [*history, *added], billed + prompt + output, prompt + output + 40
    assert 0.6 * tokens <= billed <= tokens and LAST in str(asked.request[field][-1])


def test_a_new_child_expects_what_the_provider_added_to_the_prompt_of_another():
    parent = StatusBar(budget=Budget(tokens=5500)).conversation()
    reply = {"choices": [{"message": answer()}], "usage": {"prompt_tokens": 950, "completion_tokens": 50}}
    with pytest.raises(BudgetExceeded):
        for number in range(9):
            ask(parent.child(number), lambda request: reply, asking([user()], max_tokens=50))
    assert parent.state().spent.tokens == 5000


def test_clearing_old_results_is_not_taken_for_growth(monkeypatch):
    monkeypatch.setattr("tests.support.chat._ids", itertools.count(1))  # the length of the ids is billed too
    chat, model, messages = StatusBar(budget=Budget(tokens=20_000)).conversation(), Model(30), [user()]
    with suppress(BudgetExceeded):
        for _ in range(99):
            message = ask(chat, model, asking(messages))
            messages = [{**one, "content": "cleared"} if one["role"] == "tool" else one for one in messages]
            messages += [message, result(message["tool_calls"][0], "found " * 40)]
    assert 17_000 <= model.tokens <= 20_000 and LAST in model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(("first", "rise"), [(150, 100), (900, 0)])
def test_a_loop_whose_requests_are_not_seen_stays_inside_where_its_turns_are_steady(first, rise):
    for tokens in range(2000, 9000, 250):
        chat, bars = StatusBar(budget=Budget(tokens=tokens)).conversation(), []
        with pytest.raises(BudgetExceeded):
            for turn in range(99):
                bars.append(chat.next_bar())
                chat.spend("gpt-4o", input_tokens=first + rise * turn)
        assert tokens / 2 < chat.state().spent.tokens <= tokens
        assert LAST in bars[-1]


def test_the_bars_that_come_back_after_an_outage_are_reserved():
    """A worker that starts in an outage cannot read the stored bars, so the provider counts a prompt without them."""
    settings = {"store": open_store(None), "budget": Budget(tokens=100_000), "on_store_error": "allow"}
    chat, model, messages = StatusBar(**settings).conversation("c"), Model(30), [user()]
    for _ in range(10):
        messages += [answer(), user("Go on.")]
        ask(chat, model, asking(messages, max_tokens=30))
    other = (bar := StatusBar(**settings)).conversation("c")
    other.spend(usd=0)  # this reads the journal
    with outage(bar):
        ask(other, model, asking(messages, max_tokens=30))
    before = other.state().spent.tokens
    sent = other.begin(asking([*messages, answer(), user("Go on.")], max_tokens=30)).request
    model(sent)
    assert model.usages[-1][0] > model.usages[-2][0] + 150
    assert other.state().spent.tokens - before >= sum(model.usages[-1])


def test_such_a_loop_gets_no_last_turn_that_the_budget_cannot_pay_for():
    chat = StatusBar(budget=Budget(tokens=10_000)).conversation()
    for tokens in (500, 6000):  # a long result has made the second prompt dear, and it stays in the history
        chat.next_bar()
        chat.spend("gpt-4o", input_tokens=tokens)
    with pytest.raises(BudgetExceeded, match="too little left") as stop:
        chat.next_bar()
    assert "chat.add_budget" in stop.value.__notes__[0]
    chat.add_budget(tokens=3000)
    assert LAST in chat.next_bar()


@pytest.mark.parametrize("budget", [Budget(steps=6), Budget(tokens=6000)], ids=["steps", "tokens"])
def test_children_of_such_a_loop_leave_it_its_answer_and_stay_inside(budget):
    chat = StatusBar(budget=budget).conversation()
    chat.next_bar()
    chat.spend("gpt-4o", input_tokens=1000)
    for child in map(chat.child, "abc"):
        with pytest.raises(BudgetExceeded):
            for _ in range(9):
                child.next_bar()
                child.spend("gpt-4o", input_tokens=1000)
    assert LAST in chat.next_bar()
    chat.spend("gpt-4o", input_tokens=1000)
    assert chat.state().spent.steps == 6


def test_a_parent_that_has_answered_gets_room_for_another_answer_when_the_budget_is_raised():
    chat = StatusBar(budget=Budget(steps=1)).conversation()
    chat.next_bar()
    chat.spend("gpt-4o", input_tokens=1000)
    chat.add_budget(steps=2)
    assert LAST in chat.child("helper").next_bar()


def test_spending_from_before_the_first_bar_is_not_taken_for_one_turn():
    chat = StatusBar(budget=Budget(tokens=10_000)).conversation()
    chat.spend("gpt-4o", input_tokens=8500)
    assert LAST in chat.next_bar()


def test_a_first_turn_that_began_in_an_outage_is_still_a_turn():
    bar = StatusBar(budget=Budget(tokens=10_000), on_store_error="allow")
    chat = bar.conversation("c")
    with outage(bar):
        chat.next_bar()
        chat.spend("gpt-4o", input_tokens=8500)
    with pytest.raises(BudgetExceeded, match="too little left"):
        chat.next_bar()
