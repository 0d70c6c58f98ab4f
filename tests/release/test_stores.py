"""A conversation that a release stored goes on: with its bars, its counts and its limits."""

import itertools
import json

import pytest

from tests.release.checkout import FIRST, invoke, losses
from tests.release.stores import (
    CONVERSATIONS,
    HELD,
    SHARED_CALLS,
    TIMEOUT,
    TODOS,
    Loop,
    extends,
    held_step,
    lasting,
    new_bar,
    provider_of,
    runs,
)
from tests.support.apis import APIS, bars_in, request_in
from tests.support.chat import user

STORE = "state"

# Fields that the first release had wrong: it took one batch for a loop, and missed a failure that only the guard saw.
WRONG_AT_FIRST = {
    "refusal not sent": ["loops"],
    "refund not sent": ["tools", "errors"],
    "never shown": ["tools", "errors"],
}


def resumed(release, store, name, **settings):
    saved = release.load("conversations.json")[name]
    return Loop(new_bar(store, **settings), CONVERSATIONS[name][0], saved["history"], ids="new"), saved


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_conversation_goes_on(release, store, name):
    loop, saved = resumed(release, store, name)
    api, _, spent = CONVERSATIONS[name]
    for field in WRONG_AT_FIRST.get(name, ()) if release == FIRST else ():
        del saved["state"][field]
    with loop.bar.conversation(name):
        last_request = request_in(api, loop.history[: saved["sent_messages"]])
        assert losses(saved["state"], lasting(loop.bar.state(last_request, api))) == []
        assert extends(loop.send(), saved["sent"], api)
        assert loop.bar.state(loop.request(), api).calls.get("dial", 0) == spent
        assert runs(loop.dial) == 3 - spent
        loop.say()
    assert extends(loop.sent, saved["sent"], api)
    assert 'dial "Acme": 3/3' in bars_in(loop.sent)[-1]

    # The store now holds the release's entries and today's. Other settings show that no bar is merely rebuilt.
    restarted = new_bar(store, language="zh")
    with restarted.conversation(name):
        assert restarted.project(loop.request(), api) == loop.sent
        assert restarted.state(loop.request(), api).calls["dial"] == 3


def test_old_bars_are_resent_under_other_settings(release, store):
    for name, (api, *_) in CONVERSATIONS.items():
        loop, saved = resumed(release, store, name, language="zh", max_steps=50, refresh_every=2)
        with loop.bar.conversation(name):
            assert extends(loop.send(), saved["sent"], api), name


def test_limits_hold_before_any_history_is_seen(store):
    loop = Loop(new_bar(store))
    for name, (*_, spent) in CONVERSATIONS.items():
        with loop.bar.conversation(name):
            assert runs(lambda: loop.run("dial", merchant=" ACME")) == 3 - spent, name


@pytest.mark.parametrize("api", APIS)
def test_todos_refunds_and_windows_outlive_a_summary(store, api):
    loop = Loop(new_bar(store), api, [user("Summary: nothing yet.")], ids="new")
    with loop.bar.conversation(f"mixed {api}"):
        (bar,) = bars_in(loop.send())
        left = {tool: runs(lambda tool=tool: loop.step(tool)) for tool in ("email", "pay", "sms")}
    assert 'dial "Acme": 2/3' in bar and "refund from 商家" in bar
    assert left == {"email": 0, "pay": 1, "sms": 1}


@pytest.mark.parametrize("name", ["refund not sent", "never shown"])
def test_a_refund_that_no_history_had_shown_stands(release, store, name):
    loop, _ = resumed(release, store, name)
    with loop.bar.conversation(name):
        assert runs(lambda: loop.step("pay")) == 2


def test_calls_that_a_trim_hid_are_not_counted_again_when_they_come_back(release, store):
    loop, _ = resumed(release, store, "trimmed")
    whole = Loop(new_bar("memory://").conversation())
    whole.step("write_todos", "Saved.", todos=TODOS)
    whole.dial()
    loop.history[:1] = whole.history
    with loop.bar.conversation("trimmed"):
        assert runs(loop.dial) == 1


@pytest.mark.parametrize(("name", "left"), [("loop", 0), ("nearly a loop", 1)])
def test_a_loop_carries_on(release, store, name, left):
    loop, _ = resumed(release, store, name)
    with loop.bar.conversation(name):
        assert runs(lambda: loop.step("poll", "pending", job=7)) == left


def test_a_streak_of_failures_carries_on(release, store):
    loop, _ = resumed(release, store, "failing")
    with loop.bar.conversation("failing"):
        loop.step("fetch", TIMEOUT, job=7)
        count = loop.bar.state(loop.request()).tools["fetch"]
    assert (count.calls, count.failures, count.streak) == (3, 3, 3)


@pytest.mark.filterwarnings("ignore::Warning")  # two quotas of one tool have targets that only their order names
def test_shared_counts_carry_on_in_another_conversation(store):
    loop = Loop(new_bar(store))
    left = {tool: runs(lambda tool=tool: loop.run(tool, **SHARED_CALLS[tool])) for tool in SHARED_CALLS}
    assert left == {"refund": 2, "page": 1, "post_note": 1, "write": 1, "fax": 1, "invite": 1}
    assert runs(lambda: loop.run("invite", to="ann@globex.test")) == 1


@pytest.mark.parametrize("kind", HELD)
def test_a_history_that_the_provider_holds_goes_on(release, store, kind):
    saved, bar, provider = release.load("conversations.json")[kind], new_bar(store), provider_of(kind)
    provider.held, request = saved["held"], saved["request"]
    numbers = itertools.count()
    provider.id = lambda prefix: f"{prefix}_new_{next(numbers)}"
    with bar.conversation(kind):
        for _ in range(2):
            request = held_step(bar, kind, provider, request)
    second, third = (bars_in(sent)[-1] for sent in provider.requests)
    assert 'dial "Acme": 2/3' in second and 'dial "Acme": 3/3' in third
    assert "unknown" not in second + third
    assert "Not run: the limit of 3 calls" in json.dumps(request)


def test_the_quota_commands_read_and_forget_it(url, store):
    def quota(*arguments):
        done = invoke("quota", *arguments, "--store", url)
        assert done.exit_code == 0, done.output
        return done.stdout

    assert "refund from 商家" in quota("conversation", "mixed gemini")
    assert "page per to in 3153600000s" in quota("show", "--json")
    quota("forget", "refused")
    quota("reset", "refund")
    loop = Loop(new_bar(store))
    with loop.bar.conversation("refused"):
        assert (runs(loop.dial), runs(lambda: loop.step("refund"))) == (3, 3)


def test_its_bars_and_counts_outlast_a_checkpoint(release, store):
    for name, (api, _, spent) in list(CONVERSATIONS.items())[:6]:
        chat = new_bar(store).conversation(name).child("other work")
        for number in range(40):
            chat.admit("look", {"page": number})
        assert store.lookup(name, ["checkpoint"]) != [None]
        loop, saved = resumed(release, store, name, language="zh")
        with loop.bar.conversation(name):
            assert extends(loop.send(), saved["sent"], api), name
            assert runs(loop.dial) == 3 - spent, name
