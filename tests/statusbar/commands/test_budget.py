import json

import pytest
from typer.testing import CliRunner

from statusbar import Budget, BudgetExceeded, Quota, StatusBar
from statusbar.cli import app
from tests.statusbar.commands.service import listed, picked, run
from tests.support.chat import body, user


def budget(*arguments):
    return CliRunner().invoke(app, ["budget", *arguments], catch_exceptions=False)


@pytest.fixture
def stopped(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    chat = StatusBar(store=url, budget=Budget(steps=1, usd=5)).conversation("ticket-42", tenant="red")
    chat.project(body([user()]))
    chat.spend("scripted", input_tokens=900, usd="0.25")
    return chat, ["ticket-42", "--tenant", "red", "--store", url]


def test_a_stopped_run_goes_on_once_a_person_adds_to_its_budget(stopped, tmp_path):
    chat, whose = stopped
    with pytest.raises(BudgetExceeded):
        chat.project(body([user()]))
    assert budget("add", *whose, "--steps", "5", "--usd", "1.50").stdout == (
        'Added 5 steps and 1.50 usd to the budget of "ticket-42".\n'
    )
    assert budget("show", *whose).stdout == "steps: 1 spent, 5 added\ntokens: 900 spent\nusd: 0.25 spent, 1.50 added\n"
    (config := tmp_path / "statusbar.toml").write_text("[budget]\nsteps = 1\nusd = 5\n")
    shown = json.loads(budget("show", *whose, "--config", str(config), "--json").stdout)
    assert (shown["steps"]["left"], shown["usd"]) == (5, {"spent": 0.25, "added": 1.5, "left": 6.25})
    assert "steps left: 5 of 6" in chat.project(body([user()]))["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "Say what to add"), (["--usd", "$5"], "--usd: expected"), (["--steps", "-1"], "--steps")]
)
def test_a_bad_amount_adds_nothing(stopped, flags, cause):
    refused = budget("add", *stopped[1], *flags)
    assert refused.exit_code == 2 and cause in refused.stderr
    assert "added" not in budget("show", *stopped[1]).stdout


def test_the_log_names_who_added_to_a_budget_until_that_name_is_erased(stopped):
    chat, whose = stopped
    budget("add", *whose, "--steps", "5", "--by", "Ana Lima")
    assert picked(listed("log", *whose[-2:]), "kind", "amount", "by") == [("granted", 5, "Ana Lima")]
    run("erase", "Ana Lima", *whose[-2:])
    assert picked(listed("log", *whose[-2:]), "amount", "by") == [(5, "[erased]")]
    assert "steps left: 5 of 6" in chat.project(body([user()]))["messages"][-1]["content"]


def test_a_conversation_that_has_spent_nothing_says_so(tmp_path):
    StatusBar([Quota("dial", 1)], url := f"sqlite:///{tmp_path}/state.db").conversation("a").admit("dial", {})
    assert budget("show", "a", "--store", url).stdout.startswith("No spending is recorded")


def test_a_mistyped_id_starts_no_conversation(stopped):
    refused = budget("add", "ticket-24", *stopped[1][1:], "--steps", "5")
    assert refused.exit_code == 1 and "has no conversation" in refused.stderr
