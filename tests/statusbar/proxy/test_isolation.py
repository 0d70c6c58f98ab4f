"""Callers and conversations never share state, and what is kept of them is bounded."""

import json
import random
from pathlib import Path

import anthropic
import pytest

from statusbar import StatusBar
from statusbar.ledger.journal import hidden_journal
from statusbar.proxy import shelf
from statusbar.stores import MemoryStore, open_store
from statusbar.stores.protocol import Cursor, Entry
from tests.support import chat
from tests.support.proxy import (
    ACME,
    AGENTS,
    GLOBEX,
    NAMED,
    ONE_DIAL,
    WITH_HISTORY,
    AnthropicAgent,
    ChainingAgent,
    Chat,
    ChatAgent,
    assert_valid_and_growing,
)

NO_DIALS = ONE_DIAL.replace("1", "0")


@pytest.mark.parametrize(
    ("second", "dials"),
    [
        ({"key": "sk-ann", "headers": NAMED}, 0),
        ({"key": "sk-bob", "headers": NAMED}, 1),
        ({"key": "sk-ann", "headers": {"X-Statusbar-Conversation": "refund-2"}}, 1),
        ({"key": "sk-ann"}, 1),
    ],
)
def test_a_conversation_is_one_key_and_one_id(proxy, second, dials):
    http = proxy(Chat([ACME], "Done.", [ACME]).handle, ONE_DIAL)
    ChatAgent(http, key="sk-ann", headers=NAMED).run()
    assert ChatAgent(http, **second).run().dialled["Acme"] == dials


@pytest.mark.parametrize("loop", WITH_HISTORY)
@pytest.mark.parametrize("keys", [("sk-ann", "sk-ann"), ("sk-ann", "sk-bob")])
@pytest.mark.slow
def test_users_with_the_same_words_and_call_ids_on_one_connection_each_get_three_dials(live_proxy, loop, keys):
    model = loop.provider(*[[ACME]] * 12)
    model.id = lambda prefix: f"{prefix}_0"
    http = live_proxy(model.handle)
    agents = [loop(http, key=key) for key in keys]
    for _ in range(4):
        for agent in agents:
            agent.step()
    assert [agent.dialled for agent in agents] == [{"Acme": 3}] * 2


@pytest.mark.parametrize("headers", [None, NAMED])
def test_another_key_with_a_copy_of_the_history_gets_no_hidden_turn(proxy, headers):
    model = Chat([ACME], [ACME], "Sorry.")
    http = proxy(model.handle, ONE_DIAL)
    ann, bob = ChatAgent(http, headers=headers).run(), ChatAgent(http, key="sk-bob", headers=headers)
    bob.messages = ann.messages.copy()
    for agent in (ann, bob):
        agent.say("Go on.")
    assert ["Not run" in json.dumps(request) for request in model.requests[-2:]] == [True, False]


def test_another_key_cannot_enter_a_conversation_by_its_response_id(proxy):
    model = ChainingAgent.provider([ACME], "Done.", [ACME])
    http = proxy(model.handle, ONE_DIAL)
    bob = ChainingAgent(http, key="sk-bob")
    bob.replies = ChainingAgent(http, headers=NAMED).run().replies
    assert bob.run().dialled == {"Acme": 1}
    assert "unknown" in json.dumps(model.requests[2])


@pytest.mark.parametrize("turns", [([ACME], "Sorry.", "Sorry."), ("Sorry.", [ACME], "Sorry.")])
def test_a_hidden_turn_is_not_given_to_a_user_whose_history_only_looks_the_same(proxy, turns):
    model = Chat(*turns)
    http = proxy(model.handle, NO_DIALS)
    for agent in [ChatAgent(http).run(), ChatAgent(http).run()]:
        agent.say("Why?")
        assert "Not run" not in json.dumps(model.requests[-1])


def test_a_hidden_first_turn_is_restored_when_no_other_looks_like_it(proxy):
    model = Chat([ACME], "Sorry.")
    ChatAgent(proxy(model.handle, NO_DIALS)).run().say("Why?")
    assert_valid_and_growing(model)


def test_a_changing_system_prompt_loses_no_hidden_turn(proxy):
    model = Chat([ACME], [ACME], "Sorry.")
    agent = ChatAgent(proxy(model.handle, ONE_DIAL)).run()
    agent.messages.insert(0, {"role": "system", "content": "It is noon."})
    agent.say("Go on.")
    assert "Not run" in json.dumps(model.requests[-1])


