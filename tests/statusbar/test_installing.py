import re

from tests.support.docs import ROOT


def test_nothing_advises_installing_by_a_name_that_is_not_published():
    files = [
        *ROOT.glob("statusbar/**/*.py"),
        *ROOT.glob("harness/**/*.py"),
        *ROOT.glob("docs/**/*.md"),
        ROOT / "README.md",
    ]
    by_name = r"agent-statusbar\[|(?:pip|pipx|uv tool|uv) (?:install|add) ['\"]?(?:agent-)?statusbar"
    assert len(files) > 100 and [file for file in files if re.search(by_name, file.read_text(encoding="utf-8"))] == []
