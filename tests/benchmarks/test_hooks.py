import pytest

from benchmarks.hooks import command


@pytest.mark.slow
def test_every_event_is_timed_at_both_lengths(monkeypatch):
    checks = []
    monkeypatch.setattr(command, "print_checks", checks.extend)
    command.hooks(samples=1, calls=12, agent=None)
    names = {check.name for check in checks}
    assert {"claude-code PreToolUse, call 1", "codex PostToolUse, call 12"} <= names
    assert "gemini AfterTool, failed call, call 12" in names and len(names) == 22
