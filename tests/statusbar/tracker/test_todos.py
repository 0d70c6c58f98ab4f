import json

import pytest

from statusbar import StatusBar, classify, write_todos
from tests.support.chat import asks, body, call, last_bar, result, step, user

PLAN = [{"content": "refund", "status": "in_progress"}, {"content": "report", "status": "pending"}]


def writes(arguments, tool="write_todos"):
    return step(tool, write_todos(**arguments), **arguments)


def todos_after(messages, **settings):
    return [(todo.content, todo.status) for todo in StatusBar(**settings).state(body([user(), *messages])).todos]


@pytest.mark.parametrize(
    "arguments",
    [
        {"todos": PLAN},
        {"todos": json.dumps(PLAN)},
        {"todos": repr(PLAN)},
        {"todos": {"todos": PLAN}},
        {"tasks": [{"title": "refund", "status": "In Progress", "id": 1}, "report"]},
        {"todos": [{"content": " refund ", "status": "进行中", "activeForm": "Refunding"}, {"content": "report"}]},
    ],
)
def test_what_models_really_send_is_accepted(arguments):
    assert classify(write_todos(**arguments)) is None
    assert todos_after(writes(arguments)) == [("refund", "in_progress"), ("report", "pending")]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"todos": "call them"},
        {"todos": [3]},
        {"todos": [{"status": "done"}]},
        {"todos": [{"content": "x", "status": "soon"}]},
    ],
)
def test_a_bad_write_gets_the_shape_and_keeps_the_old_list(arguments):
    reply = write_todos(**arguments)
    assert '"todos": [{"content"' in reply
    assert classify(reply).kind == "invalid_arguments"
    assert len(todos_after([*writes({"todos": PLAN}), *writes(arguments)])) == 2


def test_an_empty_list_clears():
    assert todos_after([*writes({"todos": PLAN}), *writes({"todos": []})]) == []


def test_of_two_writes_in_a_turn_the_later_call_wins_live_and_in_replay():
    first, second, bad = (
        call("write_todos", todos=["one"]),
        call("write_todos", todos=["two"]),
        call("write_todos", todos=5),
    )
    turn = [asks(first, second, bad), result(second, "ok"), result(bad, "ok"), result(first, "ok")]
    live = StatusBar()
    live.project(body([user()]))
    assert last_bar(live.project(body([user(), *turn]))) == last_bar(StatusBar().project(body([user(), *turn])))
    assert todos_after(turn) == [("two", "pending")]


def test_an_existing_tool_is_read_unless_it_failed():
    history = [*step("set_plan", "ok", todos=PLAN), *step("set_plan", "Error: permission denied", todos=["other"])]
    assert len(todos_after(history, todo_tools=["set_plan"])) == 2
    assert todos_after(history) == []


def test_a_coding_agents_tool_is_read_unless_others_are_chosen():
    history = step("TodoWrite", "ok", todos=PLAN)
    assert len(todos_after(history)) == 2
    assert todos_after(history, todo_tools=["set_plan"]) == []


def test_open_items_stay_in_view_and_a_finished_list_is_shown_once():
    bar = StatusBar()
    history = [user(), *writes({"todos": [*PLAN, {"content": "x", "status": "canceled"}]}), *step("look")]
    assert (
        'todo 0/3 completed, 1 cancelled, last updated 1 call ago; in_progress: "refund"; pending: "report"'
        in last_bar(bar.project(body(history)))
    )
    history += writes({"todos": [{"content": "refund", "status": "done"}]})
    assert "todo 1/1" in last_bar(bar.project(body(history)))
    assert "todo" not in last_bar(bar.project(body([*history, *step("look")])))


def test_the_tools_reply_says_to_go_on_while_an_item_is_open():
    assert write_todos(PLAN) == "TODO list saved: 0/2 completed. Go on with what is not done yet."
    assert write_todos([{"content": "pay", "status": "completed"}]) == "TODO list saved: 1/1 completed."


def test_the_lists_age_counts_the_other_calls_since_it_was_written():
    bar, history = StatusBar(), [user(), *writes({"todos": PLAN})]
    assert "last updated" not in last_bar(bar.project(body(history)))
    history += [*step("look"), *step("pay")]
    assert "last updated 2 calls ago" in last_bar(bar.project(body(history)))
    history += writes({"todos": PLAN[::-1]})
    assert "last updated" not in last_bar(bar.project(body(history)))


def test_the_lists_age_includes_the_calls_after_it_in_its_own_batch():
    batch = [call("look"), call("write_todos", todos=PLAN), call("pay"), call("pay")]
    history = [user(), asks(*batch), *[result(made, "ok") for made in batch]]
    assert "last updated 2 calls ago" in last_bar(StatusBar().project(body(history)))


def test_a_model_that_has_worked_since_it_wrote_the_list_is_asked_to_update_it_first():
    chat = StatusBar().conversation()
    chat.record("write_todos", {"todos": PLAN}, "saved")
    assert "Do the next one" in chat.unfinished("Done.")
    chat.record("refund", {}, "ok")
    assert 'may be out of date: these are still open: "refund"; "report"' in chat.unfinished("Done.")


def test_the_schema_is_under_200_tokens(count_tokens):
    assert count_tokens(json.dumps(StatusBar().todo_schema())) < 200


NUMBERED = [{"id": "1", **PLAN[0]}, {"id": "2", **PLAN[1]}]
REFUND, REPORT = ("refund", "in_progress"), ("report", "pending")


@pytest.mark.parametrize(
    ("tool", "settings"), [("write_todos", {}), ("todo_write", {}), ("todo", {"todo_tools": ["todo"]})]
)
@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ([{"id": "1", "content": "refund", "status": "completed"}], [("refund", "completed"), REPORT]),
        ([{"id": 2, "status": "cancelled"}], [REFUND, ("report", "cancelled")]),
        ([{"id": "1", "content": "refund Acme"}], [("refund Acme", "in_progress"), REPORT]),
        ([{"content": "report", "done": True}], [REFUND, ("report", "completed")]),
        ([{"id": "3", "content": "report"}], [REFUND, REPORT, REPORT]),
        ([{"id": "9", "status": "completed"}], [REFUND, REPORT]),
        ([{"id": "1", "status": "completed"}, {"id": "2", "status": "soon"}], [REFUND, REPORT]),
        ([], [REFUND, REPORT]),
    ],
)
def test_a_merge_changes_only_what_it_names(tool, settings, patch, expected):
    messages = [*writes({"todos": NUMBERED, "merge": False}, tool), *writes({"todos": patch, "merge": True}, tool)]
    assert todos_after(messages, **settings) == expected


def test_another_worker_merges_into_the_stored_list(tmp_path):
    def chat():
        return StatusBar(store=f"sqlite:///{tmp_path}/state.db").conversation("ticket")

    chat().record("write_todos", {"todos": NUMBERED}, "saved")
    chat().record("write_todos", '{"merge": true, "todos": [{"id": "1", "status": "completed"}]}', "saved")
    assert [todo.status for todo in chat().state().todos] == ["completed", "pending"]


def test_the_reply_to_a_merge_gives_no_figure_for_the_whole_list():
    assert write_todos(todos=[{"content": "refund", "status": "completed"}], merge=True) == "TODO list updated."
