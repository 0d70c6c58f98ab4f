import asyncio
import threading

import pytest

from statusbar import Approval, Condition, LimitWarning, Once, Quota, Refusal, StatusBar
from tests.support.loop import Loop


def test_a_check_sees_the_call_and_allows_only_by_returning_true():
    seen = []

    def check(call):
        seen.append((call.tool, dict(call.arguments), call.conversation, call.tenant))
        return call.arguments.pop("answer")

    chat = StatusBar([Quota("dial", 9)], rules=[Condition("dial", check)]).conversation("a", tenant="acme")
    decisions = [chat.admit("dial", {"answer": answer}) for answer in (True, 1, None, "", "only from 9 to 17")]
    assert [one.allowed for one in decisions] == [True, False, False, False, False]
    assert decisions[-1].refusal.startswith("Not run: dial is not allowed: only from 9 to 17; do not repeat")
    assert seen[0] == ("dial", {"answer": True}, "a", "acme") and len(seen) == 5
    assert chat.state().quotas[0].used == 1


def test_a_check_that_raises_refuses_and_only_the_application_hears_why():
    chat = StatusBar(rules=[Condition("dial", lambda call: {}["db.internal"])]).conversation()
    with pytest.warns(LimitWarning, match="db.internal"):
        refusal = chat.admit("dial").refusal
    assert "could not be checked" in refusal and "db.internal" not in refusal


async def test_an_async_check_runs_on_the_callers_loop_and_a_plain_one_off_it():
    places = []

    async def awaited(call):
        places.append(asyncio.get_running_loop())
        return call.arguments["to"] == "ann"

    def plain(call):
        places.append(threading.current_thread())
        return True

    bar = StatusBar(rules=[Condition("dial", awaited), Condition("dial", plain)])

    @bar.guard
    async def dial(to):
        return "rang"

    assert await dial("ann") == "rang" and isinstance(await dial("bob"), Refusal)
    assert places[0] is asyncio.get_running_loop() and places[1] is not threading.current_thread()
    chat = bar.conversation()
    assert chat.admit("dial", {"to": "ann"}) and not chat.admit("dial", {"to": "bob"})


def test_the_bar_says_when_a_check_forbids_every_call_and_when_that_ends():
    hour = 12
    rules = [
        Condition("dial", lambda call: 9 <= hour < 17 or "dialling is allowed from 9 to 17"),
        Condition("pay", lambda call: call.arguments.get("usd", 0) > 5 or "too little"),
    ]
    loop = Loop(StatusBar(rules=rules).conversation())
    assert loop.bar() == []
    hour = 20
    assert loop.say().bar() == ["dial: not allowed: dialling is allowed from 9 to 17"]
    assert loop.turn(("look", {}, "ok")).bar() == ["look: 1 call"]
    hour = 9
    assert loop.turn(("look", {}, "fine")).bar() == ["look: 2 calls", "dial: allowed now"]
    assert loop.say().bar() == ["look: 2 calls"]


def test_a_limit_of_zero_says_nothing_while_it_may_not_apply():
    quotas = [Quota("dial", 0, when=lambda arguments: False), Quota("bash", 0, command="rm")]
    assert Loop(StatusBar(quotas).conversation()).bar() == ["bash (rm): not allowed"]


