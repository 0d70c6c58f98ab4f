"""The commands by which a person approves, rejects and settles."""

import json
import subprocess
import sys

import pytest

from statusbar import Once, StatusBar
from statusbar.journal.journal import APPROVALS
from tests.statusbar.commands.service import listed, picked, run, use
from tests.support.chat import body, step, user
from tests.support.docs import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded")

DIES = """
import os, shop
shop.bar.conversation("t1", tenant="red").guard(lambda order, usd: os._exit(9), name="refund")(order="K9", usd=20)
"""


def test_approving_and_rejecting(shop, where):
    first, second = shop.bar.conversation("t1", tenant="red"), shop.bar.conversation("t2", tenant="blue")
    good, bad = use(first, "refund", order="A", usd=250).approval, use(second, "refund", order="B", usd=900).approval
    assert picked(listed("approvals", *where), "id", "conversation", "tenant", "arguments") == [
        (good, "t1", "red", {"order": "A", "usd": 250}),
        (bad, "t2", "blue", {"order": "B", "usd": 900}),
    ]
    assert picked(listed("approvals", "--tenant", "blue", *where), "id") == [bad]
    assert picked(listed("approvals", "--conversation", "t1", "--tenant", "red", *where), "id") == [good]
    assert '{"order": "A", "usd": 250}' in run("approvals", *where)
    run("approve", good, *where)
    run("reject", bad, "--reason", "ask for a receipt", "--by", "ana", *where)
    assert run("approvals", *where) == "No call waits for approval.\n"
    assert use(first, "refund", order="A", usd=250)
    assert "ask for a receipt" in use(second, "refund", order="B", usd=900).refusal
    assert "has run" in run("reject", good, *where, status=1)
    assert "was rejected" in run("approve", bad, *where, status=1)
    assert "No call waits" in run("approve", "nothing", *where, status=1)
    answers = [("approved", "kim"), ("rejected", "ana")]
    assert sorted(one for one in picked(listed("log", *where), "kind", "by") if one in answers) == answers
    assert [(one.kind, one.by) for one in shop.heard if one.kind in dict(answers)] == answers * ("--bar" in where)


def test_settling_in_every_scope(shop, where):
    first, second = shop.bar.conversation("t1", tenant="red"), shop.bar.conversation("t2", tenant="blue")
    use(first, "refund", TimeoutError(), "c1", order="A1", usd=20)
    use(first, "refund", order="fine", usd=20)
    use(shop.bar.conversation(tenant="red"), "refund", TimeoutError(), order="B2", usd=20)
    for chat in (first, second):
        use(chat, "mail", ConnectionError(), to="Ann")
    use(second, "close", TimeoutError())
    assert sorted(picked(listed("unknown", *where), "conversation", "target", "call_id", "amount"), key=str) == [
        ("t1", "A1", "c1", 20),
        ("t1", "Ann", None, None),
        ("t2", "Ann", None, None),
        ("t2", None, None, None),
        (None, "b2", None, None),
    ]
    assert picked(listed("unknown", "--tenant", "blue", *where), "tool") == ["mail", "close"]
    assert "--done or --not-done" in run("settle", "refund", "A1", *where, status=2)
    for wrong in (["refund", "fine"], ["refund"], ["mail", "A1"], ["cap", "A1"]):
        cause = "give the target" if wrong == ["refund"] else "no outcome"
        assert cause in run("settle", *wrong, "--not-done", *where, status=1)
    assert '"t2"' in run("settle", "mail", "ann", "--done", *where, status=1)
    run("settle", "refund", " a1", "--done", *where)
    run("settle", "once: refund per order", "B2", "--not-done", "--by", "bo", *where)
    run("settle", "mail", "ann", "--not-done", "--conversation", "t1", "--tenant", "red", *where)
    run("settle", "close", "--not-done", *where)
    assert picked(listed("unknown", *where), "conversation", "tool") == [("t2", "mail")]
    assert "already done" in use(second, "refund", order="A1", usd=20).refusal
    assert "unknown" in use(second, "mail", to="Ann").refusal
    assert use(second, "refund", order="B2", usd=20) and use(first, "mail", to="Ann") and use(second, "close")
    settled = [one for one in listed("log", "--rule", "refund", *where) if one["kind"] == "settled"]
    assert picked(settled, "conversation", "call_id", "outcome", "by") == [
        ("t1", "c1", "done", "kim"),
        (None, None, "not done", "bo"),
    ]


