"""Going through a saved history a turn at a time, on a clock of one's own."""

import pytest

from statusbar import Budget, Quota, StatusBar
from tests.support.chat import asks, body, call, result, step, user


def test_turns_count_as_their_history_does_and_a_request_may_follow_them():
    turns = [[user()], *(step("dial", merchant=name) for name in "aab")]
    history = [message for turn in turns for message in turn]
    bar = StatusBar(targets={"dial": "merchant"})
    chat = bar.conversation("saved")
    states = [chat.add_turn(body(turn)) for turn in turns]
    assert [state.steps for state in states] == [0, 1, 2, 3]
    sent = bar.conversation("whole").project(body(history))
    assert sent["messages"][-1]["content"].endswith(f"\n{states[-1].bar}")
    assert chat.project(body(history)) == sent
    assert chat.state().calls == {"dial": 3}


def test_a_turn_tells_only_what_it_brought():
    chat, good, bad = StatusBar().conversation(), call("look"), call("dial")
    first = chat.add_turn(body([user()]))
    planned = chat.add_turn(body(step("write_todos", todos=[{"content": "call", "status": "pending"}])))
    turn = chat.add_turn(body([asks(good, bad), result(good, "ok"), result(bad, "Error: timed out")]))
    assert (first.todos, [todo.content for todo in planned.todos], turn.todos) == (None, ["call"], None)
    told = [(one.call_id, one.error and one.error.kind) for one in turn.outcomes]
    assert told == [(good["id"], None), (bad["id"], "timeout")]


def test_a_budget_counts_past_turns_and_stops_none():
    chat = StatusBar(budget=Budget(steps=2)).conversation()
    for turn in [[user()], *(step("look", page=page) for page in range(5))]:
        chat.add_turn(body(turn))
    assert chat.state().spent.steps == 5


@pytest.mark.parametrize("store", [None, "memory://"])
def test_the_clock_drives_windows_and_seconds(store):
    now = 0
    bar = StatusBar([Quota("dial", 1, window=60)], store, budget=Budget(seconds=100), clock=lambda: now)
    chat = bar.conversation()
    chat.next_bar()
    assert chat.admit("dial")
    now = 59
    assert not chat.admit("dial")
    now = 60
    assert chat.admit("dial")
    now = 100
    assert [(limit.name, limit.target) for limit in chat.admit("look").passed] == [("budget", "seconds")]
