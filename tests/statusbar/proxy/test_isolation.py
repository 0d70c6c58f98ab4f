"""Callers and conversations never share state, and what is kept of them is bounded."""

import json
import random
from pathlib import Path
from secrets import token_hex

import anthropic
import pytest

from statusbar import StatusBar
from statusbar.apis.anthropic.rewrite import AnthropicRewriter
from statusbar.journal.format import hidden_journal
from statusbar.proxy import records
from statusbar.proxy.callers import Caller
from statusbar.proxy.hidden import HiddenTurns
from statusbar.proxy.model_turns import model_turns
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
    ResponsesAgent,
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


def test_a_new_key_counts_the_calls_that_the_history_shows(proxy):
    agent = ChatAgent(proxy(Chat(*[[ACME]] * 5).handle), headers=NAMED)
    agent.step(), agent.step()
    agent.key = "sk-rotated"
    assert agent.run().dialled == {"Acme": 3}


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


def random_ids(model):
    model.id = lambda prefix: f"{prefix}_{token_hex(16)}"
    return model


@pytest.mark.parametrize("loop", WITH_HISTORY)
def test_a_hidden_first_turn_is_restored_only_where_the_reply_has_an_id(proxy, loop):
    model = random_ids(loop.provider([ACME], "Sorry."))
    loop(proxy(model.handle, NO_DIALS)).run().say("Why?")
    assert ("Not run" in json.dumps(model.requests[-1])) == (loop is not ChatAgent)


@pytest.mark.parametrize("long_ids", [False, True])
def test_a_changing_system_prompt_loses_no_hidden_turn(proxy, long_ids):
    model = Chat([ACME], [ACME], "Sorry.")
    agent = ChatAgent(proxy((random_ids(model) if long_ids else model).handle, ONE_DIAL)).run()
    agent.messages.insert(0, {"role": "system", "content": "It is noon."})
    agent.say("Go on.")
    assert "Not run" in json.dumps(model.requests[-1])


NO_WIRES = '[[quotas]]\ntool = "wire"\nlimit = 0\n'
WIRE = ("wire", {"to": "Ann's bank"})
SAME_IDS = {"short": "{}_0", "empty": "", "long": "{}_a1b2c3d4e5f6a7b8c9d0e1f2"}
# Each leaves Ann with the history that Bob gets from [ACME] and "Done.".
ANNS_TURNS = {
    "before a call": [[WIRE], [ACME], "Done."],
    "in a batch": [[ACME, WIRE], "Done."],
    "before text": [[ACME], [WIRE], "Done."],
}


@pytest.mark.parametrize("loop", WITH_HISTORY)
@pytest.mark.parametrize("hidden", ANNS_TURNS)
@pytest.mark.parametrize("first", ["Ann", "Bob"])
@pytest.mark.parametrize(("ids", "workers"), [("short", 1), ("empty", 1), ("long", 1), ("short", 2), ("empty", 2)])
def test_users_with_one_prompt_and_the_same_ids_keep_their_own_hidden_turns(
    proxy, tmp_path, loop, hidden, first, ids, workers
):
    models = {"Ann": loop.provider(*ANNS_TURNS[hidden]), "Bob": loop.provider([ACME], "Done.")}
    for model in models.values():
        model.id = SAME_IDS[ids].format
    store = f"sqlite:///{tmp_path}/state.db" if workers > 1 else None
    https = [proxy(lambda request: models[who].handle(request), NO_WIRES, store=store) for _ in range(workers)]
    agents = {"Ann": loop(https[0], stream=ids == "short"), "Bob": loop(https[-1], stream=ids == "short")}
    order = sorted(agents, key=lambda name: name != first)
    for who in order:
        agents[who].run()
    for who in order:
        agents[who].say("Why?")
    assert "Ann's bank" not in json.dumps(models["Bob"].requests)
    assert "Ann's bank" in json.dumps(models["Ann"].requests[-1])
    for model in models.values():
        assert "_sb" not in json.dumps(model.requests)
        assert_valid_and_growing(model)


@pytest.mark.parametrize("loop", [ResponsesAgent, AnthropicAgent])
@pytest.mark.parametrize("turns", [([WIRE], "Sorry.", "Sorry."), ("Sorry.", [WIRE], "Sorry.")])
@pytest.mark.parametrize(("ids", "workers"), [("long", 1), ("short", 2), ("empty", 2)])
def test_a_signature_that_a_server_repeats_is_no_proof(proxy, tmp_path, loop, turns, ids, workers):
    model = loop.provider(*turns)
    model.id = SAME_IDS[ids].format
    https = [proxy(model.handle, NO_WIRES, store=f"sqlite:///{tmp_path}/state.db") for _ in range(workers)]
    for agent in [loop(https[0]).run(), loop(https[-1]).run()]:
        agent.say("Why?")
        assert "Ann's bank" not in json.dumps(model.requests[-1])


