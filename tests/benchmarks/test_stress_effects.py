"""The stress case on side effects passes as the rules are, and each of its checks fails when its rule is broken."""

import pytest

from benchmarks.stress import effects
from benchmarks.stress.effects import FEWEST_KILLS, pay_and_crash
from statusbar import Once
from statusbar.conversation import claims
from statusbar.conversation.ruling import Ruling

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Calls to .* are guarded, but no request")]

NOT_UNKNOWN = "refunds cut short and not shown as unknown"


@pytest.fixture
def missed(tmp_path):
    """The workers are forked, so they inherit whatever a test has broken."""

    def run():
        figures = pay_and_crash(f"sqlite:///{tmp_path}/state.db", tmp_path, FEWEST_KILLS, seed=0)
        return {figure.name for figure in figures if not figure.met}

    return run


def test_the_rules_hold(missed):
    assert missed() == set()


def test_a_rule_that_holds_only_in_one_conversation_pays_twice(missed, monkeypatch):
    monkeypatch.setattr(effects, "RULES", (Once("refund", per="order"), effects.RULES[1]))
    assert "orders paid twice" in missed()


def test_a_timeout_that_frees_its_order_pays_twice(missed, monkeypatch):
    monkeypatch.setattr(Once, "ended", lambda self, role, outcome: ("free" if outcome.failed else "done", None))
    assert {"orders paid twice", NOT_UNKNOWN} <= missed()


def test_a_failure_that_counts_as_done_leaves_orders_unpaid(missed, monkeypatch):
    monkeypatch.setattr(Once, "ended", lambda self, role, outcome: ("done", None))
    assert {"orders never paid", NOT_UNKNOWN} <= missed()


def test_a_killed_call_that_still_shows_as_running_is_caught(missed, monkeypatch):
    monkeypatch.setattr(claims, "is_alive", lambda process: process > 0)
    assert NOT_UNKNOWN in missed()


def test_an_approval_that_is_never_used_up_is_caught(missed, monkeypatch):
    marks = Ruling.marks
    monkeypatch.setattr(Ruling, "marks", lambda *given: [mark for mark in marks(*given) if mark.state != "used"])
    assert "calls run on a spent approval" in missed()


def test_an_approval_that_fits_any_arguments_is_caught(missed, monkeypatch):
    take = Ruling.take
    monkeypatch.setattr(Ruling, "take", lambda self, call: take(self, call._replace(signature=call.tool)))
    assert "calls run with arguments never approved" in missed()
