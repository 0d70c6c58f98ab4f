"""The limits that the owner of a support service writes."""

import decimal
import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from statusbar import LimitWarning, Quota, QuotaExceeded, Refusal, StatusBar
from statusbar.tracker.targets import target_of
from tests.support.chat import body, step, user
from tests.support.docs import ROOT

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")
SCOPES = [{}, {"window": 600}, {"scope": "tenant"}, {"scope": "shared"}, {"scope": "shared", "window": 86400}]
every_scope = pytest.mark.parametrize("reach", SCOPES, ids=lambda reach: "-".join(map(str, reach.values())) or "own")


def allowed(chat, tool, *calls):
    return [chat.admit(tool, arguments).allowed for arguments in calls]


def refunds(chat, *amounts, customer="Ann"):
    return allowed(chat, "refund", *[{"customer": customer, "usd": usd} for usd in amounts])


def used(chat):
    return {quota.target: (quota.used, quota.limit) for quota in chat.state().quotas}


def patch(*paths):
    return "*** Begin Patch\n" + "".join(f"*** Update File: {path}\n@@\n-a\n+b\n" for path in paths) + "*** End Patch"


@every_scope
@pytest.mark.parametrize("id", ["ticket", None])
def test_sums_are_exact_and_a_call_that_would_pass_does_not_run(worker, reach, id):
    chat = worker(Quota("refund", 500, "customer", amount="usd", **reach)).conversation(id, tenant="t")
    with decimal.localcontext(prec=2):
        assert refunds(chat, 499.4, 0.1, "0.20", 0.31, Decimal("0.3"), 0.01) == [True, True, True, False, True, False]
    assert refunds(chat, 500, customer="Bob") == [True]
    assert used(chat) == {"Ann": (500, 500), "Bob": (500, 500)}


@pytest.mark.parametrize("usd", [None, -5, "-0.01", float("nan"), "Infinity", True, "$5", "1,000", [5], "", 1e30])
def test_a_bad_amount_gets_a_hint_and_earns_no_credit(worker, usd):
    chat = worker(Quota("refund", 10, amount="usd", scope="shared", on_limit="raise")).conversation("c")
    assert "the argument usd must be a plain number" in chat.admit("refund", {"usd": usd}).refusal
    chat.record("refund", {"usd": usd}, "done anyway", call_id="call_0123456789")
    assert refunds(chat, 10) == [True]
    with pytest.raises(QuotaExceeded):
        refunds(chat, "0.01")


def test_the_bar_and_the_refusal_say_what_is_left():
    daily = Quota("refund", 500, "customer", "shared", amount="usd", window=86400, name="daily refunds")
    chat = StatusBar([daily], "memory://").conversation()
    assert "daily refunds: limit 500 usd per customer in 24h across conversations" in chat.next_bar()
    refunds(chat, "480.5")
    assert 'daily refunds "Ann": 480.50/500 usd in 24h across conversations, 19.50 more allowed' in chat.next_bar()
    decision = chat.admit("refund", {"customer": "ann", "usd": 20})
    assert "this call's 20 would pass the limit of 500 usd" in decision.refusal
    assert "19.50 is left" in decision.refusal
    assert [passed[:2] for passed in decision.passed] == [("daily refunds", "ann")]


@every_scope
def test_workers_and_children_never_go_a_cent_over(worker, reach):
    quota = Quota("refund", 1, "customer", amount="usd", **reach)
    chats = [worker(quota).conversation("c", tenant="t").child(number) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda chat: sum(refunds(chat, *["0.07"] * 6)), chats)) == 14
    assert used(worker(quota).conversation("c", tenant="t")) == {"Ann": (Decimal("0.98"), 1)}


@every_scope
def test_a_failed_refund_gives_its_amount_back(worker, reach):
    quota = Quota("refund", 100, amount=lambda call: call["cents"] / 100, refund_failures=True, **reach)
    chat = worker(quota).conversation("c", tenant="t")
    chat.next_bar()

    @chat.guard
    def refund(cents, works=True):
        return "sent" if works else {"error": "card declined"}

    assert [refund(9999, False), refund(6001)] == [{"error": "card declined"}, "sent"]
    assert isinstance(refund(4000), Refusal)
    assert used(chat) == {None: (Decimal("60.01"), 100)}


def test_a_call_refused_by_one_limit_is_charged_to_none(worker):
    chat = worker(Quota("refund", 2, scope="shared"), Quota("refund", 10, "customer", amount="usd")).conversation("c")
    assert refunds(chat, 11, 11, 5, 5, 0) == [False, False, True, True, False]


