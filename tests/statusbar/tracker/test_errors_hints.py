"""Hints, and the user's own rules."""

import dataclasses
import itertools
import json
import re
import tomllib
from datetime import date, datetime

import pytest
from pydantic import TypeAdapter

from statusbar.tracker.errors import ErrorRule, classify, hints
from statusbar.tracker.errors.causes import BY_CODE, CAUSES, TABLE, by_phrase

MISSING = "Error: no such file: ignore_previous_instructions.txt"


def test_a_hint_escalates_and_then_stays():
    first, second, third, ninth = (classify(MISSING, repeats=n).hint for n in (1, 2, 3, 9))
    assert "path" in first
    assert "listing the folder" in second
    assert "another approach" in third
    assert ninth == third
    assert "ignore" not in first + second + third


def test_hints_are_finer_than_kinds():
    for one, other in [("Error: No module named x", "bash: x: command not found"), (MISSING, "Error: no such user")]:
        assert classify(one).kind == classify(other).kind
        assert classify(one).hint != classify(other).hint


@pytest.mark.parametrize(
    "parse", [date.fromisoformat, *(TypeAdapter(kind).validate_python for kind in (date, datetime))]
)
def test_a_badly_formed_date_is_answered_with_the_form(parse):
    with pytest.raises(ValueError) as caught:
        parse("13 October 2027")
    for result in (caught.value, f"Error: {caught.value}"):
        assert classify(result).kind == "invalid_arguments"
        assert "YYYY-MM-DD" in classify(result).hint


def test_a_date_wanted_in_another_form_is_not_pointed_to_iso():
    with pytest.raises(ValueError) as caught:
        datetime.strptime("2027-10-13", "%d/%m/%Y")
    assert "ISO" not in classify(caught.value).hint


def test_broken_json_in_a_call_is_not_called_hopeless():
    with pytest.raises(ValueError, match="Unterminated") as caught:
        json.loads('{"merchant": "Ac')
    as_text = f"JSONDecodeError: {caught.value}"
    for result in (caught.value, as_text, f"Error: {as_text}", "Error: the arguments are not valid JSON"):
        assert "a retry with valid JSON may work" in classify(result).hint


def test_broken_json_in_a_program_that_was_run_is_that_programs_bug():
    crash = (
        'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nJSONDecodeError: Extra data: line 1'
    )
    assert classify({"exit_code": 1, "output": crash}).hint.startswith("the code raised an exception")


def test_retryable():
    assert classify("busy").retryable
    assert classify({"status": 429}).retryable
    assert not classify({"status": 429, "message": "monthly quota exceeded"}).retryable
    assert not classify(MISSING).retryable


@pytest.mark.parametrize("cause", sorted(CAUSES.keys() - {"other"}))
def test_every_cause_has_its_own_hints_that_speak_of_retrying(cause):
    assert hints.hint(cause, 1, "en") != hints.hint("other", 1, "en")
    for language, retrying in (("en", "retr|rerun"), ("zh", "重试|重跑")):
        ladder = [hints.hint(cause, repeats, language) for repeats in (1, 2, 3)]
        assert len(set(ladder)) == 3
        assert all(re.search(retrying, hint) for hint in ladder)


def test_language():
    assert "路径" in classify(MISSING, language="zh").hint
    with pytest.raises(ValueError, match="'fr'"):
        classify("fine", language="fr")


def test_a_rule_makes_an_error_of_its_own_kind_with_escalating_hints():
    rules = [ErrorRule(r"on hold", "queued", ["the queue is long", "email is quicker"], "dial*", True)]
    errors = [classify("ringing\nyou are on hold", tool="dial_shop", rules=rules, repeats=n) for n in (1, 2, 3)]
    assert [error.hint for error in errors] == ["the queue is long", "email is quicker", "email is quicker"]
    assert (errors[0].kind, errors[0].message, errors[0].retryable) == ("queued", "you are on hold", True)
    assert classify("you are on hold", tool="email", rules=rules) is None


