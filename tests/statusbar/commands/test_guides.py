"""The guides on logs and on production: their commands run, and print what the pages show."""

import re
import shlex

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from tests.support.docs import ROOT
from tests.support.replay import byte_tokens  # noqa: F401


def without_padding(text):
    return "\n".join(line.rstrip() for line in text.splitlines())


@pytest.mark.filterwarnings("ignore::statusbar.LimitWarning")  # the examples send no request
@pytest.mark.usefixtures("byte_tokens")
@pytest.mark.parametrize(("page", "outputs"), [("docs/guides/logs.md", 2), ("docs/guides/production.md", 1)])
def test_the_commands_print_what_the_guide_shows(folder, page, outputs):
    names, printed, compared = {}, None, 0
    for language, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8")):
        if language == "python":
            exec(text, names)
            printed = None  # tests/test_docs.py compares what Python prints
        elif language == "toml":
            (folder / "statusbar.toml").write_text(text)
        elif language == "sh":
            for line in [line for line in text.splitlines() if "--agent" not in line]:
                done = CliRunner().invoke(app, shlex.split(line.partition(" > ")[0])[1:], env={"COLUMNS": "80"})
                assert done.exit_code == (1 if "--check" in line else 0), done.output
                printed = without_padding(done.stdout)
        elif printed is not None:
            assert text.rstrip() in printed
            compared += 1
    assert compared == outputs
