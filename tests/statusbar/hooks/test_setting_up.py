"""The mistakes that a person makes while setting the hooks up, and how they find out."""

import json

import pytest

from statusbar.agents import AGENTS
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.starter import STARTER
from statusbar.replay.hooked import was_denied
from tests.statusbar.hooks.test_allow import ASK, RULE, runs
from tests.statusbar.hooks.test_events import hook_process
from tests.statusbar.hooks.test_install import hooks, write
from tests.statusbar.hooks.test_prompts import push
from tests.statusbar.hooks.test_team_rules import edit
from tests.support.hooks import PUSHES, Session, denial_in

QUOTA = "[[quotas]]\ntool = {}\nlimit = 2\n"
COMMIT = '[[rules]]\nkind = "prerequisite"\ntool = "(shell)"\ncommand = "git commit"\nafter = {}\nsince = {}\n'
TESTS = '{ tool = "(shell)", command = "pytest" }'
TESTED, TYPO = COMMIT.format(TESTS, '"(edit)"'), PUSHES.replace("2", '"two"')


@pytest.fixture
def config(project):
    return project / "statusbar.toml"


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (QUOTA.format('"terminal"'), 'Write tool = "(shell)".'),
        (QUOTA.format('"git push"'), 'tool = "(shell)" with command = "git push"'),
        (QUOTA.format('"Bash(git push:*)"'), 'tool = "(shell)" with command = "git push"'),
        (QUOTA.format('["Read", "webfetch"]'), 'Write tool = "WebFetch".'),
        (QUOTA.format('"Edit|Write"'), 'tool = ["Edit", "Write"]'),
        (COMMIT.format(TESTS, '"edits"'), 'Write since = "(edit)".'),
        (COMMIT.format('"npm test"', '"(edit)"'), 'after = { tool = "(shell)", command = "npm test" }'),
    ],
)
def test_a_wrong_tool_name_fails_the_check_and_is_told_once_in_a_conversation(text, cure, config):
    config.write_text(text)
    assert cure in hooks("install", "codex", "--user", status=1)
    for session in (Session("codex", "one"), Session("codex", "two")):
        runs(session, "ls", "pwd")
        assert [cure in message for message in session.messages] == [True]


def test_a_name_that_may_be_a_tool_passes_the_check_and_is_told_only_once(config):
    config.write_text(COMMIT.format('"pytest"', '"(edit)"'))
    assert 'after = { tool = "(shell)", command = "pytest" }' in hooks("install", "codex", "--user")
    sessions = [Session("codex", "one"), Session("codex", "two")]
    assert [runs(one, "ls", "pwd") and len(one.messages) for one in sessions] == [1, 0]


def test_tools_patterns_and_facts_are_not_doubted(config):
    fact = '[[facts]]\nname = "the build"\ntool = "mcp__ci__build"\nkeep = ["ok"]\n'
    names = QUOTA.format('["Read", "web_fetch", "Web*", "mcp_phone_dial", "TodoWrite", "apply_patch"]')
    config.write_text(names + fact + COMMIT.format('"the build"', '"Edit"'))
    assert "In statusbar.toml" not in hooks("install", "codex", "--user")


def test_names_are_checked_only_when_the_file_has_changed(config):
    config.write_text(QUOTA.format('"terminal"'))
    events = [json.dumps(Session("codex", id).event("prompt", prompt="Go")) for id in "ab"]
    done = [hook_process("codex", event, flags=["-X", "importtime"]) for event in events]
    assert [("tool_names" in run.stderr, "terminal" in run.stdout) for run in done] == [(True, True), (False, True)]


def test_each_kind_of_limit_is_put_in_words(config):
    others = RULE.format("once") + RULE.format("approval") + RULE.format("condition") + 'check = { command = "* x" }\n'
    config.write_text('mode = "show"\n' + others + STARTER.replace("\n# ", "\n"))
    said = hooks("install", "codex", "--user")
    for sentence in (
        "A call to Bash running git push runs only once in a conversation.",
        "A call to Bash running git push needs your approval.",
        "A call to Bash running git push runs only if command is * x.",
        "Finishing waits until (shell) running pytest has succeeded, once (shell) running pytest has failed.",
        'None of them is enforced, because mode = "show".',
    ):
        assert sentence in said


@pytest.mark.parametrize("agent", DIALECTS)
def test_the_agent_can_mend_the_settings_unless_a_limit_covers_edits(agent, config):
    config.write_text(TYPO)
    assert not denial_in(edit(Session(agent), config))
    config.write_text(TESTED + TYPO)
    denial = denial_in(edit(Session(agent), config))
    assert "Ask the user to correct" in denial and "line 10" in denial


@pytest.mark.parametrize("agent", DIALECTS)
def test_status_tries_the_hook_and_leaves_no_trace(agent, home):
    hooks("install", agent)
    said = hooks("status", agent)
    assert "it denied a test call" in said and "Not yet run here" in said and not list(home.rglob("*.db"))


def test_status_finds_a_command_that_starts_but_denies_nothing(home, monkeypatch):
    hooks("install", "codex")
    write(home / "statusbar", "#!/bin/sh\nexit 0").chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    assert "let a test call through" in hooks("status", status=1)


def test_status_runs_no_line_that_someone_else_wrote(project):
    hooks("install", "codex")
    path = project / ".codex/hooks.json"
    path.write_text(path.read_text().replace(" || ", " ; touch ran || "))
    assert "was not tried" in hooks("status") and not (project / "ran").exists()


def test_a_request_for_approval_names_the_call_and_the_limit(config):
    config.write_text(ASK.replace("2", "0"))
    session = Session("codex")
    for _ in range(2):
        told = session.before("git push origin main")["systemMessage"]
        assert '"git push origin main" needs your approval: the limit of 0 calls to Bash running git push' in told
    question = push(Session("claude-code", "s2", permission_mode="default"))[1]["permissionDecisionReason"]
    assert "Not run" not in question and "the limit of 0 calls" in question
    assert was_denied(AGENTS["claude-code"], question, True)


def test_our_command_is_denied_where_its_arguments_come_from_elsewhere():
    denied = [
        "echo allow | xargs statusbar",
        "echo grant Bash | xargs -n 2 python -m statusbar quota",
        "echo allow | xargs -I % sh -c 'statusbar %'",
        "find allow -exec statusbar {} ';'",
        "parallel -j 1 statusbar ::: allow",
    ]
    free = ["ls *.jsonl | xargs statusbar replay", "ls | xargs grep statusbar", "find statusbar -exec wc {} +"]
    session = Session("codex")
    assert [line for line in denied + free if denial_in(session.before(line))] == denied
