"""What the proxy records, read back by `statusbar replay`. The models are scripted."""

import stat
from secrets import token_hex

import httpx2
import pytest

from tests.support.chat import completion, step
from tests.support.proxy import ACME, AGENTS, GLOBEX, NAMED, ONE_DIAL, Chat, ChatAgent, GeminiAgent
from tests.support.replay import Replayer, byte_tokens  # noqa: F401

pytestmark = pytest.mark.usefixtures("byte_tokens")
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def replayed(logs, config=ONE_DIAL):
    return Replayer(logs.parent).json(logs, config=config)["runs"]


@pytest.mark.parametrize("loop", [*AGENTS, GeminiAgent])
@named_or_not
@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_a_conversation_is_one_run_with_its_calls_and_usage(proxy, logs, loop, headers, mode):
    model = loop.provider([ACME], [ACME, GLOBEX], [ACME], "Sorry.")
    http = proxy(model.handle, ONE_DIAL, mode=mode, record=str(logs))
    dialled = loop(http, mode == "observe", headers=headers).run().say("Thanks.").dialled.total()
    (run,) = replayed(logs)
    assert (run["steps"], run["calls"], run["refused"]) == (5, {"dial": dialled}, 4 - dialled)
    assert (run["tokens"]["prompt"], len(run["errors"])) == (50, dialled)
    assert dialled == (4 if mode == "observe" else 2)


def test_conversations_that_are_alike_get_a_file_each(proxy, logs):
    http = proxy(lambda request: models[turn].handle(request), mode="observe", record=str(logs))
    models, agents = [Chat([ACME], [GLOBEX]) for _ in "ab"], [ChatAgent(http) for _ in "ab"]
    for turn in (0, 1) * 3:
        agents[turn].step()
    assert [(run["steps"], run["calls"]) for run in replayed(logs)] == [(3, {"dial": 2})] * 2


@pytest.mark.parametrize("loop", [*AGENTS, GeminiAgent])
@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_several_workers_write_a_conversation_with_no_id_to_one_file(proxy, logs, loop, mode):
    model, store = loop.provider([ACME], [GLOBEX], [ACME]), f"sqlite:///{logs.parent}/state.db"
    loop([proxy(model.handle, mode=mode, record=str(logs), store=store) for _ in "ab"]).run().say("Thanks.")
    assert [(run["steps"], run["calls"]) for run in replayed(logs)] == [(5, {"dial": 3})]
    assert {stat.S_IMODE(file.stat().st_mode) for file in logs.iterdir()} == {0o600}


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_a_trimmed_conversation_with_no_id_stays_in_its_file(proxy, logs, mode):
    model = Chat([ACME], [GLOBEX], [ACME], "Done.", [GLOBEX])
    model.id = lambda prefix: f"{prefix}_{token_hex(12)}"
    agent = ChatAgent(proxy(model.handle, mode=mode, record=str(logs)))
    for _ in range(3):
        agent.step()
        del agent.messages[1:-2]
    agent.step()
    del agent.messages[0]
    agent.say("Try Globex again.")
    assert [(run["steps"], run["calls"]) for run in replayed(logs)] == [(6, {"dial": 4})]


def test_a_secret_that_a_tool_prints_is_masked(proxy, logs):
    secrets = ["ghp_" + "a1B2" * 9, "4242" * 4, "hunter2hunter2"]
    agent = ChatAgent(proxy(Chat([ACME]).handle, record=str(logs)))
    agent.dial = lambda arguments: "token {}, card {}, postgres://app:{}@db/app".format(*secrets)
    agent.run()
    written = b"".join(file.read_bytes() for file in logs.iterdir()).decode("latin-1")
    assert "[card *4242 " in written and not any(secret in written for secret in secrets)


def test_replay_prices_a_turn_in_the_tier_that_served_it(proxy, logs):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000}
    reply = {
        **completion(step("dial", merchant="Acme")[0]),
        "model": "gpt-5.5",
        "service_tier": "priority",
        "usage": usage,
    }
    ChatAgent(proxy(lambda _: httpx2.Response(200, json=reply), mode="observe", record=str(logs))).step()
    assert replayed(logs)[0]["usage"][0]["usd"] == pytest.approx(0.2)


def test_replay_knows_each_conversations_tenant(proxy, logs):
    http = proxy(Chat(*[[ACME], "Done."] * 3).handle, mode="observe", record=str(logs))
    for tenant in ("north", "north", "south"):
        ChatAgent(http, headers={"X-Statusbar-Tenant": tenant}).run()
    assert sum(len(run["violations"]) for run in replayed(logs, ONE_DIAL + 'scope = "tenant"')) == 1


def test_no_key_is_written_and_the_file_stays_in_the_folder_and_private(proxy, logs):
    key, headers = "sk-0123456789", {"X-Statusbar-Conversation": "../../up"}
    agent = ChatAgent(proxy(Chat([ACME]).handle, record=str(logs)), key=key, headers=headers)
    agent.dial = lambda arguments: f"OPENAI_API_KEY={key}"
    agent.run()
    (file,) = logs.iterdir()
    assert "OPENAI_API_KEY=[key]" in file.read_text() and key not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_log_grows_with_the_conversation_and_not_with_its_square(proxy, logs):
    ChatAgent(proxy(Chat(*[[ACME]] * 20).handle, "", record=str(logs))).run()
    sizes = [len(line) for file in logs.glob("*.jsonl") for line in file.read_text().splitlines()]
    assert len(sizes) == 21 and max(sizes) < 1.2 * sizes[1]


def test_a_folder_that_cannot_be_written_is_reported_and_stops_nothing(proxy, logs, caplog):
    assert ChatAgent(proxy(Chat([ACME]).handle, record=str(logs / "gone"))).run().dialled == {"Acme": 1}
    assert caplog.text.count("could not be recorded") == 1


def test_a_later_version_is_refused(logs):
    (logs / "a.jsonl").write_text('{"format": "statusbar-proxy-log", "version": 2}\n')
    assert "a later agent-statusbar" in Replayer(logs.parent)(logs / "a.jsonl").stderr