def test_a_named_turn_with_thinking_is_restored_after_trimming_and_keeps_its_cache_marker(proxy):
    model = AnthropicAgent.provider([ACME], [ACME], "Sorry.")
    agent = AnthropicAgent(proxy(model.handle, ONE_DIAL), True, headers=NAMED).run()
    agent.messages = [chat.user("A summary."), agent.messages[-1]]
    agent.messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    agent.say("Go on.")
    sent = model.contexts[-1]
    assert [block["type"] for message in sent[1:4] for block in message["content"]] == [
        *("thinking", "tool_use", "tool_result", "thinking", "text")
    ]
    assert sent[3]["content"][-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_any_script_keeps_the_quota_and_the_prefix(proxy, tmp_path, seed):
    chance, loop = random.Random(seed), AGENTS[seed % len(AGENTS)]
    turns = [chance.choices([ACME, GLOBEX], k=chance.randint(0, 3)) or "Hm." for _ in range(12)]
    model = loop.provider(*turns)
    workers = [proxy(model.handle, store=f"sqlite:///{tmp_path}/state.db") for _ in range(2)]
    agent = loop(chance.choices(workers, k=5), chance.random() < 0.5, headers=chance.choice([None, NAMED])).run()
    while model.turns:
        agent.say("Go on.")
    for wanted in (ACME, GLOBEX):
        asked = sum(turn.count(wanted) for turn in turns if isinstance(turn, list))
        assert agent.dialled[wanted[1]["merchant"]] == min(asked, 3)
    assert_valid_and_growing(model)


async def test_unnamed_records_are_bounded_and_the_newest_are_kept(monkeypatch):
    monkeypatch.setattr(shelf, "SLOTS", 2)
    monkeypatch.setattr(shelf, "JOURNAL_CHARACTERS", 1000)
    store = MemoryStore()
    workers = [shelf.Shelf(StatusBar(store=store)._ledger.services) for _ in range(2)]
    roots = [f"{number:08x}" for number in range(200)]
    for number, root in enumerate(roots):
        await workers[number % 3 % 2].put(None, shelf.Record(root, [root], [chat.answer("x" * 100)]))
    kept = [root for root in roots if await workers[0].find(None, root)]
    assert 8 <= len(kept) <= 20 and set(roots[-8:]) <= set(kept)
    assert len(store._conversations) == 4


def test_no_key_is_stored_and_forgetting_deletes_the_hidden_turns(proxy, tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    http = proxy(Chat([ACME]).handle, NO_DIALS, store=url)
    reply = http.post(
        "/v1/chat/completions?key=sk-query",
        json=chat.body([chat.user()]),
        headers={**NAMED, "authorization": "Bearer sk-header"},
    )
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("state.db*"))
    assert b"Not run" in stored and b"sk-" not in stored
    name, store = reply.headers["x-statusbar-stored-as"], open_store(url)
    assert store.read(hidden_journal(name), Cursor()).entries
    StatusBar(store=store).forget(name)
    assert not store.read(hidden_journal(name), Cursor()).entries


@pytest.mark.parametrize(("entry", "cause"), [("[2,{}]", "format 2"), ("[1,1,{}]", "damaged")])
def test_hidden_turns_that_cannot_be_read_stop_the_request(proxy, tmp_path, caplog, entry, cause):
    url, model = f"sqlite:///{tmp_path}/state.db", AnthropicAgent.provider()
    http = proxy(model.handle, store=url)
    reply = http.post("/v1/messages", json=chat.body([chat.user()]), headers={**NAMED, "x-api-key": "sk-ann"})
    open_store(url).append(Entry(hidden_journal(reply.headers["x-statusbar-stored-as"]), entry), "v")
    agent = AnthropicAgent(http, headers=NAMED).run()
    with pytest.raises(anthropic.InternalServerError, match="store"):
        agent.say("Go on.")
    assert cause in caplog.text


def test_hidden_turns_stored_in_format_1_are_restored(proxy, tmp_path):
    saved = json.loads(Path(__file__).with_name("hidden-v1.json").read_text())
    url, model = f"sqlite:///{tmp_path}/state.db", Chat()
    open_store(url).append(Entry(saved["journal"], saved["entry"]), "v")
    agent = ChatAgent(proxy(model.handle, NO_DIALS, store=url))
    agent.messages.append(chat.answer("Sorry."))
    agent.say("Why?")
    assert [message["role"] for message in model.contexts[0]] == ["user", "assistant", "tool", "assistant", "user"]
