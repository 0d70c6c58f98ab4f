"""The commands, with a scripted model, and the committed results."""

import json
import re
from pathlib import Path

import httpx2
import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import build_app
from benchmarks.model.figures import pair_up
from benchmarks.model.report import render
from benchmarks.model.trials import read_trials
from statusbar.tokens import VocabularyUnavailable
from tests.support.chat import Scripted, answer, last_bar

RESULTS = sorted(Path(__file__).parents[3].glob("benchmarks/results/**/trials.jsonl"))


def think_at_length_without_a_bar(request):
    words = 7 if last_bar(request) else 3 * sum(message["role"] == "tool" for message in request["messages"])
    return answer("Answer: no") | {"reasoning_content": "hm " * words}


@pytest.fixture
def model(monkeypatch):
    scripted = Scripted(think_at_length_without_a_bar)
    monkeypatch.setattr("benchmarks.model.cli.OpenAI", lambda **_: scripted.client())
    return scripted


def run(suite, folder, *options):
    arguments = [suite, "--base-url", "http://model.test/v1", "--model", "scripted", "--out", str(folder), "--quick"]
    return CliRunner().invoke(build_app(suite), [*arguments, *options])


@pytest.mark.parametrize("suite", ["allowed", "facts", "quota", "todo", "long-todo", "recovery"])
@pytest.mark.slow
def test_a_quick_run_leaves_trials_a_report_and_a_chart(model, tmp_path, suite):
    result = run(suite, tmp_path, "--body", '{"temperature": 0}')
    assert result.exit_code == 0, result.output
    line = json.loads((tmp_path / "trials.jsonl").read_text().splitlines()[0])
    assert {"arm", "history_calls", "thinking_tokens", "correct"} <= set(line)
    assert (tmp_path / "report.md").read_text().startswith(f"# {suite}: scripted")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert {request["temperature"] for request in model.requests} == {0}


@pytest.mark.slow
def test_the_report_recovers_the_scripted_slopes_from_the_trials_alone(model, tmp_path):
    assert run("thinking", tmp_path, "--arms", "none,bar").exit_code == 0
    (tmp_path / "report.md").unlink()
    assert CliRunner().invoke(build_app("report"), ["report", str(tmp_path)]).exit_code == 0
    report = (tmp_path / "report.md").read_text()
    assert "| Thinking tokens | +3.00 | +0.00 |" in report
    assert "reasoning text (o200k_base), 28 trials" in report


def test_only_the_kinds_of_question_named_are_asked(model, tmp_path):
    assert run("thinking", tmp_path, "--kinds", "unlimited, limit").exit_code == 0
    assert {trial.kind for trial in read_trials(tmp_path)} == {"unlimited", "limit"}
    assert "Unknown kind of question 'counts'" in run("thinking", tmp_path, "--kinds", "counts").output


def test_a_run_of_one_question_on_each_history_resumes_with_more(model, tmp_path):
    options = ("--arms", "bar", "--kinds", "todo,limit")
    assert run("thinking", tmp_path, *options, "--questions", "1").exit_code == 0
    assert [trial.kind for trial in read_trials(tmp_path)] == ["limit", "limit"]
    assert run("thinking", tmp_path, *options).exit_code == 0
    assert [trial.kind for trial in read_trials(tmp_path)] == ["limit", "limit", "todo", "todo"]
    assert len(model.requests) == 4


def test_histories_beyond_the_context_are_named_and_the_rest_reported(model, tmp_path):
    def small_context(request):
        if len(request["messages"]) > 20:
            return httpx2.Response(400, json={"error": {"message": "This model's maximum context length is 512."}})
        return answer("Answer: no")

    model.script = small_context
    result = run("thinking", tmp_path, "--lengths", "5,50,100,200", "--arms", "none,bar")
    assert result.exit_code == 1
    assert "context: 100 calls, seed 0; 200 calls, seed 0; 50 calls, seed 0." in result.output
    assert "Paired trials: 7; scenarios: 1." in result.output
    assert len(model.requests) == 14 + 6


@pytest.mark.parametrize(("suite", "bias"), [("recovery", {"7": 5}), ("allowed", None)])
def test_the_call_body_goes_only_with_a_request_that_requires_a_call(model, tmp_path, monkeypatch, suite, bias):
    monkeypatch.setattr("benchmarks.model.report.draw_chart", lambda *_: None)
    assert run(suite, tmp_path, "--arms", "none", "--call-body", '{"logit_bias": {"7": 5}}').exit_code == 0
    assert model.requests
    assert [request.get("logit_bias") for request in model.requests] == [bias] * len(model.requests)


@pytest.mark.slow
def test_the_guides_commands_write_the_report_that_it_describes(model, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[3] / "docs/guides/measuring.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for name, value in re.findall(r"(?m)^export (\w+)=(.*)", guide):
        monkeypatch.setenv(name, value)
    commands = [line.split() for line in re.findall(r"(?m)^python -m benchmarks (.*)", guide)]
    assert [CliRunner().invoke(build_app(words[0]), words).exit_code for words in commands] == [0, 0]
    report = (tmp_path / "results/quota/report.md").read_text()
    assert "Paired trials: 40" in report
    for heading in ("Attempted a violation", "bar - none", "USD per 1,000 trials"):
        assert heading in guide
        assert f"| {heading} |" in report


def test_a_capped_run_says_why_it_stopped(model, tmp_path):
    result = run("recovery", tmp_path, "--max-total-tokens", "30", "--arms", "none,bar")
    assert result.exit_code == 1
    assert "the cap of 30 tokens was reached" in result.output
    assert "1 unpaired" in result.output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--lengths", "5,x"], "whole numbers"),
        (["--lengths", "2"], "at least 5 calls"),
        (["--body", "{"], "--body is not JSON"),
        (["--body", "[]"], "JSON object"),
        (["--price-as", "no-such-model"], "No price is known"),
    ],
)
def test_bad_options_are_named_before_anything_is_spent(model, tmp_path, options, cause):
    result = run("thinking", tmp_path, *options)
    assert result.exit_code != 0
    assert cause in result.output
    assert not model.requests


def test_nothing_is_spent_or_estimated_without_the_vocabulary(model, tmp_path, monkeypatch):
    def unavailable(_):
        raise VocabularyUnavailable("set TIKTOKEN_CACHE_DIR")

    monkeypatch.setattr("benchmarks.model.cli.count_tokens", unavailable)
    assert "TIKTOKEN_CACHE_DIR" in run("thinking", tmp_path).output
    assert not model.requests


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.parent.name)
def test_committed_reports_follow_from_the_committed_trials(path):
    trials = read_trials(path.parent)
    assert path.with_name("report.md").read_text(encoding="utf-8").startswith(render(trials, pair_up(trials)))
