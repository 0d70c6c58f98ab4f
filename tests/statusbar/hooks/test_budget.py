"""Budgets of tokens and dollars, read from the agent's transcript."""

import json
import os
import random
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from genai_prices.data_snapshot import get_snapshot

from benchmarks.hooks.transcript import MODELS, Transcript
from statusbar.apis import api_named
from statusbar.apis.usage import extracted
from statusbar.hooks import price_list
from statusbar.hooks.price_list import PriceList
from statusbar.hooks.transcripts import Transcripts
from statusbar.prices import Billed, UnknownModel, price
from statusbar.replay.loading import read_recordings
from tests.support.docs import ROOT
from tests.support.hooks import Session, bar_in, denial_in

every_agent = pytest.mark.parametrize("agent", MODELS)


@pytest.fixture
def begin(project, home):
    def make(agent, budget="usd = 500"):
        (project / "statusbar.toml").write_text(f"[budget]\n{budget}\n")
        transcript = Transcript(agent, home)
        return Session(agent, transcript_path=str(transcript.path)), transcript

    return make


def spent(session):
    session.send("start", source="resume")
    return session.state().spent


def listed(agent, prompt, output=0, cached=0):
    return price(Billed(MODELS[agent], {"input_tokens": prompt, "output_tokens": output, "cache_read_tokens": cached}))


def hook(session, moment, *flags, **fields):
    command = [sys.executable, *flags, "-m", "statusbar.hooks", session.agent]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True, **pipes)
    return process, json.dumps(session.event(moment, **fields))


@every_agent
def test_each_request_of_a_conversation_and_its_subagents_counts_once(agent, begin):
    session, transcript = begin(agent)
    requests = [(1000, 50, 0), (250_000, 70, 900), (3000, 10, 2000)]
    for number, request in enumerate(requests):
        transcript.request(*request)
        session.run(f"echo {number}")
    replayed = [usage for step in read_recordings(transcript.path)[0].usage.values() for usage in step]
    assert spent(session).usd == sum(price(usage.billed_as(usage.model)) for usage in replayed)
    for name in "ab":  # neither makes a call, so no event names its file
        transcript.subagent(name).request(500, 5)
    assert spent(session).tokens == 254_130 + 2 * 505 and spent(session).steps == 3
    assert spent(session).usd == sum(listed(agent, *request) for request in [*requests, (500, 5), (500, 5)])
    assert session.messages == []


@every_agent
@pytest.mark.parametrize("budget", ["usd = 0.05", "tokens = 50000"])
def test_calls_stop_when_the_budget_is_spent(agent, budget, begin):
    session, transcript = begin(agent, budget)
    transcript.request(100)
    assert not denial_in(session.run("echo a"))
    transcript.request(60_000)
    assert "budget is spent" in denial_in(session.before("echo b"))


@pytest.mark.parametrize("agent", ["claude-code", "gemini"])
def test_the_model_is_told_of_its_last_turn_and_a_later_prompt_is_stopped(agent, begin):
    session, transcript = begin(agent, "tokens = 10000")
    for number in range(2):
        transcript.request(3000)
        answer = session.run(f"echo {number}")
    assert "4000 of 10000" in bar_in(answer) and "last turn" in bar_in(answer)
    transcript.request(3000)
    assert session.send("prompt", prompt="Go on")["continue"] is False


@every_agent
def test_a_line_counts_when_it_is_whole_and_a_rewritten_file_adds_only_what_is_new(agent, begin):
    session, transcript = begin(agent)
    transcript.request(100)
    first = transcript.path.read_bytes()
    transcript.request(20, 3)
    whole = transcript.path.read_bytes()
    for end in range(len(first), len(whole), 97):
        transcript.path.write_bytes(whole[:end])
        assert spent(session).tokens in (100, 121, 123)
    transcript.path.write_bytes(whole)
    assert spent(session).tokens == 123
    transcript.path.write_bytes(b'{"type": "summary"}\n' + whole)
    transcript.request(1000)
    assert spent(session).tokens == 1123 and session.messages == []


@every_agent
def test_only_the_new_part_is_read(agent, begin, monkeypatch):
    session, transcript = begin(agent)
    for _ in range(20):
        transcript.request(100)
    spent(session)
    size, lines, read_line = transcript.path.stat().st_size, [], Transcripts._read_line
    monkeypatch.setattr(Transcripts, "_read_line", lambda *given: (lines.append(given[1]), read_line(*given)))
    transcript.request(100)
    assert spent(session).tokens == 2100
    assert b"".join(lines) == transcript.path.read_bytes()[size:]


