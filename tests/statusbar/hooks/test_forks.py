import json

from benchmarks.hooks.transcript import Transcript
from tests.statusbar.hooks.test_allow import RULE, runs
from tests.support.hooks import PUSHES, Session, bar_in


def fork(project, id, *ancestors):
    """As in Claude Code, the transcript is written only after the first prompt."""
    session = Session("claude-code", id, transcript_path=str(project / id))
    session.send("start", source="fork")
    assert not bar_in(session.send("prompt", prompt="go on"))
    (project / id).write_text("".join(json.dumps({"requestSessionId": one}) + "\n" for one in (*ancestors, id)))
    return session


def test_a_fork_starts_from_its_parents_counts_and_goes_on_alone(project):
    (project / "statusbar.toml").write_text(PUSHES + RULE.format("once").replace("git push", "make deploy"))
    parent = Session("claude-code", "parent")
    parent.plan("ship it")
    assert runs(parent, "git push", "make deploy") == [True, True]
    child = fork(project, "child", "parent")
    assert runs(child, "git push", "git push", "make deploy") == [True, False, False]
    assert [todo.content for todo in child.state().todos] == ["ship it"]
    assert runs(fork(project, "grandchild", "parent", "child"), "git push") == [False]
    assert runs(parent, "git push", "git push") == [True, False]


def test_a_fork_with_no_known_parent_says_so(project, monkeypatch):
    monkeypatch.setattr("statusbar.hooks.forks._PAUSES", (0,))
    (project / "statusbar.toml").write_text(PUSHES)
    session = fork(project, "orphan")
    assert runs(session, "git push") == [True] and "start from zero" in session.messages[0]


def test_a_fork_pays_once_for_the_requests_that_its_transcript_repeats(project, home):
    (project / "statusbar.toml").write_text("[budget]\ntokens = 900000\n")
    transcript = Transcript("claude-code", home)
    transcript.request(1000, 50)
    Session("claude-code", "parent", transcript_path=str(transcript.path)).run("ls")
    child = fork(project, "child", "parent")
    (project / "child").write_text(transcript.path.read_text() + (project / "child").read_text())
    child.run("ls")
    assert child.state().spent.tokens == 1050


def test_a_fork_in_codex_has_its_parents_counts_from_its_first_prompt(project):
    (project / "statusbar.toml").write_text("quiet = false\n" + PUSHES)
    assert runs(Session("codex", "parent"), "git push") == [True]
    child = Session("codex", "child", transcript_path=str(project / "rollout.jsonl"))
    child.transcribe("session_meta", {"id": "child", "forked_from_id": "parent"})
    child.send("start", source="fork")
    assert "1/2" in bar_in(child.send("prompt", prompt="go on"))
    assert runs(child, "git push", "git push") == [True, False] and not child.messages
