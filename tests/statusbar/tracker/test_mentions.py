"""A list that the model leaves alone still shows which items its calls were for."""

import pytest

from statusbar import Quota, StatusBar
from statusbar.stores.sqlite import SQLiteStore
from tests.support.chat import answer, asks, body, call, extends, last_bar, result, step, user


def todo_row(bar_text):
    return next(line for line in bar_text.splitlines() if line.startswith("todo "))


def plan(*items):
    return step("write_todos", "saved", todos=list(items))


def offering(*messages, tools=("write_todos",)):
    return {**body([user(), *messages]), "tools": [{"type": "function", "function": {"name": tool}} for tool in tools]}


def row_after(*messages, **tools):
    return todo_row(last_bar(StatusBar().project(offering(*messages, **tools))))


@pytest.mark.parametrize(
    ("item", "tool", "arguments"),
    [
        ("Pay Acme", "pay", {"merchant": "acme"}),
        ("phone Acme Corp.", "dial", {"merchant": "Acme Corp", "note": "about the refund"}),
        ("Refund order #1234", "refundOrder", {"id": 1234}),
        ("Email ann@example.com", "send_email", {"to": "ann@example.com", "body": "Hello " * 100}),
        ("Email ann@example.com", "send_email", {"to": ["ann@example.com", "bo@example.com"]}),
        ("给张三打电话", "dial", {"name": "张三"}),
    ],
)
def test_the_next_item_is_the_first_that_no_call_has_named(item, tool, arguments):
    row = row_after(*plan(item, "report", "close"), *step(tool, **arguments))
    assert row == 'todo 0/3 completed, matching calls for 1 more; no matching call yet: "report"'


@pytest.mark.parametrize(
    "work",
    [
        step("refund_order", order="123"),
        step("refund_order", order="a"),
        step("refund_order", order=True),
        step("refund_order", "Error: the bank is down", order="1234"),
        step("lookup_order", order="1234"),
    ],
    ids=["part of a word", "one letter", "no name", "failed", "another tool fits better"],
)
def test_other_calls_are_for_no_item(work):
    row = row_after(*plan("Give a true refund of order 1234"), *work, tools=["lookup_order", "refund_order"])
    assert row.startswith("todo 0/1 completed, last updated 1 call ago; pending:")


def test_of_two_items_on_one_name_a_call_takes_its_own_however_often_it_is_made():
    work = [*step("block", merchant="Nova", why="late"), *step("block", merchant="Nova", why="still late")]
    assert row_after(*plan("pay Nova", "block Nova"), *work).endswith('for 1 more; no matching call yet: "pay Nova"')


def test_a_tool_that_the_list_has_a_word_for_does_no_item_without_that_word():
    start = plan("restock rugs", "put chairs on sale")
    work = [*step("restock", product="rugs"), *step("restock", product="chairs")]
    assert row_after(*start, *work).endswith('for 1 more; no matching call yet: "put chairs on sale"')
    assert "matching calls for 2 more" in row_after(*start, *work, *step("apply_discount", product="chairs"))


def test_an_item_in_progress_stays_in_view_until_a_call_is_for_another():
    start = [*plan({"content": "Fix parser.py", "status": "in_progress"}, "Fix lexer.py", "report")]
    start += step("read", path="parser.py")
    assert row_after(*start).endswith('in_progress: "Fix parser.py"; no matching call yet: "Fix lexer.py"')
    assert row_after(*start, *step("read", path="lexer.py")).endswith('for 2 more; no matching call yet: "report"')


def test_a_rewritten_list_keeps_the_calls_for_its_open_items_until_the_user_speaks():
    start = [*plan("pay Acme", "report"), *step("pay", merchant="Acme")]
    assert row_after(*start, *plan("check", "pay Acme")).endswith('for 1 more; no matching call yet: "check"')
    ticked = plan({"content": "pay Acme", "status": "completed"}, "report")
    assert row_after(*start, *ticked) == 'todo 1/2 completed; pending: "report"'
    assert row_after(*start, answer(), user("Again."), *plan("pay Acme")) == 'todo 0/1 completed; pending: "pay Acme"'


