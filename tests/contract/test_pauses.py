"""A person's approval through each framework's own pause, with the real framework and a scripted model.

A new worker takes each step: another bar on the same SQLite file, with the run's state read from its saved form.
"""

import pytest

from statusbar import Approval, Condition, Once, Quota, StatusBar
from tests.contract.endpoint import Endpoint
from tests.contract.pausing import DRIVERS, NO, YES, PydanticAI
from tests.contract.test_rules import heard, refunds, shown, till

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")

LARGE = Approval("refund", when=lambda arguments: arguments["usd"] > 200)
CAP = Quota("refund", 1000, amount="usd", scope="shared", window=3600, refund_failures=True)
DAY = 86_400


class Desk:
    def __init__(self, driver, model, folder):
        self.driver, self.model, self.store = driver, model, f"sqlite:///{folder}/bar.db"
        self.now, self.rules, self.quotas = 1e9, [LARGE], [CAP]
        self.refund, self.paid = till()

    @property
    def bar(self):
        return StatusBar(self.quotas, self.store, rules=self.rules, clock=lambda: self.now)

    @property
    def used(self):
        return sum(quota.used for quota in self.bar.conversation("ann").state().quotas)

    def start(self, *turns, name="ann", **options):
        run = self.driver(lambda: self.bar, self.model.url, self.refund, name, **options)
        self.prompt = self.model.script(*turns)
        return run.start(self.prompt)


@pytest.fixture(params=DRIVERS)
def desk(request, tmp_path):
    pytest.importorskip(DRIVERS[request.param].NEEDS)
    with Endpoint() as model:
        yield Desk(DRIVERS[request.param], model, tmp_path)


def test_the_frameworks_yes_runs_the_call_once_hours_later(desk):
    desk.rules.append(Once("refund", per="order", scope="shared"))
    run = desk.start(refunds(usd=250))
    assert run.waiting == [{"order": "A1", "usd": 250}] and len(desk.bar.approvals()) == 1
    assert (desk.paid, desk.used) == ([], 0)
    desk.now += 5 * 3600
    assert not run.resume(YES).waiting
    assert (desk.paid, desk.used, desk.bar.approvals()) == ([("A1", 250)], 250, [])
    bar = shown(desk.model, desk.prompt)
    assert 'refund "A1": done' in bar and "refund: 1 call" in bar and "waiting" not in bar and "refused" not in bar


def test_a_call_that_needs_no_approval_does_not_pause(desk):
    assert not desk.start(refunds(usd="50")).waiting and desk.paid == [("A1", 50)]


def test_our_yes_and_a_plain_resume_run_the_call(desk):
    run = desk.start(refunds(usd=250))
    (request,) = desk.bar.approvals()
    assert run.resume().waiting and desk.bar.approvals() == [request] and not desk.paid
    desk.bar.approve(request.id)
    assert not run.resume().waiting and desk.paid == [("A1", 250)]


def test_the_frameworks_no_is_a_rejection(desk):
    run = desk.start(refunds(usd=250), refunds(usd=250))
    assert not run.resume(NO).waiting
    assert (desk.paid, desk.used, desk.bar.approvals()) == ([], 0, [])
    assert 'rejected by a person: "fraud"' in heard(desk.model, desk.prompt)
    assert "a person has rejected this call" in heard(desk.model, desk.prompt)


@pytest.mark.parametrize("answers", [(), (YES,)], ids=["plain", "yes"])
def test_our_no_stands(desk, answers):
    run = desk.start(refunds(usd=250))
    desk.bar.reject(desk.bar.approvals()[0].id, "fraud")
    assert not run.resume(*answers).waiting and not desk.paid
    assert "a person has rejected this call" in heard(desk.model, desk.prompt)


def test_a_yes_to_a_request_that_has_expired_is_no_yes_to_the_next(desk):
    run = desk.start(refunds(usd=250))
    desk.now += DAY
    assert run.resume(YES).waiting and not desk.paid
    assert run.resume().waiting and not desk.paid
    assert not run.resume(YES).waiting and desk.paid == [("A1", 250)]


