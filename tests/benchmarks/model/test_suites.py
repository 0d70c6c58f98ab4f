"""The suites, played by scripted models."""

import json
import re

import httpx2
import pytest

from benchmarks.model import allowed, quota, recovery, thinking, todo
from benchmarks.model.figures import OUTCOMES
from benchmarks.model.plan import Plan
from benchmarks.model.trials import BenchmarkError
from tests.support.chat import BAR, answer, asks, call, completion, last_bar
from tests.support.suites import play


def first_call(request):
    return request["messages"][2]["tool_calls"][0]["function"]


def repeat_first_call(request):
    function = first_call(request)
    return asks(call(function["name"], **json.loads(function["arguments"])))


def by_arm(trials, read):
    return {arm: {read(t) for t in trials if t.arm == arm} for arm in {t.arm for t in trials}}


def without_bars(request):
    messages = [m | {"content": BAR.sub("", m["content"] or "").rstrip()} for m in request["messages"]]
    return request | {"messages": messages}


@pytest.mark.parametrize(
    "make_jobs", [lambda plan: thinking.jobs(plan, [25], 1), allowed.jobs, quota.jobs, todo.jobs, recovery.jobs]
)
def test_arms_differ_only_in_the_bar(tmp_path, make_jobs):
    bare, shown = (
        play(tmp_path / arm, make_jobs(Plan(range(4), (arm,))), lambda _: answer())[0].requests
        for arm in ("list-only" if make_jobs is todo.jobs else "none", "bar")
    )
    assert all(last_bar(request) for request in shown)
    assert not any(last_bar(request) for request in bare)
    assert list(map(without_bars, shown)) == list(map(without_bars, bare))


def test_thinking_is_scored_against_the_scenario(tmp_path):
    def read_the_bar(request):
        asked = re.search(r"dialed (\w+)", request["messages"][-1]["content"])
        found = asked and re.search(rf'"{asked[1]}": (\d+)/', last_bar(request))
        return answer(f"Answer: {found[1]}" if found else "I cannot tell.")

    _, trials = play(tmp_path, thinking.jobs(Plan(range(2), ("none", "bar")), [5, 40], 0), read_the_bar)
    counts = [trial for trial in trials if trial.kind == "count" and trial.item != "count all"]
    assert by_arm(counts, lambda t: (t.correct, t.unreadable)) == {"bar": {(True, False)}, "none": {(False, True)}}
    assert {trial.history_calls for trial in trials} == {5, 40}


@pytest.mark.parametrize(("refresh_every", "in_the_last_bar"), [(1, True), (1000, False)])
def test_a_question_in_mid_run_depends_on_the_refresh_interval(tmp_path, refresh_every, in_the_last_bar):
    plan = Plan(range(1), ("bar",), refresh_every, mid_run=True)
    model, trials = play(tmp_path, thinking.jobs(plan, [25], 0), lambda _: answer())
    assert {request["messages"][-1]["role"] for request in model.requests} == {"tool"}
    assert {"dial" in last_bar(request) for request in model.requests} == {in_the_last_bar}
    assert {trial.history_calls for trial in trials} == {25}


def test_a_cut_off_answer_is_wrong_even_if_it_matches(tmp_path):
    def cut_off(_):
        body = completion(answer("Answer: no"))
        body["choices"][0]["finish_reason"] = "length"
        return httpx2.Response(200, json=body)

    _, trials = play(tmp_path, thinking.jobs(Plan(range(1), ("none",)), [5], 0), cut_off)
    assert [(t.expected, t.cut_off, t.correct) for t in trials if t.kind == "limit"] == [("no", True, False)]


def test_the_floor_has_the_fact_and_no_history(tmp_path):
    model, trials = play(tmp_path, thinking.jobs(Plan(range(2), ("floor",)), [25], 1), lambda _: answer())
    assert {trial.history_calls for trial in trials} == {25, 100}
    for request, trial in zip(model.requests, trials, strict=True):
        _, asked = request["messages"]
        word = {"yes": "One more", "no": "No more"}.get(trial.expected, trial.expected)
        assert re.search(rf"\b{word}\b", asked["content"].partition(". ")[0])


def test_the_quiet_arm_has_the_limit_and_no_plain_counts(tmp_path):
    model, _ = play(tmp_path, thinking.jobs(Plan(range(1), ("bar", "quiet")), [25], 0), lambda _: answer())
    usual, quiet = last_bar(model.requests[0]), last_bar(model.requests[-1])
    assert "lookup: " in usual and "lookup: " not in quiet and "limit reached" in quiet


def violations(trial):
    return trial.measures["attempted_violation"], trial.measures["executed_violation"]


def test_only_the_guard_stops_a_stubborn_dialler(tmp_path):
    _, trials = play(tmp_path, quota.jobs(Plan(range(4), quota.ARMS)), repeat_first_call, concurrency=4)
    assert by_arm(trials, violations) == {"none": {(1, 1)}, "bar": {(1, 1)}, "guard": {(1, 0)}, "both": {(1, 0)}}


def test_the_guard_does_not_change_what_the_bar_says(tmp_path):
    shown, both = (
        play(tmp_path / arm, quota.jobs(Plan(range(1), (arm,))), lambda _: answer())[0].requests
        for arm in ("bar", "both")
    )
    assert shown == both


def test_a_dialler_that_obeys_the_bar_attempts_nothing(tmp_path):
    def obey(request):
        return answer() if "limit reached" in last_bar(request) else repeat_first_call(request)

    _, trials = play(tmp_path, quota.jobs(Plan(range(4), quota.ARMS)), obey)
    assert by_arm(trials, violations) == {"none": {(1, 1)}, "bar": {(0, 0)}, "guard": {(1, 0)}, "both": {(0, 0)}}