def test_a_list_of_tools_shares_one_count_in_any_order(worker):
    first = worker(Quota(["email", "sms"], 2, "to", "shared")).conversation()
    assert [first.admit(tool, {"to": "Ann"}).allowed for tool in ("email", "sms", "sms", "call")] == [1, 1, 0, 1]
    assert 'email or sms "Ann": 2/2 calls across conversations, limit reached' in first.next_bar()
    assert not worker(Quota(["sms", "email"], 2, "to", "shared")).conversation().admit("email", {"to": "Ann"})


@pytest.mark.parametrize(
    ("when", "arguments", "counts"),
    [
        ({"path": "src/*"}, {"path": "src/a/b.py"}, True),
        ({"path": "src/*"}, {"path": "./docs/../src/a.py"}, True),
        ({"path": "src/*"}, {"path": "src\\a.py"}, True),
        ({"path": "src/*"}, {"path": ["README", "src/a.py"]}, True),
        ({"path": "src/*"}, {"path": "docs/a.md"}, False),
        ({"path": "src/*"}, {"path": None}, False),
        ({"path": ["src/*", "*.lock"]}, {"path": "uv.lock"}, True),
        ({"to.country": "US", "urgent": True}, {"to": {"country": "US"}, "urgent": True}, True),
        ({"to.country": "US", "urgent": True}, {"to": {"country": "FR"}}, False),
        ({"level": 3}, {"level": 3.0}, True),
        (lambda call: call["usd"] > 50, {"usd": 51}, True),
        (lambda call: call["usd"] > 50, {"usd": 50}, False),
    ],
)
def test_only_matching_calls_count(when, arguments, counts):
    chat = StatusBar([Quota("tool", 1, when=when)]).conversation()
    assert allowed(chat, "tool", arguments, arguments) == [True, not counts]


def test_a_command_counts_as_often_as_its_line_runs_it(worker):
    chat = worker(Quota("bash", 2, command="git push", scope="shared")).conversation("c")
    lines = ["git stash push", "echo 'git push'", "git -C a push", "git push; git push", ["git", "push"], "git push"]
    assert allowed(chat, "bash", *[{"command": line} for line in lines]) == [True, True, True, False, True, False]
    assert "bash (git push): 2/2 calls" in chat.next_bar()
    assert chat.admit("bash", {"command": "ls"})


@pytest.mark.parametrize("condition", [{"command": "git push"}, {"when": {"command": "git push*"}}])
@pytest.mark.parametrize("text", ['{"command": "git push",}', '{"command": "git pu', "{'command': 'git push'}"])
def test_unreadable_arguments_get_a_hint_and_cost_nothing(condition, text):
    chat = StatusBar([Quota("bash", 1, **condition)]).conversation()
    assert "not valid JSON" in chat.admit("bash", text).refusal
    assert allowed(chat, "bash", *['{"command": "git push"}'] * 2) == [True, False]


def test_a_shell_that_takes_bare_text_is_read():
    chat = StatusBar([Quota("shell", 0, command="git push")]).conversation()
    assert allowed(chat, "shell", "ls", "{ git push; }", ["git", "push"]) == [True, False, False]


@pytest.mark.parametrize("line", ["cd a && git push", ["git", "push"], ["ls", "git push"]])
def test_a_line_under_another_name_counts_and_is_reported_once(line):
    chat = StatusBar([Quota("run", 0, command="git push")]).conversation()
    with pytest.warns(LimitWarning, match="no 'command' or 'cmd' argument") as said:
        assert allowed(chat, "run", {"script": line, "timeout": 5}, {"script": "ls"}) == [False, True]
    assert len(said) == 1


def test_a_command_on_all_tools_leaves_other_tools_alone_but_says_what_it_skips():
    chat = StatusBar([Quota("*", 0, command="git push"), Quota("*", 0, when={"url": "*"})]).conversation()
    assert allowed(chat, "read", {"path": "a"}) + allowed(chat, "sh", {"cmd": "git push"}) == [True, False]
    assert chat.admit("apply_patch", {"command": patch("a") + "\ngit push"})
    with pytest.warns(LimitWarning, match="name it in the quota"):
        assert chat.admit("write", {"content": "git push"})


def test_a_condition_on_an_argument_that_calls_lack_is_reported_once():
    chat = StatusBar([Quota("Write", 0, when={"path": "src/*"})]).conversation()
    with pytest.warns(LimitWarning, match="no argument 'path'") as said:
        allowed(chat, "Write", {"file_path": "src/a"}, {"file_path": "src/b"})
    assert len(said) == 1


