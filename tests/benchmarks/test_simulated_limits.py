"""For each kind of limit, the simulation passes the product and catches a bar that gets that kind wrong."""

import itertools
from dataclasses import replace

import pytest

from benchmarks.simulation.case import Case, Step, User
from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.run import run
from statusbar import Budget, Conversation, StatusBar

NORTH, SOUTH = User(tenant="north"), User(tenant="south")


def turns(*calls, user="ann"):
    return [step for call in calls for step in (Step(do="ask", user=user, calls=[call]), Step(do="run", user=user))]


def case(limits, steps, users=None, **settings):
    return Case(limits=limits, users=users or {"ann": NORTH}, steps=steps, **settings)


def with_quotas(**changes):
    return lambda quotas, store, **settings: StatusBar([replace(q, **changes) for q in quotas], store, **settings)


def with_settings(**changes):
    return lambda quotas, store, **settings: StatusBar(quotas, store, **settings | changes)


def with_events(change):
    def make(quotas, store, on_event, **settings):
        return StatusBar(quotas, store, on_event=lambda event: on_event(event.model_copy(update=change)), **settings)

    return make


def one_count_for_each_tool(quotas, store, **settings):
    return StatusBar([replace(quota, tool=tool) for quota in quotas for tool in quota.tool], store, **settings)


def renames(quotas, store, numbers=itertools.count(), **settings):  # noqa: B008
    return StatusBar([replace(quota, name=f"quota {next(numbers)}") for quota in quotas], store, **settings)


def broken(case, make_bar=StatusBar):
    finding = run(case, make_bar=make_bar).finding
    return finding and finding.invariant


SUMS = case({"sum": 1}, turns("refund float", "refund text", "refund cent"))
NEGATIVE = case({"sum": 2}, turns("refund negative", "refund nothing"))
EDITS = case({"source": 1}, turns("edit docs", "edit source", "edit detour"))
PUSHES = case({"pushes": 2}, turns("no push", "push", "push twice", "push"))
RENAMED = case({"shared dial": 1}, [*turns("dial Acme"), Step(do="restart"), *turns("dial Acme")], names=True)
TENANTS = case(
    {"hourly sum": 1},
    [step for user in ("ann", "bob", "cat") for step in turns("refund", user=user)],
    {"ann": NORTH, "bob": SOUTH, "cat": NORTH},
)
SHOWN = case({"dial": 1}, turns("dial Acme", "dial Acme"), mode="show", names=True)
OBSERVED = case({"dial": 1}, turns("dial Acme", "dial Acme"), mode="observe")
STEPS = case({}, turns(*["time"] * 6), budget={"steps": 4})
TOKENS = case({}, [*turns("time"), Step(do="look", user="ann"), *turns(*["time"] * 5)], budget={"tokens": 3})
SECONDS = case({}, [*turns("time"), Step(do="wait"), *turns("time", "time")], budget={"seconds": 2})
DOLLARS = case({}, turns(*["time"] * 6), {"ann": User(via="wrap")}, budget={"usd": 3})

