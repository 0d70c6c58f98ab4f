"""A budget is never passed. The model is scripted, bills what it is sent, and obeys output caps."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from statusbar import Budget, BudgetExceeded, LimitWarning, Refusal, StatusBar, StoreError
from tests.support.chat import answer, asks, call, extends, result, user

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
LAST = "this last turn is for the answer"
every_way = pytest.mark.parametrize("way", ["begin", "project"])


def asking(messages, **fields):
    return {"model": "gpt-4o", "messages": messages, "tools": TOOLS, **fields}


def cap_of(request):
    return request.get("max_tokens") or request.get("max_completion_tokens")


class Model:
    """It never stops calling, unless it `heeds` the bar."""

    def __init__(self, output=100, heeds=False):
        self.output, self.heeds, self.requests, self.usages = output, heeds, [], []

    @property
    def tokens(self):
        return sum(map(sum, self.usages))

    @property
    def usd(self):
        return sum(Decimal("2.5") * prompt + 10 * output for prompt, output in self.usages) / 10**6

    def __call__(self, request):
        prompt, output = len(json.dumps(request)) // 4, min(self.output, cap_of(request) or self.output)
        self.requests.append(request)
        self.usages.append((prompt, output))
        stops = self.heeds and LAST in request["messages"][-1]["content"]
        message = answer() if stops else {**asks(call("look")), "content": "word" * max(output - 30, 0)}
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        return {"model": "gpt-4o", "choices": [{"message": message}], "usage": usage}


def ask(chat, model, request, way="begin"):
    if way == "begin":
        asked = chat.begin(request)
        asked.complete(body := model(asked.request))
    else:
        body = model(chat.project(request))
        prompt, output = body["usage"].values()
        chat.spend("gpt-4o", input_tokens=prompt, output_tokens=output)
    return body["choices"][0]["message"]


def run(chat, model, way="begin", *, messages=None, found="found " * 40, **fields):
    """For each turn, whether its tool ran, or "answered"."""
    messages, ran = [user("Find my order.")] if messages is None else messages, []
    look = chat.guard(lambda: found, name="look")
    with suppress(BudgetExceeded):
        while len(ran) < 500:
            message = ask(chat, model, asking(messages, **fields), way)
            if not message.get("tool_calls"):
                return [*ran, "answered"]
            ran.append(not isinstance(output := look(), Refusal))
            messages += [message, result(message["tool_calls"][0], str(output))]
    return ran


@every_way
@pytest.mark.parametrize("tokens", [3000, 5000, 7000, 10_000])
@pytest.mark.parametrize("cap", [None, 100, 4096])
def test_a_lone_agent_stays_inside_a_small_budget_and_uses_most_of_it(way, tokens, cap):
    chat, model = StatusBar(budget=Budget(tokens=tokens)).conversation(), Model()
    ran = run(chat, model, way, **({"max_tokens": cap} if cap else {}))
    assert 0.6 * tokens <= model.tokens == chat.state().spent.tokens <= tokens
    assert ran == [True] * (len(ran) - 1) + [False]
    assert [LAST in request["messages"][-1]["content"] for request in model.requests] == [not one for one in ran]
    assert all(map(extends, model.requests[1:], model.requests))


@pytest.mark.parametrize("part", ["tokens", "usd"])
@pytest.mark.parametrize(("output", "words"), [(40, 1), (100, 40), (100, 400), (1000, 40)])
def test_it_uses_nine_tenths_of_a_budget_that_pays_for_fifty_requests(part, output, words):
    run(StatusBar(budget=Budget(steps=50)).conversation(), fifty := Model(output), found="found " * words)
    total, model = getattr(fifty, part), Model(output)
    run(StatusBar(budget=Budget(**{part: total})).conversation(), model, found="found " * words)
    assert total * 9 / 10 <= getattr(model, part) <= total


@pytest.mark.parametrize("seed", range(60))
def test_whatever_the_sizes_nothing_is_billed_over_the_budget_and_the_model_answers(seed):
    dice = random.Random(seed)
    tokens, part = dice.randrange(3000, 60_000), dice.choice(["tokens", "usd"])
    total = tokens if part == "tokens" else Decimal(tokens) / 200_000
    model = Model(dice.choice([40, 300, 2000, 100_000]), heeds=True)
    fields = dice.choice([{}, {"max_tokens": dice.choice([50, 1000, 16_000])}])
    chat = StatusBar(budget=Budget(**{part: total})).conversation()
    ran = run(chat, model, dice.choice(["begin", "project"]), found="found " * dice.randrange(60), **fields)
    assert ran[-1] == "answered" and all(ran)
    assert getattr(model, part) == getattr(chat.state().spent, part) <= total


@pytest.mark.parametrize("own_agents", [True, False])
@pytest.mark.parametrize("cap", [None, 500, 4096])
@pytest.mark.parametrize("part", ["steps", "tokens", "usd"])
def test_twelve_at_once_on_their_own_workers_stay_inside_and_use_half(worker, own_agents, cap, part):
    total, model = {"steps": 40, "tokens": 30_000, "usd": Decimal("0.15")}[part], Model(heeds=own_agents)
    everyone = threading.Barrier(12)

    def at_once(request):
        if len(request["messages"]) == 1:
            everyone.wait(5)  # so each first request is under way while the others are reserved
        return model(request)

    def work(number):
        chat = chats[number].child(number) if own_agents else chats[number]
        return run(chat, at_once, messages=[user(f"Job {number}.")], **({"max_tokens": cap} if cap else {}))

    chats = [worker(budget=Budget(**{part: total})).conversation("c") for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        runs = list(pool.map(work, range(12)))
    billed = len(model.requests) if part == "steps" else getattr(model, part)
    assert total / 2 <= billed == getattr(chats[0].state().spent, part) <= total
    assert not own_agents or all(ran[-1] == "answered" for ran in runs)


@every_way
def test_children_leave_their_parent_the_room_for_its_answer(way):
    parent, model = StatusBar(budget=Budget(tokens=8000)).conversation(), Model(heeds=True)
    message = ask(parent, model, asking(messages := [user()]), way)
    parent.admit("look")
    for number in range(30):
        run(parent.child(number), model, way)
    assert (
        run(parent, model, way, messages=[*messages, message, result(message["tool_calls"][0], "found")])[-1]
        == "answered"
    )
    assert model.tokens <= 8000


@every_way
def test_a_child_that_has_answered_keeps_no_room(way):
    parent, sent = StatusBar(budget=Budget(steps=10)).conversation(), 0
    with pytest.raises(BudgetExceeded):
        for sent in range(30):
            reply = {"choices": [{"message": answer()}], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}
            ask(parent.child(sent), lambda request, reply=reply: reply, asking([user()]), way)
    assert sent == 10


@pytest.mark.parametrize(
    ("tokens", "fields", "sent"),
    [
        (10**7, {}, None),
        (10_000, {"max_tokens": 4000}, 4000),
        (5000, {"max_tokens": 4500, "tools": []}, 4500),
        (100_000, {}, 16_384),
        (100_000, {"model": "in-house"}, 8192),
    ],
)
def test_a_request_whose_reply_cannot_pass_the_budget_goes_as_it_is(tokens, fields, sent):
    asked = StatusBar(budget=Budget(tokens=tokens)).conversation().begin(asking([user()], **fields))
    assert cap_of(asked.request) == sent


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 16_000}, {"n": 4}])
def test_any_other_gets_a_cap_that_the_budget_can_pay(fields):
    chat = StatusBar(budget=Budget(tokens=5000)).conversation()
    asked = chat.begin(request := asking([user()], **fields))
    assert 500 < cap_of(asked.request) * fields.get("n", 1) < chat.state().spent.tokens < 5000
    assert asked.output_cap == cap_of(asked.request) and cap_of(request) == fields.get("max_tokens")


@pytest.mark.parametrize("mode", ["show", "observe"])
def test_a_budget_that_is_not_enforced_caps_and_stops_nothing(mode):
    events, model = [], Model()
    chat = StatusBar(budget=Budget(tokens=300), mode=mode, on_event=events.append).conversation()
    for _ in range(5):
        ask(chat, model, asking([user()]))
    assert not any(map(cap_of, model.requests)) and chat.state().spent.tokens == model.tokens > 300
    assert {event.kind for event in events} == {"would_refuse"}


@pytest.mark.parametrize(
    "text", ["word " * 9000, "x" * 40_000, "订单" * 5000, "4071 " * 4000], ids=["words", "run", "han", "digits"]
)
def test_a_request_that_cannot_fit_is_not_sent_and_costs_nothing(text):
    chat = StatusBar(budget=Budget(tokens=10_000)).conversation()
    with pytest.raises(BudgetExceeded, match="tokens has too little left"):
        chat.begin(asking([user(text)]))
    assert (chat.state().spent.steps, chat.state().spent.tokens) == (0, 0)
    assert run(chat, Model())[0] is True


def test_instructions_that_grow_are_foreseen():
    chat, model = StatusBar(budget=Budget(tokens=10_000)).conversation(), Model()
    message = ask(chat, model, asking([user()]))
    system = {"role": "system", "content": "word " * 9000}
    with pytest.raises(BudgetExceeded):
        chat.begin(asking([system, user(), message, result(message["tool_calls"][0], "found")]))


class Timeout(Exception):
    pass


class Rejected(Exception):
    status_code = 429


@pytest.mark.parametrize("failure", [Timeout(), 504, None], ids=["timeout", "gateway timeout", "died"])
def test_a_request_with_no_reply_stays_counted_at_its_estimate(worker, failure):
    sent = 0
    with pytest.raises(BudgetExceeded):
        while sent < 20:
            asked, sent = (
                worker(budget=Budget(tokens=5000)).conversation("c").begin(asking([user()], max_tokens=900)),
                sent + 1,
            )
            if failure:
                asked.fail(failure)
    spent = worker(budget=Budget(tokens=5000)).conversation("c").state().spent
    assert (spent.steps, spent.estimated) == (sent, True) and 4000 < spent.tokens <= 5000 and sent < 7


@pytest.mark.parametrize("failure", [Rejected(), 400, 503])
def test_a_request_that_the_provider_rejected_costs_nothing_not_even_the_last_turn(worker, failure):
    for _ in range(5):
        (chat := worker(budget=Budget(steps=1, tokens=5000)).conversation("c")).begin(asking([user()])).fail(failure)
    spent = chat.state().spent
    assert (spent.steps, spent.tokens, spent.estimated) == (0, 0, False)


def test_a_projected_request_that_nobody_reports_is_estimated_from_the_next_history():
    chat, model, messages = StatusBar(budget=Budget(tokens=10_000)).conversation(), Model(), [user()]
    with pytest.warns(LimitWarning, match="chat.spend"), pytest.raises(BudgetExceeded):
        for _ in range(50):
            message = model(chat.project(asking(messages)))["choices"][0]["message"]
            messages += [message, result(message["tool_calls"][0], "found")]
    assert 4000 < model.tokens <= chat.state().spent.tokens <= 10_000


def test_an_aside_gets_no_bar_takes_no_step_and_leaves_the_room_for_the_answer():
    chat, model = StatusBar(budget=Budget(tokens=5000)).conversation(), Model(10_000, heeds=True)
    message = ask(chat, Model(), asking(messages := [user()]))
    with pytest.raises(BudgetExceeded):
        for _ in range(99):
            asked = chat.begin(asking([user("Sum it up.")]), aside=True)
            asked.complete(model(asked.request))
    assert model.requests[0]["messages"] == [user("Sum it up.")] and chat.state().spent.steps == 1
    assert run(chat, model, messages=[*messages, message, result(message["tool_calls"][0], "found")]) == ["answered"]
    assert chat.state().spent.tokens <= 5000


@pytest.mark.parametrize(("part", "amount"), [("steps", 4), ("tokens", 4000), ("usd", "0.02")])
def test_a_person_adds_to_one_conversations_budget_and_the_run_goes_on(worker, part, amount):
    def chat(id="c"):
        return worker(budget=Budget(**{part: amount})).conversation(id)

    model, messages = Model(), [user()]
    first = run(chat(), model, messages=messages)
    assert run(chat(), model, messages=messages) == []
    chat().add_budget(**{part: amount})
    assert run(chat(), model, messages=messages)[0] is True
    assert all(map(extends, model.requests[1:], model.requests))
    assert run(chat("another"), Model(), messages=[user()]) == first


def test_more_time_counts_from_now_where_it_has_run_out():
    now = [0]
    chat = StatusBar(budget=Budget(seconds=60), clock=lambda: now[0]).conversation()
    ask(chat, Model(), asking([user()]))
    now[0] = 3600
    assert run(chat, Model()) == [False] and run(chat.child("late"), Model()) == []
    chat.add_budget(seconds=60)
    now[0] = 3659
    assert chat.admit("look")
    now[0] = 3660
    assert not chat.admit("look")


@pytest.mark.parametrize("parts", [{}, {"tokens": -1}, {"usd": 1}])
def test_adding_nothing_or_to_a_part_that_is_not_set_is_an_error(parts):
    with pytest.raises(ValueError, match=r"Budget\.|no budget of usd"):
        StatusBar(budget=Budget(tokens=5)).conversation().add_budget(**parts)


@pytest.mark.parametrize("aside", [False, True])
@pytest.mark.parametrize("policy", ["refuse", "allow"])
def test_while_the_store_is_down_requests_follow_the_policy(monkeypatch, policy, aside):
    def down(*arguments):
        raise StoreError("down")

    bar, model = StatusBar(budget=Budget(tokens=5000), on_store_error=policy), Model()
    chat = bar.conversation("c")
    with monkeypatch.context() as patch:
        for method in ("read", "append", "admit", "lookup"):
            patch.setattr(type(bar._runtime.store), method, down)
        if policy == "refuse":
            with pytest.raises(BudgetExceeded, match="store is down") as raised:
                chat.begin(asking([user()]), aside=aside)
            assert isinstance(raised.value, StoreError)
        else:
            asked = chat.begin(asking([user()]), aside=aside)
            asked.complete(model(asked.request))
    ask(chat, model, asking([user("Again.")]))
    assert chat.state().spent.tokens == model.tokens


def test_a_request_takes_one_more_write_than_with_no_budget(monkeypatch):
    def writes(**settings):
        bar, count = StatusBar(**settings), []
        store = bar._runtime.store
        with monkeypatch.context() as patch:
            for method in ("append", "admit", "refund"):
                real = getattr(type(store), method)
                patch.setattr(type(store), method, lambda *given, real=real: count.append(1) or real(*given))
            chat, messages = bar.conversation("c"), [user()]
            for _ in range(8):
                message = ask(chat, Model(), asking(messages))
                messages += [message, result(message["tool_calls"][0], chat.guard(lambda: "found", name="look")())]
        return len(count)

    assert writes(budget=Budget(tokens=10**6, usd=10)) == writes() + 8
