"""Erasing a customer's text on each store. The model is scripted."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from statusbar import Budget, Quota, Refusal, StatusBar
from statusbar.journal.format import hidden_journal
from statusbar.stores import MemoryStore, StoreError
from statusbar.stores.protocol import Cursor, Entry
from tests.release.checkout import invoke
from tests.release.stores import Loop, runs
from tests.support.apis import bars_in
from tests.support.stores import all_text, url_of

pytestmark = pytest.mark.filterwarnings("ignore:.*no request has carried their bar")

NUMBER, OTHER = "+14155550100", "+12125550199"


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def url(request, tmp_path):
    return url_of(request, tmp_path)


def dial(loop, number=NUMBER):
    return loop.step("dial", f"Error: {number} is busy\n{'.' * 700}", number=number)


def worker(store, id="a", **quota):
    bar = StatusBar([Quota("dial", 3, per="number", **quota)], store, budget=Budget(steps=500))
    return bar, Loop(bar.conversation(id, tenant="acme"))


@pytest.mark.parametrize("window", [None, 3600])
@pytest.mark.parametrize("scope", ["conversation", "tenant", "shared"])
def test_the_text_goes_and_the_limit_stays(store, scope, window):
    (bar, loop), (_, running) = (worker(store, scope=scope, window=window) for _ in range(2))
    loop.step("write_todos", "Saved.", todos=[f"call {NUMBER}", "report"])
    for step in range(18):  # enough for a checkpoint
        loop.step("look", page=step)
    for number in (OTHER, NUMBER, NUMBER, NUMBER):
        dial(loop, number)
    loop.send()
    before = running.bar.state()
    assert any(store.values(name).get("checkpoint") for name in store.conversations())

    assert bar.erase(NUMBER) == (1, 1)
    assert "4155550100" not in all_text(store) and OTHER in all_text(store)
    for one in (loop, running, worker(store, scope=scope, window=window)[1]):
        after = one.bar.state()
        assert (after.calls, after.spent.steps) == (before.calls, before.spent.steps)
        assert {use.target: use.used for use in after.quotas} == {OTHER: 1, "[erased]": 3}
        assert [todo.content for todo in after.todos] == ["call [erased]", "report"]
        assert isinstance(one.run("dial", number=NUMBER), Refusal)
    assert isinstance(dial(loop), Refusal)
    assert 'dial "[erased]": 3/3' in bars_in(loop.send())[-1]
    assert "4155550100" not in all_text(store)
    assert runs(lambda: worker(store, "b", scope=scope, window=window)[1].run("dial", number=NUMBER)) == (
        3 if scope == "conversation" else 0
    )
    assert runs(lambda: loop.run("dial", number=OTHER)) == 2


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_what_is_left_of_a_limit_and_its_grants_can_still_be_used(store, scope):
    bar, loop = worker(store, scope=scope)
    dial(loop)
    loop.bar.grant("dial", NUMBER, 1)
    bar.erase(NUMBER)
    loop.bar.grant("dial", NUMBER, 1)
    assert runs(lambda: loop.run("dial", number=NUMBER)) == 4
    assert isinstance(loop.run("dial", number=NUMBER), Refusal) and "4155550100" not in all_text(store)


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_a_call_that_fails_during_an_erasure_is_refunded_once(store, scope):
    bar, loop = worker(store, scope=scope, refund_failures=True)
    loop.run("dial", number=NUMBER)
    loop.bar.guard(lambda number: bar.erase(number) and {"error": "no such line"}, name="dial")(NUMBER)
    assert [use.used for use in worker(store, scope=scope)[1].bar.state().quotas] == [1]
    assert runs(lambda: loop.run("dial", number=NUMBER)) == 2


@pytest.mark.parametrize(("scope", "window"), [("conversation", None), ("shared", None), ("shared", 3600)])
def test_workers_that_dial_during_erasures_get_exactly_the_limit(store, scope, window):
    bars = [StatusBar([Quota("dial", 30, per="number", scope=scope, window=window)], store) for _ in range(3)]

    def work(bar):
        allowed = 0
        for step in range(15):
            allowed += bar.conversation("a").admit("dial", {"number": NUMBER}).allowed
            if bar is bars[0] and step % 3 == 2:
                bar.erase(NUMBER)
        return allowed

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(work, bars)) == 30


def test_a_damaged_conversation_is_a_store_error():
    (store := MemoryStore()).append(Entry("a", "[3]"), "v")
    with pytest.raises(StoreError, match="damaged"):
        StatusBar(store=store).erase(NUMBER)


@pytest.mark.parametrize("steps", range(3))
def test_an_interrupted_erasure_refills_nothing_and_can_be_finished(steps, monkeypatch):
    quotas = [Quota(tool, 3, per="to", scope=scope) for tool, scope in (("dial", "conversation"), ("sms", "shared"))]
    bar = StatusBar(quotas, store := MemoryStore())
    loop, left = Loop(bar.conversation("a")), iter(range(steps))
    for tool in ("dial", "sms"):
        loop.run(tool, to=NUMBER)

    def failing(step, *given):
        if next(left, None) is None:
            raise StoreError("down")
        return step(*given)

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        for name in ("rename", "rewrite"):
            patch.setattr(store, name, partial(failing, getattr(store, name)))
        bar.erase(NUMBER)
    assert [runs(lambda tool=tool: loop.run(tool, to=NUMBER)) for tool in ("dial", "sms")] == [2, 2]
    bar.erase(NUMBER)
    assert "4155550100" not in all_text(store)


def test_other_spellings_and_the_ends_of_a_cut_text_go_too():
    email, store = "bartholomew.featherstonehaugh.the.third@subsidiary.example.test", MemoryStore()
    quotas = [Quota("dial", 3, per="to", normalize=lambda text: "+1" + re.sub(r"\D", "", text)[-10:])]
    loop = Loop((bar := StatusBar([*quotas, Quota("mail", 3, per="to")], store)).conversation("a"))
    loop.step("write_todos", "Saved.", todos=["planning with ANN", "退款给王伟"])
    loop.step("dial", "Error: 415.555.0100 is busy", to="(415) 555-0100")
    loop.step("mail", f"Error: {'no ' * 18}{email}", to=email)
    loop.send()
    bar.erase(NUMBER, email, "Ann", "王伟")
    assert not re.search(r"555.0100|bartholomew|example\.test|ANN|u738b", all_text(store))
    assert "planning with [erased]" in all_text(store)
    assert runs(lambda: loop.run("dial", to="415 555 0100")) == 2


def test_a_text_that_is_one_of_our_own_words_damages_nothing():
    bar, loop = worker(store := MemoryStore())
    dial(loop)
    bar.erase("dial", "ran", "number", "history")
    assert runs(lambda: worker(store)[1].run("dial", number=NUMBER)) == 2


def test_hidden_turns_stay_fit_to_send(store):
    thinking = {"type": "thinking", "thinking": f"I will dial {NUMBER}", "signature": "c2ln"}
    made = {"type": "function_call", "call_id": "c1", "arguments": json.dumps({"to": int(NUMBER), "n": 2})}
    record = {"messages": [{"role": "assistant", "content": [thinking, made]}], "refusals": []}
    record["spent"] = [["c0", "dial", {"number": NUMBER}]] * 2
    store.append(Entry(name := hidden_journal("~7a"), json.dumps([2, 1, record])), "v")
    StatusBar(store=store).erase(NUMBER)
    assert "4155550100" not in all_text(store)
    record = json.loads(store.read(name, Cursor()).entries[0])[2]
    assert record["messages"][0]["content"] == [{**made, "arguments": '{"to": "[erased]", "n": 2}'}]
    chat = StatusBar([Quota("dial", 3, per="number")]).conversation()
    assert all(chat.admit(tool, arguments) for _, tool, arguments in record["spent"])
    assert [chat.admit("dial", {"number": NUMBER}).allowed for _ in range(2)] == [True, False]


@pytest.mark.parametrize("texts", [(), ("",), ("+1",), (14155550100,), (NUMBER,)])
def test_what_cannot_be_erased_is_refused_and_nothing_changes(texts):
    bar, loop = worker(store := MemoryStore(), id=f"whatsapp:{NUMBER}")
    dial(loop)
    before = all_text(store)
    with pytest.raises(ValueError, match="id of a conversation" if texts == (NUMBER,) else "three letters"):
        bar.erase(*texts)
    assert all_text(store) == before


def test_the_command_erases_and_the_others_still_find_the_count(durable_url, opened):
    _, loop = worker(store := opened(durable_url), scope="shared")
    assert runs(lambda: loop.run("dial", number=NUMBER)) == 3
    assert "Erased from 1 conversation and 1 count." in invoke("erase", NUMBER, "--store", durable_url).output
    assert "4155550100" not in all_text(store)
    for verb, allowed in (("grant", 1), ("reset", 3)):
        invoke("quota", verb, "dial", "--target", NUMBER, "--store", durable_url)
        assert runs(lambda: loop.run("dial", number=NUMBER)) == allowed


@pytest.mark.parametrize("name", ["O'Brien & <Sons>", "Lee, Jr. -- Ann"])
def test_a_text_with_many_marks_in_a_row_is_found(name):
    bar = StatusBar([Quota("dial", 1, per="name")])
    chat = bar.conversation("c")
    assert chat.admit("dial", {"name": name})
    assert bar.erase(name) == (1, 1)
    assert not chat.admit("dial", {"name": name}) and "[erased]" in chat.state().quotas[0].target
