import os

import pytest

from tests.support.hooks import install_command


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    return install_command(tmp_path_factory.mktemp("my tools"))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, tools):
    """A project as the working folder, and a home of its own."""
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for folder in ("my home", "my project"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "my home"))
    monkeypatch.setenv("PATH", os.pathsep.join([tools, os.defpath]))
    monkeypatch.chdir(tmp_path / "my project")
    return tmp_path / "my project"


@pytest.fixture
def home(project):
    return project.with_name("my home")
