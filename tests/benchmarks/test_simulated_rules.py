"""The simulation of the rules passes on the product, and finds bugs that are planted in it. The model is scripted."""

import re
import shlex
from functools import partial
from typing import get_args

import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import build_app
from benchmarks.simulation.checks import Invariant
from benchmarks.simulation.command import StoreKind, explain, runner
from benchmarks.simulation.rules.case import Action, Ending, Way
from benchmarks.simulation.rules.generate import generate
from benchmarks.simulation.rules.menu import CALLS, RULES
from benchmarks.simulation.rules.run import run
from statusbar import Condition, Once, Prerequisite
from statusbar.conversation import approvals, conditions, execution, ruling
from statusbar.conversation.admission import Admission
from statusbar.rules.base import Verdict
from statusbar.tracker.rules import Rules
from tests.benchmarks.test_simulated_bugs import SEEDS, replace_method

slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def quiet_log(caplog):
    caplog.set_level("CRITICAL", logger="statusbar")


@pytest.mark.parametrize(
    ("store", "start", "stop"),
    [
        ("memory", 0, 50),
        ("sqlite", 50, 55),
        ("redis", 55, 60),
        slow("memory", 100, 1500),
        slow("sqlite", 1500, 1600),
        slow("redis", 1600, 1700),
        slow("postgres", 1700, 1750),
    ],
)
def test_no_seed_breaks_a_rule(store, start, stop, request):
    if store in ("redis", "postgres"):
        request.getfixturevalue(f"{store}_server")  # skips where there is no such server
    with runner(StoreKind(store), rules=True) as play:
        for seed in range(start, stop):
            if finding := play(case := generate(seed)).finding:
                pytest.fail(f"seed {seed}:\n{explain(play, case, finding, store)}", pytrace=False)


def test_the_seeds_mix_everything():
    cases = [generate(seed) for seed in range(500)]
    steps = [step for case in cases for step in case.steps]
    assert {rule for case in cases for rule in case.rules} == set(RULES)
    assert {step.do for step in steps} == set(get_args(Action))
    assert {step.call for step in steps} == {None, *CALLS}
    assert len({(step.ending, step.slow, step.deferred) for step in steps}) == len(get_args(Ending)) * 4
    users = {(user.way, user.is_async, user.has_history) for case in cases for user in case.users.values()}
    assert len(users) == len(get_args(Way)) * 4


def test_a_seed_always_takes_the_same_course():
    for seed in range(3):
        assert run(generate(seed)) == run(generate(seed))


def any_failure_frees_a_once(monkeypatch):
    @replace_method(monkeypatch, Once, "ended")
    def ended(real, rule, role, outcome):
        return real(rule, role, outcome._replace(did_nothing=outcome.failed))


def a_once_holds_only_in_its_conversation(monkeypatch):
    monkeypatch.setattr(Once, "reach", property(lambda rule: ("conversation", rule.window)))


def a_once_has_no_window(monkeypatch):
    monkeypatch.setattr(Once, "reach", property(lambda rule: (rule.scope, None)))


def a_dead_workers_call_is_still_running(monkeypatch):
    monkeypatch.setattr("statusbar.conversation.claims.is_alive", bool)


def an_approval_is_never_used_up(monkeypatch):
    @replace_method(monkeypatch, ruling.Ruling, "marks")
    def marks(real, ruling, ticket):
        return [mark for mark in real(ruling, ticket) if mark.state != "used"]


def an_approval_never_expires(monkeypatch):
    monkeypatch.setattr(ruling, "state_of", lambda mark, now: mark.state)


def a_rejection_approves(monkeypatch):
    @replace_method(monkeypatch, approvals, "_answer")
    def answer(real, agent, id, state, said):
        return real(agent, id, "approved", said)


def a_quota_that_asks_ignores_the_answer(monkeypatch):
    @replace_method(monkeypatch, Admission, "_over")
    def over(real, admission, demand, used):
        with monkeypatch.context() as patch:
            if admission._ruling:
                patch.setattr(admission._ruling, "approved", ())
            return real(admission, demand, used)


def a_prerequisite_skips_its_check(monkeypatch):
    monkeypatch.setattr(Prerequisite, "judge", lambda rule, data: ("passed", None))


def a_since_call_undoes_nothing(monkeypatch):
    monkeypatch.setattr(Prerequisite, "_latest_since", lambda *_: 0)


def a_pass_never_grows_old(monkeypatch):
    @replace_method(monkeypatch, Prerequisite, "verdict")
    def verdict(real, rule, ids, key, view):
        return real(rule, ids, key, view._replace(now=0))


def a_conditions_reason_allows(monkeypatch):
    @replace_method(monkeypatch, Condition, "verdict_on")
    def verdict_on(real, rule, answer, *rest):
        return real(rule, bool(answer), *rest)


def a_condition_that_raises_allows(monkeypatch):
    monkeypatch.setattr(conditions, "_verdict_after", lambda *_: Verdict("met"))


def a_pause_keeps_its_charge(monkeypatch):
    monkeypatch.setattr(execution, "withdraw", lambda ticket: None)


def any_failure_is_refunded(monkeypatch):
    @replace_method(monkeypatch, Rules, "failure")
    def failure(real, *arguments):
        found = real(*arguments)
        return found and found._replace(firm=found.firm or "raised")


def a_rule_fails_open_in_an_outage(monkeypatch):
    monkeypatch.setattr(ruling.Ruling, "needs_store", False)


def the_bar_does_not_say_that_a_target_is_free_again(monkeypatch):
    monkeypatch.setitem(Once.SENTENCES, "free", Once.SENTENCES["free"]._replace(en=""))


BUGS = [
    any_failure_frees_a_once,
    a_once_holds_only_in_its_conversation,
    a_once_has_no_window,
    a_dead_workers_call_is_still_running,
    an_approval_is_never_used_up,
    an_approval_never_expires,
    a_rejection_approves,
    a_quota_that_asks_ignores_the_answer,
    a_prerequisite_skips_its_check,
    a_since_call_undoes_nothing,
    a_pass_never_grows_old,
    a_conditions_reason_allows,
    a_condition_that_raises_allows,
    a_pause_keeps_its_charge,
    any_failure_is_refunded,
    a_rule_fails_open_in_an_outage,
    the_bar_does_not_say_that_a_target_is_free_again,
]


@pytest.mark.slow
@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_the_seeds_find_a_planted_bug(plant, monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch)
        found = ((seed, finding) for seed in range(SEEDS) if (finding := run(generate(seed)).finding))
        seed, finding = next(found, (None, None))
    assert finding, f"none of {SEEDS} seeds found it"
    print(f"{plant.__name__}: seed {seed}, {finding.invariant}")
    assert finding.invariant is not Invariant.CRASH, finding.detail  # a plant that only raises would prove nothing
    assert run(generate(seed)).finding is None


def test_a_failure_prints_a_short_case_that_replays(monkeypatch):
    simulate = partial(CliRunner().invoke, build_app("simulate"))
    with monkeypatch.context() as patch:
        any_failure_frees_a_once(patch)
        case = next(case for case in map(generate, range(SEEDS)) if run(case).finding)
        replay = shlex.split(re.search("python -m benchmarks (.*)", explain(run, case, run(case).finding, "memory"))[1])
        assert replay[-1].count('"do"') <= 3
        again = simulate(replay)
        assert again.exit_code == 1 and "where the reference has unknown" in again.output
    assert simulate(replay).exit_code == 0