def test_a_full_bar_lists_both_sorts_and_no_status_changes():
    request = offering(*plan("pay Acme", "pay Nova"), *step("pay", merchant="Acme"), answer(), user("And?"))
    assert todo_row(last_bar(StatusBar().project(request))).endswith(
        'no matching call yet: "pay Nova"; matching call made: "pay Acme"'
    )
    assert [todo.status for todo in StatusBar().state(request).todos] == ["pending", "pending"]


@pytest.mark.parametrize(
    ("items", "work"),
    [
        (["Pay Acme 50 USD", "Pay Nova 20 USD"], step("pay", merchant="Initech", currency="USD")),
        (["给张三打电话", "给张三退款"], step("lookup", name="张三")),
        (["run the tests", "run the tests"], step("run", what="tests")),
    ],
)
def test_a_call_that_fits_two_items_equally_matches_neither(items, work):
    assert row_after(*plan(*items), *work).startswith("todo 0/2 completed, last updated 1 call ago; pending:")


def test_a_call_matches_nothing_where_the_other_tools_are_unknown():
    chat = StatusBar().conversation()
    chat.record("write_todos", {"todos": ["refund order 1234"]}, "saved")
    chat.record("lookup_order", {"id": 1234}, "found")
    assert todo_row(chat.next_bar()).endswith('pending: "refund order 1234"')


def test_an_item_that_a_rewritten_list_has_twice_is_new_work():
    again = plan({"content": "run the tests", "status": "completed"}, "run the tests")
    row = row_after(*plan("run the tests"), *step("run", what="tests"), *again)
    assert row == 'todo 1/2 completed; pending: "run the tests"'


def test_the_row_names_an_item_when_every_open_one_has_a_call():
    row = row_after(*plan("Fix parser.py"), *step("read", path="parser.py"))
    assert row == 'todo 0/1 completed, matching calls for 1 more; matching call made: "Fix parser.py"'


def test_a_call_that_a_guard_and_a_history_both_show_is_for_one_item():
    chat = StatusBar().conversation()
    dial = chat.guard(lambda merchant: "ok", name="dial")
    write_todos = chat.guard(lambda todos: "saved", name="write_todos")
    start = plan("phone Acme today")
    before = chat.project(offering(*start))
    todos = [{"content": "phone Acme today", "status": "completed"}, "phone Acme tomorrow"]
    made, written = call("dial", merchant="Acme"), call("write_todos", todos=todos)
    results = [result(made, dial(merchant="Acme")), result(written, write_todos(todos=todos))]
    request = offering(*start, asks(made, written), *results)
    sent = chat.project(request)
    assert todo_row(last_bar(sent)) == 'todo 1/2 completed; pending: "phone Acme tomorrow"'
    assert extends(sent, before) and sent == StatusBar().project(request)


def test_a_refused_call_is_for_no_item():
    chat = StatusBar([Quota("pay", 0)]).conversation()
    chat.project(offering(*plan("pay Acme"), tools=["pay"]))
    chat.record("pay", {"merchant": "Acme"}, chat.admit("pay", {"merchant": "Acme"}))
    assert 'pending: "pay Acme"' in chat.next_bar()


@pytest.mark.parametrize("calls", [1, 300], ids=["from entries", "from a checkpoint"])
def test_a_match_outlives_the_process(tmp_path, calls):
    def chat():
        return StatusBar(store=SQLiteStore(tmp_path / "counts.db")).conversation("ticket")

    chat().project(offering(*plan("pay Acme", "pay Nova"), *step("pay", merchant="Acme")))
    reader = chat()
    for page in range(calls):
        reader.record("read", {"page": page}, f"text {page}")
    assert 'matching calls for 1 more; no matching call yet: "pay Nova"' in chat().next_bar()
    assert (
        'No call has matched these open items yet: "pay Nova". Call the tool for "pay Nova" now'
        in chat().unfinished("Done.")
    )


def test_once_every_item_has_a_call_the_model_is_asked_to_tick_them_off():
    chat = StatusBar().conversation()
    chat.project(offering(*plan("pay Acme"), *step("pay", merchant="Acme")))
    reminder = chat.unfinished("Done.")
    assert "Every open TODO item has a matching call" in reminder and "Acme" not in reminder
