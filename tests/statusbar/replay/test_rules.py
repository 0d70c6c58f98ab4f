"""What the rules would have refused, or put to a person."""

import pytest

from statusbar import Approval, Fact, Once, Prerequisite, Quota, StatusBar
from statusbar.replay.guarded import ruled_tools
from tests.statusbar.replay import logs
from tests.support import chat
from tests.support.replay import lines

ONCE = '[[rules]]\nkind = "once"\ntool = "refund"\nper = "order"\n'
VERIFIED = ONCE.replace("once", "prerequisite") + 'after = "verify"\nsince = "edit"\ncheck = { ok = true }\n'
APPROVAL = '[[rules]]\nkind = "approval"\ntool = "refund"\n'
ASK = '[[quotas]]\ntool = "refund"\nlimit = 1\non_limit = "ask"\n'
FINISH = '[[rules]]\nkind = "prerequisite"\ntool = "(finish)"\nafter = "verify"\nsince = "edit"\n'
CONDITION = f'[[rules]]\nkind = "condition"\ntool = "refund"\ncheck = "{__name__}:is_economy"\n'
FACT = '[[facts]]\ntool = "look"\nper = "order"\nkeep = ["cabin"]\n'


def is_economy(call):
    cabin = call.facts["look"].get(call.arguments["order"], {}).get("cabin")
    return cabin == "economy" or f"the cabin is {cabin} and the tenant {call.tenant}"


def call(tool, result="done", failed=False, order="A1"):
    return tool, {"order": order}, result, failed


REFUND, VERIFY, EDIT = call("refund", "paid"), call("verify", '{"ok": true}'), call("edit")


def records(*calls, **options):
    """A turn for each call, and then an answer."""
    return logs.claude_code([*([(f"c{number}", *one)] for number, one in enumerate(calls)), []], **options)


def session(*calls, **options):
    return lines(records(*calls, **options))


def untimed(*calls):
    messages = [chat.user()]
    for number, (tool, arguments, result, _) in enumerate(calls):
        made = chat.call(tool, f"c{number}", **arguments)
        messages += [chat.asks(made), chat.result(made, result)]
    return messages


def assert_found(run, expected):
    """`expected` gives words of the reason for each step that has a violation."""
    found = {violation["step"]: violation["reason"] for violation in run["violations"]}
    assert found.keys() == expected.keys() and all(words in found[step] for step, words in expected.items()), found


CASES = {
    "a repeat": (ONCE, [REFUND, call("refund", order="B2"), REFUND], {3: "already done"}),
    "a firm failure": (ONCE, [call("refund", "card declined", True), REFUND, REFUND], {3: "already done"}),
    "a timeout": (ONCE, [call("refund", "timed out", True), REFUND, REFUND], {2: "is unknown", 3: "is unknown"}),
    "a prerequisite": (
        VERIFIED,
        [REFUND, call("verify", '{"ok": false}'), REFUND, VERIFY, REFUND, EDIT, REFUND],
        {1: "call that first", 3: "did not pass", 7: "ran after it"},
    ),
    "a refused call has not run": (ONCE + VERIFIED, [REFUND, VERIFY, REFUND], {1: "call that first"}),
    "a refused call's result is not read": (
        VERIFIED + '[[quotas]]\ntool = "verify"\nlimit = 1\n',
        [call("verify", '{"ok": false}'), VERIFY, REFUND],
        {2: "limit of 1", 3: "did not pass"},
    ),
    "a call that asks has run": (APPROVAL + ONCE, [REFUND, REFUND], {1: "needs a person's", 2: "already done"}),
    "a quota that asks": (ASK, [REFUND] * 3, {2: "limit of 1", 3: "limit of 1"}),
    "a condition on a fact": (
        FACT + CONDITION,
        [call("look", '{"cabin": "first"}'), REFUND, call("look", '{"cabin": "economy"}'), REFUND],
        {2: "the cabin is first and the tenant None"},
    ),
    "finishing unchecked": (FINISH, [VERIFY, EDIT], {3: "ran after it"}),
    "finishing checked": (FINISH, [EDIT, VERIFY], {}),
    "a command in the background": (
        VERIFIED.partition("per")[0] + 'after = "Bash"\n',
        [("Bash", {"command": "pytest"}, "Command running in background with ID: b1", False), REFUND],
        {2: "no result yet"},
    ),
}


@pytest.mark.parametrize("loops", ["", "[[loops]]\nblock = true\n"], ids=["", "with blocked loops"])
@pytest.mark.parametrize("case", CASES)
def test_each_rule_reads_the_recorded_results(replay, case, loops):
    config, calls, expected = CASES[case]
    assert_found(replay.run(session(*calls), config=config + loops), expected)
    assert replay(session(*calls), "--check", config=config + loops).exit_code == bool(expected)