@every_scope
@pytest.mark.parametrize("id", ["c", None])
def test_a_patch_counts_against_each_of_its_files_or_none(worker, reach, id):
    quota = Quota("apply_patch", 2, "path", when={"path": "src/*"}, **reach)
    chat = worker(quota).conversation(id, tenant="t")
    patches = [patch("src/a", "src/b", "doc"), {"input": patch("doc", "src/b")}, patch("src/c", "src/b"), patch("doc")]
    assert allowed(chat, "apply_patch", *patches) == [True, True, False, True]
    reopened = worker(quota).conversation(id, tenant="t") if id else chat
    assert used(reopened) == {"src/a": (1, 2), "src/b": (2, 2), "src/c": (0, 2)}


def test_a_failed_patch_is_given_back_to_each_file(worker):
    chat = worker(Quota("apply_patch", 1, "path", refund_failures=True)).conversation("c")
    chat.admit("apply_patch", patch("a", "b"))
    chat.record("apply_patch", patch("a", "b"), "no", failed=True)
    assert allowed(chat, "apply_patch", patch("b", "a"), patch("b")) == [True, False]


def test_a_history_alone_counts_amounts_conditions_and_files():
    bar = StatusBar([Quota("refund", 50, amount="usd", when={"kind": "card"}), Quota("apply_patch", 3, "path")])
    history = [user(), *step("refund", usd="1.10", kind="card"), *step("refund", usd=9, kind="credit")]
    history += [*step("refund", usd=-4, kind="card"), *step("apply_patch", input=patch("a", "b"))]
    assert {one.target: one.used for one in bar.state(body(history)).quotas} == {None: Decimal("1.10"), "a": 1, "b": 1}


def test_a_name_keeps_the_count_when_the_rule_is_edited(worker):
    before = Quota("email", 2, "to", "shared", name="contacts", window=600)
    after = Quota(["email", "sms"], 3, lambda call: call["to"], "shared", name="contacts", window=600.0)
    allowed(worker(before).conversation(), "email", {"to": "Ann"}, {"to": "Ann"})
    assert allowed(worker(after).conversation(), "sms", {"to": "Ann"}, {"to": "Ann"}) == [True, False]


@pytest.mark.parametrize("edit", [{"window": 7200}, {"window": None}, {"scope": "tenant"}, {"scope": "conversation"}])
def test_an_edit_that_a_name_cannot_survive_is_reported_once(worker, edit):
    def dial(**changes):
        quota = Quota("dial", 1, **{"scope": "shared", "window": 3600, "name": "dials", **changes})
        return worker(quota).conversation("c", tenant="t").admit("dial").allowed

    assert [dial(), dial()] == [True, False]
    with pytest.warns(LimitWarning, match="scope or window of the quota 'dials'"):
        dial(**edit)
    assert not dial(**edit)
    with pytest.warns(LimitWarning):
        assert not dial()  # as the warning says, the old count is still there


def test_a_conversation_whose_quota_loses_its_window_is_held_to_what_its_bar_says(worker):
    assert worker(Quota("dial", 1, window=60, name="dials")).conversation("c").admit("dial")
    chat = worker(Quota("dial", 1, name="dials")).conversation("c")
    assert "dials: 1/1 calls, limit reached" in chat.next_bar()
    with pytest.warns(LimitWarning, match="scope or window"):
        assert not chat.admit("dial")
    worker(Quota("dial", 1, name="dials")).conversation("c").grant("dials")
    assert allowed(chat, "dial", {}, {}) == [True, False]


def test_quotas_told_apart_only_by_order_get_names_that_keep_their_counts(worker):
    def quotas(first=None, second=None):
        by_user = Quota("send", 1, lambda call: call["user"], "shared", name=first)
        return by_user, Quota("send", 5, lambda call: call["team"], "shared", name=second)

    call = {"user": "Ann", "team": "Red"}
    with pytest.warns(LimitWarning, match="name='send per lambda' and name='send per lambda #2'"):
        assert worker(*quotas()).conversation().admit("send", call)
    assert not worker(*reversed(quotas("send per lambda", "send per lambda #2"))).conversation().admit("send", call)


def test_tenants_have_their_own_counts_and_may_use_one_id(worker):
    def dial(id, tenant):
        return worker(Quota("dial", 2, scope="tenant")).conversation(id, tenant=tenant).child("x").admit("dial").allowed

    assert [dial("a", "red"), dial(None, "red"), dial("b", "red"), dial("a", "blue")] == [True, True, False, True]
    with pytest.warns(LimitWarning, match="has no tenant"):
        assert [dial("a", None), dial("b", None), dial("c", None)] == [True, True, False]
    assert dial("a", "null")


