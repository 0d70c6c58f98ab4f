"""What a failure looks like, inside the classifier and outside it."""

from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

# Characters read from each end of a long result.
WINDOW = 4000


class ToolError(BaseModel):
    """A failed tool call. `message` and `frames` are outside text; `hint` never is."""

    model_config = ConfigDict(frozen=True)

    kind: str
    message: str
    hint: str
    retryable: bool
    frames: tuple[str, ...] = ()
    tool: str = ""
    arguments: Any = None
    streak: int = 1


class Failure(NamedTuple):
    """A cause is a kind, or a finer case of one such as "not_found.file"; each has its hints."""

    cause: str
    message: str
    frames: tuple[str, ...] = ()


def clip(text: str) -> str:
    """Keep the head and the tail, where results say how they went."""
    return text if len(text) <= 2 * WINDOW else f"{text[:WINDOW]}\n{text[-WINDOW:]}"
