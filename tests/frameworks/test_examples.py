"""The programs in examples/frameworks run, and the recipes of the frameworks page are lines of theirs."""

import runpy

import pytest

from tests.contract.stack import installed
from tests.contract.test_contract import ACME, last_bar
from tests.support.docs import ROOT, marked_blocks

EXAMPLES = {path.stem.removeprefix("with_"): path for path in sorted(ROOT.glob("examples/frameworks/with_*.py"))}
PROMPT = "Phone Acme until someone answers."


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_stops_at_three_dials(name, model, capsys):
    model.message_for = getattr(installed(name), "message_for", model.message_for)
    model.scripts[PROMPT] = [[ACME]] * 5
    runpy.run_path(str(EXAMPLES[name]), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("dialling Acme") == 3 and "Done." in printed
    assert "3/3" in last_bar(model.requests[PROMPT][3])


def test_each_recipe_is_from_an_example():
    programs = [set(path.read_text(encoding="utf-8").splitlines()) for path in EXAMPLES.values()]
    recipes = [code for test, code in marked_blocks("docs/guides/frameworks.md") if test.endswith("test_examples.py")]
    assert len(recipes) == len(programs)
    assert [code for code in recipes if not any(set(code.splitlines()) <= lines for lines in programs)] == []
