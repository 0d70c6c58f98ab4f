import threading

import pytest

from statusbar import Budget, Once, Quota, Refusal, StatusBar
from tests.support.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded")
DIALS = '[[quotas]]\ntool = "dial"\nlimit = {}\nper = "merchant"\n'
ACME = {"merchant": "Acme"}


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "statusbar.toml").write_text(DIALS.format(2))
    return path


@pytest.mark.parametrize("id", ["a", None])
def test_a_guard_and_a_bar_that_exist_follow_the_new_limit_with_the_old_count(path, id):
    bar = StatusBar.from_toml(path)
    chat = bar.conversation(id)
    dial, loop = chat.guard(lambda merchant: "rang", name="dial"), Loop(chat)
    loop.bar()
    assert 'dial "Acme": 2/2 calls, limit reached' in loop.turn(*[("dial", ACME, dial)] * 2).bar()
    path.write_text(DIALS.format(3))
    bar.reload()
    assert 'dial "Acme": 2/3 calls, 1 more allowed' in loop.bar()
    assert [isinstance(dial("Acme"), Refusal) for _ in range(2)] == [False, True]
    path.write_text("")
    bar.reload()
    assert dial("Acme") == "rang"


def test_a_new_quota_and_a_new_rule_see_the_earlier_calls():
    bar = StatusBar()
    chat = bar.conversation("a")
    pay, loop = chat.guard(lambda order: "Paid", name="pay"), Loop(chat)
    loop.bar()
    loop.turn(("pay", {"order": "O1"}, pay)).bar()
    bar.reload(quotas=[Quota("pay", 2)], rules=[Once("pay", per="order")])
    loop.say().bar()
    assert "already done" in pay("O1") and pay("O2") == "Paid" and "limit of 2" in pay("O3")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DIALS.format("three"), "statusbar.toml, line 3: not TOML"),
        (DIALS.format(-1), r"statusbar.toml, line 3: quotas\[0\].limit"),
        (DIALS.format(9).replace("merchant", "merchnt"), "statusbar.toml: .*'merchnt', but dial.* has no such"),
        (DIALS.format(9) + 'scope = "shared"', "statusbar.toml: .*has no store"),
        ('store = "memory://"', "statusbar.toml: store cannot change"),
        ("[budget]\nsteps = 3", "whether there is a budget cannot change"),
        (None, "statusbar.toml: No such file"),
    ],
)
def test_a_bad_file_leaves_the_old_limits_in_force(path, text, message):
    bar = StatusBar.from_toml(path)
    dial = bar.conversation("a").guard(lambda merchant: "rang", name="dial")
    path.write_text(text) if text else path.unlink()
    with pytest.raises(ValueError, match=message):
        bar.reload()
    assert [isinstance(dial("Acme"), Refusal) for _ in range(3)] == [False, False, True]


def test_what_the_program_gave_stays_and_a_dry_run_can_begin_to_enforce(path):
    bar = StatusBar.from_toml(path, mode="show", budget=Budget(steps=50))
    chat = bar.conversation("a")
    bar.reload()
    assert all(chat.admit("dial", ACME) for _ in range(3)) and bar.has_budget
    bar.reload(mode="enforce")
    assert not chat.admit("dial", ACME)
    with pytest.raises(ValueError, match="no file to read again"):
        StatusBar().reload()


def test_a_limit_that_stays_holds_while_others_come_and_go():
    kept = Quota("dial", 150, scope="shared")
    bar, ran = StatusBar([kept], "memory://"), []

    def work(id):
        loop = Loop(chat := bar.conversation(id))
        dial = chat.guard(lambda merchant: ran.append(1) or "rang", name="dial")
        for n in range(50):
            loop.bar()
            loop.turn(("dial", {"merchant": f"{id}{n}"}, dial))
        finished.append(id)

    finished, threads = [], [threading.Thread(target=work, args=[id]) for id in "abcd"]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        bar.reload(quotas=[kept, Quota("dial", 9, per="merchant", window=60)], rules=[Once("dial", per="merchant")])
        bar.reload(quotas=[kept], rules=[])
    assert (len(ran), len(finished)) == (150, 4)


@pytest.mark.parametrize("name", [None, "paying"])
@pytest.mark.parametrize("edit", [{"scope": "tenant"}, {"window": 7200}])
def test_an_edit_that_would_let_an_order_be_paid_again_is_refused(name, edit):
    fields = {"per": "order", "scope": "shared", "window": 3600, "name": name}
    bar = StatusBar(store="memory://", rules=[Once("pay", **fields)])
    assert bar.conversation("a").admit("pay", {"order": "O1"})
    with pytest.raises(ValueError, match="would forget which targets are done"):
        bar.reload(rules=[Once("pay", **fields | edit)])
    bar.reload(rules=[Once("pay", **fields, timeout=60), Once("pay", per="card")])
    assert not bar.conversation("b").admit("pay", {"order": "O1"})


def test_a_check_whose_module_is_broken_is_a_mistake_in_the_file(path, monkeypatch):
    bar = StatusBar.from_toml(path)
    (path.parent / "broken_checks.py").write_text("def (")
    monkeypatch.syspath_prepend(path.parent)
    path.write_text('[[rules]]\nkind = "condition"\ntool = "dial"\ncheck = "broken_checks:is_open"\n')
    with pytest.raises(ValueError, match=r"line 4: rules\[0\].check: cannot load"):
        bar.reload()


@pytest.mark.parametrize(
    ("name", "edit"),
    [(None, {"window": 120}), (None, {"when": {"merchant": "*"}}), ("dials", {"window": None, "scope": "shared"})],
)
def test_an_edit_that_would_refill_a_quota_needs_a_new_name(name, edit):
    fields = {"per": "merchant", "scope": "shared", "window": 60, "name": name}
    bar = StatusBar([Quota("dial", 1, **fields)], "memory://")
    chat = bar.conversation()
    assert chat.admit("dial", {"merchant": "Acme"})
    with pytest.raises(ValueError, match="would start its count again"):
        bar.reload(quotas=[Quota("dial", 1, **fields | edit)])
    assert not chat.admit("dial", {"merchant": "Acme"})
    bar.reload(quotas=[Quota("dial", 1, **fields | edit | {"name": "afresh"})])
    assert chat.admit("dial", {"merchant": "Acme"})
