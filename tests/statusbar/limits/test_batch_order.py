"""When a batch runs on several threads, the last of a quota goes to the call that the model asked for first."""

from concurrent.futures import ThreadPoolExecutor, wait

from statusbar import Quota, StatusBar
from tests.support.chat import asks, body, call, user


def test_a_call_that_leaves_its_target_to_a_default_keeps_its_place(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.batch._LONGEST_WAIT", 30)  # however busy the machine is
    chat = StatusBar([Quota("dial", 1, per="merchant")]).conversation()

    @chat.guard
    def dial(why, merchant="Acme"):
        return why

    chat.project(body([user(), asks(call("dial", why="first"), call("dial", why="second", merchant="Acme"))]))
    with ThreadPoolExecutor(2) as pool:
        second = pool.submit(dial, why="second", merchant="Acme")
        wait([second], timeout=0.2)
        assert pool.submit(dial, why="first").result() == "first"
        assert second.result().startswith("Not run")