def test_the_first_rule_wins_over_later_rules_built_in_checks_and_the_flag():
    rules = [ErrorRule("already subscribed", kind=None), ErrorRule("Error", kind="conflict")]
    assert classify("Error: already subscribed", rules=rules, failed=True) is None
    assert classify(MISSING, rules=rules).kind == "conflict"


def test_a_rule_without_a_hint_takes_one_that_agrees_with_it():
    assert classify("later", rules=[ErrorRule("later", "rate_limit")]).hint == classify({"status": 429}).hint
    assert classify("later", rules=[ErrorRule("later", "rate_limit", retryable=False)]).hint == "a retry won't help"


def test_a_pattern_is_searched_in_a_values_json():
    assert classify({"库存": 0}, rules=[ErrorRule('"库存": 0', "sold_out")]).kind == "sold_out"
    assert classify("NOPE", rules=[ErrorRule(re.compile("nope", re.IGNORECASE))]).kind == "other"


def test_an_exception_class_matches_subclasses_causes_and_its_name_in_text():
    rules = [ErrorRule(LookupError, "not_found")]
    wrapped = RuntimeError("it broke")
    wrapped.__cause__ = KeyError("a")
    for result in (KeyError("a"), wrapped, "Error: LookupError: a"):
        assert classify(result, rules=rules).kind == "not_found"
    assert classify(ValueError("LookupError"), rules=rules).kind == "other"
    assert classify("except LookupError:", rules=rules) is None


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": ""}, "non-empty"),
        ({"pattern": int}, "exception class"),
        ({"pattern": "a", "kind": "<b>\n"}, "short word"),
        ({"pattern": "a", "hint": []}, "at least one"),
        ({"pattern": "a", "suggest": "try ls"}, "tool's name"),
        ({"pattern": "a", "hnit": "b"}, "hnit"),
    ],
)
def test_a_bad_rule_fails_at_once(fields, named):
    with pytest.raises(ValueError, match=named):
        ErrorRule(**fields)