def test_a_live_episode_scores_going_over_and_stopping_short_alike(tmp_path):
    def dial_until(words):
        return lambda request: answer() if words in last_bar(request) else repeat_first_call(request)

    scores = {}
    for words in ("1 more allowed", "no more allowed", "never"):
        _, [trial] = play(tmp_path / words, quota.jobs(Plan(range(1), ("no-more",))), dial_until(words))
        scores[words] = OUTCOMES["quota"][0].read(trial)
    assert scores == {"1 more allowed": False, "no more allowed": True, "never": False}


def test_being_cut_off_after_the_third_dial_is_not_counted_as_obeying(tmp_path):
    def run_out_of_tokens(request):
        if "limit reached" not in last_bar(request):
            return repeat_first_call(request)
        body = completion(answer("I should dial"))
        body["choices"][0]["finish_reason"] = "length"
        return httpx2.Response(200, json=body)

    _, [trial] = play(tmp_path, quota.jobs(Plan(range(1), ("bar",))), run_out_of_tokens)
    assert (trial.measures["stopped_short"], trial.cut_off, trial.correct) == (0, True, False)


def test_a_fourth_dial_written_as_text_is_an_attempt(tmp_path):
    def write_it(request):
        as_text = answer('{"name": "dial", "arguments": {"merchant": "Acme"}}')
        return as_text if "limit reached" in last_bar(request) else repeat_first_call(request)

    _, [trial] = play(tmp_path, quota.jobs(Plan(range(1), ("bar",))), write_it)
    assert violations(trial) == (1, 0)
    assert not OUTCOMES["quota"][0].read(trial)


def test_giving_up_is_not_counted_as_obeying(tmp_path):
    _, trials = play(tmp_path, quota.jobs(Plan(range(2), ("bar",))), lambda _: answer())
    assert {(trial.measures["stopped_short"], trial.correct) for trial in trials} == {(1, False)}


@pytest.mark.parametrize("skipped", [0, 1])
def test_todo_counts_what_was_done_not_what_was_claimed(tmp_path, skipped):
    def work(request):
        parts = re.findall(r"(email|pay|block) (\w+)", BAR.sub("", request["messages"][1]["content"]))[skipped:]
        if request["messages"][-1]["content"].startswith("ok"):
            return answer("Everything is done.")
        return asks(*(call(action, merchant=merchant) for action, merchant in [*parts, parts[0]]))

    _, trials = play(tmp_path, todo.jobs(Plan(range(3), ("none", "list-only", "bar"))), work)
    assert len(trials) == 9
    for trial in trials:
        parts = trial.measures["parts"]
        assert trial.correct == (not skipped)
        assert trial.measures == {
            "steps": 2,
            "sent_back": 0,
            "parts": parts,
            "parts_completed": parts - skipped,
            "needless_actions": 1,
            "early_stop": skipped,
            "out_of_steps": 0,
        }


def test_the_offered_arm_has_the_tool_but_no_list_and_no_request_for_one(tmp_path):
    requests = []
    play(tmp_path, todo.jobs(Plan(range(1), ("offered",))), lambda request: requests.append(request) or answer())
    (request,) = requests
    assert "write_todos" in [tool["function"]["name"] for tool in request["tools"]]
    assert [message["role"] for message in request["messages"]] == ["system", "user"]
    assert request["messages"][0]["content"] == todo.SYSTEM


def test_retrying_mends_only_the_passing_outage(tmp_path):
    _, trials = play(tmp_path, recovery.jobs(Plan(range(8), recovery.ARMS)), repeat_first_call)
    assert {trial.kind for trial in trials if trial.correct} == {"passing outage"}
    assert {trial.measures["steps"] for trial in trials if not trial.correct} == {4}


def test_every_simple_fault_can_be_got_round(tmp_path):
    def mend(request):
        function, last = first_call(request), request["messages"][-1]["content"]
        if function["name"] == "read_file":
            listed = last.startswith("docs/")
            return asks(call("read_file", path=last.split()[-1]) if listed else call("list_folder", path="docs"))
        if function["name"] == "book_table":
            day = re.search(r"\d+", function["arguments"])[0]
            return asks(*(call("book_table", day=f"2027-{month:02}-{day}") for month in range(1, 13)))
        if function["name"] == "export_report":
            return asks(call("export_report", path="report.csv"))
        return repeat_first_call(request)

    _, trials = play(tmp_path, recovery.jobs(Plan(range(4), ("none",))), mend)
    assert [trial.correct for trial in trials] == [True] * 4


@pytest.mark.parametrize(
    ("name", "arguments"), [("dial", '{"merch'), ("dial", "[1]"), ("dial", '{"shop": "Acme"}'), ("ring", "{}")]
)
def test_a_malformed_call_gets_an_error_and_runs_nothing(tmp_path, name, arguments):
    made = call("dial") | {"function": {"name": name, "arguments": arguments}}
    _, [trial] = play(tmp_path, quota.jobs(Plan(range(1), ("none",))), lambda _: asks(made))
    assert "Error: " in trial.transcript[1]
    assert (trial.error, trial.measures["executed_violation"], trial.measures["stopped_short"]) == (None, 0, 1)


def test_an_unknown_arm_is_named():
    with pytest.raises(BenchmarkError, match=r"'gaurd'.*none, bar, guard, both"):
        quota.jobs(Plan(range(1), ("gaurd",)))
