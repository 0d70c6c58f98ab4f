"""The rules behind the proxy, where results come only with the next history. The model is scripted."""

import asyncio
import json
import logging
import re
import subprocess
import sys
import threading

import httpx2
import pytest
from typer.testing import CliRunner

from statusbar import StatusBar
from statusbar.cli import app
from statusbar.proxy.app import create_app
from statusbar.proxy.options import Options
from tests.support import chat
from tests.support.apis import strings_in
from tests.support.docs import ROOT
from tests.support.proxy import ACME, AGENTS, GLOBEX, NAMED, Chat, ChatAgent, GeminiAgent, assert_valid_and_growing

ONCE = '[[rules]]\nkind = "once"\ntool = "dial"\nper = "merchant"\n'
APPROVAL = '[[rules]]\nkind = "approval"\ntool = "dial"\nwhen = { merchant = "Acme" }\n'
ASK = '[[quotas]]\ntool = "dial"\nwhen = { merchant = "Acme" }\nlimit = 0\non_limit = "ask"\n'
GLOBEX_FIRST = """
[[rules]]
kind = "prerequisite"
tool = "dial"
when = { merchant = "Acme" }
after = { tool = "dial", when = { merchant = "Globex" } }
check = { verified = true }
"""
CONDITION = f'[[rules]]\nkind = "condition"\ntool = "dial"\ncheck = "{__name__}:check"\n'
DECLINED, TIMED_OUT = '{"error": "card declined"}', '{"error": "the request timed out"}'
ROUTE, ALL = "/v1/chat/completions", [*AGENTS, GeminiAgent]

check = None  # each test of a condition puts its own here


def each_way(test):
    """Each API is tried with a name and without, one of them streamed. The slow tests have the other two."""
    ways = [
        pytest.param(
            loop,
            stream,
            headers,
            id=f"{loop.__name__}-{'streamed' if stream else 'whole'}-{'named' if headers else 'unnamed'}",
            marks=[pytest.mark.slow] * ((number + stream + bool(headers)) % 2),
        )
        for number, loop in enumerate(ALL)
        for stream in (False, True)
        for headers in (None, NAMED)
    ]
    return pytest.mark.parametrize(("loop", "stream", "headers"), ways)(test)


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/state.db"


@pytest.fixture
def workers(proxy, store):
    return lambda model, config: [proxy(model.handle, config, store=store) for _ in range(2)]


def answering(agent, *results):
    dial, left = agent.dial, list(results)
    agent.dial = lambda arguments: dial(arguments) and left.pop(0)
    return agent


def read_by(model):
    return "\n".join(strings_in(model.requests))


@each_way
def test_once_follows_the_results(workers, loop, stream, headers):
    model = loop.provider([ACME, ACME], [ACME], [ACME, GLOBEX], [GLOBEX], "Done.")
    agent = answering(loop(workers(model, ONCE), stream, headers=headers), DECLINED, "paid, receipt 7", TIMED_OUT).run()
    assert agent.dialled == {"Acme": 2, "Globex": 1}
    for words in (
        'dial "Acme" is already running',
        'dial "Acme": done',
        'Its result was: "paid, receipt 7"',
        'dial "Globex": outcome unknown',
        'the outcome of an earlier dial "Globex" is unknown',
    ):
        assert words in read_by(model)
    assert_valid_and_growing(model)


@each_way
def test_a_prerequisite_follows_the_results(workers, loop, stream, headers):
    model = loop.provider([ACME, GLOBEX], [ACME, GLOBEX], [GLOBEX, ACME], [ACME], "Done.")
    results = '{"verified": false}', '{"verified": true}', '{"verified": true}', "ok"
    agent = answering(loop(workers(model, GLOBEX_FIRST), stream, headers=headers), *results).run()
    assert agent.dialled == {"Globex": 3, "Acme": 1}
    for words in ("call that first", "did not pass the check", "has no result yet"):
        assert words in read_by(model)


@each_way
@pytest.mark.parametrize("earlier", [[], [[GLOBEX]]], ids=["first call", "later call"])
def test_a_waiting_call_runs_once_when_it_is_approved(workers, store, loop, stream, headers, earlier):
    stops = not (headers or earlier)  # the agent must be given something to come back with
    model = loop.provider(*earlier, [ACME], *["It waits."] * (not stops), [ACME], [ACME], "Done.")
    agent = loop(workers(model, APPROVAL), stream, headers=headers).run()
    supervisor = StatusBar(store=store)
    (request,) = supervisor.approvals()
    assert request.arguments == {"merchant": "Acme"} and not agent.dialled["Acme"]
    assert request.id in (agent.text if stops else read_by(model))
    supervisor.approve(request.id)
    agent.say("It is approved.")
    assert agent.dialled["Acme"] == 1
    assert [one.id != request.id for one in supervisor.approvals()] == [True]


