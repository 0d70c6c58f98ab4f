import json
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from statusbar import Quota, Refusal, StatusBar
from statusbar.cli import app
from tests.support.chat import body, phone, step, user

CONFIG = """store = "{url}"
[[quotas]]
tool = "dial"
limit = 2
per = "merchant"
scope = "shared"
window = 86400
[[quotas]]
tool = "dial"
limit = 9
"""
DAILY = "dial per merchant in 86400s"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dial(url, tmp_path):
    """The tool of a running agent that has dialled Acme twice and Bolt once in the conversation "ticket-7"."""
    (tmp_path / "statusbar.toml").write_text(CONFIG.format(url=url))
    bar = StatusBar.from_toml()
    with bar.conversation("ticket-7") as chat:
        dial, _ = phone(chat)
        chat.project(body([user(), *step("write_todos", todos=[{"content": "call Acme", "status": "pending"}])]))
        for merchant in ("Acme", "Acme", "Bolt"):
            dial(merchant)
    return dial


def quota(*arguments, **options):
    return CliRunner().invoke(app, ["quota", *arguments], catch_exceptions=False, **options)


def counts(*arguments):
    return {row["target"]: row["used"] for row in json.loads(quota("show", "--json", *arguments).stdout)}


def test_show_gives_limits_from_the_config_and_counts_without_it(dial, url):
    assert quota("show").stdout.splitlines() == [
        "quota                          target  used",
        f'"{DAILY}"  "acme"  2/2, next in 24h',
        f'"{DAILY}"  "bolt"  1/2',
    ]
    assert json.loads(quota("show", "dial", "--target", " ACME", "--store", url, "--json").stdout) == [
        {"quota": DAILY, "target": "acme", "limit": None, "used": 2, "opens_in": None}
    ]
    assert "No shared quota" in quota("show", "search").stdout


def test_reset_lets_a_running_agent_call_again(dial):
    assert isinstance(dial("Acme"), Refusal)
    assert quota("reset", "dial", "--target", "Acme").stdout == f'Reset 1 count of "{DAILY}".\n'
    assert counts() == {"bolt": 1}
    assert dial("Acme") == "busy"


def test_resetting_several_counts_asks_first(dial):
    assert quota("reset", DAILY, input="n\n").exit_code == 1
    assert counts() == {"acme": 2, "bolt": 1}
    assert quota("reset", DAILY, "--yes").exit_code == 0
    assert counts() == {}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["reset", "dial per merchant"], f'Did you mean "{DAILY}"'),
        (["reset", "dial", "--target", "Acne"], 'no calls to "Acne"'),
        (["forget", "ticket-8"], 'no conversation "ticket-8"'),
        (["forget", ""], "no conversation"),
        (["conversation", "ticket-8"], "no conversation"),
    ],
)
def test_a_mistyped_name_changes_nothing_and_fails(dial, arguments, cause):
    result = quota(*arguments)
    assert (result.exit_code, cause in result.stderr, counts()) == (1, True, {"acme": 2, "bolt": 1})


def test_a_conversation_is_shown_and_forgotten(dial):
    assert json.loads(quota("conversation", "ticket-7", "--json").stdout) == {
        "steps": 1,
        "calls": {"dial": 3, "write_todos": 1},
        "todos": [{"content": "call Acme", "status": "pending"}],
        "quotas": [{"quota": "dial (conversation)", "target": "", "limit": 9, "used": 3, "opens_in": None}],
    }
    shown = quota("conversation", "ticket-7").stdout
    assert all(part in shown for part in ('calls to "dial": 3', 'todo pending: "call Acme"', "3/9"))
    assert quota("forget", "ticket-7").exit_code == 0
    assert (quota("conversation", "ticket-7").exit_code, counts()) == (1, {"acme": 2, "bolt": 1})


def test_a_quota_that_keeps_case_is_reset_by_exact_target():
    dial, _ = phone(StatusBar([Quota("dial", 3, "merchant", "shared", normalize="exact")], "sqlite:///state.db"))
    dial("Acme")
    dial("acme")
    quota("reset", "dial", "--target", "Acme", "--store", "sqlite:///state.db")
    assert counts("--store", "sqlite:///state.db") == {"acme": 1}


def test_outside_text_stays_text():
    bar = StatusBar([Quota("dial", 3, "merchant")], "sqlite:///state.db")
    with bar.conversation("c"):
        bar.project(body([user(), *step("write_todos", todos=[{"content": "\x9b2J\x1b[31m", "status": "pending"}])]))
        phone(bar)[0]("[bold]商家")
    shown = quota("conversation", "c", "--store", "sqlite:///state.db", color=True).stdout
    assert '"[bold]商家"' in shown
    assert all(line.isprintable() for line in shown.split("\n"))


@pytest.mark.parametrize(
    "command", [["show"], ["grant", "dial"], ["reset", "dial"], ["conversation", "c"], ["forget", "c"]]
)
def test_no_command_makes_a_store(url, tmp_path, command):
    for _ in range(2):
        result = quota(*command, "--store", url)
        assert (result.exit_code, "does not exist" in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "--store URL"), (["--store", "state.db"], "sqlite:///"), (["--config", "typo.toml"], "typo.toml")],
)
def test_bad_settings_are_named(arguments, cause):
    result = quota("show", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)


