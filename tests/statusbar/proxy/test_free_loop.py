"""What is large or must wait is done off the proxy's event loop. The model is scripted."""

import asyncio
import gzip
import json
import threading

import httpx2
import pytest

from benchmarks.proxy.memory import CONFIG, converse, scripted
from statusbar.apis.sse import encode
from statusbar.conversation.sync import Sync
from statusbar.proxy import app, bodies, hidden, model, recording
from statusbar.proxy.callers import Caller
from statusbar.proxy.judge import Judge
from statusbar.proxy.options import Options
from tests.support import chat
from tests.support.proxy import ACME, NAMED, ONE_DIAL, Chat

ROUTE = "/v1/chat/completions"


def watch(monkeypatch, *steps):
    """For each step that has run, whether it ever did so on an event loop."""
    on_loop = {}
    for owner, name in steps:
        step = getattr(owner, name)

        def spy(*arguments, step=step, name=name, **options):
            on_loop[name] = on_loop.get(name) or asyncio._get_running_loop() is not None
            return step(*arguments, **options)

        monkeypatch.setattr(owner, name, spy)
    return on_loop


@pytest.mark.parametrize("headers", [{}, NAMED], ids=["unnamed", "named"])
@pytest.mark.parametrize(("size", "packed"), [(1, False), (60_000, False), (60_000, True)])
def test_every_step_of_a_large_request_leaves_the_loop(proxy, monkeypatch, headers, size, packed):
    turns = [(hidden.HiddenTurns, name) for name in ("restore", "refused_turn", "save")]
    steps = [(app, "parsed"), *turns, (Sync, "run"), (model, "encoded"), (Judge, "_judge"), (model.Model, "_release")]
    on_loop, body = watch(monkeypatch, *steps), json.dumps(chat.body([chat.user("x" * size)])).encode()
    http = proxy(Chat([ACME], "Sorry.").handle, ONE_DIAL.replace("1", "0"))
    headers = {**headers, "content-encoding": "gzip"} if packed else headers
    assert "Sorry." in http.post(ROUTE, content=gzip.compress(body) if packed else body, headers=headers).text
    assert on_loop == {name: size == 1 for _, name in steps}


def test_a_recording_is_written_off_the_loop(proxy, monkeypatch, tmp_path):
    on_loop = watch(monkeypatch, (recording.Recorder, "write"))
    proxy(Chat().handle, record=str(tmp_path)).post(ROUTE, json=chat.body([chat.user()]))
    assert on_loop == {"write": False}


async def test_a_conversation_that_is_locked_while_the_model_answers_holds_up_no_other(config_file, monkeypatch):
    def hold(lock):
        with lock:
            held.set()
            was_let_go.append(let_go.wait(20))

    def handle(request):
        if not held.is_set():
            threading.Thread(target=hold, args=[agents[0].journal.lock]).start()
            held.wait(20)
            answering.set()
        return scripted(request)

    held, let_go, answering, was_let_go, agents = threading.Event(), threading.Event(), asyncio.Event(), [], []
    agent_in = Caller.agent_in
    monkeypatch.setattr(Caller, "agent_in", lambda *given: agents.append(agent_in(*given)) or agents[-1])
    served = app.create_app(Options("http://model.test", config_file(CONFIG)), httpx2.MockTransport(handle))
    first = asyncio.create_task(converse(served, "header", 1, goes_on=False))
    await answering.wait()
    assert await converse(served, "header", 2, goes_on=True)
    let_go.set()
    assert await first and was_let_go == [True]


def test_a_body_in_pieces_is_the_same_body():
    body = {"messages": [{"a": [1, {"b": "é" * 60_000}]}, "c", []], "d": {"e": None, "f": {}}, "": 1.5}
    assert bodies.encoded(body, True) == encode(body) and bodies.decoded(encode(body)) == body
