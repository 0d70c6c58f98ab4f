"""What other rows say once a quota rules a call out."""

import pytest

from statusbar import Quota, StatusBar
from tests.support.chat import body, last_bar, step, user

NO_RETRY = "no more retries are allowed"


def last_row(quota, *turns, result="busy"):
    chat = StatusBar([quota]).conversation()
    for merchants in turns:
        for merchant in merchants:
            assert chat.admit("dial", {"merchant": merchant})
            chat.record("dial", {"merchant": merchant}, result)
        bar = chat.next_bar()
    return bar.splitlines()[-2]


def test_a_loop_that_has_reached_its_limit_says_so_in_place_of_advice():
    loop = "loop: dial, same call and result 3 times"
    assert last_row(Quota("dial", 3, per="merchant"), "A", "A", "A") == f"{loop}; {NO_RETRY}"
    assert last_row(Quota("dial", 4, per="merchant"), "A", "A", "A") == f"{loop}; a different approach may work"


def test_a_passing_error_does_not_end_by_inviting_a_retry():
    assert last_row(Quota("dial", 1, per="merchant"), "A").endswith(f"a later retry may work; {NO_RETRY}")
    assert NO_RETRY not in last_row(Quota("dial", 1), "A", result="Error: no such merchant")


@pytest.mark.parametrize(
    ("quota", "turns"),
    [
        (Quota("dial", 2, per="merchant"), ["A", "A", "B"]),
        (Quota("dial", 2, per="merchant"), ["A", "AB"]),
        (Quota("dial", 1, window=60), ["A"]),
        (Quota("dial", 1, when={"merchant": "A"}), ["AB"]),
    ],
)
def test_a_retry_that_may_be_allowed_is_not_ruled_out(quota, turns):
    row = last_row(quota, *turns)
    assert row.startswith("error unavailable")
    assert NO_RETRY not in row


def test_only_a_firm_failure_leaves_room_for_a_retry():
    quota = Quota("dial", 1, refund_failures=True)
    assert NO_RETRY not in last_row(quota, "A", result='{"error": "busy"}')
    assert NO_RETRY in last_row(quota, "A", result="busy")


@pytest.mark.parametrize(
    ("other", "allowed"),
    [
        (Quota("dial", 2), 0),
        (Quota("*", 3), 1),
        (Quota("dial", 3, scope="shared"), 1),
        (Quota("dial", 2, per="merchant", window=60), 1),
        (Quota("dial", 9), 2),
        (Quota("dial", 1, when={"merchant": "A"}), 2),
        (Quota("email", 0), 2),
    ],
)
def test_a_row_allows_only_the_calls_that_every_limit_would_let_through(other, allowed):
    chat = StatusBar([Quota("dial", 3, per="merchant"), other], "memory://").conversation()
    dial = chat.guard(lambda merchant: "on hold", name="dial")
    dial("A"), dial("B")
    assert f'dial "B": 1/3 calls, {allowed} more allowed' in chat.next_bar().splitlines()
    assert [dial("B") for _ in range(3)].count("on hold") == allowed


@pytest.mark.parametrize(
    ("calls", "row"), [(2, "pay: 30/100 sum, 70 more allowed"), (1, "pay: 30/100 sum, 0 more allowed")]
)
def test_an_amount_stays_allowed_while_any_call_is(calls, row):
    chat = StatusBar([Quota("pay", 100, amount="sum"), Quota("pay", calls)]).conversation()
    chat.guard(lambda **_: "paid", name="pay")(sum=30)
    assert row in chat.next_bar().splitlines()


@pytest.mark.parametrize(("limit", "listings", "is_named"), [(0, 0, False), (1, 1, False), (2, 1, True)])
def test_a_hint_does_not_name_a_tool_whose_limit_is_reached(limit, listings, is_named):
    tools = [{"type": "function", "function": {"name": name}} for name in ("read_file", "list_dir")]
    messages = [user(), *step("list_dir") * listings, *step("read_file", "Error: No such file or directory")]
    chat = StatusBar([Quota("list_dir", limit, on_limit="show")]).conversation()
    error = last_bar(chat.project({**body(messages), "tools": tools})).splitlines()[-2]
    assert error.startswith("error not_found") and ("list_dir" in error) == is_named
