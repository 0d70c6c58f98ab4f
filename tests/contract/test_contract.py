"""What holds on every stack, with the real framework and a scripted model. Each docstring is a line of the manual."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Annotated

import pytest
from pydantic import AfterValidator

from statusbar import Budget, BudgetExceeded, Quota, StatusBar
from statusbar.conversation import directory
from statusbar.journal.journal import Journal
from statusbar.stores.memory import MemoryStore
from tests.contract.endpoint import cap_of, text_of

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")

ACME = ("dial", {"merchant": "Acme"})


def three_dials(**settings):
    return StatusBar([Quota("dial", 3, per="merchant")], **settings)


def phone(fault=None):
    dialled = []

    def dial(merchant: str) -> str:
        """Phone a merchant.

        Args:
            merchant: Whom to phone.
        """
        dialled.append(merchant)
        if fault:
            raise fault
        return f"You are number {len(dialled)} in the queue."

    return dial, dialled


def writes(content, status="in_progress"):
    return "write_todos", {"todos": [{"content": content, "status": status}]}


def said(request):
    return "\n".join(text_of(message) for message in request["messages"] if message["role"] != "system")


def last_bar(request):
    _, tag, rest = said(request).rpartition("<agent_status")
    return tag and rest.partition("</agent_status>")[0]


def test_counts(run, model):
    """The bar shows the count for each target."""
    prompt = model.script([ACME], [("dial", {"merchant": "Bolt"})], [ACME])
    assert "Done." in run(three_dials(), prompt, phone()[0])
    _, first, second, third = map(last_bar, model.requests[prompt])
    assert '"Acme": 1/3' in first and '"Bolt": 1/3' in second and '"Acme": 2/3' in third


def test_parallel_calls(run, model):
    """Of five parallel calls under a limit of three, three run."""
    (dial, dialled), prompt = phone(), model.script([ACME] * 5)
    run(three_dials(), prompt, dial)
    assert len(dialled) == 3
    assert "3/3" in last_bar(model.requests[prompt][-1])
    assert said(model.requests[prompt][-1]).count("Not run") >= 2


def test_retries(run, model):
    """Each retry of a failing tool is charged."""
    (dial, dialled), prompt = phone(ConnectionError("line down")), model.script(*[[ACME]] * 5)
    bar = three_dials()
    run(bar, prompt, dial, name="ann", retries=1)
    assert len(dialled) == 3
    assert bar.conversation("ann").state().calls == {"dial": 3}
    assert "3/3" in said(model.requests[prompt][-1])


def till():
    refunded = []

    def refund(order: int, reason: str, currency: str = "USD") -> str:
        """Refund an order.

        Args:
            order: Its number.
            reason: Why.
            currency: In what.
        """
        refunded.append((order, currency))
        return "Refunded."

    return refund, refunded


def refunds(order, **more):
    return [("refund", {"order": order, "reason": "late", **more})]


def test_validated_arguments(run, model):
    """Arguments are counted as the tool receives them."""
    bar, (refund, refunded) = StatusBar([Quota("refund", 1, per="order")]), till()
    prompt = model.script(refunds(1001), refunds("001001"), refunds("1001.0"), refunds(1002))
    run(bar, prompt, refund, name="ann")
    # A framework converts the two strings, rejects them, or hands them to the tool as other orders.
    assert [order for order, _ in refunded if isinstance(order, int)] == [1001, 1002]
    assert bar.conversation("ann").state().calls == {"refund": len(refunded)}


def test_defaults(run, model):
    """An omitted argument counts as its default."""
    bar, (refund, refunded) = StatusBar([Quota("refund", 1, per=("order", "currency"))]), till()
    prompt = model.script(refunds(1), refunds(1, currency="USD"), refunds(2, currency="USD"), refunds(2))
    run(bar, prompt, refund)
    assert refunded == [(1, "USD"), (2, "USD")]


@pytest.mark.parametrize("name", ["ann", None])
def test_invalid_arguments(run, model, name):
    """An invalid call costs nothing."""
    bar, (refund, refunded) = StatusBar([Quota("refund", 1, per="order")]), till()
    prompt = model.script([("refund", {"order": 1001})], refunds(1001), refunds(1001))
    run(bar, prompt, refund, name=name)
    assert refunded == [(1001, "USD")]
    _, after_the_mistake, after_the_refund, _ = model.requests[prompt]
    assert "1/1" not in said(after_the_mistake) and "1/1" in last_bar(after_the_refund)


def test_validators(run, model):
    """A tool's validators run no more often than without the adapter."""
    checked, dialled = [], []

    def dial(merchant: Annotated[str, AfterValidator(lambda name: checked.append(name) or f"{name}!")]) -> str:
        """Phone a merchant.

        Args:
            merchant: Whom to phone.
        """
        dialled.append(merchant)
        return "busy"

    prompt = model.script([ACME])
    run(three_dials(), prompt, dial)
    assert (checked, dialled) in [(["Acme"], ["Acme!"]), ([], ["Acme"])]  # some frameworks run no validators
    assert f'"{dialled[0]}": 1/3' in last_bar(model.requests[prompt][-1])


