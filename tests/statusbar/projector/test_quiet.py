"""`quiet=True`: a bar only when there is something to act on."""

import re
from itertools import permutations

import pytest

from statusbar import Budget, Quota, StatusBar
from tests.support.apis import APIS, bars_in, request_in
from tests.support.chat import answer, asks, bar_of, body, call, dials, result, step, user


def bars(messages, *quotas, **settings):
    sent = StatusBar(quotas, quiet=True, **settings).conversation().project(body(messages))["messages"]
    return ["".join(bars_in(bar_of(message))) for message in sent if message["role"] != "assistant"]


def searches(count):
    return [message for n in range(count) for message in step("search", f"page {n}", query=str(n))]


@pytest.mark.parametrize("api", APIS)
def test_plain_counts_leave_the_request_as_it_was(api):
    request = request_in(api, [user(), *searches(12), answer(), user("And now?")])
    chat = StatusBar(quiet=True, targets={"search": "query"}).conversation()
    assert chat.project(request, api) == request
    assert chat.state().calls == {"search": 12}


def test_a_limit_is_shown_when_it_changes_and_on_the_users_turn():
    messages = [user(), *dials("Acme", content="on hold"), *searches(1), answer(), user()]
    opening, dialled, searched, asked = bars(messages, Quota("dial", 3, per="merchant"))
    assert (opening, searched) == ("dial: limit 3 calls per merchant", "")
    assert dialled == asked and asked.startswith('dial "Acme": 1/3 calls')


def test_an_error_names_its_tool_and_is_shown_once():
    _, failed, later = bars([user(), *step("read", "Error: connection timed out", path="a"), *searches(1)])
    assert failed.startswith("error timeout (read)") and later == ""


def test_each_tool_that_failed_in_a_batch_is_shown():
    calls = [call("read"), call("write"), call("search")]
    results = map(result, calls, ["Error: connection timed out", "Error: permission denied", "page"])
    rows = bars([user(), asks(*calls), *results])[-1].splitlines()
    assert [row.partition(":")[0] for row in rows] == ["error timeout (read)", "error permission (write)"]


def test_a_loop_is_shown():
    *before, last = bars([user(), *dials("Acme", "Acme", "Acme", content="on hold")])
    assert not any(before) and last.startswith("loop: dial")


def test_the_list_is_shown_until_it_is_done():
    done = step("write_todos", todos=[{"content": "pay", "status": "completed"}])
    found = bars([user(), *step("write_todos", todos=["pay"]), *searches(1), *done, answer(), user()])
    fresh, stale = 'todo 0/1 completed; pending: "pay"', 'todo 0/1 completed, last updated 1 call ago; pending: "pay"'
    assert found == ["", fresh, stale, "todo 1/1 completed", ""]


@pytest.mark.parametrize("settings", [{"max_steps": 8}, {"budget": Budget(steps=8)}])
def test_steps_are_shown_at_the_start_and_once_half_are_gone(settings):
    chat = StatusBar(quiet=True, **settings).conversation()
    found = [chat.next_bar()]
    for n in range(5):
        chat.record("search", {"query": n}, f"page {n}")
        found.append(chat.next_bar())
    assert bars_in(found) == [f"steps left: {left} of 8" for left in (8, 4, 3)]


def test_it_can_be_set_in_a_file(tmp_path):
    (path := tmp_path / "statusbar.toml").write_text("quiet = true\n")
    request = body([user(), *searches(1)])
    assert StatusBar.from_toml(path).project(request) == request
    path.write_text('quiet = "yes"\n')
    with pytest.raises(ValueError, match="line 1: quiet"):
        StatusBar.from_toml(path)


@pytest.mark.parametrize("quiet", [True, False])
@pytest.mark.parametrize("outputs", permutations(["Error: 403 Forbidden", "Error: connection timed out", "ok"]))
def test_no_call_hides_another_calls_failure_in_the_same_batch(outputs, quiet):
    calls = [call("read", path=path) for path in "abc"]
    messages = [user(), asks(*calls), *map(result, calls, outputs), *step("read", path="d")]
    *_, failed, _, later = map(bar_of, StatusBar(quiet=quiet).conversation().project(body(messages))["messages"])
    assert sorted(re.findall(r"^error (\w+)", failed, re.MULTILINE)) == ["permission", "timeout"]
    assert "error" not in later
