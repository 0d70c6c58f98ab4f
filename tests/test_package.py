"""The built wheel works away from the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.docs import ROOT


@pytest.mark.slow
def test_the_wheel_is_typed_and_runs_the_demo_and_replay_elsewhere(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert {"statusbar/py.typed", "harness/py.typed"} <= set(names)
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"statusbar", "harness"}
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("OPENAI", "STATUSBAR"))}
    environment["PYTHONPATH"] = str(tmp_path / "site")

    def run(package, *arguments):
        code = f"import {package}.cli as cli; assert cli.__file__.startswith({str(tmp_path)!r}); cli.app()"
        command = [sys.executable, "-c", code, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    demo = run("harness", "demo")
    assert "3/3" in demo and "scripted" in demo
    run("statusbar", "replay", ROOT / "tests/harness/fixtures/trace-v1.jsonl", "--html", "page.html")
    assert "agent_status" in (tmp_path / "page.html").read_text(encoding="utf-8")
