"""Hints, and the user's own rules."""

import dataclasses
import re
import tomllib
from datetime import date, datetime

import pytest
from pydantic import TypeAdapter

from statusbar.tracker.errors import ErrorRule, classify, hints
from statusbar.tracker.errors.phrases import PHRASES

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


def test_retryable():
    assert classify("busy").retryable
    assert classify({"status": 429}).retryable
    assert not classify({"status": 429, "message": "monthly quota exceeded"}).retryable
    assert not classify(MISSING).retryable


@pytest.mark.parametrize("cause", sorted({cause for cause, _ in PHRASES}))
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
