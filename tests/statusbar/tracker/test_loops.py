import pytest

from statusbar import LoopRule, Refusal, StatusBar
from tests.support.chat import answer, asks, body, call, last_bar, result, step, user


def history(*calls):
    return [user(), *(message for tool, content, arguments in calls for message in step(tool, content, **arguments))]


def loops(messages, *rules):
    return [(loop.kind, loop.count) for loop in StatusBar(loops=rules).state(body(messages)).loops]


POLL = ("poll", "running", {"job": 1})
A, B, C = (("read", letter, {"path": letter}) for letter in "abc")


def test_three_repeats_are_a_loop_until_something_changes():
    assert loops(history(POLL, POLL)) == []
    assert loops(history(POLL, POLL, POLL, A)) == []
    (loop,) = StatusBar().state(body(history(A, POLL, POLL, POLL))).loops
    assert (loop.kind, loop.tools, loop.count, loop.since_step) == ("repeat", ("poll",), 3, 2)


def test_a_job_polled_six_times_is_not_blocked_and_thresholds_are_per_tool():
    bar = StatusBar()
    assert "loop: poll" in last_bar(bar.project(body(history(*[POLL] * 6))))
    assert bar.guard(lambda job: "running", name="poll")(job=1) == "running"
    patient = LoopRule("poll", repeats=10)
    assert loops(history(*[POLL] * 9), patient) == []
    assert loops(history(*[POLL] * 20), LoopRule("poll", repeats=30)) == []
    assert loops(history(A, A, A), patient) == [("repeat", 3)]


def test_changing_results_have_a_much_higher_threshold():
    polls = [("poll", f"{percent}% done", {}) for percent in range(20)]
    assert loops(history(*polls[:5])) == []
    assert loops(history(*polls)) == [("same_call", 20)]


@pytest.mark.parametrize("block", [(A, B), (A, B, C), (A, A, B), (A, B, A, C, C, B)])
def test_short_cycles_three_times(block):
    assert loops(history(*block * 3)[:-2]) == []
    assert loops(history(*block * 3)) == [("cycle", 3)]


def test_key_order_and_ignored_arguments_do_not_hide_a_repeat():
    calls = [
        ("run", "same", arguments)
        for arguments in ({"a": 1, "b": 2, "why": "x"}, {"b": 2, "a": 1, "why": "y"}, {"why": "z", "a": 1, "b": 2})
    ]
    assert loops(history(*calls)) == []
    assert loops(history(*calls), LoopRule("run", ignore=["why"])) == [("repeat", 3)]


@pytest.mark.parametrize("placement", ["tail", "message"])
def test_a_real_user_turn_ends_a_streak_and_our_bar_does_not(placement):
    bar = StatusBar(placement=placement)
    with_bars = bar.project(body(history(POLL, POLL)))["messages"]
    assert bar.state(body([*with_bars, *history(POLL)[1:]])).loops
    assert not bar.state(body([*history(POLL, POLL), answer(), *history(POLL)])).loops


def test_one_error_under_six_commands_with_a_success_between():
    failures = [("bash", "Error: connection refused", {"command": f"curl -{flag}"}) for flag in "abcdef"]
    assert loops(history(*failures[:3], ("bash", "ok", {"command": "ls"}), *failures[3:])) == [("same_error", 6)]


def test_errors_far_apart_are_no_loop():
    calls = []
    for number in range(6):
        calls += [
            ("bash", "Error: connection refused", {"n": number}),
            *(("read", f"{number}{n}", {"n": n}) for n in range(5)),
        ]
    assert loops(history(*calls[:-5])) == []


def test_blocking_is_opt_in_holds_and_lets_another_call_through():
    chat = StatusBar(loops=[LoopRule("poll", block=True)]).conversation()
    poll = chat.guard(lambda job: "running", name="poll")
    messages, outputs = [user()], []
    for job in (1, 1, 1, 1, 1, 2):
        chat.project(body(messages))
        outputs.append(poll(job=job))
        made = call("poll", job=job)
        messages += [asks(made), result(made, outputs[-1])]
    assert [isinstance(output, Refusal) for output in outputs] == [False, False, False, True, True, False]
    assert chat.state(body(messages)).calls == {"poll": 4}
    assert StatusBar(loops=[LoopRule("poll", block=True)]).state(body(messages)).calls == {"poll": 4}


