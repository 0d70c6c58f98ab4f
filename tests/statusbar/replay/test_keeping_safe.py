"""Replay shows no secret, and the manual's commands destroy no rules."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.hooks.transcript import MODELS, Transcript
from tests.support.chat import answer, user
from tests.support.docs import ROOT

BODY = "Zq7Lm2Xv9Rt4Kb8Nc3Wd6Yf1Hg5Jp0Ts7Ue2"
SECRETS = [f"sk-ant-api03-{BODY}", f"ghp_{BODY}", f"AKIA{BODY[:16].upper()}", f"postgres://app:{BODY}@db/app"]
SECRETS += [f"Authorization: Bearer {BODY}", f"password={BODY}"]


@pytest.mark.parametrize("before", [0, 55, 385])  # so that each cut falls inside a secret
def test_no_output_holds_a_secret_or_the_start_of_one(replay, before):
    for number, secret in enumerate(SECRETS):
        text = f"{'x' * before} {secret} {'y' * 700}"
        calls = [("bash", {"command": f"curl {text}"}), ("dial", {"merchant": text})]
        calls += [("todo_write", {"todos": [{"content": text, "status": "pending"}]})]
        messages = [user(text)]
        for id, (name, arguments) in enumerate(calls * 2):
            made = {"id": str(id), "type": "function", "function": {"name": name, "arguments": arguments}}
            result = "ok" if name == "todo_write" else f"Error: {text}"
            messages += [
                answer(text) | {"tool_calls": [made]},
                {"role": "tool", "tool_call_id": str(id), "content": result},
            ]
        file = replay.save(messages, f"runs/{number}.json")
    config, page = '[[quotas]]\ntool = "dial"\nlimit = 1\nper = "merchant"\n', replay.folder / "page.html"
    outputs = [replay(file.parent, *flags, config=config) for flags in (["--json"], ["--suggest"], ["--html", page])]
    outputs += [replay(one, config=config) for one in file.parent.iterdir()]
    assert {one.exit_code for one in outputs} == {0} and "[secret" in page.read_text()
    for shown in (page.read_text(), *(one.output for one in outputs)):
        assert BODY[:6].lower() not in shown.lower()


def test_the_manuals_commands_leave_the_users_rules_alone(tmp_path):
    pages = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    (line,) = set(re.findall(r"(?m)^statusbar replay .*--suggest.*>.*", pages))  # the others write no file
    (tmp_path / "statusbar.toml").write_text("# mine\n")
    Transcript(next(iter(MODELS)), tmp_path / "runs").request(100)
    script = f'statusbar() {{ "{sys.executable}" -m statusbar "$@" --no-tokens; }}\n{line}'
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    assert (tmp_path / "statusbar.toml").read_text() == "# mine\n"
    assert "Drawn from 1 run" in (tmp_path / line.split()[-1]).read_text()