@pytest.mark.parametrize("name", ["ann", None])
def test_misspelt_argument(run, model, name):
    """A quota on an argument that the tool lacks raises before the first request."""
    prompt = model.script([ACME])
    with pytest.raises(Exception, match=r"'shop'.*no such argument"):
        run(StatusBar([Quota("dial", 3, per="shop")]), prompt, phone()[0], name=name)
    assert not model.requests[prompt]


@pytest.mark.parametrize("name", ["ann", None])
def test_own_guards(run, model, name):
    """Your own guards, on a tool or inside it, charge each call once."""
    bar, texted = StatusBar([Quota("dial", 3), Quota("text", 2)]), []
    text = bar.guard(lambda merchant: texted.append(merchant), name="text")

    def dial(merchant: str) -> str:
        """Phone a merchant.

        Args:
            merchant: Whom to phone.
        """
        text(merchant)
        dialled.append(merchant)
        return "busy"

    dialled, prompt = [], model.script(*[[ACME]] * 4)
    run(bar, prompt, bar.guard(dial), name=name)
    assert (len(dialled), len(texted)) == (3, 2)


def test_errors(run, model):
    """A tool's error gets a hint in the bar."""
    bar, prompt = three_dials(), model.script([ACME])
    run(bar, prompt, phone(FileNotFoundError(2, "No such file or directory", "numbers.txt"))[0], name="ann")
    shown = last_bar(model.requests[prompt][-1])
    assert "error not_found: the path may be wrong" in shown
    assert bar.conversation("ann").state().tools["dial"].failures == 1


def test_todo_list(run, model):
    """The model can write a TODO list, and the bar shows it."""
    prompt = model.script([writes("refund from Acme")])
    run(three_dials(), prompt, phone()[0])
    first, last = model.requests[prompt]
    assert "write_todos" in json.dumps(first)
    assert "refund from Acme" in last_bar(last)


def test_finish_todos(run, model):
    """A model that stops early can be sent back to its open TODO items."""
    turns = [writes("refund from Acme")], "That is all.", [ACME], [writes("refund from Acme", "completed")]
    dial, dialled = phone()
    assert "That is all." in run(three_dials(), model.script(*turns), dial)
    assert not dialled
    assert "Done." in run(three_dials(), model.script(*turns), dial, finish_todos=True)
    assert len(dialled) == 1
    stubborn = model.script([writes("refund from Acme")], *["No."] * 9)
    assert "No." in run(three_dials(), stubborn, dial, finish_todos=True)
    assert len(model.requests[stubborn]) == 5
    last = json.dumps(model.requests[stubborn][-1])
    assert "still open" in last and "&lt;todo_reminder" not in last


