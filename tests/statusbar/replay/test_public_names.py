"""Replay drives the bar as any user's program could."""

import ast
from pathlib import Path

import pytest

import statusbar.replay

FILES = sorted(Path(statusbar.replay.__file__).parent.rglob("*.py"))
# What reads messages, prices and settings. None of it keeps a conversation's state.
READERS = ["agents", "apis", "integrations.views", "nesting", "prices", "replay", "settings", "tokens", "turns"]
READERS += ["logs", "rates"]
READERS += [f"tracker.{name}" for name in ("digests", "limits", "loops", "refusals", "shell", "shell_wrappers")]
READERS += ["masking"]  # a pure function of text


def is_private(name):
    module = name.removeprefix("statusbar.")
    is_allowed = module in statusbar.__all__ or any(f"{module}.".startswith(f"{reader}.") for reader in READERS)
    return name.startswith("statusbar.") and ("._" in name or not is_allowed)


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from filter(is_private, [alias.name for alias in node.names])
        elif isinstance(node, ast.ImportFrom):
            module = "statusbar." if node.level else node.module
            yield from filter(is_private, [f"{module}.{alias.name}" for alias in node.names])
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
            is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
            if not is_own and node.attr != "_replace":  # a named tuple's public method
                yield node.attr


def test_replay_uses_nothing_private():
    assert FILES
    assert [(file.name, use) for file in FILES for use in private_uses(file.read_bytes())] == []


@pytest.mark.parametrize(
    "source",
    [
        "from statusbar.conversation.agent import Agent",
        "from statusbar import runtime",
        "from statusbar.tracker import events",
        "import statusbar.tracker.tally",
        "from ..journal import journal",
        "self._chat._agent",
    ],
)
def test_a_private_use_is_noticed(source):
    assert list(private_uses(source))
