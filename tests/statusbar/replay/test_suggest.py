"""`--suggest`. The runs are made up."""

import random
import tomllib

import pytest

from statusbar import StatusBar
from tests.statusbar.replay import logs
from tests.support.chat import answer, step, user
from tests.support.replay import lines


def save_runs(replay, runs, tool="dial", argument="merchant"):
    """Each run is the targets of its calls. No two results are alike, so only a repeated "stuck" is a loop."""
    for name, targets in runs.items():
        turns = [
            [(f"c{number}", tool, {argument: target}, "no" if target == "stuck" else "ok" + "k" * number, False)]
            for number, target in enumerate(targets)
        ]
        replay.save(lines(logs.claude_code([*turns, []])), f"runs/{name}.jsonl")
    return replay.folder / "runs"


def ordinary(count=20):
    rng = random.Random(0)
    return {f"calm{run}": [f"m{n}" for n in range(rng.randint(4, 8))] for run in range(count)}


def suggested(replay, folder):
    outcome = replay(folder, "--suggest", "--no-tokens")
    assert outcome.exit_code == 0, outcome.stderr
    StatusBar.from_toml(replay.save(outcome.stdout_bytes, "suggested.toml"))
    return outcome.stdout, tomllib.loads(outcome.stdout), " ".join(outcome.stdout.replace("\n#", " ").split())


def stopped(replay, folder, config):
    runs = replay.json(folder, "--no-tokens", config=config)["runs"]
    return {run["name"].rpartition("/")[2].removesuffix(".jsonl") for run in runs if run["violations"]}


def test_ordinary_runs_stay_inside_the_limits_and_runaway_ones_pass_them(replay):
    runaway = {"stuck": ["stuck"] * 6, "hammers": ["Acme", "Globex"] * 20, "wanders": [f"m{n}" for n in range(60)]}
    folder = save_runs(replay, ordinary() | runaway)
    text, settings, said = suggested(replay, folder)
    # The longest ordinary run has 9 steps, each of 1,020 tokens, $0.00081 and a second.
    assert settings["budget"] == {"steps": 18, "tokens": 19_000, "usd": 0.02, "seconds": 18}
    assert settings["loops"][0]["block"]
    assert stopped(replay, folder, text) == set(runaway)
    assert "Drawn from 23 runs: 20 ordinary, 1 that looped and 2 far longer than the rest" in said
    assert "It would have ended 2 runs, and saved 64 calls, 67,320 tokens, $0.0535." in said


def test_a_quota_is_drawn_for_the_target_that_a_run_hammers(replay):
    folder = save_runs(replay, ordinary() | {"hammers": ["Acme", "Globex"] * 20})
    _, settings, said = suggested(replay, folder)
    assert settings["quotas"] == [{"tool": "dial", "limit": 3, "per": "merchant"}]
    assert "20 ordinary runs called dial, none more than 1 time with one merchant." in said


@pytest.mark.parametrize("count", [0, 1, 19])
def test_too_few_runs_are_said_to_be_too_few_and_set_no_limit(replay, count):
    _, settings, said = suggested(replay, save_runs(replay, ordinary(count) | {"stuck": ["stuck"] * 6}))
    assert settings == {} and "too few runs to tell" in said


def test_no_budget_is_drawn_from_tokens_that_were_only_estimated(replay):
    for number in range(20):
        replay.save({"model": "gpt-4o", "messages": [user(), *step("look"), answer()]}, f"runs/{number}.json")
    outcome = replay(replay.folder / "runs", "--suggest")
    assert tomllib.loads(outcome.stdout) == {"budget": {"steps": 4}}


NAMES = ['a"b\\c', "x*[y]?", "退款 🙂", "a\nlimit = 0\n[[quotas]]", "\x7f\x00\ud800\u2028", "# ''' ", " ", "t" * 5000]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_the_output_loads_whatever_the_logs_hold(replay, name):
    folder = save_runs(replay, ordinary() | {"hammers": [name, "Globex"] * 20}, tool=name, argument=name)
    text, settings, _ = suggested(replay, folder)
    assert len(settings.get("quotas", ())) <= 1 and stopped(replay, folder, text) == {"hammers"}


def test_a_name_with_wildcards_limits_only_that_tool(replay):
    folder = save_runs(replay, ordinary() | {"hammers": ["Acme", "Globex"] * 20}, tool="d*[l]")
    assert suggested(replay, folder)[1]["quotas"][0]["tool"] == "d[*][[]l]"


def test_suggest_does_not_go_with_other_output(replay):
    assert "does not go with" in replay.error([user()], "--suggest")
