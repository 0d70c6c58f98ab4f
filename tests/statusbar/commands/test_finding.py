"""How a command finds its store, and what it says when something is missing."""

import os
import subprocess
import sys

from statusbar import Once, StatusBar
from tests.statusbar.commands.service import listed, picked, run, use
from tests.support.docs import ROOT
from tests.support.hooks import PUSHES, Session

STORE = "--store", "sqlite:///state.db"


def test_with_no_flag_a_command_reads_the_store_of_the_hooks_that_ran_here(folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    (folder / "statusbar.toml").write_text(PUSHES)
    assert "--store URL" in run("log", status=2) and not (folder / "state").exists()
    session = Session("claude-code")
    for _ in range(3):
        session.run("git push")
    assert picked(listed("log"), "kind") == ["ran", "ran", "refused"]
    assert "2/2" in run("quota", "conversation", session.id)


def test_a_missing_settings_file_is_named(folder):
    assert run("log", "--config", "no.toml", status=2).startswith("The settings file no.toml cannot be read: No such")


def test_settling_without_a_target_does_not_claim_that_nothing_is_unknown(folder):
    chat = StatusBar(store=STORE[1], rules=[Once("refund", per="order")]).conversation("a")
    use(chat, "refund", TimeoutError(), order="A17")
    assert "give the target" in run("settle", "refund", "--done", *STORE, status=1)


def test_a_letter_that_the_outputs_encoding_lacks_is_spelt_out(folder):
    use(StatusBar(store=STORE[1], rules=[Once("mail", per="to")]).conversation("a"), "mail", to="退款")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-m", "statusbar", "log", *STORE], env=environment)
    assert rb'"\u9000\u6b3e"' in output


def test_an_old_sqlite_is_named_with_the_version_that_is_needed(folder, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 22, 0))
    assert "needs SQLite 3.24 or later" in run("log", *STORE, status=1)