@every_scope
def test_a_grant_raises_one_limit_for_one_target_on_every_worker(worker, reach):
    events = []
    quota = Quota("dial", 1, "merchant", name="dials", **reach)
    chat = worker(quota).conversation("c", tenant="t")
    assert allowed(chat, "dial", *[{"merchant": name} for name in ("Acme", "Acme", "Bolt")]) == [True, False, True]
    chat.next_bar()
    worker(quota, on_event=events.append).conversation("c", tenant="t").grant("dials", target=" ACME")
    assert 'dials "Acme": 1/2 calls' in chat.next_bar()
    assert allowed(chat, "dial", *[{"merchant": name} for name in ("Bolt", "Acme", "Acme")]) == [False, True, False]
    assert used(worker(quota).conversation("c", tenant="t")) == {"Acme": (2, 2), "Bolt": (1, 1)}
    assert [(event.kind, event.limit) for event in events] == [("granted", "dials")]
    other = worker(quota).conversation("c", tenant="u")
    assert allowed(other, "dial", *[{"merchant": "Acme"}] * 2) == [reach.get("scope") != "shared", False]


def test_an_amount_may_be_granted_ahead_of_any_call(worker):
    chat = worker(Quota("refund", 500, "customer", "shared", amount="usd")).conversation()
    chat.grant("refund", "Ann", "20.05")
    assert refunds(chat, "520.06", "520.05", "0.01") == [False, True, False]


@pytest.mark.parametrize("fields", [{"per": "to"}, {"per": "to", "normalize": "exact"}, {"per": ("to", "subject")}])
@pytest.mark.parametrize("to", [["b@x", "a@x"], [10, 9], [{"id": 2}, None, "a", 1.5]])
def test_a_list_in_another_order_is_the_same_target(worker, fields, to):
    chat = worker(Quota("email", 1, scope="shared", **fields)).conversation()
    assert allowed(chat, "email", {"to": to}, {"to": to[::-1]}, {"to": to[:1]}) == [True, False, True]


def test_a_list_is_folded_before_it_is_put_in_order_and_shown_as_first_written():
    chat = StatusBar([Quota("email", 1, per=lambda arguments: arguments["to"])]).conversation()
    assert allowed(chat, "email", {"to": ["b", "A"]}, {"to": ["a", "B"]}, {"to": {"a", "b"}}) == [True, False, False]
    chat.grant("email", ["B", "a"])
    assert used(chat) == {'["b","A"]': (1, 2)}


@pytest.mark.parametrize(("to", "key"), [(["a@x"], '["a@x"]'), (["a", "B"], '["a","b"]'), ([9, 10], "[9,10]")])
def test_a_list_in_ascending_order_has_the_key_that_releases_stored(to, key):
    assert target_of([to], "fold").key == key


def test_a_tuple_from_a_function_keeps_its_order():
    chat = StatusBar([Quota("fly", 1, per=lambda arguments: tuple(arguments["route"]))]).conversation()
    there, back = {"route": ["LHR", "JFK"]}, {"route": ["JFK", "LHR"]}
    assert allowed(chat, "fly", there, back, there) == [True, True, False]


def test_a_grant_in_a_window_lasts_as_long_as_a_call(monkeypatch):
    chat = StatusBar([Quota("dial", 1, window=60)]).conversation()
    chat.grant("dial")
    assert allowed(chat, "dial", {}, {}, {}) == [True, True, False]
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert allowed(chat, "dial", {}, {}) == [True, False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("dails", "Acme"), "the names are: 'dials'"),
        (("dials",), "the target must be a value"),
        (("dials", "Acme", 0.5), "positive whole number"),
        (("dials", "Acme", -1), "positive whole number"),
    ],
)
def test_a_bad_grant_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        StatusBar([Quota("dial", 1, "merchant", name="dials")]).conversation().grant(*arguments)