@pytest.mark.parametrize(
    ("budget", "reasoning", "stream"),
    [(Budget(tokens=25_000), 0, False), (Budget(tokens=30_000), 50_000, True), (Budget(usd=0.1), 3000, False)],
)
def test_budget(run, model, budget, reasoning, stream):
    """A model that never stops is billed within the budget."""
    bar, (dial, dialled) = StatusBar(budget=budget), phone()
    dial.__doc__ = dial.__doc__.replace("Phone a merchant.", "Phone a merchant. " + "Be polite to them. " * 400)
    prompt, model.reasoning = model.script(*[[ACME]] * 99), reasoning
    with pytest.raises(BudgetExceeded):
        run(bar, prompt, dial, name="ann", stream=stream)
    requests, spent = model.requests[prompt], bar.conversation("ann").state().spent
    dollars = sum(2 * one["prompt_tokens"] + 8 * one["completion_tokens"] for one in model.bills) / 10**6
    assert 0.5 < (model.billed / budget.tokens if budget.tokens else dollars / float(budget.usd)) <= 1
    assert (spent.steps, spent.tokens, spent.estimated) == (len(requests), model.billed, False)
    assert budget.tokens or float(spent.usd) == pytest.approx(dollars)
    assert all(map(cap_of, requests))
    assert "last turn" in last_bar(requests[-1]) and len(dialled) == len(requests) - 1 > 0


def test_first_prompt(run, model):
    """A prompt that does not fit the budget is not sent."""
    dial, prompt = phone()[0], model.script()
    dial.__doc__ = dial.__doc__.replace("Phone a merchant.", "Phone a merchant. " + "Be polite to them. " * 2000)
    with pytest.raises(BudgetExceeded):
        run(StatusBar(budget=Budget(tokens=8000)), prompt, dial, name="ann")
    assert not model.requests[prompt]


@pytest.mark.parametrize("name", ["ann", None])
def test_steps(run, model, name):
    """A budget of ten steps sends ten requests."""
    (dial, dialled), prompt = phone(), model.script(*[[ACME]] * 20)
    with pytest.raises(BudgetExceeded):
        run(StatusBar(budget=Budget(steps=10)), prompt, dial, name=name)
    assert (len(model.requests[prompt]), len(dialled)) == (10, 9)
    assert not any(map(cap_of, model.requests[prompt]))


@pytest.mark.parametrize("stream", [False, True])
def test_rejected_request(run, model, stream):
    """A request that the provider rejects is free."""
    bar, prompt, model.status = StatusBar(budget=Budget(tokens=100_000)), model.script(), 400
    with suppress(Exception):
        run(bar, prompt, phone()[0], name="ann", stream=stream)
    spent = bar.conversation("ann").state().spent
    assert model.requests[prompt] and (spent.steps, spent.tokens) == (0, 0)


def test_timeout(run, model):
    """A request that times out stays counted."""
    bar, prompt, model.status = StatusBar(budget=Budget(tokens=100_000)), model.script(), 504
    with suppress(Exception):
        run(bar, prompt, phone()[0], name="ann")
    spent, requests = bar.conversation("ann").state().spent, model.requests[prompt]
    assert spent.estimated and spent.steps == len(requests) > 0
    assert sum(map(cap_of, requests)) < spent.tokens <= 100_000


@pytest.mark.parametrize("stream", [False, True])
def test_sdk_retries(run, model, stream):
    """When the provider's SDK retries, an attempt that timed out is counted and a rejected one is free."""
    bar, model.reasoning = StatusBar(budget=Budget(tokens=100_000)), 50_000
    for name, mishaps in ("ann", [429, 429]), ("bob", [504, 429]):
        model.mishaps, model.bills = mishaps, []
        assert "Done." in run(bar, model.script(), phone()[0], name=name, stream=stream, retries=2)
        spent = bar.conversation(name).state().spent
        assert not model.mishaps and spent.estimated == (name == "bob")
        assert model.billed <= spent.tokens < model.billed * 1.2


def test_retry_over_budget(run, model):
    """The provider's SDK cannot send a retry that the budget cannot pay for."""
    bar, model.reasoning, model.mishaps = StatusBar(budget=Budget(tokens=30_000, steps=1)), 50_000, [504] * 3
    with pytest.raises(BudgetExceeded):
        run(bar, model.script(), phone()[0], name="ann", retries=2)
    assert 0 < model.billed <= bar.conversation("ann").state().spent.tokens <= 30_000


