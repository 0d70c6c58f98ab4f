import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from statusbar import Budget, ErrorRule, LimitWarning, NoConversation, Once, Quota, Refusal, StatusBar, StoreError
from statusbar.stores.protocol import Cursor
from tests.support.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded")
ONCE = Once("refund", per="order", scope="shared")


def refund_in(chat, *outcomes):
    """A guarded tool that gives or raises these in turn, and the list of its runs."""
    runs = []

    @chat.guard
    def refund(order):
        runs.append(order)
        outcome = outcomes[min(len(runs), len(outcomes)) - 1]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return refund, runs


def test_a_repeat_is_refused_as_done_and_quotes_the_result_only_in_its_own_conversation(worker):
    refund, runs = refund_in(worker(ONCE).conversation("a"), "Refunded $20, receipt R-7")
    refund("O1")
    for again in (refund, refund_in(worker(ONCE).conversation("a"), "")[0]):
        assert again(" o1 ") == (
            'Not run: refund "o1" is already done, and runs only once; go on without calling it again. '
            'Its result was: "Refunded $20, receipt R-7" (statusbar refusal v1).'
        )
    elsewhere = refund_in(worker(ONCE).conversation("b"), "")[0]("O1")
    assert "already done" in elsewhere and "R-7" not in elsewhere
    assert refund("O2") and runs == ["O1", "O2"]


def test_of_many_workers_at_once_one_runs_and_the_others_hear_that_it_is_running(worker):
    chats, go_on, runs = [worker(ONCE).conversation(f"c{n % 3}") for n in range(6)], threading.Event(), []

    def refund(order):
        runs.append(order)
        assert go_on.wait(30)

    with ThreadPoolExecutor(6) as pool:
        done = threading.Semaphore(0)
        futures = [pool.submit(chat.guard(refund), "O1") for chat in chats]
        for future in futures:
            future.add_done_callback(lambda _: done.release())
        assert all(done.acquire(timeout=30) for _ in range(5))
        with pytest.raises(ValueError, match="is still running"):
            chats[0].settle("refund", "O1", done=False)
        go_on.set()
    assert runs == ["O1"] and sum("is already running" in (one.result() or "") for one in futures) == 5


class Declined(Exception):
    pass


@pytest.mark.parametrize(
    "failure",
    [
        {"error": "card declined"},
        {"error": "a refund of $500 is over the card's balance"},
        '{"success": false, "message": "insufficient funds"}',
        {"isError": True, "content": [{"type": "text", "text": "no such order"}]},
        "Exit code: 1\nno such order",
        "Sorry, the ledger is closed",
        Declined("no"),
    ],
)
def test_a_firm_failure_frees_the_target(failure):
    rules = [ErrorRule("ledger is closed"), ErrorRule(Declined, "rejected")]
    refund, runs = refund_in(StatusBar(store="memory://", rules=[ONCE], error_rules=rules), failure, "Paid")
    try:
        refund("O1")
    except Declined:
        assert isinstance(failure, Declined)
    assert refund("O1") == "Paid" and "already done" in refund("O1") and len(runs) == 2


@pytest.mark.parametrize(
    "outcome",
    [
        TimeoutError(),
        ConnectionResetError(),
        KeyError("receipt"),
        ValueError("card declined"),
        KeyboardInterrupt(),
        {"error": "read timed out"},
        {"error": "invalid response: the connection was closed"},
        {"status_code": 504},
        {"exit_code": 137},
        "Error: card declined",
        "Refunded $20. Reason: item not found",
        "Refunded $20. Reason:\nexit code 1",
        {"result": "Refunded $20. Reason: item not found"},
    ],
    ids=repr,
)
def test_nothing_else_lets_it_run_again(outcome):
    refund, runs = refund_in(StatusBar(store="memory://", rules=[ONCE]), outcome)
    try:
        refund("O1")
    except BaseException as error:
        assert error is outcome
    assert "is unknown, so it may have taken effect" in refund("O1") and runs == ["O1"]


