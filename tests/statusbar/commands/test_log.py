import shutil
import time
from datetime import datetime

import pytest

from statusbar import Approval, Budget, Condition, Fact, Once, Quota, StatusBar
from statusbar.stores import open_store
from statusbar.stores.protocol import Cursor, Entry
from statusbar.stores.sqlite import SQLiteStore
from tests.statusbar.commands.service import listed, picked, run, use
from tests.support.chat import body, step, user
from tests.support.docs import ROOT

STORE = "sqlite:///state.db"
ONCE, ASKS = "once: refund per order", "approval: refund when lambda"
pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded")


def log(*arguments):
    return listed("log", *arguments)


@pytest.fixture
def day(shop):
    """Gives the ids of the request that was approved, the one that was rejected, and the one that still waits."""
    bar, ids = shop.bar, []
    first, second = bar.conversation("t1", tenant="red"), bar.conversation("t2", tenant="blue")
    for act in (
        lambda: use(first, "refund", "paid", "c1", order="A1", usd=12.5),
        lambda: use(second, "refund", "paid", "c2", order=" a1", usd=12.5),
        lambda: ids.append(use(first, "refund", "paid", "c3", order="B2", usd=250).approval),
        lambda: bar.approve(ids[0], by="ana"),
        lambda: use(first, "refund", TimeoutError(), "c4", order="B2", usd=250),
        lambda: bar.conversation().settle("refund", "b2", done=True, by="bo"),
        lambda: ids.append(use(second, "refund", "paid", "c5", order="C3", usd=300).approval),
        lambda: bar.reject(ids[1], "too much", by="ana"),
        lambda: use(second, "refund", "paid", "c6", order="C3", usd=300),
        lambda: use(second, "refund", "paid", "c7", order="D4", usd=1001),
        lambda: second.grant("cap", amount=50, by="cy"),
        lambda: ids.append(use(second, "refund", "paid", "c8", order="D4", usd=1001).approval),
        lambda: use(first, "refund", {"error": "no such order"}, "c9", order="E5", usd=1),
    ):
        act()
        time.sleep(0.002)  # times are kept to the millisecond
    return ids


def test_the_log_has_each_call_and_each_act_in_the_order_of_time(day, where):
    approved, rejected, waiting = day
    records = log(*where)
    assert picked(records, "kind", "conversation", "call_id", "target", "amount", "outcome", "approval", "by") == [
        ("ran", "t1", "c1", "A1", 12.5, "succeeded", None, None),
        ("refused", "t2", "c2", "a1", 12.5, None, None, None),
        ("waiting", "t1", "c3", "B2", 250, "used", approved, None),
        ("approved", "t1", "c3", "B2", 250, None, approved, "ana"),
        ("ran", "t1", "c4", "B2", 250, "unknown", approved, "ana"),
        ("settled", None, None, "b2", None, "done", None, "bo"),
        ("waiting", "t2", "c5", "C3", 300, "rejected", rejected, None),
        ("rejected", "t2", "c5", "C3", 300, None, rejected, "ana"),
        ("refused", "t2", "c6", "C3", 300, None, rejected, None),
        ("refused", "t2", "c7", "D4", 1001, None, None, None),
        ("granted", "t2", None, None, 50, None, None, "cy"),
        ("waiting", "t2", "c8", "D4", 1001, "waiting", waiting, None),
        ("ran", "t1", "c9", "E5", 1 if "--bar" in where else None, "failed", None, None),
    ]
    stopped = [one for one in records if one["kind"] in ("refused", "rejected")]
    assert picked(stopped, "rules", "reason") == [
        ([ONCE], "done"),
        ([ASKS], "too much"),
        ([ASKS], "rejected"),
        (["cap"], None),
    ]
    assert all(0 <= time.time() - datetime.fromisoformat(one["time"]).timestamp() < 600 for one in records)
    for flags, calls in {
        ("--conversation", "t1", "--tenant", "red"): ["c1", "c3", "c3", "c4", "c9"],
        ("--tenant", "blue"): ["c2", "c5", "c5", "c6", "c7", None, "c8"],
        ("--target", "A1 "): ["c1", "c2"],
        ("--rule", ONCE): ["c1", "c2", "c4", None, "c9"],
        ("--rule", "cap", "--tenant", "blue"): ["c7", None],
        ("--rule", "dial"): [],
        ("--last", "2"): ["c8", "c9"],
        ("--since", records[-2]["time"]): ["c8", "c9"],
        ("--since", "1h", "--target", "e5"): ["c9"],
        ("--since", "0s"): [],
    }.items():
        assert picked(log(*where, *flags), "call_id") == calls, flags
    header, row = [line.split() for line in run("log", *where, "--target", "a1").splitlines()[:2]]
    assert header == ["time", "kind", "conversation", "tenant", "tool", "target", "amount", "outcome", *header[8:]]
    assert row[1:9] == ["ran", '"t1"', '"red"', '"refund"', '"A1"', "12.50", "succeeded", '"c1"']