def test_an_approval_is_not_another_conversations_even_if_its_user_quotes_the_reference(workers, store):
    model = Chat([ACME], [ACME], [ACME], "Done.")
    https = workers(model, APPROVAL)
    first, supervisor = ChatAgent(https).run(), StatusBar(store=store)
    supervisor.approve(supervisor.approvals()[0].id)
    assert not ChatAgent(https, text=first.text).run().dialled
    assert first.say("Go on.").dialled == {"Acme": 1}


@pytest.mark.parametrize("config", [APPROVAL, ASK], ids=["approval", "ask"])
def test_another_process_approves_for_two_real_servers(live_proxy, store, config):
    model = Chat([ACME], "It waits.", [ACME], [ACME], "Done.")
    agent = ChatAgent([live_proxy(model.handle, config, store=store) for _ in range(2)], True, headers=NAMED).run()
    id = re.search(r"\(id (\w+)\)", read_by(model))[1]
    program = "import sys, statusbar; statusbar.StatusBar(store=sys.argv[1]).approve(sys.argv[2])"
    subprocess.run([sys.executable, "-c", program, store, id], check=True, cwd=ROOT)
    assert agent.say("It is approved.").dialled == {"Acme": 1}


@pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
@pytest.mark.parametrize(
    "resent",
    [
        lambda sent: sent,
        lambda sent: [sent[0], *sent[3:]],
        lambda sent: [chat.user("A summary."), *sent[3:]],
        lambda sent: [*sent[:-1], {**sent[-1], "content": '{"error": "declined"}'}],
        lambda sent: [*sent, *sent[3:]],
    ],
    ids=["as it was", "trimmed", "summarised", "reworded", "doubled"],
)
def test_a_failure_that_is_sent_again_does_not_free_the_retry(workers, headers, resent):
    model = Chat([GLOBEX], [ACME], [ACME], [ACME], "Done.")
    agent = answering(ChatAgent(workers(model, ONCE), headers=headers), "ok", DECLINED, "paid")
    assert agent.step() and agent.step()
    earlier = list(agent.messages)
    assert agent.step()
    agent.messages = resent(earlier)
    assert agent.run().dialled["Acme"] == 2 and "is already running" in read_by(model)


def test_a_shared_once_holds_between_conversations_and_can_be_settled(workers, store, config_file):
    model, config = Chat([ACME], "Sorry.", [ACME], "Sorry.", [ACME], "Done."), ONCE + 'scope = "shared"\n'
    https = workers(model, config)
    assert answering(ChatAgent(https), TIMED_OUT).run().dialled
    assert not ChatAgent(https[::-1], key="sk-bob").run().dialled
    StatusBar.from_toml(config_file(config), store=store).conversation().settle("dial", "Acme", done=False)
    assert ChatAgent(https).run().dialled == {"Acme": 1}


@pytest.mark.parametrize("mode", ["show", "observe"])
@pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
@pytest.mark.parametrize(
    ("config", "reason", "times"),
    [
        (ONCE, "is already done", 1),
        (APPROVAL, "needs a person's approval", 2),
        (ASK, "limit of 0", 2),
        (GLOBEX_FIRST, "is not allowed until", 2),
        (CONDITION, "it is night", 2),
    ],
    ids=["once", "approval", "ask", "prerequisite", "condition"],
)
def test_a_dry_run_reports_and_refuses_nothing(proxy, caplog, monkeypatch, mode, headers, config, reason, times):
    monkeypatch.setitem(globals(), "check", lambda call: "it is night")
    caplog.set_level(logging.INFO, "statusbar")
    agent = ChatAgent(proxy(Chat([ACME], [ACME], "Done.").handle, config, mode=mode), headers=headers)
    assert answering(agent, "paid", "paid").run().dialled == {"Acme": 2}
    assert [reason in line for line in caplog.messages if "would_refuse" in line] == [True] * times