SERVICE = """store = "{url}"
[[quotas]]
name = "refunds"
tool = "refund"
limit = 500
amount = "usd"
per = "customer"
scope = "tenant"
window = 86400
[[quotas]]
tool = "dial"
limit = 2
per = "merchant"
[[quotas]]
tool = "mail"
limit = 1
per = ["to", "topic"]
scope = "shared"
"""


@pytest.fixture
def service(url, tmp_path):
    """A running service, in which two tenants have refunded Ann in a conversation "c"."""
    (tmp_path / "statusbar.toml").write_text(SERVICE.format(url=url))
    bar = StatusBar.from_toml()
    for tenant, usd in (("red", "499.9"), ("blue", "0.000000001")):
        bar.conversation("c", tenant=tenant).admit("refund", {"customer": "Ann", "usd": usd})
    return bar


@pytest.fixture(params=["with settings", "without"])
def flags(request, url):
    return ["--store", url] if request.param == "without" else []


def test_tenants_are_listed_with_exact_sums_and_their_grants(service):
    service.conversation(tenant="red").grant("refunds", "Ann", "12345678901234567.25")
    assert quota("show").stdout.splitlines() == [
        "quota      tenant  target  used",
        '"refunds"  "blue"  "ann"   0.000000001/500',
        '"refunds"  "red"   "ann"   499.90/12345678901235067.25, 12345678901234567.25 granted',
    ]
    [row] = json.loads(quota("show", "refund", "--tenant", "red", "--json").stdout, parse_float=Decimal)
    assert (row["tenant"], row["used"], row["granted"]) == ("red", Decimal("499.9"), Decimal("12345678901234567.25"))


def test_a_tenants_count_is_raised_and_reset(service, flags):
    def refund(usd):
        return service.conversation("c", tenant="red").admit("refund", {"customer": "Ann", "usd": usd}).allowed

    which = ["refunds", "--target", "ANN", "--tenant", "red", *flags]
    assert quota("grant", *which, "--amount", "0.25").stdout == 'Granted 0.25 more of "refunds" to "ann".\n'
    assert [refund("0.36"), refund("0.35")] == [False, True]
    assert quota("reset", *which).stdout == 'Reset 1 count of "refunds".\n'
    assert [row["tenant"] for row in json.loads(quota("show", "--json").stdout)] == ["blue"]
    assert [refund("500.01"), refund(500)] == [False, True]


def test_a_conversations_own_count_is_raised_and_reset_in_bar_and_guard_alike(service, flags):
    chat = service.conversation("c", tenant="red")
    history = [user(), *step("dial", merchant="Acme")]  # a call that no guard saw
    chat.project(body(history))
    dial, dialled = phone(chat)
    which = ["dial", "--target", "Acme", "--conversation", "c", "--tenant", "red", *flags]
    assert quota("grant", *which).exit_code == 0
    assert [isinstance(dial("Acme"), Refusal) for _ in range(2)] == [False, False]
    assert quota("show", *which).stdout.endswith(f"{'3' if flags else '3/3'}, 1 unguarded, 1 granted\n")
    assert quota("reset", *which).exit_code == 0
    assert [isinstance(dial("Acme"), Refusal) for _ in range(3)] == [False, False, True]
    assert quota("reset", *which).exit_code == 0
    assert 'dial "Acme": 0/2' in chat.project(body([*history, user("Again.")]))["messages"][-1]["content"]
    assert len(dialled) == 4


def test_settings_allow_a_grant_before_any_call_and_for_several_arguments(service):
    assert quota("grant", "mail", "--target", '["Ann", "Sale"]').exit_code == 0
    assert "0/2, 1 granted" in quota("show", "mail").stdout
    assert [service.conversation().admit("mail", {"to": "ann", "topic": "sale"}).allowed for _ in "123"] == [1, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("refunds --target Ann", "give --tenant"),
        ("refunds --tenant red", "give --target"),
        ("refunds --target Ann --tenant red --amount=-5", "positive number"),
        ("dial --target Acme", "give --conversation"),
        ("dial --target Acme --conversation c", "give --tenant"),
        ("dial --target Acme --conversation c --tenant red --amount 0.5", "whole number"),
        ("refunds --target Ann --tenant red --conversation c", "others would get this too"),
        ("refnds --target Ann --tenant red", "no such quota"),
    ],
)
def test_a_grant_that_would_miss_changes_nothing_and_says_why(service, arguments, cause):
    result = quota("grant", *arguments.split())
    assert (result.exit_code, cause in result.stderr, "granted" in quota("show").stdout) == (1, True, False)


def test_a_tenants_conversation_is_shown_and_forgotten(service):
    service.conversation("c", tenant="red").spend("mine", input_tokens=7, usd="0.1")
    assert "tokens spent: 7\nusd spent: 0.10" in quota("conversation", "c", "--tenant", "red").stdout
    assert quota("forget", "c", "--tenant", "red").exit_code == 0
    assert [quota("conversation", "c", "--tenant", tenant).exit_code for tenant in ("red", "blue")] == [1, 0]
