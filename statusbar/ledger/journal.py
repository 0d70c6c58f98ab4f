"""The stored form of a named conversation. A change here needs a new version and a way to read the old one."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from statusbar.projector.render import Bar
from statusbar.stores import StoreError
from statusbar.tracker.facts import Fact, Note, Run

VERSION = 1


@dataclass(slots=True)
class HeldReply:
    """A response that the provider holds, with what another process needs to continue from it."""

    calls: list[Note]
    extends: str  # the end of the request that it answered
    place: str  # its own end
    carries: bool = True  # whether its results may carry a bar


@dataclass(slots=True)
class Step:
    """What one request or response added. A place in a history is named by a digest of all that leads up to it."""

    facts: list[Annotated[Fact, Field(discriminator="type")]] = field(default_factory=list)
    matched: list[str] = field(default_factory=list)  # tickets of executions whose calls have now been seen
    bars: dict[str, Bar] = field(default_factory=dict)  # by place
    end: str = ""  # the place where the request ended
    extends: str = ""  # the end of the request that it continued
    calls: list[tuple[str, str]] = field(default_factory=list)  # signature and id of each call entered
    visible: list[str] | None = None  # the history's calls, when they are not the last history's plus `calls`
    held: dict[str, HeldReply] = field(default_factory=dict)  # by the digest of its provider-side id
    type: Literal["step"] = "step"


_ENTRY: TypeAdapter[Run | Step] = TypeAdapter(Annotated[Run | Step, Field(discriminator="type")])
_DUMP = {Run: TypeAdapter(Run).serializer.to_python, Step: TypeAdapter(Step).serializer.to_python}
_dumps = json.JSONEncoder(separators=(",", ":")).encode


def hidden_journal(name: str) -> str:
    """Where the proxy keeps the turns that it hid from this conversation's agent."""
    return f"~hidden {name}"


def encode(entry: Run | Step) -> str:
    # `json` escapes the lone surrogates that models now and then send, and that pydantic's own writer refuses.
    return _dumps([VERSION, _DUMP[type(entry)](entry)])


def decode(text: str) -> Run | Step:
    try:
        version, entry = json.loads(text)
        if version != VERSION:
            raise StoreError(
                f"a conversation is stored in format {version!r}, but this release reads {VERSION}; upgrade"
            )
        return _ENTRY.validate_python(entry)
    except (ValidationError, ValueError, TypeError) as error:
        raise StoreError("a stored conversation is damaged") from error
