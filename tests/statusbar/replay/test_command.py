"""The command's output and exit status, with and without what tokens and money need."""

import os
import subprocess
import sys
import threading

import pytest
import tiktoken

from statusbar import tokens
from statusbar.replay import batch
from tests.support.chat import answer, body, dials, step, user
from tests.support.replay import THREE_DIALS, Replayer

TODOS = [{"content": "phone Acme", "status": "completed"}, {"content": "write it up", "status": "pending"}]
STUCK = [user(), *dials(*["Acme"] * 4, content="Error: the line is busy"), *step("write_todos", todos=TODOS), answer()]


def test_the_terminal_shows_every_finding(replay):
    outcome = replay(STUCK, "--model", "openai/gpt-4o", config=THREE_DIALS)
    shown = " ".join(outcome.stdout.split())
    assert outcome.exit_code == 0
    for finding in (
        "6 steps, 5 calls, 1 violation, 1 loop, 4 errors",
        "dial Acme 4 4 4/3",
        "Would be refused tool target times steps dial Acme 1 4",
        "The first began at step 1. After it, the run spent 4 calls and",
        f"hint: {replay.run(STUCK)['errors'][-1]['hint']}",
        "Completed: 1/2 at step 5",
        "money, prompt cached $",
        "list price of openai/gpt-4o",
    ):
        assert finding in shown


def test_transcript_text_is_not_markup_or_control_codes_in_the_terminal(replay):
    text = "[/bold][red]x\x1b[2J\x9b\u202e\ud800:smile:"
    history = [user(), *step("write_todos", todos=[{"content": text, "status": "pending"}])]
    history += [*dials(text, content=f"Error: {text}"), *step(text)]
    shown = replay({"model": text, "messages": history}, config=THREE_DIALS).stdout
    assert shown.replace("\n", "").isprintable()
    assert r"[/bold][red]x\x1b[2J\x9b\u202e\ud800:smile:" in shown


@pytest.mark.parametrize(
    ("config", "status"),
    [
        (THREE_DIALS, 1),
        (THREE_DIALS.replace("3", "4"), 0),
        ("max_steps = 5", 1),
        ("[[loops]]\nblock = true", 1),
        ("", 2),
    ],
)
def test_check_fails_on_a_violation_and_refuses_to_check_nothing(replay, config, status):
    assert replay(STUCK, "--check", config=config).exit_code == status
    assert replay(STUCK, config=config).exit_code == 0


def test_a_bad_config_is_named(replay):
    assert "statusbar.toml, line 3: quotas[0].limt" in replay.error(STUCK, config=THREE_DIALS.replace("limit", "limt"))
    assert "absent.toml: No such file" in replay.error(STUCK, "--config", replay.folder / "absent.toml")


def test_the_page_never_overwrites_a_transcript(replay):
    path = replay.save(STUCK, "run.log")
    assert "would overwrite" in replay.error(path, "--html", path)
    assert "looks like an input" in replay.error(path, "--html", replay.save(STUCK, "other.json"))
    assert replay.json(path, "--html", replay.folder / "out/page.html")["calls"] == {"dial": 4, "write_todos": 1}
    assert [(replay.folder / name).stat().st_mode & 0o777 for name in ("out", "out/page.html")] == [0o700, 0o600]


@pytest.mark.parametrize("hangs", [False, True])
def test_counts_need_no_vocabulary(tmp_path, monkeypatch, hangs):
    finished = threading.Event()

    def download(name):
        finished.wait(30 if hangs else 0)
        raise ConnectionError

    monkeypatch.setattr(tiktoken, "get_encoding", download)
    monkeypatch.setattr(tokens, "_encoding", tokens._encoding.__wrapped__)
    monkeypatch.setattr(batch, "_PATIENCE", 0.05 if hangs else 30)
    replay = Replayer(tmp_path)
    found, shown = replay.json(STUCK), replay(STUCK, "--html", tmp_path / "page.html")
    finished.set()
    (run,) = found["runs"]
    assert (found["calls"]["dial"], run["tokens"], run["money"], run["loops"][0]["tokens"]) == (4, None, None, None)
    assert "TIKTOKEN_CACHE_DIR" in found["notes"][-1]
    assert "TIKTOKEN_CACHE_DIR" in shown.stdout
    assert "TIKTOKEN_CACHE_DIR" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_money_is_left_out_with_its_reason(replay):
    assert "names no model" in replay.run(STUCK)["notes"][0]
    assert "no price for 'scripted'" in replay.run(body(STUCK))["notes"][0]


def test_starting_the_command_loads_neither_the_tokenizer_nor_the_prices():
    code = "import sys, statusbar.cli; print({'tiktoken', 'genai_prices', 'statusbar.replay.page'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_an_output_encoding_that_lacks_the_transcripts_letters_is_no_crash(replay):
    command = [sys.executable, "-c", "from statusbar.cli import app; app()", "replay", "--no-tokens"]
    path = replay.save([user(), *step("拨号")])
    shown = subprocess.run([*command, path], capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert (shown.returncode, rb"\u62e8\u53f7" in shown.stdout) == (0, True)


def test_a_result_of_endless_spaces_has_a_token_count(count_tokens):
    assert 0 < count_tokens(" " * 1_300_000 + "x") < 100_000
