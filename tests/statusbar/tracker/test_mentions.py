"""A list that the model leaves alone still shows which items its calls were for."""

import pytest

from statusbar import Quota, StatusBar
from statusbar.stores.sqlite import SQLiteStore
from tests.support.chat import answer, asks, body, call, extends, last_bar, result, step, user


def todo_row(bar_text):
    return next(line for line in bar_text.splitlines() if line.startswith("todo "))


def plan(*items):
    return step("write_todos", "saved", todos=list(items))


def row_after(*messages, tools=()):
    request = body([user(), *messages])
    if tools:
        request["tools"] = [{"type": "function", "function": {"name": tool}} for tool in tools]
    return todo_row(last_bar(StatusBar().project(request)))


@pytest.mark.parametrize(
    ("item", "tool", "arguments"),
    [
        ("Pay Acme", "pay", {"merchant": "acme"}),
        ("phone Acme Corp.", "dial", {"merchant": "Acme Corp", "note": "about the refund"}),
        ("Refund order #1234", "refundOrder", {"id": 1234}),
        ("Email ann@example.com", "send_email", {"to": "ann@example.com", "body": "Hello " * 100}),
        ("给张三打电话", "dial", {"name": "张三"}),
    ],
)
def test_the_next_item_is_the_first_that_no_call_has_named(item, tool, arguments):
    row = row_after(*plan(item, "report", "close"), *step(tool, **arguments))
    assert row == 'todo 0/3 completed, calls made for 1 more; no call yet: "report"'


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
    assert row_after(*plan("pay Nova", "block Nova"), *work).endswith('for 1 more; no call yet: "pay Nova"')


def test_an_item_in_progress_stays_in_view_until_a_call_is_for_another():
    start = [*plan({"content": "Fix parser.py", "status": "in_progress"}, "Fix lexer.py", "report")]
    start += step("read", path="parser.py")
    assert row_after(*start).endswith('in_progress: "Fix parser.py"; no call yet: "Fix lexer.py"')
    assert row_after(*start, *step("read", path="lexer.py")).endswith('for 2 more; no call yet: "report"')


def test_a_rewritten_list_keeps_the_calls_for_its_open_items_until_the_user_speaks():
    start = [*plan("pay Acme", "report"), *step("pay", merchant="Acme")]
    assert row_after(*start, *plan("check", "pay Acme")).endswith('for 1 more; no call yet: "check"')
    ticked = plan({"content": "pay Acme", "status": "completed"}, "report")
    assert row_after(*start, *ticked) == 'todo 1/2 completed; pending: "report"'
    assert row_after(*start, answer(), user("Again."), *plan("pay Acme")) == 'todo 0/1 completed; pending: "pay Acme"'


def test_a_full_bar_lists_both_sorts_and_no_status_changes():
    request = body([user(), *plan("pay Acme", "pay Nova"), *step("pay", merchant="Acme"), answer(), user("And?")])
    assert todo_row(last_bar(StatusBar().project(request))).endswith('no call yet: "pay Nova"; call made: "pay Acme"')
    assert [todo.status for todo in StatusBar().state(request).todos] == ["pending", "pending"]


def test_a_call_that_a_guard_and_a_history_both_show_is_for_one_item():
    chat = StatusBar().conversation()
    dial = chat.guard(lambda merchant: "ok", name="dial")
    messages = [user(), *plan("phone Acme today", "phone Acme tomorrow")]
    before = chat.project(body(messages))
    made = call("dial", merchant="Acme")
    request = body([*messages, asks(made), result(made, dial(merchant="Acme"))])
    sent = chat.project(request)
    assert todo_row(last_bar(sent)).endswith('for 1 more; no call yet: "phone Acme tomorrow"')
    assert extends(sent, before) and sent == StatusBar().project(request)


def test_a_refused_call_is_for_no_item():
    chat = StatusBar([Quota("pay", 0)]).conversation()
    chat.record("write_todos", {"todos": ["pay Acme"]}, "saved")
    chat.record("pay", {"merchant": "Acme"}, chat.admit("pay", {"merchant": "Acme"}))
    assert 'pending: "pay Acme"' in chat.next_bar()


@pytest.mark.parametrize("calls", [1, 300], ids=["from entries", "from a checkpoint"])
def test_it_holds_with_no_history_and_a_new_process_each_time(tmp_path, calls):
    def chat():
        return StatusBar(store=SQLiteStore(tmp_path / "counts.db")).conversation("ticket")

    chat().record("write_todos", {"todos": ["pay Acme", "pay Nova"]}, "saved")
    chat().record("pay", {"merchant": "Acme"}, "paid")
    reader = chat()
    for page in range(calls):
        reader.record("read", {"page": page}, f"text {page}")
    assert todo_row(chat().next_bar()).startswith('todo 0/2 completed, calls made for 1 more; no call yet: "pay Nova"')
    assert chat().unfinished("Done.").startswith('<todo_reminder>No call has been made yet for "pay Nova". ')
    chat().record("pay", {"merchant": "Nova"}, "paid")
    assert "may be out of date" in chat().unfinished("Done.")
