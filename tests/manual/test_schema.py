"""An editor with the JSON Schema and the real loader agree on which files are right."""

import json
import re
import tomllib
from dataclasses import fields

import pytest
from jsonschema import Draft7Validator
from typer.testing import CliRunner

from manual.schema import TABLES
from statusbar.cli import app
from statusbar.config import read_config
from statusbar.hooks.starter import STARTER
from statusbar.settings import Settings
from tests.support.docs import PAGES, ROOT, settings_examples

# A right file for each table, with %s where the keys go, and the keys that it needs.
RIGHT = {
    "Settings": ("%s", {}),
    "Quota": ("quotas = [%s]", {"tool": "dial", "limit": 3}),
    "Once": ("rules = [%s]", {"kind": "once", "tool": "pay"}),
    "Approval": ("rules = [%s]", {"kind": "approval", "tool": "pay"}),
    "Prerequisite": ("rules = [%s]", {"kind": "prerequisite", "tool": "pay", "after": "verify"}),
    "Condition": ("rules = [%s]", {"kind": "condition", "tool": "pay", "check": {"currency": "USD"}}),
    "Calls": ('rules = [{kind = "prerequisite", tool = "a", per = "id", after = "b", since = %s}]', {"tool": "edit"}),
    "Fact": ("facts = [%s]", {"tool": "get", "per": "id", "keep": ["cabin"]}),
    "Budget": ("budget = %s", {"steps": 5}),
    "LoopRule": ("loops = [%s]", {}),
    "ErrorRule": ("error_rules = [%s]", {"pattern": "sold out"}),
}
ABSENT = object()
VALUES = [
    *[ABSENT, True, False, -1, 0, 1, 2, 59, 60, 0.5],
    *["", "word", "shared", "exact", "ask", "observe", "zh", "message", "alerts", "allow", "once"],
    *[[], [""], ["word"], ["time", "cwd"], [1], [{}]],
    *[{}, {"a": "b"}, {"a": 1}, {"a": []}, {"a": ["b", "c"]}, {"a": {"b": "c"}}, {"a": {}}, {"tool": "b"}],
]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


@pytest.fixture
def verdicts(validator, tmp_path):
    """Whether the schema accepts a file, and whether the loader does."""

    def judge(text):
        by_schema = validator.is_valid(tomllib.loads(text))
        (path := tmp_path / "statusbar.toml").write_text(text, encoding="utf-8")
        try:
            read_config(path)
        except ValueError:
            return by_schema, False
        return by_schema, True

    return judge


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(one)}" for key, one in value.items() if one is not ABSENT) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.mark.parametrize("kind", [Settings, *TABLES], ids=lambda kind: kind.__name__)
def test_they_agree_on_every_key_with_every_form_of_value(kind, verdicts):
    frame, needed = RIGHT[kind.__name__]
    found = {}
    for key in dict.fromkeys([*[field.name for field in fields(kind)], *needed, "store", "unheard_of"]):
        for value in VALUES:
            table = toml({**needed, key: value})
            text = table[1:-1] if kind is Settings else frame % table
            found[text] = verdicts(text)
    assert [text for text, (by_schema, by_loader) in found.items() if by_schema != by_loader] == []
    assert set(found.values()) == {(True, True), (False, False)}


@pytest.mark.parametrize("page", [page for page in PAGES if settings_examples(page)])
def test_both_accept_the_manuals_examples(page, verdicts):
    assert [text for text in settings_examples(page) if verdicts(text) != (True, True)] == []


def test_both_accept_the_installers_file_with_its_rules_off_and_on(verdicts):
    switched_on = re.sub(r"^# ", "", STARTER, flags=re.MULTILINE)
    assert {"quotas", "rules", "budget"} <= tomllib.loads(switched_on).keys()
    assert verdicts(STARTER) == verdicts(switched_on) == (True, True)


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ('quotas = [{tool = "pay", limit = 2.5, amount = "usd"}]', True),
        ('quotas = [{tool = "pay", limit = "2.50", amount = "usd"}]', True),
        ('quotas = [{tool = "pay", limit = -2.5, amount = "usd"}]', False),
        ('budget = {usd = "0.50"}', True),
        ('budget = {usd = "0.00"}', False),
        ('facts = [{tool = "get", per = "id", count = "status"}]', True),
        ('facts = [{tool = "get", count = "status"}]', False),
        ('facts = [{tool = "get", keep = ["a"], records = "items"}]', False),
        ('rules = [{kind = "condition", tool = "pay", check = "builtins:bool"}]', True),
        ('[quotas]\ntool = "dial"\nlimit = 3', False),
        ('[[quotas]]\ntool = "dial"\nlimit = 3\nmode = "show"', False),
    ],
)
def test_they_agree_where_keys_depend_on_each_other(text, is_right, verdicts):
    assert verdicts(text) == (is_right, is_right)


@pytest.mark.parametrize(
    "text",
    [
        'error_rules = [{pattern = "("}]',
        'quotas = [{tool = "a", limit = 1, name = "x"}, {tool = "b", limit = 1, name = "x"}]',
        'rules = [{kind = "condition", tool = "pay", check = "no_such_module:check"}]',
    ],
)
def test_only_the_loader_finds_the_mistakes_that_the_manual_says(text, verdicts):
    assert verdicts(text) == (True, False)


def test_the_command_prints_the_file_that_is_generated():
    assert CliRunner().invoke(app, ["schema"]).stdout == (ROOT / "statusbar/statusbar.schema.json").read_text("utf-8")
