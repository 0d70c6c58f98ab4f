"""The simulation passes on the product, and fails on bars that are broken on purpose. The model is scripted."""

import re
import shlex
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import get_args

import pytest
from typer.testing import CliRunner

import statusbar
from benchmarks.__main__ import build_app
from benchmarks.simulation import command
from benchmarks.simulation.case import Action, BudgetKind, Case, Edit, Ids, Kind, Step, Threads, User
from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.command import StoreKind, explain, runner
from benchmarks.simulation.generate import NEW_SETTINGS, generate
from benchmarks.simulation.limits import CALLS, KINDS
from benchmarks.simulation.product import FaultyStore, missing_features
from benchmarks.simulation.run import run
from statusbar import StatusBar, StoreError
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
        ("memory", 0, 40),
        ("sqlite", 40, 46),
        ("redis", 46, 52),
        slow("memory", 100, 600),
        slow("sqlite", 600, 700),
        slow("redis", 700, 800),
    ],
)
def test_no_seed_breaks_an_invariant(store, start, stop, request):
    if store == "redis":
        request.getfixturevalue("redis_server")  # skips where there is no redis-server
    with runner(StoreKind(store)) as play:
        for seed in range(start, stop):
            if findings := play(case := generate(seed)).findings:
                pytest.fail(f"seed {seed}:\n{explain(play, case, findings[0].invariant, store)}", pytrace=False)


def test_no_feature_is_left_out():
    assert missing_features() == []


def test_the_seeds_mix_everything():
    cases = [generate(seed) for seed in range(100, 600)]
    users = [user for case in cases for user in case.users.values()]
    steps = [step for case in cases for step in case.steps]
    assert {step.do for step in steps} == set(get_args(Action))
    assert {step.edit for step in steps} == {None, *get_args(Edit)}
    assert {call for step in steps for call in step.calls} == set(CALLS)
    assert {limit for case in cases for limit in case.limits} == set(KINDS)
    assert {case.budget[0] for case in cases if case.budget} == set(get_args(BudgetKind))
    assert len({(case.mode, case.names, case.budget is None) for case in cases}) == 3 * 2 * 2
    assert {user.tenant for user in users} == {None, "north", "south"}
    assert len({(user.kind, user.ids) for user in users}) == len(get_args(Kind)) * len(get_args(Ids))
    assert len({(user.kind, user.threads) for user in users}) == len(get_args(Kind)) * len(get_args(Threads))
    assert {user.kind for user in users if user.parent} == set(get_args(Kind)) - {"unnamed"}


def test_a_seed_always_takes_the_same_course():
    for seed in range(5):
        assert run(generate(seed, missing_features())) == run(generate(seed, missing_features()))


def test_the_faulty_store_is_a_store_that_fails_only_while_down():
    store = FaultyStore(open_store())
    assert isinstance(store, Store)
    store.forget("ann")
    store.down = True
    with pytest.raises(StoreError):
        store.forget("ann")
    assert store.faults == 1


def shifted(by):
    def make(quotas, store, **settings):
        return StatusBar([replace(q, limit=max(q.limit + by, 0)) for q in quotas], store, **settings)

    return make


def forgetful(quotas, store, **settings):
    return StatusBar(quotas, **settings)


def silent(quotas, store, on_event, **settings):
    return StatusBar(quotas, store, **settings)


def one_row_for_all(quotas, store, rows, **settings):
    return StatusBar(quotas, store, rows=[lambda: ("account", "secret-of-ann")], **settings)


class Miscounts(StatusBar):
    def project(self, request, api="openai_chat"):
        sent = super().project(request, api)
        messages = [
            {**m, "content": m["content"] and re.sub(r"\d+(?=/\d+ calls)", "0", m["content"])} for m in sent["messages"]
        ]
        return {**sent, "messages": messages}


class DropsOldBars(StatusBar):
    def project(self, request, api="openai_chat"):
        sent = super().project(request, api)
        return {**sent, "messages": [*request["messages"][:-1], sent["messages"][-1]]}


class Absent:
    """Counts nothing and says nothing."""

    def __init__(self, *_, **settings):
        self.on_event = settings["on_event"]

    def conversation(self, id=None):
        return nullcontext()

    def guard(self, function, name):
        return function

    def project(self, request):
        return request


class Raises(Absent):
    def project(self, request):
        raise KeyError("role")


class OnlyWarns(Absent):
    def __init__(self, *args, warning=True, event=True, **settings):
        super().__init__(*args, **settings)
        if warning:
            warnings.warn("limits may not hold", statusbar.LimitWarning, stacklevel=1)
        if event:
            self.on_event(SimpleNamespace(kind="warning"))


