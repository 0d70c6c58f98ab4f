"""A program written against the first release keeps working. Later releases may add to all of this."""

import importlib

import pytest

from tests.release.checkout import load, losses
from tests.release.surface import broken_calls, commands, describe, parameters_of, returned_types


@pytest.mark.parametrize("name", load("names.json"))
def test_a_public_name_takes_the_calls_that_it_took(name):
    released, today = load("names.json")[name], describe(name)
    assert broken_calls(released.pop("parameters", []), today.pop("parameters", [])) == []
    assert losses(released, today) == []


@pytest.mark.parametrize("package", ["statusbar", "harness"])
def test_a_package_exports_what_it_did(package):
    released = {name.split(":")[1].split(".")[0] for name in load("names.json") if name.startswith(f"{package}:")}
    assert released <= set(importlib.import_module(package).__all__)


def test_the_types_inside_a_state_keep_their_fields():
    assert losses(load("returned.json"), returned_types()) == []


def test_the_commands_keep_their_flags():
    released, today = load("commands.json"), commands()
    required = {(name, flag) for name in released for flag, facts in today.get(name, {}).items() if facts["required"]}
    assert [(name, flag) for name, flag in required if not released[name].get(flag, {}).get("required")] == []
    for flags in released.values():
        for facts in flags.values():
            if facts.pop("required"):
                del facts["default"]  # what was required may become optional
            if facts["variable"] is None:
                del facts["variable"]
    assert losses(released, today) == []


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        (lambda a=0, b=1, new=None, *, c=2: 0, False),
        (lambda a, new=None, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b=1, *, c=3: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, c=2, new: 0, True),
    ],
)
def test_a_break_is_told_from_an_addition(today, breaks):
    assert bool(broken_calls(parameters_of(lambda a, b=1, *, c=2: 0), parameters_of(today))) == breaks
