"""What the rows on errors and loops say once a quota rules a retry out."""

import pytest

from statusbar import Quota, StatusBar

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
        (Quota("dial", 1, refund_failures=True), ["A"]),
    ],
)
def test_a_retry_that_may_be_allowed_is_not_ruled_out(quota, turns):
    row = last_row(quota, *turns)
    assert row.startswith("error unavailable")
    assert NO_RETRY not in row
