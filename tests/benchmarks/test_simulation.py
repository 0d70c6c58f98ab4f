"""The simulation passes on the product, and fails on bars that are broken on purpose. The model is scripted."""

import re
import shlex
import warnings
from dataclasses import replace
from functools import partial
from typing import get_args

import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import build_app
from benchmarks.simulation import command
from benchmarks.simulation.case import Action, BudgetKind, Case, Edit, Fate, Guards, Ids, Kind, Role, Step, User, Via
from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.command import StoreKind, explain, runner
from benchmarks.simulation.generate import generate
from benchmarks.simulation.limits import CALLS, KINDS
from benchmarks.simulation.product import FaultyStore
from benchmarks.simulation.run import run
from statusbar import LimitWarning, StatusBar, StoreError
from statusbar.stores import Store, open_store

pytestmark = pytest.mark.usefixtures("quiet_log")


@pytest.fixture
def quiet_log(caplog):
    """Shortening a case logs thousands of refusals, which would bury the case."""
    caplog.set_level("CRITICAL", logger="statusbar")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("store", "start", "stop"),
    [
        ("memory", 0, 100),
        ("sqlite", 100, 110),
        ("redis", 110, 120),
        slow("memory", 200, 2000),
        slow("sqlite", 2000, 2200),
        slow("redis", 2200, 2400),
        slow("postgres", 2400, 2500),
    ],
)
def test_no_seed_breaks_an_invariant(store, start, stop, request):
    if store in ("redis", "postgres"):
        request.getfixturevalue(f"{store}_server")  # skips where there is no such server
    with runner(StoreKind(store)) as play:
        for seed in range(start, stop):
            if finding := play(case := generate(seed)).finding:
                pytest.fail(f"seed {seed}:\n{explain(play, case, finding, store)}", pytrace=False)


@pytest.mark.parametrize(("start", "stop"), [(0, 30), slow(30, 600)])
def test_no_seed_with_a_budget_breaks_an_invariant(start, stop):
    for seed in range(start, stop):
        if finding := run(case := generate(seed, always_budget=True)).finding:
            pytest.fail(f"seed {seed}:\n{explain(run, case, finding, 'memory')}", pytrace=False)


def test_the_seeds_mix_everything():
    cases = [generate(seed) for seed in range(500)]
    users = [user for case in cases for user in case.cast().values()]
    steps = [step for case in cases for step in case.steps]
    assert {step.do for step in steps} == set(get_args(Action))
    assert {step.fate for step in steps} == set(get_args(Fate))
    assert {step.edit for step in steps} == {None, *get_args(Edit)}
    assert {call for step in steps for call in step.calls} == set(CALLS)
    assert {limit for case in cases for limit in case.limits} == set(KINDS)
    assert {kind for case in cases for kind in case.budget} == set(get_args(BudgetKind))
    assert len({(case.mode, case.names, not case.budget) for case in cases}) == 3 * 2 * 2
    assert {user.tenant for user in users} == {None, "north", "south"}
    assert len({(user.kind, user.ids) for user in users}) == len(get_args(Kind)) * len(get_args(Ids))
    assert len({(user.guards, user.is_async) for user in users}) == len(get_args(Guards)) * 2
    assert len({(user.role, user.via) for user in users if user.parent}) == len(get_args(Role)) * len(get_args(Via))


def test_a_seed_always_takes_the_same_course():
    for seed in range(5):
        assert run(generate(seed)) == run(generate(seed))


def test_the_faulty_store_is_a_store_that_fails_only_while_down():
    store = FaultyStore(open_store())
    assert isinstance(store, Store)
    store.forget("ann")
    store.down = True
    with pytest.raises(StoreError):
        store.forget("ann")


def shifted(by):
    def make(quotas, store, **settings):
        return StatusBar([replace(q, limit=max(q.limit + by, 0)) for q in quotas], store, **settings)

    return make


def warns(quotas, store, **settings):
    warnings.warn("limits may not hold", LimitWarning, stacklevel=1)
    return shifted(+1)(quotas, store, **settings)


def forgetful(quotas, store, **settings):
    return StatusBar(quotas, **settings)


def silent(quotas, store, on_event, **settings):
    return StatusBar(quotas, store, **settings)


def one_row_for_all(quotas, store, rows, **settings):
    return StatusBar(quotas, store, rows=[lambda: ("account", "secret-of-ann")], **settings)


def rewrites(pattern, replacement):
    class Rewrites(StatusBar):
        def project(self, request):
            sent = super().project(request)
            texts = [m["content"] and re.sub(pattern, replacement, m["content"]) for m in sent["messages"]]
            return {**sent, "messages": [{**m, "content": t} for m, t in zip(sent["messages"], texts, strict=True)]}

    return Rewrites


