"""The cost suite's arithmetic, on prompts small enough to work out by hand."""

import json

import httpx2
import pytest
from openai import OpenAI
from typer.testing import CliRunner

from benchmarks.__main__ import build_app
from benchmarks.cost import caches
from benchmarks.cost.arms import ARMS, Piece, requests_of, without_bars
from benchmarks.cost.report import added_share, break_even
from benchmarks.cost.server import measure_hits, write_check
from benchmarks.cost.trials import trials_of
from statusbar import StatusBar
from tests.support.chat import answer, body, completion, dials, extends, step, user
from tests.support.replay import byte_tokens, whole_bars  # noqa: F401

RUN = body([{"role": "system", "content": "Be brief."}, user(), *step("look"), *dials("Acme", "Globex"), answer()])


def prompts(*texts):
    """A capital is a message of 1,000 tokens, and a digit is a bar of 10."""
    return [
        (Piece("tools", 0), *(Piece(char, 10, bar=True) if char.isdigit() else Piece(char, 1000) for char in text))
        for text in texts
    ]


KEPT = prompts("SA1", "SA1B2", "SA1B2C3")
NEWEST = prompts("SA1", "SAB2", "SABC3")
IN_SYSTEM = prompts("S1A", "S2AB", "S3ABC")


@pytest.mark.parametrize(
    ("rule", "kept", "newest", "in_system"),
    [
        ("OpenAI, before GPT-5.6", [0, 1920, 2944], [0, 1920, 2944], [0, 0, 0]),
        ("OpenAI, GPT-5.6 and later", [0, 2010, 3020], [0, 0, 0], [0, 0, 0]),
        ("Anthropic, automatic", [0, 2010, 3020], [0, 0, 0], [0, 0, 0]),
        ("Anthropic, markers by hand", [0, 2000, 3020], [0, 2000, 3000], [0, 0, 0]),
        ("Gemini 3, implicit", [0, 0, 0], [0, 0, 0], [0, 0, 0]),
        ("DeepSeek", [0, 2010, 3020], [0, 0, 2000], [0, 0, 1000]),
        ("No cache", [0, 0, 0], [0, 0, 0], [0, 0, 0]),
    ],
)
def test_cache_hits(rule, kept, newest, in_system):
    reads = [[use.read for use in caches.RULES[rule].use(run)] for run in (KEPT, NEWEST, IN_SYSTEM)]
    assert reads == [kept, newest, in_system]


def test_a_breakpoint_writes_what_it_did_not_read_and_looks_back_only_so_far():
    assert [use.written for use in caches.breakpoints(KEPT, 1024, caches.at_the_end)] == [2010, 1010, 1010]
    assert list(caches.breakpoints(prompts("S"), 1024, caches.at_the_end)) == [(0, 0)]
    for added, read in ((20, 2000), (21, 0)):
        assert list(caches.breakpoints(prompts("SA", "SA" + "B" * added), 1024, caches.at_the_end))[1].read == read


def test_the_arms_differ_only_in_their_bars():
    sent = {arm: list(requests_of(RUN, arm, {})) for arm in ARMS}
    assert [len(whole_bars(requests[-1])) for requests in sent.values()] == [0, 3, 1, 1]
    assert all(list(map(without_bars, requests)) == sent["none"] for requests in sent.values())
    assert sent["bar"][-1] == StatusBar().project(sent["none"][-1])
    assert extends(sent["bar"][-1], sent["bar"][-2])
    (only,) = whole_bars(sent["newest"][-1]["messages"][-1])
    assert "look: 1" in only
    assert whole_bars(sent["system"][-1]["messages"][0]) == [only]


def test_every_resent_bar_is_paid_for():
    trials = {trial.arm: trial for trial in trials_of("run", "generated", RUN, {}, len) if trial.rule == "No cache"}
    resent = sum(len(bar) + 2 for request in requests_of(RUN, "bar", {}) for bar in whole_bars(request))
    assert trials["bar"].bar_tokens == trials["bar"].prompt_tokens - trials["none"].prompt_tokens == resent
    pairs = [(trials["none"], trials["bar"])]
    # gpt-5.4's list prices a million tokens: $2.50 in, $15 out.
    assert added_share(pairs) == pytest.approx(resent * 2.5e-6 / trials["none"].dollars)
    assert break_even(pairs) == pytest.approx(resent * 2.5 / 15 / 4)


def test_the_server_check_reports_a_server_that_disagrees():
    """A scripted server that never caches. It tests the plumbing only."""

    def handle(request):
        sent = json.loads(request.content)
        if request.url.path == "/apply-template":
            return httpx2.Response(200, json={"prompt": json.dumps(sent["messages"])})
        if request.url.path == "/tokenize":
            return httpx2.Response(200, json={"tokens": list(sent["content"].encode())})
        usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 0}}
        return httpx2.Response(200, json={**completion(answer()), "usage": usage})

    http = httpx2.Client(transport=httpx2.MockTransport(handle))
    client = OpenAI(api_key="test", base_url="http://model.test/v1", http_client=http)
    assert "equals the server's in 0 of 12 requests" in write_check(list(measure_hits(client, "scripted", {}, len)))


@pytest.mark.usefixtures("byte_tokens")
def test_the_command_writes_its_trials_and_labels_its_report(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(StatusBar().project(RUN)))
    (tmp_path / "index.json").write_text("{}")
    out = tmp_path / "out"
    page = tmp_path / "cost.md"
    page.write_text("Before\n<!-- computed -->\nold\n<!-- end of computed -->\nAfter\n")
    arguments = ["cost", "--data", tmp_path, "--out", out, "--page", page, "--quick"]
    outcome = CliRunner().invoke(build_app("cost"), list(map(str, arguments)))
    assert outcome.exit_code == 0, outcome.output
    trials = [json.loads(line) for line in (out / "trials.jsonl").read_text().splitlines()]
    assert {(trial["arm"], trial["rule"]) for trial in trials} == {(arm, rule) for arm in ARMS for rule in caches.RULES}
    assert {trial["bar_tokens"] for trial in trials if trial["arm"] == "none"} == {0}
    assert (out / "report.md").read_text().startswith("These figures are computed from 1 recorded run ")
    report = (out / "report.md").read_text()
    assert page.read_text() == f"Before\n<!-- computed -->\n{report}<!-- end of computed -->\nAfter\n"
