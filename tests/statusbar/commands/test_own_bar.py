"""`--bar module:name` gives a command the application's own store, rules and functions."""

import json
import shlex
from contextlib import closing

import pytest
from typer.main import get_command

from statusbar.cli import app
from statusbar.proxy.options import Options
from statusbar.stores import open_store
from tests.statusbar.commands.service import SOURCE, picked, run, use
from tests.support.chat import body, step, user
from tests.support.docs import ROOT

BAR = "--bar", "shop:bar"
COMMANDS = [
    *["log", "approvals", "approve 1", "reject 1", "unknown", "settle a --done", "erase abc", "status c"],
    *["quota show", "quota grant a", "quota reset a", "quota conversation c", "quota forget c"],
    *["budget show c", "budget add c --steps 1", "store accept-loss", "replay a.json"],
    "proxy --upstream http://127.0.0.1:9",
]


def make_store():
    with closing(open_store("sqlite:///state.db")) as store:
        list(store.conversations())


def test_a_grant_lands_on_the_target_that_the_application_counts(shop):
    chat = shop.bar.conversation("t1")
    assert use(chat, "dial", phone="+1 415 555 0122") and not use(chat, "dial", phone="4155550122")
    assert '"+14155550122"' in run("quota", "grant", "dial", "--target", "415-555-0122", *BAR)
    assert picked(json.loads(run("quota", "show", "--json", *BAR)), "target", "limit") == [("+14155550122", 2)]
    assert use(chat, "dial", phone="4155550122") and not use(chat, "dial", phone="4155550122")


def test_replay_uses_the_rules_and_leaves_the_store_and_the_listener_alone(shop, folder):
    use(shop.bar.conversation("t1"), "dial", phone="212 555 0100")
    store, heard = shop.bar._runtime.store, len(shop.heard)
    before = list(store.conversations()), list(store.counters())
    messages = [user(), *step("dial", phone="415-555-0122"), *step("dial", phone="(415) 555 0122")]
    (folder / "run.json").write_text(json.dumps(body(messages)))
    assert "1 violation" in run("replay", "run.json", "--check", "--no-tokens", *BAR, status=1)
    assert (list(store.conversations()), list(store.counters())) == before and len(shop.heard) == heard


def test_the_proxy_takes_the_applications_rules_and_store(shop):
    proxied = Options("http://127.0.0.1:9", application="shop:bar").bar()
    assert use(proxied.conversation("p"), "dial", phone="415-555-0122")
    assert not use(shop.bar.conversation("t1"), "dial", phone="(415) 555 0122")


def test_every_command_on_limits_or_a_store_has_the_flag():
    def leaves(command, name=""):
        inner = getattr(command, "commands", {})
        return [leaf for word in inner for leaf in leaves(inner[word], f"{name} {word}".strip())] or [name]

    # The hooks' own commands go by the project's file, as the hooks do, and `schema` reads no settings.
    wanted = [name for name in leaves(get_command(app)) if not name.startswith(("hook", "allow", "schema"))]
    assert [name for name in wanted if not any(f"{one} ".startswith(f"{name} ") for one in COMMANDS)] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_module_and_a_clash_are_plain_errors(folder, command):
    assert "no module 'shop'" in run(*command.split(), *BAR, status=2)
    if not command.startswith("status"):
        assert "only one of them" in run(*command.split(), *BAR, "--config", "a.toml", status=2)


@pytest.mark.parametrize(
    ("source", "reference", "said"),
    [
        ("", "shop", "such as app.main:bar"),
        ("", "./shop.py:bar", "such as app.main:bar"),
        ("", "shop.py:bar", "Leave out the .py"),
        (SOURCE, "shop:Bar", "Its bars are: bar"),
        (SOURCE, "shop:e164", "is a function"),
        (SOURCE, "shop:bar", "in the memory of each process"),
        ("import not_installed", "shop:bar", "raised ModuleNotFoundError: No module named 'not_installed'"),
        ("raise SystemExit(0)", "shop:bar", "raised SystemExit"),
    ],
    ids=range(8),
)
def test_a_wrong_bar_is_a_plain_error(folder, source, reference, said):
    (folder / "shop.py").write_text(source.replace("URL", "'memory://'"))
    assert said in run("log", "--bar", reference, status=2)


def test_another_store_may_be_named_and_what_the_application_prints_stays_out_of_the_json(folder):
    (folder / "shop.py").write_text(SOURCE.replace("URL", "'memory://'"))
    (folder / "statusbar.toml").write_text("not read")
    assert run("log", *BAR, "--store", "sqlite:///absent.db", status=1) and not (folder / "absent.db").exists()
    (folder / "other.py").write_text(SOURCE.replace("URL", "'sqlite:///state.db'"))
    make_store()
    assert json.loads(run("log", "--json", "--bar", "other:bar")) == {"version": 1, "records": []}


@pytest.mark.parametrize("store", ["'sqlite:///state.db'", "open_store('sqlite:///state.db')"])
@pytest.mark.parametrize("command", [one for one in COMMANDS if not one.startswith(("replay", "proxy"))])
def test_a_command_in_the_wrong_folder_names_the_missing_store_and_makes_none(folder, command, store):
    (folder / "shop.py").write_text(f"from statusbar.stores import open_store\n{SOURCE.replace('URL', store)}")
    command = command.replace("grant a", "grant dials --target 4155550122").replace("erase abc", "erase 4155550122")
    assert f"{folder.resolve() / 'state.db'} does not exist" in run(*command.split(), *BAR, status=1)
    assert list(folder.glob("state.db*")) == []


def test_a_normalize_function_that_raises_grants_nothing(folder):
    source = SOURCE.replace("URL", "'sqlite:///state.db'").replace('return "+1"', "return 1 / 0 +")
    (folder / "shop.py").write_text(source.replace("0 + +", "0 +"))
    make_store()
    assert "raised ZeroDivisionError" in run("quota", "grant", "dials", "--target", "x", *BAR, status=1)


def test_the_manuals_commands_run(folder):
    page = (ROOT / "docs/reference/operating.md").read_text(encoding="utf-8")
    (folder / "shop.py").write_text(source := page.partition("```python\n")[2].partition("```")[0])
    exec(source, names := {})
    chat = names["bar"].conversation("ticket-7")
    use(chat, "dial", phone="4155550122"), use(chat, "refund", TimeoutError(), order="A17", usd=20)
    ids = iter([use(chat, "refund", order=order, usd=250).approval for order in "BC"])
    commands = [shlex.split(line)[1:] for line in page.splitlines() if line.startswith("statusbar ")]
    assert {"log", "approvals", "approve", "reject", "unknown", "settle", "quota"} <= {one[0] for one in commands}
    for command in commands:
        assert run(*[next(ids) if word == "ID" else word for word in command])
