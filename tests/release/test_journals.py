"""A journal opens to the state that its release gave, with or without a checkpoint, and its limits go on from there."""

import json
from decimal import Decimal

import pytest

from statusbar import Budget, BudgetExceeded
from statusbar.stores.protocol import Cursor
from tests.release.checkout import SECOND, losses, since
from tests.release.journals import CASES, CHECKPOINT, Talk, lasting
from tests.release.stores import extends, runs
from tests.support.apis import bars_in

STORE = "journals"
KINDS = "asked ran refused answered matched withdrawn adjusted examined todos called turn user bar history branched "
KINDS += "unknown spent last back"

pytestmark = pytest.mark.parametrize("release", since(SECOND), indirect=True)


@pytest.fixture(params=["", CHECKPOINT], ids=["entries", "checkpoint"])
def variant(request):
    return request.param


@pytest.fixture
def saved(release, variant):
    journals = release.load("journals.json")
    return {case: journals[case + variant] for case in CASES}


@pytest.fixture
def resume(store, saved, variant):
    """Each call stands for a new process."""
    return lambda case, **settings: Talk(store, case + variant, saved[case]["histories"], ids="new", **settings)


def test_the_journals_hold_every_kind_of_event(store, resume, variant):
    def events(case):
        entries = store.read(resume(case).stored_as, Cursor()).entries
        return [event[1:] for entry in entries for event in json.loads(entry)[2]]

    assert {kind for case in CASES for kind, *_ in events(case)} == set(KINDS.split())
    assert {bool(event[1]) for event in events("queue") if event[0] == "ran" and event[4]} == {True, False}  # tickets
    assert "withdrawn" in [kind for kind, *_ in events("stranger's call")]
    assert sum(event[0] == "bar" and "user's question" in event[1] for event in events("question")) == 2
    assert {resume(case).has_checkpoint() for case in CASES} == {bool(variant)}


def test_each_opens_to_the_released_state(resume, saved):
    released, today = {}, {}
    for case in CASES:
        released[case] = saved[case]["states"]
        today[case] = [lasting(loop.bar.state()) for loop in resume(case).loops]
    assert losses(released, today) == []


def test_the_stored_bars_are_sent_again_byte_for_byte(resume, saved):
    for case in CASES:
        # Other settings show that no bar is merely rebuilt.
        talk = resume(case, language="zh", budget=Budget(steps=99))
        for loop, sent in zip(talk.loops, saved[case]["sent"], strict=True):
            if sent:
                loop.say()
                assert extends(loop.sent, sent), case


def test_a_request_that_is_retried_after_the_upgrade_is_the_same(resume, saved):
    for case in ("question", "children", "amounts", "spending"):
        sent = resume(case).loop.send()
        if CASES[case].budget:
            assert sent.pop("max_tokens") > 0  # a budget now caps the reply
        assert sent == saved[case]["sent"][0], case


@pytest.mark.parametrize("with_history", [False, True])
def test_the_limit_holds_from_there(resume, with_history):
    left = {}
    for case in CASES.keys() - {"last turn"}:
        loop = resume(case).loop
        left[case] = runs(loop.dial if with_history else lambda loop=loop: loop.run("dial", merchant=" ACME"))
        # The store now holds the release's entries and today's.
        assert not resume(case).chat.admit("dial", {"merchant": "Acme"}), case
    assert left == {case: CASES[case].dials_left for case in left}


def test_amounts_refunds_and_their_grants_are_exact(resume):
    talk = resume("amounts")
    refunds = [talk.chat.admit("refund", {"customer": "Ann", "usd": usd}).allowed for usd in (429.96, 429.95, 0.01)]
    other = talk.bar.conversation("another")
    payouts = [other.admit("payout", {"account": talk.tenant, "usd": usd}).allowed for usd in (499.51, 499.5, 0.01)]
    assert refunds == payouts == [False, True, False]


def test_windows_tenants_and_commands_keep_their_counts_and_grants(resume):
    talk = resume("grants")
    assert runs(lambda: talk.loop.run("sms", to="Ann")) == 2
    assert runs(lambda: talk.loop.run("bash", command="git push origin")) == 1
    assert runs(lambda: talk.bar.conversation("ticket-44", tenant=talk.tenant).admit("export").refusal) == 3
    assert runs(lambda: resume("amounts").loop.run("export")) == 3


def test_a_child_keeps_its_own_list_and_shares_the_limit(resume):
    talk = resume("children")
    talk.child.say()
    bar = bars_in(talk.child.sent)[-1]
    assert "find the order" in bar and "商家" not in bar
    assert (runs(talk.child.dial), runs(talk.loop.dial)) == (1, 0)


def test_a_call_that_was_running_takes_its_result_and_its_refund(resume):
    chat = resume("no history").chat
    chat.record("dial", {"merchant": "Acme"}, "on hold", call_id="call_4")
    chat.record("refund", {"customer": "Ann", "usd": 450}, {"error": "card declined"}, call_id="call_3")
    assert '"Acme": 2/3' in chat.next_bar()
    assert chat.state().calls == {"write_todos": 1, "dial": 2, "refund": 1}
    assert chat.admit("refund", {"customer": "Ann", "usd": 500})


def test_a_call_that_was_taken_back_leaves_its_room(resume):
    assert runs(lambda: resume("stranger's call").loop.run("dial", merchant="Globex")) == 3


def test_spending_goes_on_from_the_stored_totals(resume):
    talk = resume("spending")
    talk.chat.spend("scripted", input_tokens=6_500, usd="0.5")
    spent = resume("spending").chat.state().spent
    assert (spent.steps, spent.tokens, spent.usd) == (4, 9_500, Decimal("0.885"))
    assert not talk.chat.admit("read")


def test_a_budget_whose_last_turn_is_over_stays_spent(resume):
    talk = resume("last turn")
    assert not talk.chat.admit("dial", {"merchant": "Acme"})
    with pytest.raises(BudgetExceeded):
        talk.loop.say()