def test_named_conversation(run, model):
    """Counts carry over between the runs of one conversation."""
    bar, (dial, dialled) = three_dials(), phone()
    for source, name, total in (bar, "ann", 2), (bar, "bob", 4), (bar, "ann", 5), (bar.conversation("bob"), None, 6):
        run(source, model.script([ACME], [ACME]), dial, name=name)
        assert len(dialled) == total


def test_release(run, model, monkeypatch):
    """A run with no id leaves nothing behind in memory."""
    monkeypatch.setattr(directory, "MOST_CONVERSATIONS", 1)  # the latest few are kept for a history that comes back
    store, (dial, dialled) = MemoryStore(), phone()
    bar = StatusBar([Quota("dial", 3, window=3600)], store, budget=Budget(steps=9))
    for _ in range(5):
        run(bar, model.script([ACME]), dial)
    gc.collect()
    gc.collect()  # what a finalizer has held goes in the second
    bar.conversation()
    live = [one for one in gc.get_objects() if type(one) is Journal and one.runtime.store is store and one.tallies]
    assert len(dialled) == 5 and len(live) <= 2 and len(list(store.conversations())) <= 2


def test_tenants(run, model):
    """A tenant's conversations share its quota, and other tenants do not."""
    bar, (dial, dialled) = StatusBar([Quota("dial", 3, scope="tenant")], "memory://"), phone()
    for name, tenant, total in ("ann", "north", 2), ("bob", "north", 3), ("ann", "south", 5):
        run(bar, model.script([ACME], [ACME]), dial, name=name, tenant=tenant)
        assert len(dialled) == total


def test_two_users(run, model):
    """Two users who run at once have separate counts and TODO lists."""
    bar = three_dials()
    model.together = threading.Barrier(2)
    for names in ("ann", "bob"), (None, None):
        users = [(name, model.script([writes(f"plan {n}")], *[[ACME]] * 4), *phone()) for n, name in enumerate(names)]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda user: run(bar, user[1], user[2], name=user[0]), users))
        for n, (_, prompt, _, dialled) in enumerate(users):
            assert len(dialled) == 3
            assert f"plan {1 - n}" not in said(model.requests[prompt][-1])


def test_subagent(run, model):
    """A subagent shares its parent's quota, and has a TODO list of its own."""
    bar, (dial, dialled) = three_dials(), phone()
    inner = model.script([writes("the child's plan")], [ACME], [ACME])

    def delegate(job: str) -> str:
        """Hand a job to a subagent.

        Args:
            job: What to do.
        """
        run(bar, inner, dial, name="ann")
        return "The subagent has finished."

    outer = model.script([writes("the parent's plan")], [("delegate", {"job": "phone"})], [ACME], [ACME])
    run(bar, outer, dial, delegate, name="ann")
    assert len(dialled) == 3
    assert "2/3" in last_bar(model.requests[outer][2])
    assert "the parent's plan" not in said(model.requests[inner][-1])
    assert [todo.content for todo in bar.conversation("ann").state().todos] == ["the parent's plan"]


def test_streaming(run, model):
    """Quotas and budgets hold when replies are streamed."""
    bar, (dial, dialled) = three_dials(budget=Budget(tokens=500_000)), phone()
    prompt = model.script([ACME, ACME], [ACME, ACME])
    assert "Done." in run(bar, prompt, dial, name="ann", stream=True)
    assert len(dialled) == 3
    assert all(request.get("stream") for request in model.requests[prompt])
    assert "3/3" in last_bar(model.requests[prompt][-1])
    assert bar.conversation("ann").state().spent.tokens == model.billed


def test_requests_extend(run, model):
    """Every request extends the one before it, so that the provider's cache can be used."""
    ticks = iter(range(1000))
    bar = three_dials(rows=[lambda: ("tick", next(ticks))])
    prompt = model.script([writes("refund")], [ACME], [ACME, ACME], [ACME])
    run(bar, prompt, phone()[0])
    requests = model.requests[prompt]
    assert said(requests[-1]).count("<agent_status") >= 4
    for earlier, later in pairwise(requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later.get("tools") == earlier.get("tools")
