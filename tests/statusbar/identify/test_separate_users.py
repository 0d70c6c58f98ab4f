"""Nothing private passes between requests because they look alike."""

import asyncio
import json

import pytest

from statusbar import Quota, Refusal, StatusBar
from tests.support.talk import (
    ACME,
    THREE_DIALS,
    Talk,
    UnnamedTalk,
    entered,
    every_api,
    every_form,
    phone,
    with_a_conversation,
)

BALANCES = {"ann": "ann has 40 EUR", "bob": "bob has 9000 EUR"}


class Bank:
    """One thread serves both users, and the bar's own row is of whoever is being served."""

    def __init__(self, api, form, reload=False):
        self.bar, self.form, self.reload = StatusBar(rows=[lambda: ("balance", BALANCES[self.user])]), form, reload
        self.talks = {user: Talk(self.bar, api, "hi") for user in BALANCES}
        for talk in self.talks.values():
            talk.model.id = lambda prefix: f"{prefix}_1"  # so that the replies are alike too

    def serve(self, user):
        self.user, talk = user, self.talks[user]
        if self.reload:
            talk.reload()
        with entered(self.bar, self.form, user) as owner:
            talk.served_by(owner).ask("Hello! How can I help?")
        talk.say("Tell me more.")

    def assert_each_saw_only_their_own(self):
        for user, other in (("ann", "bob"), ("bob", "ann")):
            assert BALANCES[other] not in json.dumps(self.talks[user].sent)
            assert BALANCES[user] in self.talks[user].bar


@every_api
@every_form
@pytest.mark.parametrize("order", ["ann bob ann bob", "ann ann bob bob ann"])
def test_users_who_say_the_same_each_get_their_own_row(api, form, order):
    bank = Bank(api, form)
    for user in order.split():
        bank.serve(user)
    bank.assert_each_saw_only_their_own()
    assert all(talk.each_request_extends_the_last() for talk in bank.talks.values())


@every_api
@every_form
def test_users_whose_like_histories_come_from_a_database_each_get_their_own_row(api, form):
    bank = Bank(api, form, reload=True)
    for user in ("ann", "ann", "bob", "bob", "ann", "bob"):
        bank.serve(user)
    bank.assert_each_saw_only_their_own()


def test_a_greeting_that_all_users_share_as_one_object_is_no_proof():
    bank = Bank("openai_chat", "unnamed")
    system = {"role": "system", "content": "You are a bank's assistant."}
    for talk in bank.talks.values():
        talk.history.insert(0, system)
    for user in ("ann", "bob", "ann", "bob"):
        bank.serve(user)
    bank.assert_each_saw_only_their_own()


def test_a_call_id_that_every_user_is_given_is_no_proof():
    bank = Bank("openai_chat", "unnamed")
    for user in ("ann", "bob", "ann", "bob", "ann"):
        bank.user, talk = user, bank.talks[user]
        talk.reload()
        talk.step(lambda merchant: "on hold", ACME)
    bank.assert_each_saw_only_their_own()


@every_api
def test_one_users_retries_are_not_charged_to_a_twin(api):
    bar = StatusBar([THREE_DIALS])
    (dial, dialled), ann, bob = phone(bar), UnnamedTalk(bar, api), UnnamedTalk(bar, api)
    ann.model.id = bob.model.id = lambda prefix: f"{prefix}_1"
    ann.step(lambda merchant: [dial(merchant) for _ in range(3)][-1], ACME)
    bob.step(dial, ACME)
    assert isinstance(ann.step(dial, ACME)[0], Refusal)
    assert 'dial "Acme": 3/3' in ann.bar
    assert bob.step(dial, ACME) == ["on hold"]
    assert 'dial "Acme": 1/3' in bob.bar
    assert len(dialled) == 5


def test_one_users_window_is_not_a_twins():
    bar = StatusBar([Quota("dial", 2, window=3600)])
    dial, dialled = phone(bar)
    talks = [UnnamedTalk(bar), UnnamedTalk(bar)]
    for _ in range(4):
        for talk in talks:
            talk.model.id = lambda prefix: f"{prefix}_1"
            talk.step(dial, ACME)
    assert len(dialled) == 4
    assert [bar.state(talk.request).calls for talk in talks] == [{"dial": 2}] * 2


@with_a_conversation
async def test_twins_in_tasks_of_their_own_get_three_dials_each(form):
    bar = StatusBar([THREE_DIALS])

    async def serve(user):
        with entered(bar, form, user) as owner:
            talk, (dial, dialled) = Talk(owner, asynchronous=True), phone(owner)
            talk.model.id = lambda prefix: f"{prefix}_1"
            for _ in range(5):
                calls = await talk.ask_async(ACME)
                await asyncio.sleep(0)
                talk.answer(calls, [dial("Acme", user_id=user)])
        return len(dialled)

    assert await asyncio.gather(*map(serve, range(1, 6))) == [3] * 5


@pytest.mark.filterwarnings("ignore::statusbar.LimitWarning")
def test_generators_that_take_turns_on_one_thread_each_stay_in_their_own_block():
    bar = StatusBar([THREE_DIALS])
    dial = phone(bar)[0]

    def serve(name):
        with bar.conversation(name):
            for _ in range(4):
                yield dial(f"{name}'s clinic")

    turns = list(zip(serve("ann"), serve("bob"), serve("cat"), strict=True))
    assert all(isinstance(outcome, Refusal) for outcome in turns[3])
    for name in ("ann", "bob", "cat"):
        assert [(use.target, use.used) for use in bar.conversation(name).state().quotas] == [(f"{name}'s clinic", 3)]
