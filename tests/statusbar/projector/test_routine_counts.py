"""A bar that would only repeat a routine count is left out, and the next one catches up."""

import pytest

from statusbar import Quota, StatusBar
from tests.support.loop import Loop


def after_seven_reads(*quotas, **settings):
    loop = Loop(StatusBar(quotas, **settings).conversation())
    for n in range(7):
        loop.bar()
        loop.turn(("read", {"n": n}, f"text {n}"))
    return loop


def test_a_long_run_of_one_tool_goes_without_bars():
    assert after_seven_reads().bar() == []


@pytest.mark.parametrize(
    ("then", "row"),
    [
        (lambda loop: loop.say("How many?"), "read: 7 calls"),
        (lambda loop: loop.turn(("edit", {}, "saved")), "read: 7 calls"),
        (lambda loop: loop.turn(("read", {}, "Error: no such file")), "read: 8 calls"),
    ],
)
def test_anything_else_brings_the_count_up_to_date(then, row):
    assert row in then(after_seven_reads()).bar()


def test_a_tool_under_a_limit_has_its_row_every_time_and_so_has_any_if_each_bar_is_full():
    assert after_seven_reads(Quota("read", 20, on_limit="show")).bar() == ["read: 7/20 calls, 13 more allowed"]
    assert after_seven_reads(refresh_every=1).bar() == ["read: 7 calls"]


def test_the_same_counts_are_not_repeated_on_the_users_next_turn_unless_the_history_was_cut():
    loop = after_seven_reads()
    assert loop.say().bar() == ["read: 7 calls"] and loop.say("And?").bar() == []
    loop.messages = [{"role": "user", "content": "A summary."}]
    assert loop.bar() == ["read: 7 calls"]


def test_the_first_question_after_a_call_always_has_the_counts():
    loop = Loop(StatusBar().conversation()).turn(("read", {}, "text"))
    assert loop.bar() == loop.say("How many?").bar() == ["read: 1 call"]
