"""Resuming, failures and caps, with a scripted model."""

import itertools

import httpx2
import pytest

from benchmarks.model import recovery
from benchmarks.model.endpoint import Budget
from benchmarks.model.figures import pair_up
from benchmarks.model.plan import Plan
from benchmarks.model.trials import BenchmarkError, read_trials
from tests.support.chat import answer, completion
from tests.support.suites import play

JOBS = recovery.jobs(Plan(range(4), ("none", "bar")))


def give_up(_):
    return answer()


def test_resuming_after_a_cut_line_plays_only_what_is_missing(tmp_path):
    play(tmp_path, JOBS[:5], give_up)
    path = tmp_path / "trials.jsonl"
    path.write_bytes(path.read_bytes()[:-30])
    model, trials = play(tmp_path, JOBS, give_up)
    assert len(model.requests) == 4
    assert [(trial.seed, trial.arm) for trial in trials] == [(job.seed, job.arm) for job in JOBS]


@pytest.mark.parametrize(
    "failure",
    [
        httpx2.Response(500, json={}),
        httpx2.Response(200, json={}),
        httpx2.Response(200, text="<html>"),
        httpx2.Response(200, text="\n", headers={"content-type": "application/json"}),
        httpx2.Response(200, json=completion(answer()) | {"usage": {}}),
        httpx2.Response(200, json=completion(answer()) | {"choices": [{"finish_reason": "stop"}]}),
        httpx2.Response(
            200, json=completion(answer()) | {"choices": [{"message": answer(), "finish_reason": "error"}]}
        ),
    ],
)
def test_a_failed_request_is_left_out_then_tried_again(tmp_path, failure):
    numbers = itertools.count()
    _, trials = play(tmp_path, JOBS, lambda _: failure if next(numbers) == 2 else answer())
    assert [bool(trial.error) for trial in trials] == [index == 2 for index in range(8)]
    assert len(pair_up(trials)) == 3
    model, trials = play(tmp_path, JOBS, give_up)
    assert (len(model.requests), len(pair_up(trials))) == (1, 4)


def test_a_dead_endpoint_ends_the_run(tmp_path):
    model, _ = play(tmp_path, JOBS, lambda _: httpx2.Response(401, json={}))
    assert len(model.requests) == 5


def test_the_token_cap_counts_earlier_runs(tmp_path):
    assert len(play(tmp_path, JOBS, give_up, budget=Budget(max_tokens=30))[0].requests) == 3
    assert len(play(tmp_path, JOBS, give_up, budget=Budget(max_tokens=40))[0].requests) == 1


@pytest.mark.parametrize(
    ("usage", "thinking"),
    [
        ({"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 2000}}, 2000),
        ({"completion_tokens": 5}, 2000),
        ({}, 2005),
    ],
)
def test_thinking_billed_outside_the_completion_is_counted(tmp_path, usage, thinking):
    body = completion(answer()) | {"usage": {"prompt_tokens": 100, "total_tokens": 2105, **usage}}
    _, trials = play(tmp_path, JOBS, lambda _: httpx2.Response(200, json=body), budget=Budget(max_tokens=3000))
    assert [(trial.thinking_tokens, trial.completion_tokens) for trial in trials] == [(thinking, 2005)] * 2


def test_a_null_in_the_body_drops_a_field(tmp_path):
    [usual] = play(tmp_path / "usual", JOBS[:1], give_up)[0].requests
    [changed] = play(tmp_path, JOBS[:1], give_up, body={"seed": None, "max_completion_tokens": None})[0].requests
    assert usual.keys() - changed.keys() == {"seed", "max_completion_tokens"}


def test_the_money_cap_needs_a_price(tmp_path):
    with pytest.raises(BenchmarkError, match="No price is known for 'scripted'"):
        play(tmp_path, JOBS, give_up, budget=Budget(max_usd=1))
    _, [trial] = play(tmp_path, JOBS, give_up, budget=Budget(max_usd=1e-9), price_as="gpt-4o")
    assert trial.cost_usd > 1e-9


def test_a_folder_is_not_resumed_with_other_settings(tmp_path):
    play(tmp_path, JOBS[:1], give_up)
    with pytest.raises(BenchmarkError, match="holds trials with body"):
        play(tmp_path, JOBS, give_up, body={"temperature": 1})


def test_trials_as_an_editor_saves_them_read_the_same(tmp_path):
    _, trials = play(tmp_path, JOBS, lambda _: answer("忙\u2028线"))
    path = tmp_path / "trials.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert read_trials(tmp_path) == trials


@pytest.mark.parametrize(
    ("old", "new", "place"), [('"version":1', '"version":2', "line 1, version"), ("{", "", "line 1")]
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(tmp_path, old, new, place):
    play(tmp_path, JOBS[:2], give_up)
    path = tmp_path / "trials.jsonl"
    path.write_text(damaged := path.read_text().replace(old, new, 1))
    with pytest.raises(BenchmarkError, match=place):
        play(tmp_path, JOBS, give_up)
    assert path.read_text() == damaged
