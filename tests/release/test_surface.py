"""A program written against a release keeps working. Later releases may add to all of this."""

import importlib

import pytest

from tests.release.checkout import each, losses
from tests.release.surface import broken_calls, changes, commands, describe, parameters_of, returned_types


@pytest.mark.parametrize(("release", "name"), each("names.json"))
def test_a_public_name_takes_the_calls_that_it_took(release, name):
    assert changes(release.load("names.json")[name], describe(name)) == []


@pytest.mark.parametrize("package", ["statusbar", "harness"])
def test_a_package_exports_what_it_did(release, package):
    names = release.load("names.json")
    released = {name.split(":")[1].split(".")[0] for name in names if name.startswith(f"{package}:")}
    assert released <= set(importlib.import_module(package).__all__)


def test_returned_objects_keep_their_fields(release):
    assert losses(release.load("returned.json"), returned_types(release)) == []


def test_the_commands_keep_their_flags(release):
    released, today = release.load("commands.json"), commands()
    required = {(name, flag) for name in released for flag, facts in today.get(name, {}).items() if facts["required"]}
    assert [(name, flag) for name, flag in required if not released[name].get(flag, {}).get("required")] == []
    for flags in released.values():
        for facts in flags.values():
            if facts.pop("required"):
                del facts["default"]  # what was required may become optional
            if facts["variable"] is None:
                del facts["variable"]
    # Left out, this flag now keeps what was installed, which for new settings is off as before.
    if flag := released.get("statusbar hooks install", {}).get("--finish-todos"):
        flag["default"] = "None"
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
