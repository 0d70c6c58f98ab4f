"""A release's programs and adapters for the frameworks that only .ci/stacks installs work on today's code."""

import pytest

from tests.contract.stack import installed
from tests.contract.test_contract import ACME, last_bar
from tests.frameworks.conftest import model  # noqa: F401
from tests.release.checkout import RELEASES, SECOND, each, since
from tests.release.programs import programs_of
from tests.release.surface import FRAMEWORKS, changes, describe

PROGRAMS = [(release, file) for release in RELEASES for file in programs_of(release) if file.endswith(".py")]
PROMPT = "Phone Acme until someone answers."


@pytest.mark.parametrize(("release", "file"), PROGRAMS)
def test_a_program_stops_at_three_dials(release, file, model, capsys):  # noqa: F811
    stack = installed(file.removeprefix("examples/frameworks/with_").removesuffix(".py"))
    model.message_for = getattr(stack, "message_for", model.message_for)
    model.scripts[PROMPT] = [[ACME]] * 5
    (code,) = programs_of(release)[file]
    exec(compile(code, file, "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed.count("dialling Acme") == 3 and "Done." in printed
    assert "3/3" in last_bar(model.requests[PROMPT][3])


@pytest.mark.parametrize(("release", "name"), each("frameworks.json", since(SECOND)))
def test_an_adapter_takes_the_calls_that_it_took(release, name):
    pytest.importorskip(FRAMEWORKS[name])
    assert changes(release.load("frameworks.json")[name], describe(name)) == []
