import json

import pytest
from pydantic import ValidationError

from statusbar import Quota, StatusBar
from tests.support.chat import answer, asks, body, call, dials, last_bar, result, step, user


def state_of(messages, *quotas, **settings):
    return StatusBar(quotas, **settings).state(body([user(), *messages]))


def used(state):
    return {use.target: use.used for use in state.quotas}


def test_calls_failures_and_streaks_per_tool_and_target():
    history = [*dials("Acme"), *dials("Acme", content="connected"), *dials("Acme", "Globex", "Acme"), *step("note")]
    state = state_of(history, Quota("dial", 9, per="merchant"))
    assert state.calls == {"dial": 5, "note": 1}
    assert state.tools["dial"].model_dump() == {"calls": 5, "failures": 4, "streak": 3}
    counts = {count.target: (count.calls, count.failures, count.streak) for count in state.targets}
    assert counts == {"Acme": (4, 3, 2), "Globex": (1, 1, 1)}


@pytest.mark.parametrize("call_id", ["call_0", ""])
def test_repeated_and_empty_ids_excuse_nothing(call_id):
    first, second = call("a", call_id), call("b", call_id)
    batch = [asks(first, second), result(first, "ok"), result(second, "Error: no such file")]
    state = state_of(batch * 3)
    assert state.calls == {"a": 3, "b": 3}
    assert [error.tool for error in state.errors] == ["b"] * 3


def test_results_out_of_order_find_their_calls():
    first, second = call("a"), call("b")
    state = state_of([asks(first, second), result(second, "Error: no such file"), result(first, "ok")])
    assert [error.tool for error in state.errors] == ["b"]


def test_a_closing_call_with_no_result_counts():
    assert state_of([*dials("Acme"), asks(call("finish"))]).calls == {"dial": 1, "finish": 1}


def test_legacy_function_calls_and_custom_tools_count():
    legacy = [
        {"role": "assistant", "function_call": {"name": "old", "arguments": "{}"}},
        {"role": "function", "name": "old", "content": "ok"},
    ]
    custom = {"id": "c", "type": "custom", "custom": {"name": "patch", "input": "*** Begin"}}
    assert state_of([*legacy, asks(custom), result(custom, "ok")]).calls == {"old": 1, "patch": 1}


def test_a_quota_folds_case_space_and_width():
    state = state_of(
        dials("Acme Ltd", " acme  ltd ", "ＡＣＭＥ LTD", "Ac\u200bme Ltd"), Quota("dial", 9, per="merchant")
    )
    assert used(state) == {"Acme Ltd": 4}


def test_exact_and_own_normalisers():
    assert used(state_of(dials("a", "A"), Quota("dial", 3, per="merchant", normalize="exact"))) == {"a": 1, "A": 1}
    digits = Quota("dial", 3, per="merchant", normalize=lambda number: "".join(filter(str.isdigit, number)))
    assert used(state_of(dials("555-0100", "(555) 0100", 5550100), digits)) == {"555-0100": 3}


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        ("to.id", {"7": 3}),
        ("lines.0", {"x": 2, "y": 1}),
        (("to.id", "lines.0"), {"7, x": 2, "7, y": 1}),
        (lambda arguments: len(arguments["lines"]), {"1": 3}),
    ],
)
def test_paths_several_arguments_and_functions(per, expected):
    calls = [(7, "x"), ("7", "x"), (7.0, "y")]
    history = [message for id, line in calls for message in step("send", to={"id": id}, lines=[line])]
    assert used(state_of(history, Quota("send", 9, per=per))) == expected


@pytest.mark.parametrize("per", ["merchant", lambda arguments: arguments["merchant"]])
def test_missing_targets_share_one_count(per):
    broken = call("dial")
    broken["function"]["arguments"] = '{"merchant": '
    history = [*step("dial"), *dials(None, "  "), asks(broken), result(broken, "Error: bad JSON")]
    assert used(state_of(history, Quota("dial", 3, per=per))) == {"": 4}


def test_targets_are_counted_without_a_quota_and_keep_their_case():
    history = [*step("read", path="a"), *step("read", path="A"), *step("read", path="a")]
    state = state_of(history, targets={"read": "path"})
    assert {count.target: count.calls for count in state.targets} == {"a": 2, "A": 1}
    assert 'read "a": 2 calls' in state.bar


def test_a_dispatcher_tool_is_counted_by_the_name_in_its_arguments():
    history = [message for name in ("fetch", "fetch", "save") for message in step("execute", tool_name=name)]
    state = state_of(history, Quota("execute", 2, per="tool_name"))
    assert (state.calls, used(state)) == ({"execute": 3}, {"fetch": 2, "save": 1})


def test_patterns_and_totals_are_pools():
    history = [*step("search_web"), *step("search_docs"), *step("read")]
    state = state_of(history, Quota("search_*", 5), Quota("*", 20), Quota("unused", 1))
    assert {use.tool: use.used for use in state.quotas} == {"search_*": 2, "*": 3, "unused": 0}
    assert "all tools: 3/20" in state.bar


def test_an_unguarded_fourth_call_shows_as_four_of_three():
    bar = StatusBar([Quota("dial", 3, per="merchant")])
    assert '"Acme": 4/3' in last_bar(bar.project(body([user(), *dials(*["Acme"] * 4)])))


def test_steps_left_show_at_the_tail_and_the_last_is_for_the_answer():
    bar = StatusBar(max_steps=3)
    shown = [last_bar(bar.project(body([user(), *dials(*"AB"[:steps])]))) for steps in range(3)]
    assert all(f"steps left: {3 - steps} of 3" in text for steps, text in enumerate(shown))
    assert "answer" in shown[2]
    assert bar.state(body([user(), *dials("A", "B"), answer()])).steps_left == 0


def test_errors_carry_the_call_and_a_hint_that_escalates():
    trace = 'Traceback (most recent call last):\n  File "app.py", line 3, in main\nFileNotFoundError: gone'
    errors = state_of([message for path in "abc" for message in step("run", trace, path=path)]).errors
    assert [(error.kind, error.arguments, error.streak) for error in errors] == [
        ("not_found", {"path": path}, streak) for streak, path in enumerate("abc", 1)
    ]
    assert len({error.hint for error in errors}) == 3
    assert "app.py:3" in errors[0].frames[0]


def test_the_snapshot_is_frozen_and_serialises():
    state = state_of(dials("Acme"))
    with pytest.raises(ValidationError):
        state.steps = 5
    with pytest.raises(TypeError):
        state.calls["dial"] = 0
    assert json.loads(state.model_dump_json())["calls"] == {"dial": 1}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Quota("dial", -1),
        lambda: Quota("dial", "3"),
        lambda: Quota("", 3),
        lambda: Quota("dial", 3, per=5),
        lambda: Quota("dial", 3, per=()),
        lambda: Quota("dial", 3, scope="global"),
        lambda: Quota("dial", 3, window=0),
        lambda: StatusBar(language="fr"),
        lambda: StatusBar(todo_tools="plan"),
        lambda: StatusBar().project(body([]), api="claude"),
        lambda: StatusBar().project({"input": "hello"}),
        lambda: StatusBar().conversation(""),
    ],
)
def test_a_programmers_mistake_raises_early(make):
    with pytest.raises(ValueError):
        make()