def test_a_rule_that_is_only_shown_gets_ids_that_outlive_a_trim(proxy):
    model = Chat([ACME], [GLOBEX], [ACME], "Done.")
    model.id = lambda prefix: f"{prefix}_0"
    agent = ChatAgent(proxy(model.handle, ONCE, mode="show"))
    assert agent.step() and "_sb" in agent.messages[-1]["tool_call_id"]


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_plain_check_never_runs_on_the_event_loop(proxy, monkeypatch, mode):
    def is_acme(call):
        loops.append(asyncio._get_running_loop())
        return call.arguments["merchant"] == "Acme" or "only Acme is open"

    loops, model = [], Chat([ACME, GLOBEX], "Done.")
    monkeypatch.setitem(globals(), "check", is_acme)
    agent = ChatAgent(proxy(model.handle, CONDITION, mode=mode)).run()
    assert set(loops) == {None} and bool(agent.dialled["Globex"]) == (mode == "observe")


async def test_a_check_that_waits_holds_up_nobody_and_an_agent_that_leaves_has_claimed_nothing(
    config_file, monkeypatch
):
    async def waits_for_globex(call):
        threads.add(threading.current_thread())
        if call.arguments["merchant"] == "Globex":
            waiting.set()
            await asyncio.Event().wait()
        return True

    threads, waiting = set(), asyncio.Event()
    monkeypatch.setitem(globals(), "check", waits_for_globex)
    options = Options("http://model.test/v1", config_file(CONDITION + ONCE + 'scope = "shared"\n'), "memory://")
    served = create_app(options, httpx2.MockTransport(Chat([ACME, GLOBEX], [ACME]).handle))
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(served), base_url="http://proxy.test") as http:
        first = asyncio.create_task(http.post(ROUTE, json=chat.body([chat.user()])))
        await asyncio.wait_for(waiting.wait(), 20)
        assert (await http.get("/health")).is_success
        first.cancel()
        await asyncio.wait([first])
        assert "tool_calls" in (await http.post(ROUTE, json=chat.body([chat.user()]))).json()["choices"][0]["message"]
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[[rules]]\nkind = "prerequisite"\ntool = "(finish)"\nafter = "dial"\n', "or use hooks"),
        (APPROVAL, "Name a store"),
        (ASK, "Name a store"),
    ],
)
def test_what_cannot_be_held_is_an_error_at_start_up(config_file, monkeypatch, config, words):
    monkeypatch.setattr("statusbar.proxy.server.serve", lambda *given: None)
    result = CliRunner().invoke(app, ["proxy", "--upstream", "http://model.test", "--config", config_file(config)])
    assert result.exit_code == 2 and words in result.stderr


def test_a_request_whose_calls_would_be_out_of_sight_is_refused(proxy):
    model = Chat("Done.")
    body = {**chat.body([chat.user()]), "tools": [{"type": "function", "function": {"name": "exec"}}]}
    response = proxy(model.handle, ONCE).post(ROUTE, content=json.dumps(body), headers={"user-agent": "codex"})
    assert response.status_code == 400 and "use hooks" in response.text and not model.requests


@pytest.mark.parametrize(("result", "runs"), [("3 passed", True), ("Command running in background with ID: b1", False)])
def test_a_coding_agents_command_in_the_background_meets_no_prerequisite(proxy, result, runs):
    config = '[[rules]]\nkind = "prerequisite"\ntool = "dial"\nafter = { tool = "Bash", command = "pytest" }\n'
    http, messages = proxy(Chat([("Bash", {"command": "pytest"})], [ACME], "Done.").handle, config), [chat.user()]

    def ask():
        response = http.post(ROUTE, json=chat.body(messages), headers={"user-agent": "claude-cli/2", **NAMED})
        return response.json()["choices"][0]["message"]

    messages += [asked := ask(), chat.result(asked["tool_calls"][0], result)]
    assert bool(ask().get("tool_calls")) == runs


def test_an_edited_once_is_an_error_that_names_the_rule_and_is_not_retried(proxy, store):
    shared = ONCE + 'scope = "shared"\n'
    first = ChatAgent(proxy(ChatAgent.provider([ACME], "Done.").handle, shared, store=store), False).run()
    assert first.dialled == {"Acme": 1}
    edited = proxy(ChatAgent.provider([ACME]).handle, shared + "window = 60\n", store=store)
    tools = [{"type": "function", "function": {"name": "dial"}}]
    reply = edited.post(ROUTE, json={"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": tools})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "cannot_enforce"), reply.text
    assert "the Once rule 'dial'" in reply.text
