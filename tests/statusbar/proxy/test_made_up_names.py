"""With no header, counts outlive other workers, restarts and the cache. The models are scripted."""

import gc
import json
import time
from contextlib import closing
from types import SimpleNamespace

import httpx2
import openai
import pytest

from benchmarks.proxy import memory
from statusbar import StoreError
from statusbar.conversation import directory
from statusbar.proxy import records
from statusbar.proxy.app import create_app
from statusbar.proxy.options import Options
from statusbar.stores import open_store, sqlite
from tests.statusbar.proxy.test_unnamed import counts_shown, each_api, each_kind_of_id, scripted, step_and_trim
from tests.support.proxy import (
    ACME,
    ONE_DIAL,
    THREE_DIALS,
    ChainingAgent,
    ChatAgent,
    ConversationAgent,
    ResponsesAgent,
    ThreadAgent,
)
from tests.support.stores import all_text


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/state.db"


def directory_of(http):
    return http.app.routes[-1].app._bar._directory


def empty_the_cache(http):
    directory_of(http)._recent.clear()
    gc.collect(1)


@each_api
@each_kind_of_id
@pytest.mark.parametrize("upset", ["two workers", pytest.param("restarts", marks=pytest.mark.slow), "emptied cache"])
def test_a_trim_refills_nothing_and_users_with_the_same_words_do_not_mix(proxy, url, loop, ids, upset):
    def start():
        return proxy(lambda request: models[who].handle(request), store=None if upset == "emptied cache" else url)

    models = [scripted(loop, ids, *[[ACME]] * 6) for _ in range(2)]
    https = [start() for _ in range(1 + (upset == "two workers"))]
    agents = [loop(https, stream) for stream in (False, True)]
    for who in [0, 1, 1, 0, 0, 1, 1, 0]:
        step_and_trim(agents[who])
        if upset == "restarts":
            https[0] = start()
        elif upset == "emptied cache":
            empty_the_cache(https[0])
            directory_of(https[0])._named.clear()
    for agent, model in zip(agents, models, strict=True):
        assert agent.dialled == {"Acme": 3}
        assert counts_shown(model) == [0, 1, 2, 3, 3, 3]
        assert "_sb" not in json.dumps(model.requests)


@pytest.mark.parametrize("loop", [ChatAgent, ChainingAgent, ConversationAgent, ThreadAgent])
def test_a_budget_holds_across_restarts(proxy, url, loop):
    model = scripted(loop, "random", *[[ACME]] * 9)
    agent = loop([proxy(model.handle, "[budget]\nsteps = 3", store=url) for _ in range(4)])
    with pytest.raises(Exception, match="the budget of steps is spent"):
        while step_and_trim(agent) if loop is ChatAgent else agent.step():
            pass
    assert len(model.requests) == 3


@each_api
@pytest.mark.parametrize("durable", [False, True])
def test_a_fresh_user_and_a_returning_one_do_not_meet_in_a_repeated_id(proxy, url, loop, durable):
    model, store = scripted(loop, "repeated", *[[ACME]] * 20), url if durable else None
    (returning := loop(proxy(model.handle, store=store))).step()
    returning.https = [proxy(model.handle, store=store)]
    fresh = loop(returning.https)
    for agent in (fresh, returning, returning, fresh, fresh):
        agent.step()
    assert [fresh.dialled, returning.dialled] == [{"Acme": 3}] * 2


def test_a_long_id_that_another_worker_has_given_gets_a_tag(proxy, url):
    model = ChatAgent.provider(*[[ACME]] * 12)
    model.id = "{}_a1b2c3d4e5f6a7b8c9d0e1f2".format
    agents = [ChatAgent(proxy(model.handle, store=url)) for _ in range(2)]
    for agent in agents * 4:
        step_and_trim(agent)
    assert [agent.dialled for agent in agents] == [{"Acme": 3}] * 2


