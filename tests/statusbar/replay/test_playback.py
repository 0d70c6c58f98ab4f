"""Replay says what the real bar and the real guard say."""

import json
import random

import pytest

from statusbar import Refusal, StatusBar
from statusbar.apis import APIS
from tests.support.apis import request_in
from tests.support.chat import answer, arguments_of, asks, body, call, dials, result, step, user
from tests.support.replay import THREE_DIALS, whole_bars

CONFIGS = [
    "",
    THREE_DIALS,
    'language = "zh"\nmax_steps = 20\nrefresh_every = 4\n[targets]\nlook = "merchant"\n' + THREE_DIALS,
    THREE_DIALS + 'refund_failures = true\n[[quotas]]\ntool = "*"\nlimit = 25\n',
    THREE_DIALS + 'scope = "shared"\n[[loops]]\nblock = true\n',
]


def random_history(seed):
    rng = random.Random(seed)
    history = [user()]
    for _ in range(25):
        if rng.random() < 0.1:
            history += [answer(), user("Go on.")]
        elif rng.random() < 0.1:
            history += step("write_todos", todos=[{"content": "call", "status": rng.choice(["pending", "completed"])}])
        else:
            batch = [
                call(rng.choice(["dial", "look"]), merchant=rng.choice(["Acme", " acme", "Globex"]))
                for _ in range(rng.choice([1, 1, 3]))
            ]
            outcome = rng.choice(["ok", "Error: the line is busy"])
            for _ in range(rng.choice([1, 1, 4])):
                history += [asks(*batch), *(result(made, outcome) for made in batch)]
    return history


def request_ends(history):
    return [end for end, message in enumerate([*history, answer()]) if message["role"] == "assistant"]


@pytest.mark.filterwarnings("ignore:A call to .* (went past the quota|ran with no guard)")
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(len(CONFIGS)))
def test_the_bars_and_counts_are_those_of_project_step_by_step(replay, seed, api):
    history = random_history(seed)
    run = replay.run(request_in(api, history), config=CONFIGS[seed])
    bar = StatusBar.from_toml(replay.folder / "statusbar.toml", store="memory://")
    chat = bar.conversation("a")  # each request is made anew, so only a name shows that they belong together
    for end in request_ends(history):
        sent = chat.project(request_in(api, history[:end]), api=api)
    assert [entry["bar"] for entry in run["timeline"] if entry["bar"]] == whole_bars(sent)
    state = bar.state(request_in(api, history), api=api)
    assert (run["calls"], run["steps"], len(run["errors"])) == (state.calls, state.steps, len(state.errors))


def test_the_bars_of_the_recorded_runs_are_those_of_project(replay, data_dir):
    for run in replay.json(data_dir / "transcripts", "--no-tokens")["runs"]:
        with open(run["name"], encoding="utf-8") as file:
            sent = StatusBar().project(json.load(file))
        assert [entry["bar"] for entry in run["timeline"] if entry["bar"]] == whole_bars(sent)


@pytest.mark.parametrize("seed", range(8))
def test_the_refusals_are_those_of_a_guard_given_the_same_calls(replay, seed):
    history = random_history(seed)
    run = replay.run(history, config=CONFIGS[1 + seed % 4])
    chat = StatusBar.from_toml(replay.folder / "statusbar.toml", store="memory://").conversation()
    recorded, live, refused = iter([message for message in history if message["role"] == "tool"]), [], []
    execute = chat.guard(lambda name, args: outcome, dispatcher=True)
    for message in history:
        if message["role"] == "assistant":
            chat.project(body(live))
        if message["role"] != "tool":
            live.append(message)
        for made in message.get("tool_calls", ()):
            outcome = next(recorded)["content"]
            live.append(result(made, execute(made["function"]["name"], arguments_of(made))))
            refused.append(isinstance(live[-1]["content"], Refusal))
    calls = [made for entry in run["timeline"] for made in entry["calls"]]
    assert any(refused)
    assert [bool(made["violation"] and made["violation"]["refused"]) for made in calls] == refused