@pytest.mark.parametrize(("mode", "refused"), [("observe", True), ("show", False)])
def test_modes(replay, mode, refused):
    (found,) = replay.run(session(REFUND, REFUND), config=f'mode = "{mode}"\n{ONCE}')["violations"]
    assert (found["refused"], found["limit"], found["target"], found["by_rule"]) == (refused, "refund", "A1", True)


def test_a_failure_in_prose_frees_nothing_and_refunds_nothing(replay):
    log = untimed(call("refund", "Error: something went wrong"), REFUND)
    assert_found(replay.run(log, config=ONCE), {2: "is unknown"})
    quota = '[[quotas]]\ntool = "refund"\nlimit = 1\nrefund_failures = true\n'
    assert_found(replay.run(log, config=quota), {2: "limit of 1"})


def test_the_terminal_the_page_and_the_overview_tell_each_cause_apart(replay, tmp_path):
    log, config = session(REFUND, VERIFY, REFUND, REFUND), ONCE + VERIFIED + APPROVAL
    assert [one["asks"] for one in replay.run(log, config=config)["violations"]] == [False, True, False]
    shown = " ".join(replay(log, "--html", tmp_path / "page.html", config=config).stdout.split())
    for text in (shown, (tmp_path / "page.html").read_text()):
        for words in ("Would be put to a person", "refund is already done", "refund is not allowed until verify has"):
            assert words in text
    assert "would be put to a person" in (tmp_path / "page.html").read_text()
    for number in range(4):
        replay.save(
            session(REFUND, VERIFY, REFUND, REFUND, session=f"s{number}", prefix=f"p{number}"), f"runs/{number}.jsonl"
        )
    overview = replay(tmp_path / "runs", config=config).stdout
    assert "put to a person" in overview and "already done" in overview and "not allowed" in overview


def test_a_call_that_waited_in_the_recording_was_approved_once(replay):
    waiting = StatusBar(rules=[Approval("refund")]).conversation().admit("refund", {"order": "A1"}).refusal
    assert_found(replay.run(session(call("refund", waiting), REFUND, REFUND), config=APPROVAL), {3: "needs a person's"})


@pytest.mark.parametrize(("apart", "expected"), [(10, {3: "already done"}), (40, {2: "too old", 3: "too old"})])
def test_within_follows_the_logs_times(replay, apart, expected):
    run = replay.run(session(VERIFY, REFUND, REFUND, apart=apart), config=VERIFIED + "within = 30\n" + ONCE)
    assert_found(run, expected)
    assert "allowed, verify" in run["timeline"][1]["bar"]


def test_within_counts_from_the_result_of_a_slow_call(replay):
    log = records(VERIFY, REFUND)
    for record in log[3:]:
        record["timestamp"] = logs.at(600)
    assert_found(replay.run(lines(log), config=VERIFIED + "within = 30\n"), {})


@pytest.mark.parametrize(("apart", "expected"), [(10, {2: "already done"}), (40, {})])
def test_a_window_follows_the_logs_times(replay, apart, expected):
    assert_found(replay.run(session(REFUND, REFUND, apart=apart), config=ONCE + "window = 30\n"), expected)


def test_what_cannot_be_judged_is_said(replay):
    log, config = untimed(VERIFY, REFUND), VERIFIED + "within = 30\n" + ONCE + "window = 30\n"
    report = replay.json(log, config=config)
    assert "one window of a rule" in report["notes"][0] and "`within`" in report["unchecked"][0]
    assert replay(log, "--check", config=config).exit_code == 3
    assert replay(log, "--check", config=f'mode = "show"\n{FINISH}').exit_code == 3
    assert "the rule on 'verfy'" in replay.json(log, config=VERIFIED.replace("verify", "verfy"))["notes"][-1]


def test_runs_share_a_shared_once_in_the_order_of_their_calls(replay, tmp_path):
    for name, apart in (("early", 1), ("a-late", 50)):
        replay.save(session(REFUND, session=name, prefix=name, apart=apart), f"runs/{name}.jsonl")
    runs = replay.json(tmp_path / "runs", config=ONCE + 'scope = "shared"\n')["runs"]
    assert ["late" in run["name"] for run in runs if run["violations"]] == [True]


def test_results_are_kept_for_every_tool_that_the_rules_cover():
    rules = [Once("pay"), Prerequisite("ship", after=["pack", "weigh"], since="mcp__*")]
    runtime = StatusBar(
        [Quota("dial", 1, on_limit="ask"), Quota("x", 1)], rules=rules, facts=[Fact("look", keep=["a"])]
    )._runtime
    assert set(ruled_tools(runtime.settings)) == {tool for id in runtime.ruled for tool in runtime.limits[id].tools}