@pytest.mark.parametrize("other", [{"key": "sk-bob"}, {"headers": {"X-Statusbar-Tenant": "south"}}])
def test_a_proof_holds_only_for_its_caller_and_tenant_and_is_stored_as_a_digest(proxy, url, other):
    http = proxy(scripted(ChatAgent, "repeated", *[[ACME]] * 12).handle, store=url)
    ann, bob = ChatAgent(http), ChatAgent(http, **other)
    ann.step()
    bob.messages = list(ann.messages)
    assert (ann.run().dialled, bob.run().dialled) == ({"Acme": 3}, {"Acme": 2})
    with closing(open_store(url)) as store:
        assert "_sb" not in all_text(store) + "".join(store.conversations())


def test_a_proof_lasts_while_it_is_used_and_then_a_retention_clears_it(proxy, url, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(sqlite, "time", SimpleNamespace(time=lambda: now[0]))
    model = scripted(ChatAgent, "random", [ACME], [ACME], [ACME], "Hm.", "Hm.", "Hm.", [ACME], "Sorry.")
    agent = ChatAgent(proxy(model.handle, store=f"{url}?retention=100"))
    while step_and_trim(agent) and len(model.requests) < 3:
        pass
    for _ in range(4):
        now[0] += 60
        agent.say("Go on.")
    assert agent.dialled == {"Acme": 3}
    with closing(open_store(url)) as store:
        names = list(store.conversations())
        now[0] += 101
        assert names and not any(store.values(name) for name in names)


@pytest.mark.parametrize("on_error", ["deny", "allow"])
@pytest.mark.parametrize("budget", ["", "[budget]\nsteps = 99"])
def test_an_outage_follows_the_setting_and_loses_no_count(proxy, url, monkeypatch, on_error, budget):
    def down(*arguments):
        raise StoreError("down")

    model, setting = scripted(ChatAgent, "random", *[[ACME]] * 12), 'on_store_error = "allow"\n' * (on_error == "allow")
    agent = ChatAgent(http := proxy(model.handle, setting + THREE_DIALS + budget, store=url))
    step_and_trim(agent)
    with monkeypatch.context() as outage:
        for method in ("read", "lookup", "append", "admit"):
            outage.setattr(sqlite.SQLiteStore, method, down)
        if on_error == "allow":
            assert step_and_trim(agent)
        else:
            for refused in [agent, ChatAgent(http)] if budget else [agent]:
                with pytest.raises(openai.InternalServerError, match="store"):
                    refused.step()
            assert len(model.requests) == 1
    while step_and_trim(agent):
        pass
    assert agent.dialled == {"Acme": 3}


@pytest.mark.parametrize(
    ("loop", "turn", "durable"),
    [(ChatAgent, "Hi.", True), (ChatAgent, "Hi.", False), (ResponsesAgent, "Hi.", False), (ChatAgent, [ACME], False)],
)
def test_a_single_request_with_nothing_to_refill_leaves_nothing_in_the_store(proxy, url, loop, turn, durable):
    http = proxy(scripted(loop, "random", turn).handle, ONE_DIAL.replace("dial", "pay"), store=url if durable else None)
    loop(http).step()
    assert list(directory_of(http).runtime.store.conversations()) == []


@pytest.mark.parametrize("naming", memory.NAMINGS)
async def test_live_objects_do_not_grow_with_conversations(config_file, url, monkeypatch, caplog, naming):
    caplog.set_level("ERROR", "statusbar")  # pytest keeps every record
    monkeypatch.setattr(directory, "MOST_CONVERSATIONS", 3)
    monkeypatch.setattr(records, "SLOTS", 2)
    monkeypatch.setattr(records, "_CACHED_JOURNALS", 4)
    options, counts = Options("http://model.test", config_file(memory.CONFIG), url), []
    app = create_app(options, httpx2.MockTransport(memory.scripted))
    async with app.router.lifespan_context(app):
        for numbers in (range(10), range(10, 50)):
            assert all([await memory.converse(app, naming, number, goes_on=True) for number in numbers])
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 40
