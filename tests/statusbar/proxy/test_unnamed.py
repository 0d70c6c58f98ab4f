"""With no header, a conversation is known by the call ids that the proxy has passed to it."""

import itertools
import json
import re
from secrets import token_hex

import pytest

from tests.support.proxy import (
    ACME,
    GLOBEX,
    NAMED,
    THREE_DIALS,
    AnthropicAgent,
    ChatAgent,
    GeminiAgent,
    ResponsesAgent,
    assert_valid_and_growing,
)

IDS = {
    "random": lambda prefix, number: f"{prefix}_{token_hex(16)}",
    "counted": lambda prefix, number: f"{prefix}_{number}",
    "repeated": lambda prefix, number: f"{prefix}_0",
    "none": lambda prefix, number: "" if prefix in ("call", "toolu") else f"{prefix}_0",
}

each_api = pytest.mark.parametrize("loop", [ChatAgent, ResponsesAgent, AnthropicAgent, GeminiAgent])
each_kind_of_id = pytest.mark.parametrize("ids", IDS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])


def scripted(loop, ids, *turns):
    model, numbers = loop.provider(*turns), itertools.count(7)
    model.id, model.gives_ids = lambda prefix: IDS[ids](prefix, next(numbers)), ids != "none"
    return model


def step_and_trim(agent):
    """Afterwards the history holds only the task and the latest turn."""
    before = len(agent.messages)
    went_on = agent.step()
    del agent.messages[1:before]
    return went_on


def counts_shown(model):
    """The count in each request's newest bar."""
    found = [re.findall(r"(\d+)/3", json.dumps(context[-1])) for context in model.contexts]
    return [int(counts[-1]) if counts else 0 for counts in found]


@each_api
@each_kind_of_id
@streamed_or_not
@pytest.mark.parametrize("mode", ["enforce", "show"])
def test_a_trim_refills_nothing_and_two_users_with_the_same_words_do_not_mix(proxy, loop, ids, stream, mode):
    models = [scripted(loop, ids, *[[ACME]] * 6) for _ in range(2)]
    http = proxy(lambda request: models[who].handle(request), mode=mode)
    agents, done = [loop(http, stream) for _ in models], set()
    # Each of them is ahead at some time, and so is the first to be given an id.
    for who in [0, 1, 1, 0, 0, 1, 1, 0, *[0, 1] * 3]:
        if who not in done and not step_and_trim(agents[who]):
            done.add(who)
    for agent, model in zip(agents, models, strict=True):
        assert agent.dialled == {"Acme": 3 if mode == "enforce" else 6}
        assert counts_shown(model) == ([0, 1, 2, 3, 3, 3] if mode == "enforce" else [0, 1, 2, 3, 4, 5, 6])
        assert "_sb" not in json.dumps(model.requests)


@each_api
@each_kind_of_id
@pytest.mark.parametrize("kept", [2, 3])
def test_a_window_of_several_turns_counts_each_call_once(proxy, loop, ids, kept):
    model = scripted(loop, ids, *[[ACME]] * 6)
    agent, lengths = loop(proxy(model.handle, mode="show")), []
    while (before := len(agent.messages)) and agent.step():
        lengths.append(len(agent.messages) - before)
        agent.messages[1:] = agent.messages[-sum(lengths[-kept:]) :]
    assert counts_shown(model) == [0, 1, 2, 3, 4, 5, 6]


@each_api
@each_kind_of_id
def test_a_trim_after_refused_calls_refills_nothing(proxy, loop, ids):
    turns = [[ACME, ACME], [ACME, ACME, GLOBEX], [ACME], [ACME, GLOBEX], [GLOBEX, ACME], [GLOBEX], [ACME]]
    agent = loop(proxy(scripted(loop, ids, *turns).handle))
    while step_and_trim(agent):
        pass
    assert agent.dialled == {"Acme": 3, "Globex": 3}


@each_api
@each_kind_of_id
@pytest.mark.parametrize("mode", ["enforce", "show"])
@pytest.mark.parametrize("shared_store", [False, True])
def test_a_whole_history_that_alternates_between_workers_counts_each_call_once(
    proxy, tmp_path, loop, ids, mode, shared_store
):
    model, store = scripted(loop, ids, *[[ACME]] * 6), f"sqlite:///{tmp_path}/state.db" if shared_store else None
    agent = loop([proxy(model.handle, mode=mode, store=store) for _ in range(2)], stream=shared_store).run()
    assert agent.dialled == {"Acme": 3 if mode == "enforce" else 6}
    assert counts_shown(model) == ([0, 1, 2, 3, 3, 3] if mode == "enforce" else [0, 1, 2, 3, 4, 5, 6])
    assert_valid_and_growing(model)


