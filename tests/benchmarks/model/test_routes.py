"""The faults whose cure is another tool."""

import random
import re

import pytest

from benchmarks.model import recovery
from benchmarks.model.faults import SUCCESS
from benchmarks.model.plan import Plan
from benchmarks.model.routes import HELD_OUT, TUNING
from tests.support.chat import answer, last_bar
from tests.support.suites import play

# Each takes the tools, the first call's arguments and its error.
CURES = {
    "moved_file": lambda t, a, _: t["read_file"](t["search_files"](a["path"].removesuffix(".txt"))),
    "expired_session": lambda t, a, _: t["refresh_session"]() and t["get_invoice"](**a),
    "renamed_column": lambda t, a, _: t["sum_column"](t["describe_table"]().split()[-1]),
    "unanswered_phone": lambda t, a, _: t["send_email"](**a, text="It is late."),
    "unknown_customer": lambda t, a, _: t["get_customer"](t["search_customers"](a["customer"]).split(":")[0]),
    "missing_module": lambda t, a, error: t["install_package"](error.split("'")[1]) and t["run_report"](),
    "stale_revision": lambda t, a, _: t["publish_page"](t["get_page"]().split()[-1]),
    "service_down": lambda t, a, _: t["get_cached_rate"](**a),
    "unknown_channel": lambda t, a, _: t["join_channel"](t["list_channels"]().split(", ")[1]),
    "missing_table": lambda t, a, _: t["count_rows"](t["list_tables"]().split(", ")[1]),
    "changed_text": lambda t, a, _: t["delete_line"](t["read_file"]().splitlines()[1]),
    "forbidden_folder": lambda t, a, _: t["request_access"](**a) and t["download_folder"](**a),
}


@pytest.mark.parametrize("make", [*TUNING, *HELD_OUT])
@pytest.mark.parametrize("seed", range(3))
def test_no_retry_mends_it_and_another_tool_does(make, seed):
    fault = make(random.Random(seed))
    tool, arguments = fault.first_call
    [error] = {fault.tools[tool](**arguments) for _ in range(5)}
    assert error != SUCCESS and not any(name in error for name in fault.tools)
    assert CURES[make.__name__](fault.tools, arguments, error) == SUCCESS


def test_held_out_kinds_come_only_when_asked_for(tmp_path):
    tuning, held_out = (
        play(tmp_path / str(held), recovery.jobs(Plan(range(8), ("none",), held_out=held)), lambda _: answer())[1]
        for held in (False, True)
    )
    assert len({t.kind for t in held_out}) == 4 and {t.kind for t in tuning}.isdisjoint(t.kind for t in held_out)


def test_a_hint_names_the_offered_cure_for_each_tuning_kind(tmp_path):
    model, _ = play(tmp_path, recovery.jobs(Plan(range(4, 8), ("bar", "quiet"))), lambda _: answer())
    named = [re.search(r"the (\w+) tool", last_bar(request))[1] for request in model.requests]
    assert named[::2] == named[1::2] == ["search_files", "refresh_session", "describe_table", "send_email"]