# A case ends at the first thing that is wrong, and a bar mostly shows a wrong limit before a guard acts on it.
BROKEN = {
    "counts calls, not sums": (SUMS, with_quotas(amount=None), Invariant.NUMBER),
    "allows a cent more": (SUMS, with_quotas(limit=1.01), Invariant.NUMBER),
    "takes a bad amount": (NEGATIVE, with_quotas(amount=lambda given: abs(given.get("usd", 0))), Invariant.OVERRUN),
    "splits a list": (case({"list": 1}, turns("dial Acme", "search web")), one_count_for_each_tool, Invariant.NUMBER),
    "ignores a condition": (EDITS, with_quotas(when=None), Invariant.NUMBER),
    "misses a detour": (EDITS, with_quotas(when=lambda given: given["path"].startswith("src/")), Invariant.NUMBER),
    "counts every command": (PUSHES, with_quotas(command=None), Invariant.NUMBER),
    "greps for a command": (PUSHES, with_quotas(command=None, when={"command": "*git push*"}), Invariant.NUMBER),
    "loses a named count": (RENAMED, renames, Invariant.NUMBER),
    "mixes tenants": (TENANTS, with_quotas(scope="shared"), Invariant.NUMBER),
    "splits a tenant": (TENANTS, with_quotas(scope="conversation"), Invariant.NUMBER),
    "refuses while showing": (SHOWN, with_settings(mode="enforce"), Invariant.MODE),
    "shows nothing": (SHOWN, with_settings(mode="observe"), Invariant.NUMBER),
    "reports the wrong target": (SHOWN, with_events({"target": "Globex"}), Invariant.MODE),
    "reports too early": (SHOWN, with_quotas(limit=0), Invariant.NUMBER),
    "observes in silence": (OBSERVED, with_events({"kind": "admitted"}), Invariant.MODE),
    "sends a bar while observing": (OBSERVED, with_settings(mode="show"), Invariant.MODE),
    "gives a step more": (STEPS, with_settings(budget=Budget(steps=5)), Invariant.NUMBER),
    "gives a step less": (STEPS, with_settings(budget=Budget(steps=3)), Invariant.NUMBER),
    "shows no budget": (STEPS, with_settings(budget=None), Invariant.NUMBER),
    "shows the wrong tokens": (TOKENS, with_settings(budget=Budget(tokens=1201)), Invariant.NUMBER),
    "overspends dollars": (DOLLARS, with_settings(budget=Budget(usd=1)), Invariant.NUMBER),
    "gives a minute more": (SECONDS, with_settings(budget=Budget(seconds=2460)), Invariant.NUMBER),
    "stops a dry run": (STEPS.model_copy(update={"mode": "show"}), with_settings(mode="enforce"), Invariant.MODE),
}


@pytest.mark.parametrize(("case", "make_bar", "invariant"), BROKEN.values(), ids=BROKEN)
def test_a_broken_bar_is_caught(case, make_bar, invariant):
    assert not broken(case)
    assert broken(case, make_bar) is invariant


@pytest.mark.parametrize("limit", ["dial", "tenant dial", "shared dial"])
@pytest.mark.parametrize("times", [0, 2])
def test_a_grant_of_the_wrong_size_is_caught(limit, times, monkeypatch):
    steps = [Step(do="grant", user="ann", calls=["dial Acme"]), *turns(*["dial Acme"] * 3)]
    granted, grant = case({limit: 1}, steps, names=True), Conversation.grant
    assert not broken(granted)
    monkeypatch.setattr(Conversation, "grant", lambda *args, **kwargs: [grant(*args, **kwargs) for _ in range(times)])
    assert broken(granted) is Invariant.NUMBER


def test_a_run_that_goes_on_after_its_last_turn_is_caught(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.reservation.Reservation._refusal", lambda *_: None)
    assert "after the last turn" in run(STEPS).finding.detail


def test_tools_that_run_on_the_last_turn_are_caught(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.admission.part_that_stops_tools", lambda agent: "")
    assert broken(STEPS) is Invariant.OVERRUN


@pytest.mark.parametrize(("check", "detail"), [("cannot_pay", "was refused"), ("leaves_no_next_turn", "gives a last")])
def test_a_budget_that_ends_far_too_early_is_caught(check, detail, monkeypatch):
    plenty = TOKENS.model_copy(update={"budget": {"tokens": 16}})
    assert not broken(plenty)
    monkeypatch.setattr(f"statusbar.tracker.fitting.Fitting.{check}", lambda fitting: ["tokens"])
    assert detail in run(plenty).finding.detail


def test_a_state_that_miscounts_tokens_is_caught(monkeypatch):
    spend = Conversation.spend
    monkeypatch.setattr(Conversation, "spend", lambda chat, model, **usage: spend(chat, model, input_tokens=1))
    assert "state.spent.tokens: 1," in run(TOKENS).finding.detail