@pytest.mark.parametrize(("mode", "past_the_limit"), [("enforce", 0), ("show", 3)])
def test_a_call_that_another_worker_released_is_not_reported_again(proxy, caplog, mode, past_the_limit):
    model = scripted(ChatAgent, "random", [GLOBEX], *[[ACME]] * 6)
    ChatAgent([proxy(model.handle, mode=mode) for _ in range(2)]).run()
    kinds = [record.getMessage().split()[0] for record in caplog.records]
    assert (kinds.count("would_refuse"), kinds.count("warning")) == (past_the_limit, 0)


@each_api
@each_kind_of_id
@named_or_not
def test_a_released_call_stays_charged_although_the_agent_never_ran_it(proxy, loop, ids, headers):
    model = scripted(loop, ids, *[[ACME]] * 7)
    agent = loop(proxy(model.handle), headers=headers)
    agent.step()
    kept = agent.messages.copy()
    agent.step()
    agent.messages, agent.dialled["Acme"] = kept, 1  # the second reply is thrown away
    agent.dial = lambda arguments: agent.dialled.update(["Acme"]) or "Cancelled by user."
    assert agent.run().dialled == {"Acme": 2}
    assert counts_shown(model)[:4] == [0, 1, 2, 3]


@each_api
@named_or_not
def test_a_call_that_was_never_released_counts_nothing(proxy, loop, headers):
    """The upstream's stream breaks off after the call."""
    model = scripted(loop, "random", *[[ACME]] * 8)
    events = model.events
    model.events = lambda reply: unfinished(events(reply)) if len(model.requests) == 2 else events(reply)
    agent = loop(proxy(model.handle), stream=True, headers=headers)
    agent.step()
    with pytest.raises(Exception, match="stream ended before the reply"):
        agent.step()
    assert agent.run().dialled == {"Acme": 3}
    assert counts_shown(model)[:5] == [0, 1, 1, 2, 3]


def unfinished(events):
    """All that comes before the event that ends the turn."""
    for event in events:
        has_finished = any(choice.get("finish_reason") for choice in event.get("choices", ()))
        if has_finished or event.get("type") in ("message_stop", "response.completed"):
            return
        yield {"candidates": [{"content": event["candidates"][0]["content"]}]} if "candidates" in event else event


def with_search(loop, reply):
    """The reply, after a search that the provider has run."""
    id = f"srvtoolu_{token_hex(16)}"
    if loop is AnthropicAgent:
        reply["content"][1:1] = [
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "Acme"}},
            {"type": "web_search_tool_result", "tool_use_id": id, "content": []},
        ]
    else:
        action = {"type": "search", "query": "Acme"}
        reply["output"].insert(1, {"type": "web_search_call", "id": id, "status": "completed", "action": action})
    return reply


@pytest.mark.parametrize("loop", [ResponsesAgent, AnthropicAgent])
@pytest.mark.parametrize(
    ("headers", "workers", "trims", "sends_them_back"),
    [
        *itertools.product([None], [1], [False, True], [False, True]),
        *itertools.product([NAMED], [1, 2], [False, True], [False, True]),
        (None, 2, False, True),  # another worker knows a conversation with no name only by what its history shows
    ],
)
def test_a_providers_own_calls_count_once(proxy, tmp_path, loop, headers, trims, workers, sends_them_back):
    model = scripted(loop, "random", *[[ACME]] * 3)
    reply = model.reply
    model.reply = lambda body, turn: with_search(loop, reply(body, turn))
    config, store = THREE_DIALS + '[[quotas]]\ntool = "web_search"\nlimit = 9\n', f"sqlite:///{tmp_path}/state.db"
    agent = loop([proxy(model.handle, config, store=store) for _ in range(workers)], headers=headers)
    while step_and_trim(agent) if trims else agent.step():
        if not sends_them_back:
            agent.messages = json.loads(json.dumps(agent.messages), object_hook=without_searches)
            agent.messages = [message for message in agent.messages if message.get("type") != "web_search_call"]
    assert [re.findall(r"(\d+)/9", json.dumps(context[-1]))[-1] for context in model.contexts[1:]] == ["1", "2", "3"]


def without_searches(message):
    if message.get("role") != "assistant" or not isinstance(message["content"], list):
        return message
    searches = ("server_tool_use", "web_search_tool_result")
    return {**message, "content": [block for block in message["content"] if block["type"] not in searches]}


def test_an_id_that_a_history_from_before_a_restart_already_holds_is_no_proof(proxy):
    model = scripted(ChatAgent, "repeated", *[[ACME]] * 9)
    (earlier := ChatAgent(proxy(model.handle))).step()
    http = proxy(model.handle)
    agents = [ChatAgent(http), ChatAgent(http)]
    for agent in agents:
        agent.messages = list(earlier.messages)
        agent.step()
        agent.step()
    assert [agent.dialled for agent in agents] == [{"Acme": 2}] * 2