def test_claude_codes_own_total_adds_the_request_of_a_compaction(begin):
    session, transcript = begin("claude-code")
    transcript.request(1000)
    total = {"inputTokens": 1500, "cacheReadInputTokens": 500, "outputTokens": 100, "costUSD": 0.25}
    transcript.write({"type": "cost-state", "modelUsage": {"claude-sonnet-4-6[1m]": total}})
    assert (spent(session).tokens, spent(session).usd) == (2100, Decimal("0.25"))
    transcript.request(1000)
    assert (spent(session).tokens, spent(session).usd) == (3100, Decimal("0.253"))


def test_dollars_that_join_a_budget_count_the_earlier_requests(begin, project):
    session, transcript = begin("claude-code", "tokens = 99999")
    transcript.request(1000)
    spent(session)
    (project / "statusbar.toml").write_text("[budget]\nusd = 5\n")
    assert (spent(session).tokens, spent(session).usd) == (1000, Decimal("0.003"))


def test_parallel_hooks_count_once_and_only_the_first_event_loads_the_prices(begin):
    session, transcript = begin("claude-code")
    transcript.request(1000)
    spent(session)
    for _ in range(50):
        transcript.request(1000, 10, 200)
    hooks = [hook(session, "before", "-X", "importtime", **session.call(f"echo {number}")) for number in range(4)]
    for process, sent in hooks:
        process.stdin.write(sent)
        process.stdin.close()
        process.stdin = None
    for process, _ in hooks:
        output, imports = process.communicate()
        assert output == "" and "statusbar.hooks.budget" in imports
        assert not any(slow in imports for slow in ("genai_prices", "pydantic", "statusbar.replay"))
    assert session.state().spent.tokens == 1000 + 50 * 1010


@every_agent
@pytest.mark.parametrize("cause", ["names no transcript", "has written no transcript", "gives no usage"])
def test_a_budget_with_no_usage_is_an_error_that_the_person_sees(agent, cause, begin, monkeypatch):
    monkeypatch.setattr("statusbar.hooks.budget._FILE_WAIT", 0)
    session, transcript = begin(agent)
    transcript.request(0)
    if cause == "names no transcript":
        session.fields["transcript_path"] = None
    elif cause == "has written no transcript":
        transcript.path.unlink()
    for number in range(2):
        assert cause in denial_in(session.before(f"echo {number}"))
    assert len(session.messages) == 1 and cause in session.messages[0] and "statusbar.toml" in session.messages[0]


def test_a_model_with_no_price_is_counted_high_and_the_person_is_told(begin):
    session, transcript = begin("claude-code")
    transcript.request(1000, model="homemade")
    assert spent(session).usd == Decimal("0.015") and "no price for 'homemade'" in session.messages[0]


def test_kept_rates_give_the_same_figure_as_the_library():
    dice, checked = random.Random(1), 0
    makers = [one for one in get_snapshot().providers if one.id in ("anthropic", "openai", "google")]
    for model in [*dice.sample([model.id for maker in makers for model in maker.models], 40), *MODELS.values()]:
        context = dice.choice([{}, {"service_tier": "priority"}, {"speed": "fast", "inference_geo": "us"}])
        for prompt in (9, 200_000, 200_001, 272_001, dice.randrange(10, 900_000)):
            units = {"input_tokens": prompt, "output_tokens": 900, "output_reasoning_tokens": dice.randrange(1000)}
            units |= {"cache_read_tokens": prompt // 2, "cache_write_tokens": dice.randrange(prompt * 2 // 3)}
            units |= {"cache_write_5m_tokens": 1, "cache_write_1h_tokens": prompt // 9, "web_searches": 2}
            billed = Billed(model, units, context)
            try:
                right = price(billed)
            except UnknownModel:
                continue
            assert PriceList().price(billed) == right, billed
            checked += 1
    assert checked > 150


def test_kept_rates_end_when_the_listed_price_changes(monkeypatch):
    billed, figures = Billed("o3", {"input_tokens": 1000}), set()
    for day in (9, 10):
        at = datetime(2025, 6, day, 12, tzinfo=UTC).timestamp()
        monkeypatch.setattr(price_list.time, "time", lambda at=at: at)
        assert PriceList().price(billed) == price(billed, at=at)
        figures.add(price(billed, at=at))
    assert len(figures) == 2


def test_anthropics_usage_is_read_as_the_library_reads_it():
    anthropic = get_snapshot().find_provider(None, "anthropic", None)
    usage = {}
    for number, mapping in enumerate(anthropic.extractors[0].mappings):
        *outer, key = [mapping.path] if isinstance(mapping.path, str) else mapping.path
        (usage.setdefault(outer[0], {}) if outer else usage)[key] = 10_000 if key == "output_tokens" else 900 >> number
    (billed,) = api_named("anthropic").billing.billed({}, {"usage": usage})
    assert billed.units == extracted("anthropic", "default", {"usage": usage}) and len(billed.units) >= 8
