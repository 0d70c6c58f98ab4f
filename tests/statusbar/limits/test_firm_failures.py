"""`refund_failures` gives a call back only where the tool itself says that it did nothing."""

import subprocess
from contextlib import suppress

import httpx
import pytest

from statusbar import ErrorRule, Quota, StatusBar
from tests.support.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore:A call to .* ran with no guard")


def raised_from(error, cause):
    error.__cause__ = cause
    return error


FIRM = [
    {"error": "card declined"},
    '{"ok": false}',
    {"status_code": 404},
    {"exit_code": 2, "stderr": "no such file"},
    "Exit code: 1\nno such file",
    "The till is shut",
    ValueError("no such order"),
    subprocess.CalledProcessError(1, "pay"),
]
NOT_FIRM = [
    "Refunded $20. Reason: item not found",
    "Error: card declined",
    {"error": "upstream timed out"},
    {"status_code": 504},
    {"exit_code": -9},
    TimeoutError(),
    ConnectionResetError(),
    httpx.ReadTimeout("invalid state"),
    httpx.ReadError(""),
    httpx.RemoteProtocolError("invalid response"),
    raised_from(ValueError("invalid payment"), TimeoutError()),
    subprocess.TimeoutExpired("pay", 1),
]


def new_chat():
    rules = [ErrorRule("till is shut")]
    return StatusBar([Quota("refund", 1, refund_failures=True)], error_rules=rules).conversation()


def through_a_guard(chat, outcome):
    def refund():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    with suppress(Exception):
        chat.guard(refund)()


def through_record(chat, outcome):
    assert chat.admit("refund")
    chat.record("refund", None, outcome)


@pytest.mark.parametrize("way", [through_a_guard, through_record])
@pytest.mark.parametrize(("outcome", "used"), [(one, 0) for one in FIRM] + [(one, 1) for one in NOT_FIRM], ids=repr)
def test_what_is_given_back(way, outcome, used):
    way(chat := new_chat(), outcome)
    assert chat.state().quotas[0].used == used


@pytest.mark.parametrize(("outcome", "used"), [({"error": "card declined"}, 0), ("Error: card declined", 1)])
def test_a_history_is_read_in_the_same_way(outcome, used):
    Loop(chat := new_chat()).turn(("refund", {}, outcome)).bar()
    assert chat.state().quotas[0].used == used


@pytest.mark.parametrize(("text", "used"), [("no", 0), ("timed out", 1)])
def test_the_clients_flag_is_firm_unless_the_answer_was_lost(text, used):
    chat = new_chat()
    assert chat.admit("refund")
    chat.record("refund", None, text, failed=True)
    assert chat.state().quotas[0].used == used


def test_a_failure_for_one_target_never_gives_back_anothers_call():
    chat = StatusBar([Quota("refund", 1, per="order", refund_failures=True)]).conversation()
    assert chat.admit("refund", {"order": "O1"})
    chat.record("refund", {"order": "O2"}, {"error": "no such order"})
    assert not chat.admit("refund", {"order": "O1"})
