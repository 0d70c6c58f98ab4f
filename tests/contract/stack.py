"""What the contract asks of a stack. Each module in `stacks/` is one, and is found by being there."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

import pytest

from statusbar import Conversation, StatusBar
from tests.contract import stacks

NAMES = [module.name for module in pkgutil.iter_modules(stacks.__path__)]


@dataclass
class Run:
    """One user's message to a new agent, which has no memory of earlier runs."""

    bar: StatusBar | Conversation  # give the adapter this, as it is
    url: str  # of an OpenAI-compatible server; any key will do, and the model is `endpoint.MODEL`
    prompt: str
    tools: Sequence[Callable[..., str]]  # plain functions with docstrings; one may run another agent, so use a thread
    name: str | None = None  # the conversation's id, to be given in the framework's own way
    tenant: str | None = None
    stream: bool = False
    retries: int = 0  # further attempts at a tool or a request that fails, where the framework must be told to
    finish_todos: bool = False


class Stack(Protocol):
    """A module that imports its framework only inside `run`, so that the manual's table can be made without it.

    It may also have `message_for(turn)`, in place of `endpoint.chat_message`, if its model speaks otherwise.
    """

    TITLE: str
    NEEDS: str  # the module without which it is skipped
    LACKS: dict[str, str]  # for each case that it cannot pass, a sentence that says why; the case must then fail

    def run(self, run: Run) -> str:
        """The agent's answer. A tool's exception must reach the model, and any other the caller."""


def stack_named(name: str) -> Stack:
    return import_module(f"{stacks.__name__}.{name}")


def installed(name: str) -> Stack:
    stack = stack_named(name)
    pytest.importorskip(stack.NEEDS, reason=f"{stack.TITLE} is not installed")
    return stack