def test_an_example_call_in_a_shared_prompt_is_no_proof(proxy):
    model, made = random_ids(Chat([WIRE], "Sorry.", "Sorry.")), chat.call("dial", f"call_{token_hex(16)}")
    example = [chat.user("Like this:"), chat.asks(made), chat.result(made, "ok")]
    http = proxy(model.handle, NO_WIRES)
    agents = [ChatAgent(http), ChatAgent(http)]
    for name, agent in zip(("Ann", "Bob"), agents, strict=True):
        agent.messages[:0] = [{"role": "system", "content": f"The customer is {name}."}, *example]
        agent.run()
    for agent in agents:
        agent.say("Why?")
    assert ["Ann's bank" in json.dumps(request) for request in model.requests[-2:]] == [True, False]


@pytest.mark.parametrize("stream", [False, True])
def test_a_providers_random_ids_reach_the_agent_unchanged(proxy, stream):
    model = random_ids(Chat([WIRE], [ACME, WIRE]))
    agent = ChatAgent(proxy(model.handle, NO_WIRES), stream).run()
    assert agent.dialled == {"Acme": 1} and "_sb" not in json.dumps(agent.messages)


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


def test_unnamed_records_are_bounded_and_the_newest_are_kept(monkeypatch):
    monkeypatch.setattr(records, "SLOTS", 2)
    monkeypatch.setattr(records, "JOURNAL_CHARACTERS", 1000)
    store = MemoryStore()
    workers = [records.RecordStore(StatusBar(store=store)._runtime) for _ in range(2)]
    roots = [f"{number:08x}" for number in range(200)]
    for number, root in enumerate(roots):
        workers[number % 3 % 2].put(None, records.Record(root, [root], [chat.answer("x" * 100)]))
    kept = [root for root in roots if workers[0].find(None, root)]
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


@pytest.mark.parametrize(("entry", "cause"), [("[3,{}]", "format 3"), ("[1,1,{}]", "damaged")])
def test_hidden_turns_that_cannot_be_read_stop_the_request(proxy, tmp_path, caplog, entry, cause):
    url, model = f"sqlite:///{tmp_path}/state.db", AnthropicAgent.provider()
    http = proxy(model.handle, store=url)
    reply = http.post("/v1/messages", json=chat.body([chat.user()]), headers={**NAMED, "x-api-key": "sk-ann"})
    open_store(url).append(Entry(hidden_journal(reply.headers["x-statusbar-stored-as"]), entry), "v")
    agent = AnthropicAgent(http, headers=NAMED).run()
    with pytest.raises(anthropic.InternalServerError, match="store"):
        agent.say("Go on.")
    assert cause in caplog.text


def test_a_hidden_turn_in_format_1_opens_but_needs_proof_too(proxy, tmp_path):
    """tests/release has the ones that carry proof."""
    saved = json.loads(Path(__file__).with_name("hidden-v1.json").read_text())
    url, model = f"sqlite:///{tmp_path}/state.db", Chat()
    open_store(url).append(Entry(saved["journal"], saved["entry"]), "v")
    agent = ChatAgent(proxy(model.handle, NO_DIALS, store=url))
    assert records._decode(saved["entry"])[1].messages[-1]["content"] == "Sorry."
    agent.messages.append(chat.answer("Sorry."))
    agent.say("Why?")
    assert [message["role"] for message in model.contexts[0]] == ["user", "assistant", "user"]


@pytest.mark.parametrize("own", [True, False])
def test_a_signature_is_proof_for_a_record_that_lists_no_ids_as_in_format_1(own):
    def reply(signature):
        content = [{"type": "thinking", "thinking": "Hm.", "signature": signature}, {"type": "text", "text": "Sorry."}]
        return {"role": "assistant", "content": content}

    rewriter, signature = AnthropicRewriter(), token_hex(20)
    (turn,) = model_turns(rewriter, Caller("caller", None), [chat.user(), reply(signature)])
    store = records.RecordStore(StatusBar()._runtime)
    store.put(None, records.Record(turn.place, [turn.place], [chat.answer("Hidden."), reply(signature)]))
    asked = {"messages": [chat.user(), reply(signature if own else token_hex(20)), chat.user("Why?")]}
    restored = HiddenTurns(store, rewriter, Caller("caller", None)).restore(asked)
    assert ("Hidden." in json.dumps(restored)) == own
