"""A bar's settings, checked once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, field_validator

from statusbar.events import Event
from statusbar.rows import OwnRow, cwd_row, time_row
from statusbar.tracker.errors import ErrorRule
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.quotas import Quota, ToolPattern, check_per
from statusbar.tracker.targets import Per

_NAMED_ROWS = {"time": time_row, "cwd": cwd_row}


def _named_row(row: Any) -> Any:
    if isinstance(row, str) and row not in _NAMED_ROWS:
        raise ValueError(f"expected one of {', '.join(_NAMED_ROWS)}, or a function")
    return _NAMED_ROWS[row] if isinstance(row, str) else row


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", title="StatusBar")

    quotas: tuple[Quota, ...] = ()
    targets: dict[ToolPattern, Annotated[Per, BeforeValidator(check_per)]] = {}
    max_steps: Annotated[int, Field(ge=1, strict=True)] | None = None
    loops: tuple[LoopRule, ...] = ()
    error_rules: tuple[ErrorRule, ...] = ()
    todo_tools: tuple[str, ...] = ("write_todos",)
    rows: tuple[Annotated[OwnRow, BeforeValidator(_named_row)], ...] = ()
    language: Literal["en", "zh"] = "en"
    placement: Literal["tail", "message"] = "tail"
    backfill: StrictBool = True
    defuse: StrictBool = True
    max_tokens: Annotated[int, Field(ge=60, strict=True)] = 200
    refresh_every: Annotated[int, Field(ge=1, strict=True)] = 10
    on_store_error: Literal["refuse", "allow"] = "refuse"
    on_event: Callable[[Event], object] | None = None
    event_content: StrictBool = False

    @field_validator("on_event")
    @classmethod
    def _not_async(cls, callback: Any) -> Any:
        if inspect.iscoroutinefunction(callback):
            raise ValueError("expected a plain function; it would never be awaited")
        return callback
