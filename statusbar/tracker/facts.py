"""What the tally is told. Journals store facts, so they hold no arguments or results, and fields are only added."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from statusbar.tracker.errors import ToolError
from statusbar.tracker.targets import Target
from statusbar.tracker.todos import Todo


@dataclass(slots=True)
class Note:
    """A call, reduced to what counting needs."""

    id: str
    tool: str
    signature: str  # digest of the tool and its arguments
    targets: dict[str, Target]  # by series
    likeness: str = ""  # the same digest without the arguments that loops ignore
    todos: tuple[Todo, ...] | None = None

    @property
    def identity(self) -> str:
        return f"{self.signature}{self.id}"


@dataclass(slots=True)
class Run:
    """An entry that the guard admitted, or the refund of one."""

    ticket: str
    tool: str
    signature: str
    targets: dict[str, Target]
    refund: bool = False
    type: Literal["run"] = "run"


@dataclass(slots=True)
class Unrecorded:
    """A call in the history that no guard saw."""

    tool: str
    targets: dict[str, Target]
    failed: bool = False
    type: Literal["unrecorded"] = "unrecorded"


@dataclass(slots=True)
class Failure:
    kind: str
    excerpt: str
    hint: str
    retryable: bool
    likeness: str  # digest of the message without its changing details
    frame: str = ""
    buried: bool = False  # the result is long, so the bar points out its telling line
    detail: Annotated[ToolError | None, Field(exclude=True)] = field(default=None, compare=False)


@dataclass(slots=True)
class Answered:
    tool: str
    targets: dict[str, Target]
    likeness: str
    result: str  # digest
    failure: Failure | None = None
    refused: bool = False
    type: Literal["answered"] = "answered"


@dataclass(slots=True)
class Adjusted:
    """Use of a quota that is known without its calls."""

    series: str
    target: Target
    calls: int
    used: int
    type: Literal["adjusted"] = "adjusted"


@dataclass(slots=True)
class TodosWritten:
    todos: tuple[Todo, ...]
    type: Literal["todos"] = "todos"


@dataclass(slots=True)
class Happened:
    what: Literal["user turn", "model turn", "brief bar", "full bar", "unknown past"]
    type: Literal["happened"] = "happened"


Fact = Run | Unrecorded | Answered | Adjusted | TodosWritten | Happened

USER_TURN = Happened("user turn")
MODEL_TURN = Happened("model turn")
BRIEF_BAR = Happened("brief bar")
FULL_BAR = Happened("full bar")
UNKNOWN_PAST = Happened("unknown past")