@pytest.mark.parametrize("done", [True, False])
def test_any_worker_can_settle_an_unknown_outcome_once(worker, done):
    refund, runs = refund_in(worker(ONCE).conversation("a"), TimeoutError(), "Paid")
    with pytest.raises(TimeoutError):
        refund("O1")
    operator = worker(ONCE).conversation()
    operator.settle("refund", "o1", done=done)
    with pytest.raises(ValueError, match="Only an unknown outcome can be settled"):
        operator.settle("refund", "O1", done=False)
    assert ("already done" in refund("O1")) == done and len(runs) == 2 - done
    assert "already done" in refund("O1")


def test_a_killed_process_leaves_its_call_unknown_at_once(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    script = (
        "import os; from statusbar import Once, StatusBar\n"
        f"bar = StatusBar(store={url!r}, rules=[Once('refund', per='order', scope='shared')])\n"
        "bar.conversation('a').guard(lambda order: os._exit(9), name='refund')('O1')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    chat = StatusBar(store=url, rules=[ONCE]).conversation("a")
    assert "is unknown" in chat.admit("refund", {"order": "O1"}).refusal
    chat.settle("refund", "O1", done=False)
    assert chat.admit("refund", {"order": "O1"})


async def test_a_cancelled_call_is_unknown():
    bar = StatusBar(store="memory://", rules=[ONCE])

    @bar.conversation("a").guard
    async def refund(order):
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(refund("O1"), 0.01)
    assert "is unknown" in bar.conversation("b").admit("refund", {"order": "O1"}).refusal


def test_a_call_with_no_word_becomes_unknown_and_its_late_failure_cannot_free_the_retry():
    now = 0
    bar = StatusBar(store="memory://", rules=[ONCE], clock=lambda: now)
    slow, other, order = bar.conversation("a"), bar.conversation("b"), {"order": "O1"}
    assert slow.admit("refund", order) and "running" in other.admit("refund", order).refusal
    now = 300
    assert "is unknown" in other.admit("refund", order).refusal
    other.settle("refund", "O1", done=False)
    assert other.admit("refund", order)
    other.record("refund", order, "Paid")
    slow.record("refund", order, "no", failed=True)
    assert "already done" in bar.conversation("c").admit("refund", order).refusal


def test_windows_and_scopes():
    now = 0
    rules = [Once("mail", per="to", window=60), Once("invite", per="to", scope="tenant")]
    bar = StatusBar(store="memory://", rules=rules, clock=lambda: now)
    a, b, c = (bar.conversation(id, tenant=tenant) for id, tenant in ("a1", "b1", "c2"))
    assert [bool(chat.admit("mail", {"to": "x"})) for chat in (a, a, b)] == [True, False, True]
    assert [bool(chat.admit("invite", {"to": "x"})) for chat in (a, b, c)] == [True, False, True]
    now = 60
    assert a.admit("mail", {"to": "x"})


def test_one_admission_charges_all_or_none(worker):
    cap = Quota("refund", 100, amount="usd", scope="shared")
    chat = worker(ONCE, quotas=[cap]).conversation("a")
    assert "would pass" in chat.admit("refund", {"order": "O1", "usd": 101}).refusal
    assert chat.admit("refund", {"order": "O1", "usd": 60})
    assert "already running" in chat.admit("refund", {"order": "O1", "usd": 60}).refusal
    assert "already running" in chat.admit("refund", {"order": "O1", "usd": 10}).refusal
    assert [(one.used, one.limit) for one in chat.state().quotas] == [(60, 100)]


def test_the_bar_gives_each_verdict_once_and_then_what_has_changed(worker):
    chat = worker(ONCE, targets={"look": "order"}).conversation("a")
    refund, _ = refund_in(chat, "Paid", "Error: timed out")
    loop = Loop(chat)
    assert loop.bar() == []
    assert 'refund "O1": done, a repeat will not run' in loop.turn(("refund", {"order": "O1"}, refund)).bar()
    rows = loop.turn(("refund", {"order": "O2"}, refund)).bar()
    assert 'refund "O2": outcome unknown, a repeat will not run until a person has checked it' in rows
    assert not any("O1" in row or "retry may work" in row for row in rows)
    chat.settle("refund", "O2", done=False)
    assert 'refund "O2": allowed again' in loop.say().bar()


def test_the_bar_tells_of_another_conversations_call_as_soon_as_any_tool_names_the_target(worker):
    look = Quota("look", 9, per="order")
    refund_in(worker(ONCE, quotas=[look]).conversation("a"), "Paid")[0]("O1")
    chat = worker(ONCE, quotas=[look]).conversation("b")
    loop = Loop(chat).turn(("look", {"order": "O1"}, "An order"), ("look", {"order": "O2"}, "An order"))
    assert [row for row in loop.bar() if "refund" in row] == ['refund "O1": done, a repeat will not run']


def test_a_first_history_is_the_opening_balance():
    chat = StatusBar(rules=[Once("refund", per="order")]).conversation()
    results = {"O1": "Paid", "O2": {"error": "card declined"}, "O3": "Error: timed out"}
    Loop(chat).turn(*[("refund", {"order": order}, result) for order, result in results.items()]).bar()
    done, free, unknown = (chat.admit("refund", {"order": order}) for order in results)
    assert '"Paid"' in done.refusal and free and "is unknown" in unknown.refusal
    chat.settle("refund", "O3", done=True)
    assert "already done" in chat.admit("refund", {"order": "O3"}).refusal


def test_a_rule_that_is_added_later_reads_the_history(worker):
    loop = Loop(worker().conversation("a")).turn(("refund", {"order": "O1"}, "Paid"))
    loop.bar()
    loop.chat = chat = worker(ONCE).conversation("a")
    loop.say().bar()
    assert "already done" in chat.admit("refund", {"order": "O1"}).refusal


def test_a_history_ends_a_call_that_was_handed_out_but_never_overrules_a_guard(worker):
    chat = worker(ONCE).conversation("a")
    guarded, _ = refund_in(chat, TimeoutError())

    def softened(order):
        try:
            guarded(order)
        except TimeoutError:
            return {"error": "it failed"}

    def handed_out(order):
        assert chat.admit("refund", {"order": order})
        return "Paid" if order == "O2" else {"error": "card declined"}

    loop = Loop(chat)
    loop.bar()
    loop.turn(*[("refund", {"order": f"O{n}"}, handed_out if n > 1 else softened) for n in (1, 2, 3)]).bar()
    unknown, done, free = (worker(ONCE).conversation("b").admit("refund", {"order": f"O{n}"}) for n in (1, 2, 3))
    assert "is unknown" in unknown.refusal and "already done" in done.refusal and free


def test_the_tools_own_exception_outranks_what_its_dispatcher_makes_of_it():
    chat = StatusBar(store="memory://", rules=[ONCE]).conversation("a")
    refund, runs = refund_in(chat, KeyError("receipt"))

    @chat.guard
    def execute_tool(name, args):
        try:
            return refund(**args)
        except KeyError:
            return {"error": "it failed"}

    execute_tool("refund", {"order": "O1"})
    assert "is unknown" in execute_tool("refund", {"order": "O1"}) and runs == ["O1"]


def test_a_line_that_runs_the_command_twice_is_refused():
    chat = StatusBar(rules=[Once("bash", command="make deploy")]).conversation()
    assert "more often" in chat.admit("bash", {"command": "make deploy; make deploy"}).refusal
    assert chat.admit("bash", {"command": "make deploy"}) and chat.admit("bash", {"command": "ls"})


def test_it_fails_closed_and_an_outcome_outlives_an_outage(monkeypatch):
    bar = StatusBar(store="memory://", rules=[ONCE], on_store_error="allow")
    chat, store = bar.conversation("a"), bar._runtime.store

    def down(*_):
        raise StoreError("down")

    @chat.guard
    def refund(order):
        for step in ("admit", "refund", "usage", "append"):
            monkeypatch.setattr(store, step, down)
        return "Paid"

    assert refund("O1") == "Paid" and "could not be checked" in refund("O2")
    monkeypatch.undo()
    assert "already done" in refund("O1")
    assert "already done" in bar.conversation("b").admit("refund", {"order": "O1"}).refusal


def test_erasing_a_target_keeps_it_done_and_leaves_no_text(worker):
    bar = worker(ONCE)
    refund, runs = refund_in(bar.conversation("a"), "Paid to Jane Roe")
    refund("order-4155550122")
    bar.erase("4155550122", "Jane Roe")
    store = bar._runtime.store
    stored = repr([list(store.counters()), store.read("a", Cursor()).entries])
    assert "4155550122" not in stored and "Jane" not in stored
    for again in (refund, refund_in(worker(ONCE).conversation("b"), "")[0]):
        refusal = again("order-4155550122")
        assert "already done" in refusal and "Jane" not in refusal
    assert len(runs) == 1


def test_a_dry_run_refuses_nothing_and_reports_with_or_without_a_guard():
    events = []
    bar = StatusBar(store="memory://", rules=[ONCE], mode="show", on_event={"would_refuse": events.append})
    refund, runs = refund_in(bar.conversation("a"), "Paid")
    assert not isinstance(refund("O1"), Refusal) and not isinstance(refund("O1"), Refusal) and len(runs) == 2
    loop = Loop(bar.conversation("b"))
    for _ in range(2):
        loop.bar()
        loop.turn(("refund", {"order": "O2"}, "Paid"))
    loop.bar()
    assert [(one.limit, one.target) for one in events] == [("refund", "O1"), ("refund", "O2")]


def test_mistakes_raise_at_set_up():
    with pytest.raises(ValueError, match="The rule on 'refund' has scope='shared', but the bar has no store"):
        StatusBar(rules=[ONCE])
    with pytest.raises(ValueError, match="give each a name of its own"):
        StatusBar(rules=[Once("refund"), Once("refund")])
    with pytest.raises(ValueError, match="the rule on 'refund' counts per 'id'"):
        refund_in(StatusBar(rules=[Once("refund", per="id")]).conversation())
    with pytest.raises(NoConversation):
        refund_in(StatusBar(rules=[Once("refund", per="order")]), "")[0]("O1")
    with pytest.raises(ValueError, match="no Once rule is called 'pay'; the names are: 'refund'"):
        StatusBar(rules=[Once("refund")]).conversation().settle("pay", done=True)


def test_a_tool_that_passes_on_the_refusal_of_another_may_have_done_its_work():
    chat = StatusBar([Quota("mail", 0)], rules=[Once("refund", per="order")]).conversation()
    refund, runs = refund_in(chat, chat.guard(lambda: "Sent", name="mail")())
    refund("O1")
    assert "is unknown" in refund("O1") and runs == ["O1"]


def test_a_call_that_another_bar_refuses_further_in_leaves_its_target_free():
    inner = StatusBar([Quota("refund", 0)]).conversation()
    refund, runs = refund_in(inner, "Refunded")
    refund = StatusBar(rules=[Once("refund", per="order")]).conversation().guard(refund)
    assert "limit of 0" in refund("O1")
    inner.grant("refund")
    assert refund("O1") == "Refunded" and runs == ["O1"]


@pytest.mark.parametrize(
    "result",
    [
        {"status_code": 502},
        {"status": 499},
        {"error": "no response from the bank"},
        {"error": "write EPIPE"},
        {"error": "context canceled"},
        {"ok": False, "error": "the outcome is unknown"},
        {"status": "succeeded", "error": "the receipt was not sent"},
    ],
)
def test_an_error_field_that_does_not_rule_out_the_payment_frees_nothing(result):
    refund, runs = refund_in(StatusBar(rules=[Once("refund", per="order")]).conversation(), result)
    refund("O1")
    assert isinstance(refund("O1"), Refusal) and runs == ["O1"]


def test_a_conversation_knows_what_it_has_done_after_a_restart_with_another_window(worker):
    for window in (3600, 7200):
        chat = worker(Once("refund", per="order", window=window, name="refunds")).conversation("a")
        result = refund_in(chat, "Refunded")[0]("O1")
    assert "already done" in result


@pytest.mark.filterwarnings("ignore:A call to .* ran with no guard")
def test_a_rule_that_an_unguarded_call_has_broken_stops_the_next_request():
    loop = Loop(StatusBar(rules=[Once("refund", per="order")], budget=Budget(steps=50)).conversation("a"))
    for result in ("Paid", {"error": "already refunded"}, "Paid"):
        loop.bar()
        loop.turn(("refund", {"order": "O1"}, result))
    with pytest.raises(ValueError, match="although the rule 'refund' forbids it, because no guard saw it"):
        loop.bar()
    assert loop.chat.state().spent.steps == 3


@pytest.mark.parametrize("settled_in", ["a", "operator"])
@pytest.mark.parametrize("told_by", ["guard", "record", "history"])
@pytest.mark.parametrize("retry", ["none", "fails firmly afterwards"])
def test_a_success_that_comes_after_settling_as_not_done_claims_the_target_again(settled_in, told_by, retry):
    now = 0
    bar, order = StatusBar(store="memory://", rules=[ONCE], clock=lambda: now), {"order": "O1"}
    loop, other = Loop(bar.conversation("a")), bar.conversation("b")
    loop.bar()

    def slow_refund(order):
        nonlocal now
        now = 300
        bar.conversation(settled_in).settle("refund", order, done=False)
        assert retry == "none" or other.admit("refund", {"order": order})
        return "Paid"

    if told_by == "guard":
        loop.chat.guard(slow_refund, name="refund")("O1")
    else:
        assert loop.chat.admit("refund", order)
        paid = slow_refund("O1")
        loop.chat.record("refund", order, paid) if told_by == "record" else loop.turn(("refund", order, paid)).bar()
    if retry != "none":
        other.record("refund", order, {"error": "already refunded"})
    for id in "abc":
        assert "already done" in bar.conversation(id).admit("refund", order).refusal


@pytest.mark.parametrize("name", [None, "refunds"])
@pytest.mark.parametrize("edit", [{"window": 3600}, {"scope": "tenant"}])
def test_a_restart_with_an_edit_that_would_forget_the_done_targets_is_an_error(worker, name, edit):
    def refund_under(**fields):
        rule = Once("refund", **{"per": "order", "scope": "shared", "name": name} | fields)
        return refund_in(worker(rule).conversation(tenant="t"), "Paid")

    assert refund_under()[0]("O1") == "Paid"
    refund, runs = refund_under(**edit)
    for _ in range(2):
        with pytest.raises(ValueError, match="would forget which targets are done"):
            refund("O1")
    assert runs == []
    assert "already done" in refund_under(timeout=900)[0]("O1")
    assert refund_under(**edit, name="afresh")[0]("O1") == "Paid"


def test_a_second_once_on_a_tool_may_be_added_and_removed(worker):
    daily = Once("refund", per="customer", scope="shared", window=86_400)
    for number, rules in enumerate([[ONCE], [daily, ONCE], [ONCE], [ONCE, daily]]):
        assert worker(*rules).conversation().admit("refund", {"order": number, "customer": number})


def test_each_item_of_a_list_runs_once(worker):
    refund, runs = refund_in(worker(ONCE).conversation("a"), "Paid")
    refund(["O1", "O2"])
    for again in ("O1", ["O2"], ["O3", "O1"]):
        assert "already done" in refund(again)
    assert "may run only once" in refund(["O4", "o4"])
    assert refund(["O3", "O4"]) == "Paid" and runs == [["O1", "O2"], ["O3", "O4"]]


def test_a_list_beside_another_part_of_the_target_is_split_and_a_tuple_is_not():
    rules = [Once("refund", per=("shop", "orders")), Once("move", per=lambda arguments: tuple(arguments["to"]))]
    chat = StatusBar(rules=rules).conversation()
    calls = [{"shop": "a", "orders": [1, 2]}, {"shop": "a", "orders": [2]}, {"shop": "b", "orders": [2]}]
    assert [bool(chat.admit("refund", call)) for call in calls] == [True, False, True]
    assert [bool(chat.admit("move", {"to": to})) for to in ([1, 2], [2, 1], [1, 2])] == [True, True, False]


@pytest.mark.parametrize(
    "failure",
    [
        *[{"status_code": 500}, {"error": "Internal Server Error"}, {"error": "the bank did not answer"}],
        *[{"status": 500, "error": "oops"}, {"statusCode": 500, "body": "oops"}, '{"http_status": 500, "error": "x"}'],
        *[{"error": {"code": 500, "message": "oops"}}, {"success": False, "code": "500", "msg": "oops"}],
        {"isError": True, "content": [{"type": "text", "text": '{"status": 500, "error": "card service broke"}'}]},
        httpx2.Response(500, json={"message": "oops"}),
    ],
    ids=repr,
)
def test_a_server_that_has_crashed_or_gone_silent_may_have_paid(failure):
    quota = Quota("refund", 5, refund_failures=True)
    chat = StatusBar([quota], "memory://", rules=[ONCE]).conversation()
    refund, runs = refund_in(chat, failure)
    refund("O1")
    assert "is unknown" in refund("O1") and runs == ["O1"] and chat.state().quotas[0].used == 0


@pytest.mark.parametrize("status", [499, 502, 504, 524])
def test_a_gateway_that_had_no_answer_frees_nothing_whatever_its_message(status):
    chat = StatusBar([Quota("refund", 5, refund_failures=True)], "memory://", rules=[ONCE]).conversation()
    refund, runs = refund_in(chat, {"status": status, "error": "oops"})
    refund("O1")
    assert "is unknown" in refund("O1") and runs == ["O1"] and chat.state().quotas[0].used == 1


def test_a_target_that_wrongly_counts_as_done_can_be_reopened(worker):
    chat = worker(ONCE).conversation("a")
    refund, runs = refund_in(chat, {"status": "declined"}, "Paid")
    refund("O1")
    with pytest.raises(ValueError, match="override"):
        chat.settle("refund", "O1", done=False)
    worker(ONCE).conversation("a").settle("refund", "O1", done=False, override=True)
    assert refund("O1") == "Paid" and "already done" in refund("O1") and len(runs) == 2


@pytest.mark.parametrize(("named", "offered"), [("refnud", False), ("refund_order", True)])
def test_a_rule_on_a_tool_with_nearly_that_name_is_reported(named, offered):
    chat = StatusBar(rules=[Once(named, per="order")]).conversation()
    tools = [{"type": "function", "function": {"name": "refund"}}]
    with pytest.warns(LimitWarning, match="The nearest name is 'refund'"):
        if offered:
            chat.project({"messages": [{"role": "user", "content": "Hello."}], "tools": tools})
        else:
            refund_in(chat, "Paid")[0]("O1")


def test_mistakes_in_setting_up_a_rule_are_named():
    with pytest.raises(ValueError, match=r"put the Once in rules=\[...\]"):
        StatusBar(quotas=[ONCE])
    with pytest.raises(ValueError, match="'>200' would be matched as text"):
        Once("refund", when={"usd": ">200"})


def test_adding_a_tool_to_a_rule_is_an_edit_that_would_forget_its_targets(worker):
    wider, bar = Once(["credit", "refund"], per="order", scope="shared"), worker(ONCE)
    assert bar.conversation("a").admit("refund", {"order": "O1"})
    with pytest.raises(ValueError, match="would forget"):
        bar.reload(rules=[wider])
    with pytest.raises(ValueError, match="would forget"):
        worker(wider).conversation("b").admit("refund", {"order": "O1"})
    beside = worker(ONCE, Once("credit", per="order", scope="shared")).conversation("b")
    assert beside.admit("credit", {"order": "O1"}) and not beside.admit("refund", {"order": "O1"})


def test_a_list_is_settled_one_item_at_a_time():
    chat = StatusBar(store="memory://", rules=[ONCE]).conversation()
    refund, _ = refund_in(chat, TimeoutError(), "Paid")
    with pytest.raises(TimeoutError):
        refund(["O1", "O2"])
    with pytest.raises(ValueError, match="one at a time"):
        chat.settle("refund", ["O1", "O2"], done=False)
    chat.settle("refund", "O2", done=False)
    assert refund("O2") == "Paid" and "is unknown" in refund("O1")


def test_a_late_success_claims_nothing_once_the_window_of_its_call_is_over():
    now, order = 0, {"order": "O1"}
    bar = StatusBar(rules=[Once("refund", per="order", window=600)], clock=lambda: now)
    chat = bar.conversation("a")
    assert chat.admit("refund", order, call_id="first")
    now = 300
    chat.settle("refund", "O1", done=False)
    now = 700
    assert chat.admit("refund", order, call_id="second")
    chat.record("refund", order, "Paid", call_id="first")
    chat.record("refund", order, {"error": "already paid"}, call_id="second")
    assert chat.admit("refund", order)


def test_a_target_that_was_settled_as_done_can_be_reopened_from_another_conversation(worker):
    bar = worker(ONCE)
    refund, _ = refund_in(bar.conversation("a"), TimeoutError(), "Paid")
    with pytest.raises(TimeoutError):
        refund("O1")
    bar.conversation("a").settle("refund", "O1", done=True)
    bar.conversation("b").settle("refund", "O1", done=False, override=True)
    assert refund("O1") == "Paid"