def pytest_run(failed, command="pytest -q"):
    output = f"FAILED tests/test_cart.py::test_total\n{failed} failed, {9 - failed} passed in 0.{failed}s\nExit code: 1"
    return "bash", output if failed else "9 passed\nExit code: 0", {"command": command}


def with_reads(runs, reads=1):
    calls = []
    for number, run in enumerate(runs):
        calls += [*(("bash", f"text {number} {n}", {"command": f"cat {number}_{n}.py"}) for n in range(reads)), run]
    return history(*calls)


@pytest.mark.parametrize("reads", [1, 4, 9])
def test_one_call_with_one_failure_is_a_loop_whatever_is_read_between(reads):
    assert loops(with_reads([pytest_run(1)] * 4, reads)) == []
    assert loops(with_reads([pytest_run(1)] * 8, reads)) == [("repeat", 8)]
    assert "loop: bash, same call and result 5 times" in last_bar(
        StatusBar().project(body(with_reads([pytest_run(1)] * 5, reads)))
    )


@pytest.mark.parametrize("failures", [[6, 5, 4, 3, 2, 1], [1, 1, 1, 0, 1, 1, 1], [0] * 8])
def test_runs_whose_result_changes_or_that_pass_are_no_loop(failures):
    assert loops(with_reads(map(pytest_run, failures))) == []


def test_reruns_far_apart_or_under_a_patient_rule_are_no_loop():
    assert loops(with_reads([pytest_run(1)] * 8, reads=10)) == []
    assert loops(with_reads([pytest_run(1)] * 8), LoopRule("bash", repeats=20)) == []


def test_reruns_are_followed_across_workers_and_checkpoints(tmp_path):
    messages = with_reads([pytest_run(1)] * 30, reads=2)
    for end in range(1, len(messages) + 1, 2):
        chat = StatusBar(store=f"sqlite:///{tmp_path}/state.db").conversation("ticket")
        chat.project(body(messages[:end]))
    assert [(loop.kind, loop.count) for loop in chat.state().loops] == [("repeat", 30)]


def edit(number):
    return "edit", "saved", {"path": "cart.py", "line": number}


def build(errors):
    return (
        "bash",
        f"main.c:{errors}: error: expected ';'\n{errors} errors generated.\nExit code: 1",
        {"command": "make"},
    )


def with_edits(runs):
    return [one for number, run in enumerate(runs) for one in (edit(number), run)]


def from_a_history(calls):
    return last_bar(StatusBar().project(body(history(*calls))))


def from_guards(calls):
    chat, bar = StatusBar().conversation("ticket"), ""
    for tool, output, arguments in calls:
        chat.guard(lambda output=output, **arguments: output, name=tool)(**arguments)
        bar = chat.next_bar()
    return bar


@pytest.mark.parametrize("newest_bar", [from_a_history, from_guards])
@pytest.mark.parametrize("run", [pytest_run, build, lambda failed: pytest_run(failed, f"pytest -k {'a' * failed}")])
def test_fewer_failures_after_each_edit_are_progress(newest_bar, run):
    first = newest_bar(with_edits([run(6)])).splitlines()[-2]
    assert first.startswith("error ")
    for last in range(5, 0, -1):
        bar = newest_bar(with_edits(map(run, range(6, last - 1, -1))))
        assert "in a row" not in bar and "loop" not in bar and first.startswith(bar.splitlines()[-2])


@pytest.mark.parametrize("newest_bar", [from_a_history, from_guards])
def test_the_same_failure_after_each_edit_and_a_new_one_after_none_are_in_a_row(newest_bar):
    assert "3 in a row" in newest_bar(with_edits([pytest_run(2)] * 3))
    assert "2 in a row" in newest_bar(with_edits(map(pytest_run, [3, 2, 2])))
    assert "3 in a row" in newest_bar([("poll", f"Error: rate limit, retry in {n} minutes", {}) for n in (3, 2, 1)])
