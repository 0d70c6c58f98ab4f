"""Hooks that a release installed go on with the sessions that it left."""

import shutil

import pytest

from tests.release.checkout import SECOND, each, since
from tests.release.hooks import STATE, Hooked, statusbar
from tests.support.hooks import bar_in, denial_in


@pytest.mark.parametrize(("release", "agent"), each("hooks.json", since(SECOND)))
def test_a_session_goes_on(release, agent, tmp_path):
    saved = release.load("hooks.json")[agent]
    shutil.copytree(release.folder / "hooks", tmp_path / STATE)
    session = Hooked(agent, tmp_path, saved["arguments"], first_number=100)
    assert statusbar(tmp_path, "status", session.id) == saved["status"]

    session.open = saved["open"]
    bar = bar_in(session.finish())
    assert "2/3" in bar and "push the fix" in bar
    assert "3/3" in bar_in(session.run("git push"))
    assert "the limit of 3 calls" in denial_in(session.run("git push"))
