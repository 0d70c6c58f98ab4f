"""`--check` passes only if it has read every call, and it judges them as the hooks would."""

import gzip
import json

import pytest

from tests.statusbar.replay import logs
from tests.support.chat import answer, asks, call, result, user
from tests.support.replay import THREE_DIALS, lines

CLAUDE = logs.claude_code()
EXEC = [{"type": "thread.started", "thread_id": "é"}]
SCRIPT = {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": "tools.exec_command({cmd: 'git push'})"}
OTHER = "22222222-2222-4222-8222-222222222222"
UNREAD = {
    "cut off": ("a.jsonl", lines(CLAUDE[:5])[:-9], "last line is cut off"),
    "a lost call": ("a.jsonl", lines(CLAUDE[:2] + CLAUDE[3:]), "1 result of calls that it does not show"),
    "a subagent": ("a.jsonl", lines([*CLAUDE[:3], CLAUDE[3] | {"toolUseResult": {"agentId": "x"}}]), "is missing"),
    "a script": ("a.jsonl", lines([{"type": "response_item", "payload": SCRIPT}]), "no record of which ones ran"),
    "a banner": ("a.jsonl", "Reading prompt from stdin...\n" + lines(EXEC), "line 1, column 1: not JSON"),
    "Latin-1": ("a.jsonl", lines(EXEC).encode("latin-1"), "not UTF-8"),
    "Python's repr": ("a.json", repr(CLAUDE), "not JSON"),
    "encoded twice": ("a.json", json.dumps(json.dumps(CLAUDE)), "encoded as JSON twice"),
    "compressed": ("a.jsonl.gz", gzip.compress(lines(CLAUDE).encode()), "unpack it"),
    "rotated": ("a.jsonl.1", lines(CLAUDE), "end its name in"),
    "another name": ("a.log", lines(CLAUDE), "end its name in"),
}


def check(replay, source="runs", config=THREE_DIALS):
    return replay(replay.folder / source, "--check", "--no-tokens", config=config)


@pytest.mark.parametrize(("name", "content", "cause"), UNREAD.values(), ids=UNREAD)
def test_calls_that_were_not_read_fail_the_check(replay, name, content, cause):
    replay.save(lines(logs.codex()), "runs/good.jsonl")
    replay.save('The logs have a "role" for each message.', "runs/README.md")
    assert check(replay).exit_code == 0
    replay.save(content, f"runs/{name}")
    done = check(replay)
    assert done.exit_code in (2, 3) and cause in done.stderr


@pytest.mark.parametrize(("target", "status"), [("../elsewhere", 3), ("../gone.jsonl", 3), ("first", 0)])
def test_a_link_that_is_not_followed_fails_the_check_unless_its_logs_are_read_anyway(replay, target, status):
    for folder in ("runs/first", "elsewhere"):
        replay.save(lines(CLAUDE), f"{folder}/a.jsonl")
    (replay.folder / "runs/latest.jsonl").symlink_to(target)
    assert check(replay).exit_code == status


@pytest.mark.parametrize(
    ("config", "limits"),
    [
        (THREE_DIALS.replace("3", "1"), ["dial per merchant (conversation)"]),
        (THREE_DIALS.replace("3", "2") + 'scope = "shared"\n', []),
        ('[[rules]]\nkind = "once"\ntool = "dial"\nper = "merchant"\n', ["dial"]),
        ('[[rules]]\nkind = "prerequisite"\ntool = "mail"\nafter = "look"\n', []),
        ("[budget]\ntokens = 4000\n", ["budget.tokens"]),
    ],
)
def test_a_fork_starts_from_its_parents_counts(replay, config, limits):
    more = [[("c8", "dial", {"merchant": "Acme"}, "Agreed.", False)], [("c9", "mail", {}, "Sent.", False)]]
    replay.save(lines(CLAUDE), f"runs/{logs.SESSION}.jsonl")
    fork = replay.save(lines(CLAUDE + logs.claude_code(more, OTHER, prefix="r")), f"runs/{OTHER}.jsonl")
    for source in (fork, fork.parent):
        (run,) = [run for run in replay.json(source, "--no-tokens", config=config)["runs"] if run["name"] == str(fork)]
        assert list(dict.fromkeys(one["limit"] for one in run["violations"] if one["step"]))[-1:] == limits


def test_files_are_named_from_the_settings_folder_if_the_agent_was_started_below_it(replay):
    started = replay.folder.resolve() / "src"
    edits = [[(path, "Edit", {"file_path": path}, "Edited.", False)] for path in (str(started / "a.py"), "a.py")]
    replay.save(lines(logs.claude_code(edits, cwd=str(started))), "runs/a.jsonl")
    config = '[[quotas]]\ntool = "(edit)"\nper = "(file)"\nlimit = 1\nwhen = { "(file)" = "src/*" }\n'
    assert check(replay, config=config).stderr.endswith("--check: 1 violation.\n")


@pytest.mark.parametrize(("tools", "status"), [('"(shell)"', 3), ('["(shell)", "execute_bash"]', 1)])
def test_a_shell_that_the_vocabulary_does_not_know_is_not_passed_over(replay, tools, status):
    replay.save([user(), asks(call("execute_bash", command="git push"))], "runs/a.json")
    assert check(replay, config=f'[[quotas]]\ntool = {tools}\ncommand = "git push"\nlimit = 0\n').exit_code == status


def test_a_command_pasted_with_a_space_that_does_not_break_still_matches(replay):
    replay.save(lines(logs.claude_code([[("a", "Bash", {"command": "git push"}, "", False)]])), "runs/a.jsonl")
    assert check(replay, config='[[quotas]]\ntool = "(shell)"\ncommand = "git\xa0push"\nlimit = 0\n').exit_code == 1


def test_a_line_that_is_not_json_is_quoted_without_the_start_of_a_secret(replay):
    error = replay.error(lines(CLAUDE) + f"gh{'p'}_Zq7Lm2Xv9Rt4Kb8Nc3Wd6Yf1Hg5Jp0Ts7Ue2\n{{}}")
    assert "not JSON at '[secret" in error and "Zq7" not in error


TEXT, DIAL = {"type": "text", "text": "On it."}, call("dial", merchant="Acme")
REAL = [user(), asks(DIAL), result(DIAL, "busy")]
AS_TEXT = '<tool_call>{"name": "dial"}</tool_call>'


def with_part(kind):
    """A log of each format, whose model has written this kind of part beside its text."""
    blocks, parts = [TEXT, {"type": kind}], [{"text": "On it."}, {kind: {"a": 1}, "thoughtSignature": "x"}]
    turn, use = {"role": "assistant", "content": blocks}, {"type": "tool_use", "id": "a", "name": "dial", "input": {}}
    return {
        "messages": [user(), turn],
        "beside a call": [user(), {"role": "assistant", "content": [*blocks, use]}],
        "a response": {"request": {"messages": [user()]}, "response": {"choices": [{"message": turn}]}},
        "Gemini": [{"role": "model", "parts": parts}],
        "Gemini CLI": {"sessionId": "a", "projectHash": "b", "messages": [{"type": "gemini", "content": parts}]},
        "Claude Code": lines([{"type": "assistant", "uuid": "a", "message": turn}]),
        "LangChain": [{"type": "ai", "content": blocks, "additional_kwargs": {}, "response_metadata": {}}],
        "Pydantic AI": [
            {"kind": "response", "parts": [{"part_kind": "text", "content": "On it."}, {"part_kind": kind}]}
        ],
        "opencode": {"messages": [{"info": {"role": "assistant", "sessionID": "a"}, "parts": blocks}]},
        "tau": [{"task_id": 1, "reward": 1, "traj": [user(), turn]}],
    }


@pytest.mark.parametrize("format", with_part(""))
def test_an_unknown_part_beside_the_models_text_fails_the_check_and_reasoning_does_not(replay, format):
    replay.save(with_part("reasoning")[format], "runs/a.json")
    assert check(replay).exit_code == 0
    file = replay.save(with_part("deed")[format], "runs/a.json")
    done = check(replay)
    assert done.exit_code == 3 and "a part of a kind that is not known" in done.stderr
    assert replay(file).exit_code == 0


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ([*REAL, answer(AS_TEXT), user("busy")], "message 4: '<tool_call>' looks like a call"),
        ([*REAL, answer(f"Write `{AS_TEXT}`, or\n```\n{AS_TEXT}\n```"), user("Thanks.")], ""),
        ([*REAL, answer(AS_TEXT)], ""),
        ([user(), asks(DIAL) | {"content": AS_TEXT}, result(DIAL, "busy"), user()], ""),
        ([*REAL, {"role": "agent", "content": "dial(Acme)"}], "message 4: the message has a role"),
        ([{"role": "developer", "content": "Be brief."}, *REAL], ""),
        ({"input": [user(), {"type": "reasoning", "summary": []}]}, ""),
        ([{"task_id": 1, "reward": 1, "traj": [*REAL, {"role": "agent", "content": "dial"}]}], "has a role"),
        (
            lines([*logs.codex(), {"type": "response_item", "payload": {"type": "message", "role": "bot"}}]),
            "has a role",
        ),
    ],
)
def test_a_call_as_text_or_an_unknown_role_fails_the_check_beside_real_calls(replay, log, cause):
    replay.save(log, "runs/a.json")
    done = check(replay)
    assert done.exit_code == (3 if cause else 0) and cause in done.stderr


@pytest.mark.parametrize("name", [".old/a.jsonl", "monday/.old/deep/a.jsonl", ".a.jsonl"])
def test_a_hidden_log_fails_the_check_and_other_hidden_files_do_not(replay, name):
    replay.save(lines(CLAUDE), "runs/good.jsonl")
    replay.save({"hooks": {}}, "runs/.claude/settings.json")
    replay.save("home = /usr", "runs/.venv/pyvenv.cfg")
    replay.save(REAL, "runs/.venv/lib/example.json")
    assert check(replay).exit_code == 0
    replay.save(lines(CLAUDE), f"runs/{name}")
    done = check(replay)
    assert done.exit_code == 3 and "it is hidden" in done.stderr
