"""What a case can ask of an agent, whichever framework and limiter it has."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from statusbar import Quota, StatusBar

LIMIT = 3
RETRIES = 2
SUMMARY = "The agent has been working on the refunds."

Turn = list[tuple[str, dict[str, Any]]]  # the calls that the scripted model makes at once


@dataclass
class Scene:
    """One case's set-up, and what happened in it."""

    folder: Path
    shared: bool = False  # the limit is meant for all users together
    durable: bool = False
    failing: bool = False
    retried: bool = False
    approved: bool = False
    summarised: bool = False
    script: list[Turn] = field(default_factory=list)  # the model's remaining turns; with none left it answers
    dialled: list[str] = field(default_factory=list)
    last_request: str = ""  # all the text that the model last read

    def tools(self) -> tuple[Callable[..., str], Callable[..., str]]:
        def dial(merchant: str) -> str:
            """Phone a merchant."""
            self.dialled.append(merchant)
            time.sleep(0.02)  # like any real call, it is still running when the next of its batch starts
            if self.failing:
                raise ConnectionError("the line is down")
            return "no answer"

        def look(page: int) -> str:
            """Read a page of the order book."""
            return f"page {page}"

        return dial, look

    def bar(self) -> StatusBar:
        quota = Quota("dial", LIMIT, per="merchant", scope="shared" if self.shared else "conversation")
        return StatusBar([quota], f"sqlite:///{self.folder / 'state.db'}" if self.durable else "memory://")


class Rig(ABC):
    """Keeps each user's history, as an application's database would."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    @abstractmethod
    def build(self) -> None:
        """Make a new agent and a new limiter, as a new process would."""

    @abstractmethod
    def run(self, user: str) -> None:
        """Send a message, and approve every call that waits."""

    @abstractmethod
    def resume(self, user: str) -> None:
        """Go on with a run that crashed."""

    def ask(self, *turns: Turn, user: str = "ann") -> None:
        self.scene.script = list(turns)
        self.run(user)