class DropsOldBars(StatusBar):
    def project(self, request):
        sent = super().project(request)
        return {**sent, "messages": [*request["messages"][:-1], sent["messages"][-1]]}


class Raises(StatusBar):
    def project(self, request):
        raise KeyError("role")


class Unguarded(StatusBar):
    def guard(self, function, name):
        return function


class LosesResults(StatusBar):
    def guard(self, function, name):
        return super().guard(lambda **arguments: function(**arguments)[:2], name=name)


def dial(user):
    return [Step(do="ask", user=user, calls=["dial Acme"]), Step(do="run", user=user)]


def broken(case, make_bar=StatusBar):
    finding = run(case, make_bar=make_bar).finding
    return finding and finding.invariant


ORDINARY = Case(
    limits={"dial": 2},
    users={"ann": User(kind="named"), "bob": User(kind="named")},
    steps=[
        *dial("ann"),
        *dial("bob"),
        *dial("ann"),
        Step(do="ask", user="ann"),
        Step(do="restart"),
        Step(do="ask", user="ann", edit="summary"),
        *dial("ann"),
    ],
    own_row=True,
)
# No request passes the bar first, so the guard answers before a bar can show a wrong limit.
BATCH = Case(
    limits={"search": 2},
    users={"ann": User(kind="named")},
    steps=[Step(do="unseen", user="ann", calls=["search web"] * 3), *[Step(do="run", user="ann")] * 3],
)
NAMELESS = Case(limits={"dial": 2}, users={"ann": User(kind="unnamed")}, steps=dial("ann"))
BROKEN = {
    "allows one more": (BATCH, shifted(+1), Invariant.OVERRUN),
    "warns, and allows one more": (BATCH, warns, Invariant.OVERRUN),
    "allows one less": (BATCH, shifted(-1), Invariant.REFUSAL),
    "runs a call that is no one's": (NAMELESS, Unguarded, Invariant.OWNER),
    "forgets at a restart": (ORDINARY, forgetful, Invariant.NUMBER),
    "miscounts": (ORDINARY, rewrites(r"1/2", "0/2"), Invariant.NUMBER),
    "promises too much": (ORDINARY, rewrites(r"1 more", "2 more"), Invariant.NUMBER),
    "shows a wrong total": (ORDINARY, rewrites(r"2 calls in total", "3 calls in total"), Invariant.NUMBER),
    "leaves a count out": (ORDINARY, rewrites(r".*2/2.*\n", ""), Invariant.NUMBER),
    "adds a row": (ORDINARY, rewrites("account: ", "dials so far: 9\naccount: "), Invariant.NUMBER),
    "cries outage": (ORDINARY, rewrites("account: .*", "dial: unknown, the store is unavailable"), Invariant.NUMBER),
    "drops old bars": (ORDINARY, DropsOldBars, Invariant.PREFIX),
    "changes a result": (ORDINARY, rewrites("Done", "done"), Invariant.PREFIX),
    "mixes users": (ORDINARY, one_row_for_all, Invariant.LEAK),
    "loses a result": (ORDINARY, LosesResults, Invariant.HARM),
    "raises": (ORDINARY, Raises, Invariant.CRASH),
}


@pytest.mark.parametrize(("case", "make_bar", "invariant"), BROKEN.values(), ids=BROKEN)
def test_each_check_catches_a_broken_bar(case, make_bar, invariant):
    assert not broken(case)
    assert broken(case, make_bar) is invariant


def test_a_call_that_runs_unchecked_in_an_outage_must_be_announced():
    steps = [*dial("ann"), Step(do="down"), *dial("ann")]
    case = Case(limits={"shared dial": 1}, users={"ann": User()}, steps=steps, on_store_error="allow")
    assert not broken(case)
    assert broken(case, silent) is Invariant.OVERRUN


def test_a_failure_prints_a_short_case_that_replays(monkeypatch):
    simulate = partial(CliRunner().invoke, build_app("simulate"))
    with monkeypatch.context() as patch:
        patch.setattr(command, "run", partial(run, make_bar=forgetful))
        patch.setattr(command, "generate", lambda seed, always_budget: ORDINARY)
        found = simulate(["simulate", "--seeds", "1"])
        assert found.exit_code == 1
        printed = re.search(rf"{Invariant.NUMBER}\..*\n  python -m benchmarks (.*)", found.output)
        replay = shlex.split(printed[1])
        short = Case.model_validate_json(replay[-1])
        assert len(short.users) == 1
        assert len(short.steps) <= 2
        again = simulate(replay)
        assert again.exit_code == 1
        assert Invariant.NUMBER in again.output
    assert simulate(replay).exit_code == 0