def test_a_call_whose_process_died_is_unknown_and_its_retry_is_running(shop, url, monkeypatch):
    where = "--store", url
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert subprocess.run([sys.executable, "-c", DIES], check=False).returncode == 9
    assert picked(listed("log", *where), "target", "outcome") == [("K9", "unknown")]
    assert picked(listed("unknown", *where), "conversation", "target") == [("t1", "K9")]
    run("settle", "refund", "k9", "--not-done", *where)

    def refund(order, usd):
        assert "no outcome" in run("settle", "refund", "k9", "--not-done", *where, status=1)
        return listed("unknown", *where), picked(listed("log", *where), "outcome")

    retry = shop.bar.conversation("t1", tenant="red").guard(refund)
    assert retry("K9", 20) == ([], ["unknown", "not done", "running"])


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_an_erased_target_is_settled_by_its_text(shop, where, is_forgotten):
    use(shop.bar.conversation("t1", tenant="red"), "refund", TimeoutError(), order="Vale-77", usd=20)
    run("erase", "Vale-77", *where)
    if is_forgotten:
        run("quota", "forget", "t1", "--tenant", "red", *where)
    assert picked(listed("unknown", *where), "target") == ["[erased]"]
    run("settle", "refund", "VALE-77", "--not-done", *where)
    assert "vale" not in run("log", "--json", *where).lower()
    assert use(shop.bar.conversation("t2", tenant="red"), "refund", order="Vale-77", usd=20)


def test_a_call_that_only_a_history_has_shown_can_be_settled(folder):
    where = "--store", "sqlite:///state.db"
    chat = StatusBar(store=where[1], rules=[Once("refund", per="order")]).conversation("c")
    chat.project(body([user(), *step("refund", "Error: timed out", order="A1"), *step("refund", "paid", order="B2")]))
    assert picked(listed("unknown", *where), "target") == ["A1"]
    run("settle", "refund", "a1", "--not-done", *where)
    assert listed("unknown", *where) == [] and chat.admit("refund", {"order": "A1"})


def test_a_rule_that_keeps_case_is_not_settled_for_another_spelling(folder):
    where = "--store", "sqlite:///state.db"
    chat = StatusBar(store=where[1], rules=[Once("refund", per="order", normalize="exact")]).conversation("c")
    use(chat, "refund", TimeoutError(), order="ab")
    assert "no outcome" in run("settle", "refund", "AB", "--not-done", *where, status=1)
    run("settle", "refund", "ab", "--not-done", *where)


def test_what_rules_keep_is_no_quota(shop, where):
    chat, own = shop.bar.conversation("t1", tenant="red"), ("--conversation", "t1", "--tenant", "red")
    chat.project(body([user(), *step("close")]))
    use(chat, "refund", TimeoutError(), order="A1", usd=20)
    chat.admit("mail", {"to": "Ann"}), chat.admit("refund", {"order": "B2", "usd": 30})
    use(chat, "refund", order="C3", usd=300)
    assert picked(json.loads(run("quota", "show", "--json", *where)), "quota") == ["cap"]
    assert json.loads(run("quota", "show", "--json", *own, *where)) == []
    for name in ("once: refund per order", "once:", "~open", "~running", "~order", "mail"):
        for whose in ((), own):
            assert "Nothing was reset" in run("quota", "reset", name, "--yes", *whose, *where, status=1)
            assert "Nothing was granted" in run("quota", "grant", name, "--target", "a1", *whose, *where, status=1)
    if "--bar" in where:
        run("quota", "reset", "refund", "--yes", *where)
        limits = run("status", "t1", "--tenant", "red", *where).partition("Calls:")[0].splitlines()[1:]
        assert limits == ["Limits:", "  cap: 0/1000"]
    assert not use(chat, "refund", order="A1", usd=20)


def test_forgetting_a_conversation_drops_its_listed_approvals(shop, where):
    ids = [use(shop.bar.conversation(id, tenant="red"), "refund", order=id, usd=250).approval for id in ("t1", "t2")]
    run("quota", "forget", "t1", "--tenant", "red", *where)
    assert [counter.target for counter, _ in shop.bar._runtime.store.counters(APPROVALS)] == ids[1:]


def test_a_target_that_wrongly_counts_as_done_is_reopened_with_override(shop):
    where, flags = ("--bar", "shop:bar"), ("--not-done", "--override")
    first, second = shop.bar.conversation("t1", tenant="red"), shop.bar.conversation("t2", tenant="blue")
    use(first, "refund", {"status": "declined"}, order="A1", usd=20)
    assert "add --override" in run("settle", "refund", "a1", "--not-done", *where, status=1)
    assert "no call on record" in run("settle", "refund", "other", *flags, *where, status=1)
    assert "no Once rule is called 'refnd'" in run("settle", "refnd", "a1", *flags, *where, status=1)
    run("settle", "refund", "a1", *flags, *where)
    assert use(first, "refund", order="A1", usd=20) and not use(second, "refund", order="A1", usd=20)
    assert "settled" in picked(json.loads(run("log", "--json", *where))["records"], "kind")
    for chat in (first, second):
        use(chat, "mail", to="Ann")
    assert "more than one" in run("settle", "mail", "ann", *flags, *where, status=1)
    run("settle", "mail", "ann", *flags, "--conversation", "t2", "--tenant", "blue", *where)
    assert use(second, "mail", to="Ann") and not use(first, "mail", to="Ann")
