"""What a release stored can be erased, and a count that it kept under a secret's text goes on."""

import json

import pytest

from statusbar import Quota, StatusBar
from statusbar.stores import MemoryStore
from statusbar.stores.protocol import Charge, Counter, Entry
from tests.release.stores import CONVERSATIONS, SHARED_CALLS, Loop, new_bar, runs
from tests.support.sensitive import CARD, leaks
from tests.support.stores import all_text

STORE = "state"


def test_a_released_store_is_erased_and_its_limits_hold(release, store):
    traces = ("acme", "\\u5546\\u5bb6", "商家", "connection timed out", "'ann'")
    assert all(trace in all_text(store).lower() for trace in traces)
    new_bar(store).erase("Acme", "商家", "connection timed out", "Ann")
    assert [trace for trace in traces if trace in all_text(store).lower()] == []
    for name, (api, _, spent) in CONVERSATIONS.items():
        loop = Loop(new_bar(store), api, release.load("conversations.json")[name]["history"], ids="new")
        with loop.bar.conversation(name):
            assert runs(loop.dial) == 3 - spent, name
    loop = Loop(new_bar(store).conversation())
    for tool in ("page", "post_note", "invite"):
        assert runs(lambda tool=tool: loop.step(tool, **SHARED_CALLS[tool])) == 1, tool


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_a_count_under_a_card_number_goes_on(version, scope):
    """The entries have the form in which the two releases wrote an admitted call."""
    limit, owner = ("pay per card (conversation)", "a") if scope == "conversation" else ("pay per card", "")
    run = {"ticket": "t", "tool": "pay", "signature": "s", "targets": {limit: [CARD, CARD]}}
    call = ["", "pay", "s", "s", {limit: [CARD, CARD, 10**9, True, []]}, []]
    entry = (
        [1, run | {"refund": False, "type": "run"}] if version == 1 else [2, "e", [["", "ran", "t", call, True, False]]]
    )
    store = MemoryStore()
    store.admit([Charge(Counter(limit, CARD, owner), None)], "t", Entry("a", json.dumps(entry)))
    chat = StatusBar([Quota("pay", 3, per="card", scope=scope)], store).conversation("a")
    assert [use.used for use in chat.state().quotas] == [1] and leaks(str(chat.state())) == []
    assert [chat.admit("pay", {"card": CARD}).allowed for _ in range(3)] == [True, True, False]
    assert leaks(str(list(store.counters(owner)))) == []
