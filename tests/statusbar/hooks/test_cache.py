"""The hooks keep their parsed settings, and must never go by settings that the files no longer hold."""

import os

import pytest

from statusbar import config
from statusbar.hooks import places
from statusbar.hooks.config import settings_for
from statusbar.hooks.dialects import CLAUDE_CODE, DIALECTS

PUSHES = '[[quotas]]\ntool = "Bash"\ncommand = "git push"\nlimit = {}\n'


def limits(project, dialect=CLAUDE_CODE):
    return [(quota["tool"], quota["limit"]) for quota in settings_for(dialect, str(project)).get("quotas", ())]


def test_a_file_is_parsed_once(project, monkeypatch):
    (project / "statusbar.toml").write_text(PUSHES.format(2))
    first = settings_for(CLAUDE_CODE, str(project))
    monkeypatch.delattr(config, "read_config")
    assert settings_for(CLAUDE_CODE, str(project)) == first


def test_an_edit_applies_at_once_even_with_the_same_size_and_time(project):
    file = project / "statusbar.toml"
    for limit in (2, 1, 2):
        file.write_text(PUSHES.format(limit))
        os.utime(file, (0, 0))
        assert limits(project) == [("Bash", limit)]
    file.write_text(PUSHES.format("x"))
    with pytest.raises(ValueError, match="line 4"):
        limits(project)
    file.unlink()
    assert limits(project) == []


def test_each_agent_gets_its_own_settings_and_a_new_user_file_applies(project, home):
    (project / "statusbar.toml").write_text(PUSHES.format(2))
    assert [limits(project, one) for one in DIALECTS.values()] == [[(one.shell, 2)] for one in DIALECTS.values()]
    os.makedirs(os.path.dirname(places.user_config()))
    with open(places.user_config(), "w") as file:
        file.write(PUSHES.format(1))
    assert limits(project) == [("Bash", 2), ("Bash", 1)]


def test_a_file_that_is_saved_while_it_is_read_is_not_kept_under_its_old_text(project, monkeypatch):
    (file := project / "statusbar.toml").write_text(PUSHES.format(2))
    read = config.read_config
    with monkeypatch.context() as patch:
        patch.setattr(
            config, "read_config", lambda path, **how: file.write_text(PUSHES.format(9)) and read(path, **how)
        )
        assert limits(project) == [("Bash", 9)]
    file.write_text(PUSHES.format(2))
    assert limits(project) == [("Bash", 2)]


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"a": ', b"\xff"])
def test_a_damaged_cache_changes_nothing(project, damage):
    (project / "statusbar.toml").write_text(PUSHES.format(2))
    limits(project)
    with open(os.path.join(places.state_folder(), "hook-settings-1.json"), "wb") as file:
        file.write(damage)
    assert limits(project) == [("Bash", 2)]