def test_every_kind_of_rule_can_be_written_in_a_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "house_rules.py").write_text("def is_ann(call):\n    return call.arguments['to'] == 'ann'\n")
    (path := tmp_path / "statusbar.toml").write_text("""
rules = [
  {kind = "once", tool = "mail", per = "to"},
  {kind = "approval", tool = "wire", when = {currency = "EUR"}, expires = 60},
  {kind = "condition", tool = "dial", check = "house_rules:is_ann"},
  {kind = "condition", tool = "fax", check = {to.country = ["US", "CA"]}},
  {kind = "prerequisite", tool = "bash", command = "git commit", after = {tool = "bash", command = "pytest"}},
]
""")
    chat = StatusBar.from_toml(path).conversation()
    assert chat.admit("mail", {"to": "a"}) and not chat.admit("mail", {"to": "a"})
    assert chat.admit("wire", {"currency": "EUR"}).approval
    assert chat.admit("dial", {"to": "ann"}) and not chat.admit("dial", {"to": "bob"})
    assert chat.admit("fax", {"to": {"country": "CA"}})
    assert "it runs only where to.country is US or CA" in chat.admit("fax", {}).refusal
    assert "until bash (pytest) has succeeded" in chat.admit("bash", {"command": "git commit"}).refusal


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('kind = "twice"\ntool = "a"', r"line 2: rules\[0\].kind: expected one of 'once'"),
        ('kind = "once"\ntool = "a"\nscop = "shared"', r"line 4: rules\[0\].scop: unknown key; did you mean 'scope'"),
        ('kind = "prerequisite"\ntool = "a"', r"rules\[0\].after: this key is required"),
        ('kind = "once"\ntool = "(finish)"', "only a Prerequisite"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_place(tmp_path, table, message):
    (path := tmp_path / "statusbar.toml").write_text(f"[[rules]]\n{table}\n")
    with pytest.raises(ValueError, match=message):
        StatusBar.from_toml(path)


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("tmp/a", True),
        ("./tmp/a", True),
        ("src/../tmp/a", True),
        (["tmp/a", "tmp/b"], True),
        ("tmp/../src/a", False),
        ("tmp/..", False),
        (["tmp/a", "src/a"], False),
        ([], False),
    ],
)
def test_a_mapping_allows_only_what_fits_it_whole(path, allowed):
    chat = StatusBar(rules=[Condition("delete", {"path": "tmp/*"})]).conversation()
    assert chat.admit("delete", {"path": path}).allowed is allowed


def test_a_check_sees_the_defaults_that_the_tool_would_get():
    rules = [Condition("delete", lambda call: not call.arguments.get("force")), Condition("wire", {"unit": "USD"})]
    chat = StatusBar(rules=rules).conversation()
    delete = chat.guard(lambda path, force=True: "Deleted", name="delete")
    assert isinstance(delete("a"), Refusal) and delete("a", force=False) == "Deleted"
    assert chat.guard(lambda amount, unit="USD": "Sent", name="wire")(5) == "Sent"


@pytest.mark.parametrize(
    "check",
    [
        lambda call: isinstance(call.arguments, dict) and call.arguments.get("ticket") == 7,
        lambda call: "ticket" in str(call.arguments),
    ],
)
def test_the_bar_does_not_forbid_what_only_the_arguments_can_tell(check):
    chat = StatusBar(rules=[Condition("deploy", check)]).conversation()
    assert "deploy" not in chat.next_bar()
    assert chat.admit("deploy", {"ticket": 7})


@pytest.mark.parametrize("default", [50, 500])
def test_behind_a_dispatcher_a_check_judges_what_the_tool_receives(default):
    small = Condition("wire", lambda call: call.arguments.get("usd", 0) <= 100)
    bar = StatusBar([Quota("wire", 9)], rules=[small, Approval("wire"), Once("wire")])
    chat = bar.conversation()
    wire = chat.guard(lambda usd=default: "Sent", name="wire")
    execute = chat.guard(lambda name, arguments: wire(**arguments), dispatcher=True)
    bar.approve(execute("wire", {}).approval)
    assert (execute("wire", {}) == "Sent") is (default == 50)
    assert chat.state().quotas[0].used == (default == 50) and not bar.approvals()


def test_a_condition_is_not_held_against_a_call_that_only_a_history_shows():
    loop = Loop(StatusBar(rules=[Condition("dial", lambda call: "it is night now")]).conversation())
    loop.bar()
    with pytest.warns(LimitWarning, match="ran with no guard"):
        assert "dial: 1 call" in loop.turn(("dial", {}, "rang")).bar()
