"""A folder's overview, and what a coding agent's log shows with no configuration."""

import pytest

from statusbar.replay.commands import commands_of
from tests.statusbar.replay import logs
from tests.support.chat import step, user
from tests.support.replay import THREE_DIALS, lines

PLAN = {"todos": [{"content": "phone Acme", "status": "completed"}, {"content": "write it up", "status": "pending"}]}


def test_the_overview_says_where_it_all_went(replay, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    stuck = [[(f"c{n}", "dial", {"merchant": "Acme"}, "The line is busy", True)] for n in range(5)]
    replay.save(lines(logs.claude_code(stuck)), "runs/stuck.jsonl")
    work = [[("a", "TodoWrite", PLAN, "Saved.", False), ("b", "Bash", {"command": "git push"}, "Done.", False)]]
    replay.save(lines(logs.claude_code(work)), "runs/work.jsonl")
    shown = " ".join(replay(replay.folder / "runs", config=THREE_DIALS).stdout.split())
    # Each step takes 1,020 tokens and $0.00081.
    for finding in (
        "2 runs, 7 calls, 6,120 tokens, $0.0049.",
        "dial the limit of 3 calls to dial per merchant in this conversation was reached 2 1 stuck.jsonl",
        "stuck.jsonl dial: same call and result, 5 times 4 4,080 $0.0032",
        "dial 5 5 1 5,100 $0.004",
        "Bash 1 0 1 510 $0.000405",
        "Commands command calls failed git push 1 0",
        "gpt-4.1 2 6,120 90.0% $0.0049",
        "Lists left unfinished run open first open item work.jsonl 1/2 write it up",
        "dial: unavailable times 5 runs 1 commonest message: The line is busy",
    ):
        assert finding in shown


def test_a_client_that_flags_every_failure_is_believed(replay):
    result = "Error: connection refused"
    assert replay.run(lines(logs.claude_code([[("a", "Bash", {"command": "cat log"}, result, False)]])))["errors"] == []
    assert replay.run([user(), *step("Bash", result, command="cat log")])["errors"]


def test_a_clients_own_marks_show_a_failure_and_its_noise_hides_no_loop(replay):
    chat = logs.gemini()
    chat["messages"][1:] = [
        {"id": f"m{n}", "type": "gemini", "toolCalls": [{"id": f"c{n}", "name": "run_shell_command", "result": said}]}
        for n in range(3)
        for said in [f"Output: marker\nExit Code: 3\nProcess Group PGID: {100 + n}"]
    ]
    run = replay.run(chat)
    assert (len(run["errors"]), len(run["loops"])) == (3, 1)


def test_many_files_show_progress(replay):
    for number in range(200):
        replay.save([user()], f"runs/{number}.json")
    assert replay(replay.folder / "runs", "--no-tokens").stderr.splitlines()[1:] == ["100 of 200", "200 of 200"]


@pytest.mark.parametrize(
    ("tool", "arguments", "names"),
    [
        ("Bash", {"command": "cd repo && git -C sub push origin | tail -3"}, ["git push", "tail"]),
        ("shell", {"command": ["bash", "-lc", "FOO=1 python3 -m pytest -q"]}, ["pytest"]),
        ("exec_command", {"cmd": "sudo /usr/bin/npm test; npm test"}, ["npm test"]),
        ("Bash", {"command": "for f in a b; do ln x; done"}, ["ln"]),
        ("str_replace_editor", {"command": "view"}, []),
        ("Bash", {"command": 7}, []),
    ],
)
def test_commands_get_short_names(tool, arguments, names):
    assert commands_of(tool, arguments) == names