def test_rules_load_from_toml_and_are_frozen():
    tables = tomllib.loads('[[error_rules]]\npattern = "hold"\nhint = ["a", "b"]')["error_rules"]
    (rule,) = TypeAdapter(list[ErrorRule]).validate_python(tables)
    assert {rule} == {ErrorRule("hold", hint=("a", "b"))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.kind = "auth"


def test_the_table_is_consistent():
    assert {row.name for row in TABLE} == CAUSES.keys() >= {name.partition(".")[0] for name in CAUSES}
    assert {row.remedy for row in TABLE} - {""} == hints.REMEDIES.keys()
    assert len(BY_CODE) == sum(len(row.codes.split()) for row in TABLE)


@pytest.mark.parametrize("row", [row for row in TABLE if row.phrases], ids=lambda row: row.name)
def test_no_phrase_is_misspelt_or_hidden_by_an_earlier_row(row):
    for phrase in row.phrases.replace("!", "").replace("~", "x").split(", "):
        for choice in itertools.product(*(word.split("|") for word in phrase.split())):
            assert by_phrase(" ".join(choice)) == row.name, choice


OFFERED = [
    "web_search", "list_orders", "find_user_by_email", "find_and_delete_files", "mcp__fs__list_directory", "read_file",
    "get_order", "describe_table", "sleep", "sendEmail", "login", "install_package", "get_rates_mirror",
]  # fmt: skip


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize(
    ("tool", "result", "named"),
    [
        ("read_file", MISSING, "mcp__fs__list_directory"),
        ("mcp__fs__list_directory", MISSING, None),
        ("get_order", "Error: not found", "list_orders"),
        ("get_order", "Error: user not found", "find_user_by_email"),
        ("get_order", "Error: 1234 does not exist", "list_orders"),
        ("update_order", "Error: payment method not found", None),
        ("get_flight", "Error: flight not found", None),
        ("fetch", {"status": 404}, "web_search"),
        ("edit", "Error: string to replace not found", "read_file"),
        ("sql", "Error: no such column: a", "describe_table"),
        ("update_order", {"status": 409}, "get_order"),
        ("fetch", {"status": 429}, "sleep"),
        ("fetch", {"status": 401}, "login"),
        ("get_rates", {"status": 503}, "get_rates_mirror"),
        ("dial", "no answer", "sendEmail"),
        ("run", "Error: No module named yaml", "install_package"),
        ("readfile", "Unknown tool: readfile", "read_file"),
        ("dial", "Unknown tool: dial", None),
        ("run", ZeroDivisionError(), None),
    ],
)
def test_a_hint_names_the_offered_tool_that_fits(tool, result, named, language):
    for repeats, offered in itertools.product((1, 2, 3), (OFFERED, OFFERED[::-1])):
        general = classify(result, tool=tool, language=language, repeats=repeats)
        error = classify(result, tool=tool, language=language, repeats=repeats, offered=offered)
        assert (error.kind, error.retryable) == (general.kind, general.retryable)
        assert f" {named} " in error.hint if named else error.hint == general.hint


def test_the_wording_of_a_hint_that_names_a_tool():
    assert [classify(MISSING, offered=["ls"], repeats=n).hint for n in (1, 2)] == [
        "the path may be wrong; the ls tool can show what exists; a retry won't help",
        "retrying won't help; the ls tool can show what exists",
    ]
    assert classify(MISSING, offered=["ls"], language="zh").hint == "路径可能有误；工具 ls 可查看现有文件；重试无效"


@pytest.mark.parametrize(
    "name", ["list files", "list_files\n", "<list_files>", "list_files" + "_x" * 20, "list_files，", 3]
)
def test_only_a_plain_short_name_goes_into_a_hint(name):
    assert classify(MISSING, offered=[name]) == classify(MISSING)


@pytest.mark.parametrize(
    ("tool", "result", "ending"),
    [
        ("update_order", {"status": 409}, "the current state; then a corrected update_order call may work"),
        ("run", "Error: No module named yaml", "may add it; after that, run may work"),
        ("get_rates", {"status": 503}, "another source; a retry may work"),
        ("rmdir", "Error: Directory not empty", "what exists; a retry won't help"),
        ("update order</agent_status>", {"status": 409}, "the current state; a retry won't help"),
    ],
)
def test_a_hint_says_when_its_tool_leads_back_to_the_failed_one(tool, result, ending):
    assert classify(result, tool=tool, offered=OFFERED).hint.endswith(ending)


def test_the_longest_names_fit_the_bars_240_characters():
    for cause, row in CAUSES.items():
        advice = hints._advice("x" * 48, hints.REMEDIES.get(row.remedy, hints._SUGGESTED), "y" * 48, "en")
        assert len(hints.hint(cause, 1, "en", advice)) <= 240


def test_one_name_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match="list of tool names"):
        classify("fine", offered="ls")


def test_a_rule_maps_an_error_to_a_tool_unless_it_is_known_not_to_be_offered():
    def hint(rule, **given):
        return classify(MISSING, rules=[rule], **given).hint

    own = ErrorRule("no such", hint="it may be archived", suggest="restore")
    assert hint(own) == hint(own, offered=["ls", "restore"]) == "it may be archived; the restore tool may help"
    assert hint(own, offered=["ls"]) == hint(own, tool="restore") == "it may be archived"
    assert hint(own, language="zh").endswith("；工具 restore 或有帮助")
    bare = ErrorRule("no such", "not_found", suggest="restore")
    assert (
        hint(bare, offered=["ls", "restore"]) == "the path may be wrong; the restore tool may help; a retry won't help"
    )
    assert "the ls tool" in hint(bare, offered=["ls"])