def test_a_refused_call_spends_nothing_of_another_quota(replay):
    config = THREE_DIALS + '[[quotas]]\ntool = "*"\nlimit = 4\n'
    run = replay.run([user(), *dials(*["Acme"] * 5, "Globex", "Hooli")], config=config)
    assert [(found["step"], found["target"]) for found in run["violations"]] == [(4, "Acme"), (5, "Acme"), (7, "Hooli")]
    assert run["calls"] == {"dial": 7}


@pytest.mark.parametrize(
    ("setting", "refused"), [('on_limit = "raise"', True), ('on_limit = "show"', False), ("window = 1e-9", True)]
)
def test_each_kind_of_quota_is_reported(replay, setting, refused):
    run = replay.run(
        [user(), *dials("Acme", "Acme", "Acme"), asks(call("dial", merchant="Acme"))], config=THREE_DIALS + setting
    )
    assert [(found["step"], found["refused"]) for found in run["violations"]] == [(4, refused)]
    assert "3/3" in run["timeline"][3]["bar"]


def test_the_configured_store_is_never_opened_and_runs_share_nothing(replay):
    database = replay.folder / "state.db"
    config = f'store = "sqlite:///{database}"\n{THREE_DIALS}scope = "shared"'
    for name in "ab":
        replay.save([user(), *dials("Acme", "Acme")], f"runs/{name}.json")
    assert replay.json(replay.folder / "runs", config=config)["violations"] == 0
    assert not database.exists()


def test_a_loop_has_its_beginning_and_what_was_spent_after_it(replay):
    run = replay.run([user(), *step("look"), *dials(*["Acme"] * 5), *step("write"), answer()])
    (loop,) = run["loops"]
    assert [loop[key] for key in ("kind", "since_step", "noticed_step", "until_step", "calls")] == [
        "repeat",
        2,
        4,
        6,
        4,
    ]
    assert [entry["number"] for entry in run["timeline"] if entry["loop"]] == [2, 3, 4, 5, 6]
    spent = [entry["prompt_tokens"] + entry["output_tokens"] for entry in run["timeline"][1:]]
    assert loop["tokens"] == sum(spent[2:6])
    assert run["after_first_loop"] == {"step": 2, "calls": 5, "tokens": sum(spent[2:]), "usd": None}


def test_a_call_in_two_loops_at_once_is_one_call(replay):
    run = replay.run([user(), *dials("a", "b", "c", "d", "e", *["f"] * 4, content="Error: the line is busy")])
    assert (len(run["loops"]), run["calls_in_loops"]) == (2, 8)


def test_an_error_that_comes_in_a_later_turn_is_reported(replay):
    slow, quick = call("build"), call("look")
    history = [user(), asks(slow), user("Well?"), asks(quick), result(quick, "ok"), result(slow, "Error: timed out")]
    run = replay.run(history)
    assert [(error["tool"], error["step"]) for error in run["errors"]] == [("build", 2)]
    assert not [note for note in run["notes"] if "Left out" in note]


def test_every_resent_bar_is_counted_and_priced(replay):
    system = {"role": "system", "content": "12345"}
    run = replay.run({"model": "gpt-4o", "messages": [system, user("abc"), *step("a"), *step("b"), answer("xy")]})
    first, second = (len("\n\n" + entry["bar"]) for entry in run["timeline"][1:3])
    # The three requests hold 8, 11 and 14 bytes; the replies are "a", "b" and "xy".
    assert run["tokens"] == {"prompt": 33, "output": 4, "bars_sent": 2 * first + second, "bars_written": first + second}
    # gpt-4o's list prices a million tokens: $2.50 in, $1.25 cached, $10 out.
    assert run["money"]["uncached"] == pytest.approx({"run": 122.5e-6, "bars": (2 * first + second) * 2.5e-6})
    assert run["money"]["cached"]["bars"] == pytest.approx((first + second) * 2.5e-6 + first * 1.25e-6)
