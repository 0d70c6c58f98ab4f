import pytest

from benchmarks.hooks import command
from statusbar.hooks.dialects import DIALECTS


@pytest.mark.slow
@pytest.mark.parametrize("agent", DIALECTS)
def test_every_event_is_timed_and_the_rare_ones_apart(agent, monkeypatch, capsys):
    checks = []
    monkeypatch.setattr(command, "print_checks", checks.extend)
    command.hooks(samples=1, calls=9, megabytes=0.1, agent=[agent])
    assert {check.name.split()[1].rstrip(",") for check in checks} == set(DIALECTS[agent].events)
    assert "loading the prices" in capsys.readouterr().out and not any("prices" in check.name for check in checks)
