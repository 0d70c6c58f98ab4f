"""Secrets and erased text in what the proxy keeps. The models are scripted."""

from contextlib import closing

import pytest

from statusbar import StatusBar
from statusbar.stores import open_store
from tests.support.proxy import ACME, AGENTS, GLOBEX, NAMED, ONE_DIAL, Chat, ChatAgent, assert_every_call_answered
from tests.support.replay import Replayer, byte_tokens  # noqa: F401
from tests.support.sensitive import CARD, KEY, PASSWORD, URL, leaks
from tests.support.stores import all_text


@pytest.mark.parametrize("loop", AGENTS)
@pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
def test_hidden_turns_are_erased_and_the_limit_holds(proxy, tmp_path, loop, headers):
    url, model = f"sqlite:///{tmp_path}/state.db", loop.provider([ACME], [ACME], [ACME, GLOBEX], "Sorry.", [ACME])
    agent = loop([proxy(model.handle, ONE_DIAL, store=url) for _ in range(2)], headers=headers).run()
    with closing(open_store(url)) as store:
        assert "Acme" in all_text(store)
        StatusBar(store=store).erase("Acme")
        assert "acme" not in all_text(store).lower()
        assert not any(b"acme" in file.read_bytes().lower() for file in tmp_path.glob("state.db*"))
    assert agent.say("Try again.").dialled == {"Acme": 1, "Globex": 1}
    assert_every_call_answered(model.contexts[-1])


@pytest.mark.usefixtures("byte_tokens")
def test_a_recording_has_no_secret_and_still_tells_targets_apart(proxy, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    targets = [URL, URL.replace(PASSWORD, PASSWORD + "x"), CARD, CARD]
    model = Chat(*[[("dial", {"merchant": target})] for target in targets], f"I used {KEY}")
    ChatAgent(proxy(model.handle, mode="observe", record=str(logs))).run()
    assert [leaks(file.read_text("latin-1")) for file in logs.iterdir()] == [[], []]  # with the list of ends
    (run,) = Replayer(tmp_path).json(logs, config=ONE_DIAL)["runs"]
    assert sorted(target["calls"] for target in run["targets"]) == [1, 1, 2]
