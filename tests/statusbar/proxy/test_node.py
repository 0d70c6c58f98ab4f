"""A Node loop on the official `openai` package, against a scripted model that keeps dialling."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.proxy import ACME, Chat, Responses, assert_valid_and_growing


def unavailable(reason):
    if os.environ.get("STATUSBAR_REQUIRE_SERVICES") == "1":
        pytest.fail(f"{reason}, and STATUSBAR_REQUIRE_SERVICES=1 forbids skipping", pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    if not (shutil.which("node") and (npm := shutil.which("npm"))):
        unavailable("node and npm are not on PATH")
    folder = shutil.copytree(Path(__file__).with_name("node"), tmp_path_factory.mktemp("agent") / "node")
    flags = [
        "--no-package-lock",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--prefer-offline",
        "--fetch-retries=0",
    ]
    try:
        subprocess.run([npm, "install", *flags], cwd=folder, capture_output=True, text=True, timeout=180, check=True)
    except subprocess.SubprocessError as error:
        unavailable(f"npm could not install the openai package: {str(error.stderr)[-300:]}")
    return folder / "agent.js"


@pytest.mark.parametrize(("api", "provider"), [("chat", Chat), ("responses", Responses)])
@pytest.mark.parametrize("mode", ["whole", "streamed"])
@pytest.mark.slow
def test_an_unchanged_node_loop_gets_exactly_three_dials(live_proxy, agent, api, provider, mode):
    model = provider([ACME], [ACME], [ACME, ACME], *[[ACME]] * 9)
    url = live_proxy(model.handle).base_url.join("/v1")
    environment = {**os.environ, "OPENAI_BASE_URL": str(url), "OPENAI_API_KEY": "sk-test"}
    run = subprocess.run(["node", agent, api, mode], env=environment, capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stderr
    outcome = json.loads(run.stdout)
    assert outcome["dialled"] == ["Acme"] * 3 and "the limit of 3 calls" in outcome["answer"]
    assert_valid_and_growing(model)
