"""The payments guide works when it is followed to the letter: two files, a Python prompt and a second terminal."""

import os
import re
import shlex
import subprocess
import sys
from subprocess import PIPE

import pytest

from statusbar import Approval, Once, StatusBar
from tests.support.docs import ROOT, blocks

PAGE = "docs/guides/payments.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8")
SHOWN_ID = re.search(r"\(id (\w+)\)", TEXT)[1]
END = "end of the block\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*no request has carried their bar")


def paste(prompt, code):
    prompt.stdin.write(f"{code}\nprint({END!r}, end='', flush=True)\n")
    prompt.stdin.flush()
    printed = ""
    while (line := prompt.stdout.readline()) not in (END, ""):
        printed += line
    return printed


def type_in(transcript, place):
    """Run the commands of a transcript, and give the transcript that they really make."""
    made = ""
    for command in re.findall(r"^\$ (.*)", transcript, re.MULTILINE):
        words = [sys.executable, "-m", *shlex.split(command)]
        done = subprocess.run(words, **place, capture_output=True, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        made += f"$ {command}\n{done.stdout}"
    return made


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", text)


def test_the_guide_works_as_written_and_can_be_started_afresh(tmp_path):
    place = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "text": True}
    for name, code in zip(re.findall(r"Save this block as `(\S+)`", TEXT), blocks(PAGE)[:2], strict=True):
        (tmp_path / name).write_text(code, encoding="utf-8")
    steps = re.findall(r"^```(\w+)\n(.*?)^```", TEXT, re.DOTALL | re.MULTILINE)[2:]
    python = [sys.executable, *re.search(r"`python (.*?)`", TEXT)[1].split()]

    for followed in steps, steps[:4]:  # the second time goes as far as the first refund
        with subprocess.Popen(python, **place, stdin=PIPE, stdout=PIPE, stderr=PIPE) as prompt:
            id, printed = SHOWN_ID, ""
            for kind, block in followed:
                if kind == "python":
                    printed = paste(prompt, block)
                    id = found[1] if (found := re.search(r"\(id (\w+)\)", printed)) else id
                else:
                    shown = block.replace(SHOWN_ID, id)
                    assert timeless(printed if kind == "text" else type_in(shown, place)) == timeless(shown)
            assert prompt.communicate()[1].strip(">. \n") == ""  # Python printed its prompts, and no warning or error
        for file in tmp_path.glob(re.search(r"`rm (\S+)`", TEXT)[1]):
            file.unlink()


@pytest.mark.parametrize("response", [{"status": "declined"}, {"paid": False}, "The card was declined."])
def test_a_banks_own_response_counts_as_paid_until_it_is_overridden(response):
    chat = StatusBar(rules=[Once("refund", per="order")]).conversation()
    refund = chat.guard(lambda order: response, name="refund")
    assert refund("A1") == response and "already done" in refund("A1")
    chat.settle("refund", "A1", done=False, override=True)
    assert refund("A1") == response


def test_what_a_reviewer_should_know():
    rules = [Once("refund", per="order", scope="shared"), Approval("refund", when=lambda given: given["usd"] > 200)]
    bar = StatusBar(store="memory://", rules=rules)
    first, second = (bar.conversation(id).guard(lambda order, usd: "Paid.", name="refund") for id in "ab")
    bar.reject(first("A1", 250).approval, "no receipt")
    assert "no receipt" in first("A1", 250)
    id = second("A1", 250).approval
    assert first("A1", 40) == "Paid." and [request.id for request in bar.approvals()] == [id]
    bar.approve(id)
    assert "already done" in second("A1", 250)
