"""Files that belong together, and a coding agent's own folder."""

import pytest
from typer.testing import CliRunner

from statusbar.cli import app
from tests.statusbar.replay import logs
from tests.statusbar.replay.logs import CALLS, SESSION, TURNS
from tests.support.replay import lines

OTHER = SESSION.replace("1", "2")
MORE = [[("d1", "mail", {}, "Sent.", False)], []]
CLAUDE_SUBAGENT = lines(logs.claude_code(prefix="s", isSidechain=True, agentId="a1"))
# The agent, the variable that moves its folder, and the files of a session and of its subagent.
HOMES = {
    "Claude Code": (
        "claude-code",
        (f".claude/projects/p/{SESSION}.jsonl", lines(logs.claude_code())),
        (f".claude/projects/p/{SESSION}/subagents/agent-a1.jsonl", CLAUDE_SUBAGENT),
    ),
    "Claude Code, subagents beside the session": (
        "claude-code",
        (f".claude/projects/p/{SESSION}.jsonl", lines(logs.claude_code())),
        (".claude/projects/p/agent-a1.jsonl", CLAUDE_SUBAGENT),
    ),
    "Codex": (
        "codex",
        (".codex/sessions/2026/03/01/rollout-2.jsonl", lines(logs.codex())),
        (".codex/sessions/2026/03/01/rollout-1.jsonl", lines(logs.codex(id=OTHER, parent_thread_id=SESSION))),
    ),
    "Gemini CLI": (
        "gemini",
        (".gemini/tmp/p/chats/session-1.jsonl", lines(logs.gemini_lines())),
        (f".gemini/tmp/p/chats/{SESSION}/{OTHER}.jsonl", lines(logs.gemini_lines(session=OTHER, kind="subagent"))),
    ),
}


def families(found):
    return sorted((run["parent"] is not None, run["calls"]) for run in found["runs"])


@pytest.fixture
def with_agent(replay, monkeypatch):
    monkeypatch.setenv("HOME", str(replay.folder))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return lambda *words: CliRunner().invoke(app, ["replay", "--no-tokens", *words], catch_exceptions=False)


@pytest.mark.parametrize("home", HOMES)
def test_a_subagents_file_joins_its_session(replay, with_agent, home):
    agent, *files = HOMES[home]
    session, subagent = (replay.save(content, name) for name, content in files)
    both = [(False, CALLS), (True, CALLS)]
    assert families(replay.json(session)) == families(replay.json(replay.folder / files[0][0].split("/")[0])) == both
    assert families(replay.json(subagent)) == both[:1]
    assert "1 run with 1 subagent, 6 calls, 6,120 tokens" in with_agent("--agent", agent).stdout


def test_an_agents_folder_may_be_moved_or_missing(replay, with_agent, monkeypatch):
    missing = with_agent("--agent", "codex")
    assert (missing.exit_code, "set CODEX_HOME" in missing.stderr) == (2, True)
    replay.save(lines(logs.codex()), "moved/archived_sessions/rollout-1.jsonl")
    replay.save(lines([{"text": "hello"}] * 2), "moved/history.jsonl")
    monkeypatch.setenv("CODEX_HOME", str(replay.folder / "moved"))
    assert "1 run, 3 calls" in (shown := with_agent("--agent", "codex").stdout) and "history" not in shown
    assert [with_agent(*words).exit_code for words in ([], ["--agent", "vim"], ["--agent", "codex", "."])] == [2] * 3


def test_a_resumed_or_forked_session_does_not_count_the_copied_turns_again(replay):
    earlier = logs.claude_code()
    replay.save(lines(earlier), f"claude/{SESSION}.jsonl")
    resumed = replay.save(lines(earlier + logs.claude_code(MORE, OTHER, prefix="r")), f"claude/{OTHER}.jsonl")
    replay.save(lines(logs.codex()), "codex/rollout-1.jsonl")
    replay.save(lines(logs.codex(TURNS[:2] + MORE, id=OTHER, forked_from_id=SESSION)), "codex/rollout-2.jsonl")
    for source in (replay.folder / "claude", replay.folder / "codex", resumed):
        assert replay.json(source)["calls"] == {**CALLS, "mail": 1}


def test_a_gemini_session_that_was_moved_to_lines_counts_once(replay):
    replay.save(logs.gemini(), "chats/session-1.json")
    replay.save(lines(logs.gemini_lines()), "chats/session-1.jsonl")
    assert replay.json(replay.folder / "chats")["calls"] == CALLS


def test_plain_copies_of_a_log_are_runs_of_their_own(replay):
    for number in range(3):
        replay.save(lines(logs.claude_code()), f"runs/{number}.jsonl")
    assert replay.json(replay.folder / "runs")["calls"] == {"dial": 6, "look": 3}


def test_sessions_that_name_each_other_are_still_read(replay):
    replay.save(lines(logs.codex(parent_thread_id=OTHER)), "runs/a.jsonl")
    replay.save(lines(logs.codex(id=OTHER, parent_thread_id=SESSION)), "runs/b.jsonl")
    replay.save(lines(logs.codex(id="third", parent_thread_id=SESSION)), "runs/c.jsonl")
    assert replay.json(replay.folder / "runs")["calls"] == {"dial": 6, "look": 3}


@pytest.mark.parametrize(
    ("events", "name"), [(logs.openhands_0(), "{}.json"), (logs.openhands_1(), "event-{:05}-a.json")]
)
def test_a_folder_with_a_file_for_each_event_is_one_run(replay, events, name):
    for number, event in enumerate(events, 5):
        replay.save(event, f"runs/one/events/{name.format(number)}")
    run = replay.run(replay.folder / "runs")
    assert (run["calls"], len(run["errors"])) == (CALLS, 1)


def test_the_usage_of_a_folder_of_events_is_in_the_state_beside_it(replay):
    for number, event in enumerate(event for event in logs.openhands_1() if "value" not in event):
        replay.save(event, f"one/events/event-{number:05}-a.json")
    requests = [{"model": "m", "prompt_tokens": 10**number, "response_id": f"r{number}"} for number in (1, 2, 3)]
    replay.save({"stats": {"usage_to_metrics": {"agent": {"token_usages": requests}}}}, "one/base_state.json")
    assert [step["prompt_tokens"] for step in replay.run(replay.folder / "one")["timeline"]] == [None, 10, 100, 1000]


def test_a_subagent_whose_file_is_missing_or_broken_is_named(replay):
    records = logs.claude_code()
    records[3]["toolUseResult"] = {"agentId": "a1"}
    session = replay.save(lines(records), f"{SESSION}.jsonl")
    assert any("1 subagent are in another log" in note for note in replay.run(session)["notes"])
    replay.save(CLAUDE_SUBAGENT + "oops\n", f"{SESSION}/subagents/agent-a1.jsonl")
    outcome = replay(session)
    assert (outcome.exit_code, "3 calls" in outcome.stdout, "agent-a1.jsonl, line 11" in outcome.stderr) == (
        2,
        True,
        True,
    )