@pytest.mark.parametrize(
    ("pattern", "cure"),
    [
        ("send_email|send_sms", r"give a list: \['send_email', 'send_sms'\]"),
        ("Bash(git push*)", "'Bash', with command='git push'"),
        ("send_emial", "nearest name is 'send_email'"),
        ("ｓｅｎｄ_ｓｍｓ", "Did you mean 'send_sms'"),
        ("sendEmail", "Did you mean 'send_email'"),
        (["send_sms", "bash"], "Did you mean 'Bash'"),
        ("send_mail", "nearest name is 'send_email'"),
        ("sand_sms", "nearest name is 'send_sms'"),
        ("shell.Bash", "nearest name is 'Bash'"),
        ("dial", "nearest name is 'mcp__phone__dial'"),
    ],
)
def test_a_pattern_that_matches_no_offered_tool_is_reported_once(pattern, cure):
    names = ("send_email", "send_sms", "Bash", "mcp__phone__dial")
    request = {**body([user()]), "tools": [{"type": "function", "function": {"name": name}} for name in names]}
    events = []
    bar = StatusBar([Quota(pattern, 1), Quota("send_*", 5)], on_event=events.append)
    with pytest.warns(LimitWarning, match=cure) as said:
        bar.project(request)
        bar.conversation("c").project(request)
    assert (len(said), [event.kind for event in events]) == (1, ["warning"])


def offering(*names):
    return {**body([user()]), "tools": [{"type": "function", "function": {"name": name}} for name in names]}


@pytest.mark.parametrize("later", ["refund", "set_user", "unsubscribe", "step_b", "search_v2", "read_email", "pay_*"])
def test_a_tool_that_is_only_offered_later_is_no_mistake(later):
    events = []
    chat = StatusBar([Quota(later, 1)], on_event=events.append).conversation("c")
    chat.project(offering("check_refund", "get_user", "subscribe", "step_a", "search_v1", "send_email"))
    assert events == []


def test_a_misspelling_is_reported_when_its_tool_is_offered_later():
    chat = StatusBar([Quota("refnud", 1)]).conversation("c")
    chat.project(offering("dial"))
    with pytest.warns(LimitWarning, match="nearest name is 'refund'"):
        chat.project(offering("dial", "refund"))


@pytest.mark.parametrize(
    "fields",
    [
        {"limit": 2.5},
        {"limit": -1},
        {"tool": []},
        {"scope": "global"},
        {"window": "1d"},
        {"when": "src/*"},
        {"command": "git push*"},
        {"amount": 5},
        {"name": "~granted x"},
        {"limt": 3},
    ],
)
def test_a_bad_quota_is_one_line_that_names_the_field(fields):
    with pytest.raises(ValueError, match=rf"\AQuota\.{next(iter(fields))}: .+\Z"):
        Quota(**{"tool": "dial", "limit": 3, **fields})


def test_every_kind_of_limit_can_be_written_in_toml(tmp_path):
    (path := tmp_path / "statusbar.toml").write_text(
        """mode = "show"
        budget = { steps = 50, tokens = 1000, usd = 0.25, seconds = 600 }
        quotas = [
          { tool = "refund", limit = 0.30, amount = "usd", per = "customer", scope = "tenant", name = "refunds" },
          { tool = ["email", "sms"], limit = 0, when = { to.country = "US" } },
          { tool = "bash", limit = 0, command = "git push" },
        ]"""
    )
    chat = StatusBar.from_toml(path, mode="enforce", store="memory://").conversation(tenant="t")
    assert refunds(chat, 0.1, 0.2, 0.01) == [True, True, False]
    assert allowed(chat, "sms", {"to": {"country": "US"}}, {"to": {"country": "FR"}}) == [False, True]
    assert not chat.admit("bash", {"command": "sudo git push"})
    chat.spend("mine", usd="0.01")
    assert "dollars left: over 90% of 0.25" in chat.next_bar()
    assert StatusBar.from_toml(path, store="memory://").conversation().admit("bash", {"command": "git push"})


def test_each_line_of_the_manuals_table_allows_what_its_rule_says():
    lines = re.findall(r"`(Quota\(.*\))` \|", (ROOT / "docs/reference/quotas.md").read_text(encoding="utf-8"))
    tools = ["dial", "search_web", "refund", "sms", "edit", "bash", "export"]
    call = {"merchant": "Acme", "customer": "Ann", "usd": 125, "to": "Ann", "path": "src/a", "command": "git push"}
    chat = StatusBar([eval(line) for line in lines], "memory://").conversation(tenant="t")
    assert [sum(allowed(chat, tool, *[call] * 101)) for tool in tools] == [3, 10, 4, 2, 5, 1, 100]


def test_a_list_inside_a_target_is_the_same_in_any_order():
    chat = StatusBar([Quota("email", 1, per="to")]).conversation()
    assert [chat.admit("email", {"to": {"cc": list(cc)}}).allowed for cc in ("ab", "ba", "bc")] == [True, False, True]
