import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.coding_agents.model import ScriptedModel


@pytest.fixture(scope="session")
def node_modules(tmp_path_factory):
    """The clients, as package.json pins them. They take 1 GB: STATUSBAR_CLIENTS names a folder to keep them in."""
    unavailable = pytest.fail if os.environ.get("STATUSBAR_REQUIRE_SERVICES") else pytest.skip
    if not (shutil.which("node") and (npm := shutil.which("npm"))):
        unavailable("node and npm are not on PATH")
    folder = Path(os.environ.get("STATUSBAR_CLIENTS") or tmp_path_factory.mktemp("clients")).resolve()
    pins, installed = Path(__file__).with_name("package.json").read_text(), folder / "installed.json"
    if not (installed.exists() and installed.read_text() == pins):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text(pins)
        command = [npm, "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1200, check=True)
        except subprocess.SubprocessError as error:
            unavailable(f"npm could not install the clients: {str(error.stderr)[-300:]}")
        installed.write_text(pins)
    return folder / "node_modules"


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def start(node_modules, tmp_path, model):
    """Makes a client of the given class. It talks to the scripted model, or to the proxy at `url`."""
    return lambda kind, url=None: kind(node_modules, tmp_path, url or model.url)
