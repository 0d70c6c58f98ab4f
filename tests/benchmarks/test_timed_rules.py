"""The plumbing of `python -m benchmarks rules`, with its scripted model. No time is compared."""

import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import build_app
from benchmarks.overhead.rules import ARMS, BASELINE, WAYS, Run
from statusbar import Condition


def after_two_orders(way, arm):
    """Order A0 is in the opening history, and A1 is looked up and refunded through the way in."""
    run = Run(WAYS[way], arm, 2)
    for _ in range(3):  # The third step's request shows the second one's result.
        run.step()
    assert run.ran == ["A1", "A1", "A2"]
    return run.chat


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("arm", "refused", "facts"),
    [
        (BASELINE, [], []),
        ("Once", ["old repeat", "new repeat"], []),
        ("Prerequisite", ["not looked up"], []),
        ("Condition", ["too dear"], []),
        ("Fact", [], ["A0", "A1", "A2"]),
        ("all four", ["old repeat", "new repeat", "not looked up"], ["A0", "A1", "A2"]),
    ],
)
def test_each_arm_really_has_its_rules_on(way, arm, refused, facts):
    chat = after_two_orders(way, arm)
    probes = {"old repeat": ("A0", 20), "new repeat": ("A1", 20), "not looked up": ("B", 20), "too dear": ("A2", 900)}
    decisions = {name: chat.admit("refund", {"order": order, "usd": usd}) for name, (order, usd) in probes.items()}
    assert [name for name, allowed in decisions.items() if not allowed] == refused
    assert sorted(chat.state().facts.get("order", ())) == facts


def test_a_step_whose_call_is_refused_is_not_timed(monkeypatch):
    monkeypatch.setitem(ARMS, "never", {"rules": [Condition("look_up", lambda call: "no")]})
    with pytest.raises(RuntimeError, match="a call was refused"):
        Run(WAYS["guard and project"], "never", 0).step()


def test_the_command_prints_a_ratio_for_each_way_and_arm():
    result = CliRunner().invoke(build_app("rules"), ["rules", "--steps", "2", "--samples", "2"])
    rows = result.output.splitlines()[1:]
    assert result.exit_code == 0
    assert [row.split("  ")[0].strip() for row in rows] == list(WAYS)
    assert [len([float(ratio) for ratio in row.partition(" ms")[2].split()]) for row in rows] == [len(ARMS) - 1] * 3