def test_acts_from_the_command_line_are_listed_found_by_any_spelling_and_erased(shop):
    bar = ("--bar", "shop:bar")
    use(shop.bar.conversation("t1"), "dial", phone="(415) 555 0122")
    use(shop.bar.conversation("t1"), "dial", phone="212 555 0100")
    run("quota", "grant", "dials", "--target", "415-555-0122", *bar)
    run("quota", "reset", "dials", "--target", "4155550122", "--by", "Robin Vale", *bar)
    run("quota", "grant", "cap", "--tenant", "red", "--amount", "9.50", "--by", "Robin Vale", *bar)
    run("quota", "reset", "dials", *bar)
    expected = [("ran", None), ("granted", "kim"), ("reset", "Robin Vale"), ("reset", "kim")]
    assert picked(log("--target", "415.555.0122", *bar), "kind", "by") == expected
    assert picked(log("--tenant", "red", *bar), "kind", "conversation", "amount") == [("granted", None, 9.5)]
    run("erase", "415-555-0122", "Robin Vale", *bar)
    store = shop.bar._runtime.store
    kept = repr([(store.read(name, Cursor()), store.values(name)) for name in store.conversations()])
    assert "555 0100" in kept and not any(text in kept for text in ("-0122", " 0122", "5550122", "Robin"))
    assert picked(log("--target", "415.555.0122", *bar), "target") == ["[erased]"] * 3 + [None]


def test_a_call_that_was_taken_back_did_not_run_and_leaves_its_approval(folder):
    class Pause(Exception):
        pass

    def refund(order):
        raise Pause

    chat = StatusBar(store=STORE, rules=[Once("refund"), Approval("refund")]).conversation("c")
    guarded = chat.guard(refund, pauses=(Pause,))
    chat.approve(guarded(1).approval)
    with pytest.raises(Pause):
        guarded(1)
    assert picked(log("--store", STORE), "kind", "outcome") == [("waiting", "approved"), ("approved", None)]


def test_each_refusal_is_put_down_to_the_rule_that_made_it(folder):
    rules = [Once("pay", per="to"), Condition("pay", lambda call: call.arguments["to"] != "x" or "not them")]
    chat = StatusBar([Quota("pay", 2)], STORE, rules=rules, facts=[Fact("pay", per="to", keep=["id"])]).conversation(
        "c"
    )
    assert [bool(use(chat, "pay", to=to)) for to in "aaxbc"] == [True, False, False, True, False]
    refused = [one for one in log("--store", STORE, "--rule", "pay") if one["kind"] == "refused"]
    assert [rule.split()[0] for (rule,) in picked(refused, "rules")] == ["once:", "condition:", "pay"]
    assert sorted(rule.split()[0] for rule in log("--store", STORE)[0]["rules"]) == ["condition:", "once:", "pay"]


def test_calls_that_a_history_has_shown_a_request_that_has_expired_and_a_raised_budget(folder):
    bar = StatusBar(store=STORE, rules=[Approval("pay", expires=5)], budget=Budget(steps=9), clock=lambda: 60.0)
    chat = bar.conversation("c")
    chat.project(body([user(), *step("read", "text", path="a"), *step("read", "Error: no such file", path="b")]))
    chat.admit("pay"), chat.admit("pay"), chat.add_budget(steps=3)
    records = log("--store", STORE)
    assert picked(records, "kind", "tool", "outcome", "amount") == [
        ("ran", "read", "succeeded", None),
        ("ran", "read", "failed", None),
        *[("waiting", "pay", "expired", None)] * 2,
        ("granted", None, None, 3),
    ]
    assert records[0]["call_id"] and set(picked(records, "time")) == {"1970-01-01T00:01:00.000Z"}


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_the_entries_of_earlier_releases_are_listed_with_no_time(folder, version):
    shutil.copy(ROOT / "tests/statusbar/stores/saved" / version / "state.db", folder)
    ran = [one for one in log("--store", STORE) if one["kind"] == "ran"]
    assert set(picked(ran, "time")) == {None}
    for id in ("ticket:1", "summarised", "cut short", "held"):
        tools = [one["tool"] for one in ran if one["conversation"] == id]
        assert {tool: tools.count(tool) for tool in tools} == StatusBar(store=STORE).conversation(id).state().calls
    assert log("--store", STORE, "--since", "1970-01-01") == []
    assert "refused" in run("log", "--store", STORE, "--conversation", "ticket:1")


def test_a_named_conversation_is_the_only_one_read_and_a_damaged_one_hides_no_other(folder, monkeypatch):
    for id in "abc":
        use(StatusBar(store=STORE).conversation(id), "dial")
    store = open_store(STORE)
    assert store.append(Entry("b", "[3,", store.read("b", Cursor()).version), "broken")
    assert '"b" is left out' in run("log", "--store", STORE, status=1)
    assert "no conversation" in run("log", "--store", STORE, "--conversation", "z", status=1)
    assert "--since takes" in run("log", "--store", STORE, "--since", "lately", status=2)
    read, names = SQLiteStore.read, set()
    monkeypatch.setattr(SQLiteStore, "read", lambda self, name, after: names.add(name) or read(self, name, after))
    monkeypatch.delattr(SQLiteStore, "conversations")
    assert picked(log("--store", STORE, "--conversation", "c"), "conversation") == ["c"] and names == {"c"}


def test_a_models_text_stays_text(folder):
    text = "\x1b[2J\u202e\x9b\n[red]\ud800"
    bar = StatusBar(store=STORE, rules=[Once("*", per="to"), Approval("big*")])
    chat = bar.conversation("c")
    use(chat, f"pay{text}", TimeoutError(), text, to=text)
    use(chat, f"big{text}", to="other", **{text: [text, float("nan")]})
    for command, lines in {"log": 3, "unknown": 2, "approvals": 5}.items():
        printed = run(command, "--store", STORE).splitlines()
        assert len(printed) == lines and all(map(str.isprintable, printed)) and "\\u001b[2J" in "".join(printed)
        assert run(command, "--store", STORE, "--json").isascii()
    assert listed("approvals", "--store", STORE)[0]["arguments"][text] == [text, "nan"]
