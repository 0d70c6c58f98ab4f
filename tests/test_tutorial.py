"""The tutorial works when its blocks are pasted into one file, as it tells a newcomer to do."""

import os
import re
import subprocess
import sys

from harness import ScriptedModel
from tests.support.docs import ROOT, blocks, outputs

PAGE = "docs/tutorial.md"


def test_the_pasted_file_needs_no_key_and_prints_only_what_the_page_shows(tmp_path):
    (tmp_path / "support.py").write_text("\n".join(blocks(PAGE)), encoding="utf-8")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    done = subprocess.run(
        [sys.executable, "support.py"],
        cwd=tmp_path,
        env=environment | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "".join(filter(None, outputs(PAGE)))


def test_the_edit_for_a_real_model_fits_the_last_block(capsys):
    (diff,) = re.findall(r"^```diff\n(.*?)^```", (ROOT / PAGE).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    before, after = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != sign) for sign in "+-")
    model = ScriptedModel([("dial", {"merchant": "Globex"}), "Globex did not answer."])
    edited = "\n".join(blocks(PAGE)).replace(before, after)
    exec(edited.replace("OpenAI()", "stand_in"), {"stand_in": model.client()})
    assert capsys.readouterr().out.endswith("Answer: Globex did not answer.\n")
    assert 'dial "Globex": 1/2 calls' in model.requests[-1]["messages"][-1]["content"]


def test_a_tool_call_on_the_last_step_is_refused_and_the_block_catches_the_end_of_the_budget(capsys):
    answer = '"Acme did not answer, so I have refunded order A17."'
    exec("\n".join(blocks(PAGE)).replace(answer, "DIAL"), {})
    refusal, stop = capsys.readouterr().out.splitlines()[-2:]
    assert refusal.startswith("dial -> Not run: the budget is spent") and stop.startswith("Stopped: ")