class BoundOnlyWarns(OnlyWarns):
    def conversation(self, id=None):
        return self


def dial(user):
    return [Step(do="ask", user=user, calls=["dial Acme"]), Step(do="run", user=user)]


def broken(case, make_bar=StatusBar):
    return {finding.invariant for finding in run(case, make_bar=make_bar).findings}


ORDINARY = Case(
    limits={"dial": 2},
    users={"ann": User(), "bob": User()},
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
BROKEN = [
    (shifted(+1), Invariant.OVERRUN),
    (shifted(-1), Invariant.REFUSAL),
    (forgetful, Invariant.OVERRUN),
    (Miscounts, Invariant.NUMBER),
    (Absent, Invariant.NUMBER),
    (DropsOldBars, Invariant.PREFIX),
    (one_row_for_all, Invariant.LEAK),
    (Raises, Invariant.CRASH),
]


@pytest.mark.parametrize(("make_bar", "invariant"), BROKEN)
def test_each_check_catches_a_broken_bar(make_bar, invariant):
    assert not broken(ORDINARY)
    assert invariant in broken(ORDINARY, make_bar)


@pytest.mark.parametrize(("make_bar", "invariant"), BROKEN)
def test_the_seeds_find_each_broken_bar(make_bar, invariant):
    cases = (generate(seed, ["bound", "private", "events", *NEW_SETTINGS]) for seed in range(100))
    assert any(invariant in broken(case, make_bar) and not broken(case) for case in cases)


def test_an_outage_excuses_an_overrun_only_if_it_is_announced():
    steps = [*dial("ann"), Step(do="down"), *dial("ann")]
    case = Case(limits={"shared dial": 1}, users={"ann": User()}, steps=steps, on_store_error="allow")
    assert not broken(case)
    assert broken(case, silent) == {Invariant.OVERRUN}


@pytest.fixture
def limit_warning(monkeypatch):
    """A category that no real bar raises."""
    monkeypatch.setattr(statusbar, "LimitWarning", type("LimitWarning", (UserWarning,), {}), raising=False)


def interleaved(user, limit="dial"):
    (ask_ann, run_ann), (ask_bob, run_bob) = dial("ann"), dial("bob")
    return Case(limits={limit: 1}, users={"ann": user, "bob": user}, steps=[ask_ann, ask_bob, run_ann, run_bob] * 2)


CONFUSABLE = User(kind="unnamed", threads="shared")


def test_a_warning_with_its_event_excuses_users_who_cannot_be_told_apart(limit_warning):
    assert not broken(interleaved(CONFUSABLE), OnlyWarns)
    assert Invariant.OVERRUN in broken(interleaved(CONFUSABLE), partial(OnlyWarns, event=False))
    assert Invariant.OVERRUN in broken(interleaved(CONFUSABLE), partial(OnlyWarns, warning=False))


@pytest.mark.parametrize(
    ("case", "make_bar"),
    [
        (interleaved(User(kind="named", threads="shared", twin=True, ids="missing")), OnlyWarns),
        (interleaved(User(kind="bound", threads="shared", twin=True, ids="missing")), BoundOnlyWarns),
        (interleaved(User(kind="unnamed")), OnlyWarns),
        (interleaved(User(kind="unnamed", results_as_text=True)), OnlyWarns),
        (interleaved(CONFUSABLE, "shared dial"), OnlyWarns),
    ],
)
def test_a_warning_excuses_nothing_else(case, make_bar, limit_warning):
    assert Invariant.OVERRUN in broken(case, make_bar)


def test_a_failure_prints_a_short_case_that_replays(monkeypatch):
    simulate = partial(CliRunner().invoke, build_app("simulate"))
    with monkeypatch.context() as patch:
        patch.setattr(command, "run", partial(run, make_bar=shifted(+1)))
        patch.setattr(command, "generate", lambda seed, missing: ORDINARY)
        found = simulate(["simulate", "--seeds", "1"])
        assert found.exit_code == 1
        printed = re.search(rf"{Invariant.OVERRUN}\..*\n  python -m benchmarks (.*)", found.output)
        replay = shlex.split(printed[1])
        short = Case.model_validate_json(replay[-1])
        assert list(short.users) == ["ann"]
        assert len(short.steps) <= 6
        again = simulate(replay)
        assert again.exit_code == 1
        assert Invariant.OVERRUN in again.output
    assert simulate(replay).exit_code == 0
