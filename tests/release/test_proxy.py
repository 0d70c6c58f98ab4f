"""Today's `statusbar proxy` on the store and the logs that a release's left, with a scripted model."""

import json
import re
import shutil
from types import SimpleNamespace

import httpx2
import pytest

from tests.release.checkout import FIRST, SECOND, losses, since
from tests.release.proxy import CASES, agent_and_model, replay_logs, run_agents, serving
from tests.support.apis import bars_in, request_in
from tests.support.chat import dials, user
from tests.support.providers import AnthropicProvider
from tests.support.proxy import ACME, GLOBEX, NAMED, Chat, Responses, assert_valid_and_growing


@pytest.fixture(scope="module")
def proxy(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with serving(folder, shutil.copy(release.folder / "proxy.db", folder)) as running:
        yield running


@pytest.mark.parametrize("case", CASES)
def test_hidden_turns_come_back_and_limits_hold(release, proxy, case):
    saved = release.load("proxy.json")[case]
    agent, model = agent_and_model(proxy, case, "new", [ACME], [GLOBEX], [GLOBEX])
    agent.messages, agent.replies = saved["messages"], [SimpleNamespace(id=saved["reply"])]
    model.contexts, model.held = [saved["context"]], saved["held"]
    agent.run().say("Thanks.")
    if release == FIRST and "unnamed" in case:
        # Its bars were not stored, and the release took one batch's two failures for two in a row.
        rebuilt = r"\\nerror [^<]*?(?=\\n<)|, \d more allowed| in total"
        model.contexts = [json.loads(re.sub(rebuilt, "", json.dumps(one))) for one in model.contexts]
    assert agent.dialled == {"Globex": 1}
    assert_valid_and_growing(model)


@pytest.mark.parametrize(
    ("route", "api", "provider"),
    [
        ("/v1/chat/completions", "openai_chat", Chat),
        ("/v1/responses", "openai_responses", Responses),
        ("/v1/messages", "anthropic", AnthropicProvider),
    ],
)
def test_a_model_route_carries_the_bar_and_names_the_conversation(proxy, route, api, provider):
    model = provider()
    proxy.handle = model.handle
    headers = {**NAMED, "authorization": f"Bearer sk-{api}"}
    reply = proxy.http.post(route, json=request_in(api, [user(), *dials("Acme", content="on hold")]), headers=headers)
    assert bars_in(model.requests)[-1] == 'dial "Acme": 1/3 calls, 2 more allowed'
    assert reply.headers["X-Statusbar-Stored-As"].endswith(":refund-1")


def test_health_is_answered_here_and_other_routes_pass_through(proxy):
    proxy.handle = lambda request: httpx2.Response(418, text=request.url.path)
    assert proxy.http.get("/health").status_code == 200
    reply = proxy.http.get("/v1/models")
    assert (reply.status_code, reply.text) == (418, "/v1/models")


@pytest.mark.parametrize("release", since(SECOND), indirect=True)
def test_its_logs_are_replayed_as_they_were(release, tmp_path):
    shutil.copytree(release.folder / "logs", tmp_path / "logs")
    assert losses(release.load("logs.json"), replay_logs(tmp_path)) == []


@pytest.mark.parametrize("release", since(SECOND), indirect=True)
def test_the_same_agents_leave_the_same_logs(release, tmp_path):
    def turns(folder):
        logs = [[json.loads(line) for line in file.read_bytes().splitlines()] for file in folder.glob("logs/*.jsonl")]
        logs.sort(key=lambda lines: lines[0]["time"])
        return [[{**line, "time": type(line["time"])} for line in lines] for lines in logs]

    run_agents(tmp_path)
    assert losses(turns(release.folder), turns(tmp_path)) == []
    (named,) = release.folder.glob("logs/refund-1-*")
    assert (tmp_path / "logs" / named.name).exists(), "a named conversation must go on in the file that it had"