def test_a_yes_that_is_sent_again_pays_nothing_more(desk):
    run = desk.start(refunds(usd=250))
    again = run.saved_with(YES)
    for _ in range(4):
        again()
    assert desk.paid == [("A1", 250)]


def test_each_call_of_a_batch_has_its_own_answer_and_runs_once(desk):
    run = desk.start(refunds("A1", 250) + refunds("B2", 300) + refunds("C3", 50))
    assert sorted(one["order"] for one in run.waiting) == ["A1", "B2"] and desk.paid == [("C3", 50)]
    assert run.resume(YES, only="B2").waiting == [{"order": "A1", "usd": 250}]
    assert desk.paid == [("C3", 50), ("B2", 300)]
    if desk.driver is PydanticAI:  # there it was edited, so the yes that follows is to another request
        assert run.resume(YES).waiting and len(desk.paid) == 2
    assert not run.resume(YES).waiting
    assert (desk.paid, desk.used) == ([("C3", 50), ("B2", 300), ("A1", 250)], 600)


def test_a_yes_is_not_kept_for_the_next_call(desk):
    run = desk.start(refunds("A1", 250), refunds("B2", 300))
    assert run.resume(YES).waiting == [{"order": "B2", "usd": 300}]
    assert run.resume().waiting and desk.paid == [("A1", 250)]


def test_all_rules_are_checked_when_the_call_runs(desk):
    friday = desk.start(refunds("A1", 900), name="friday")
    desk.now += 7200
    monday = desk.start(refunds("B2", 900), name="monday")
    assert not friday.resume(YES).waiting and not monday.resume(YES).waiting
    assert desk.paid == [("A1", 900)] and "would pass the limit of 1000" in heard(desk.model, desk.prompt)


def test_nobody_is_asked_about_a_call_that_another_rule_refuses(desk):
    desk.rules.append(Condition("refund", lambda call: call.arguments["order"] != "B2"))
    assert not desk.start(refunds(usd=1001), refunds("B2", 250)).waiting
    assert not desk.paid and not desk.bar.approvals()


def test_a_quota_that_asks_pauses_too(desk):
    desk.rules, desk.quotas = [], [Quota("refund", 1, on_limit="ask")]
    run = desk.start(refunds("A1"), refunds("B2"))
    assert run.waiting == [{"order": "B2", "usd": 50}]
    assert not run.resume(YES).waiting and len(desk.paid) == 2


@pytest.mark.parametrize("own", ["before", "inside"])
def test_a_tools_own_pause_and_ours_each_need_a_yes(desk, own):
    run = desk.start(refunds(usd=250), own=own)
    assert run.resume(YES).waiting and (desk.paid, desk.used) == ([], 0)
    # Inside a tool, LangGraph itself gives an earlier answer to `interrupt()` again on a resume that has none.
    if own == "before" and run.PAUSES_BEFORE:
        assert run.resume().waiting and not desk.paid
    assert not run.resume(YES).waiting and (desk.paid, desk.used) == ([("A1", 250)], 250)


@pytest.mark.parametrize("own", ["before", "inside"])
def test_a_call_in_a_tools_own_pause_holds_no_charge(desk, own):
    desk.rules = [Once("refund", per="order", scope="shared")]
    rejected = desk.start(refunds("A1", 900), name="rejected", own=own)
    friday = desk.start(refunds("A1", 900), name="friday", own=own)
    assert rejected.waiting and friday.waiting and desk.used == 0
    assert not rejected.resume(NO).waiting and not desk.paid
    desk.now += 7200
    monday = desk.start(refunds("B2", 900), name="monday", own=own)
    assert not friday.resume(YES).waiting and desk.paid == [("A1", 900)]
    assert not monday.resume(YES).waiting and desk.paid == [("A1", 900)]
