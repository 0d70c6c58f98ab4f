"""Telling the application what happened: logging, one callback, and OpenTelemetry."""

import logging
import sys
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

log = logging.getLogger("statusbar")
log.addHandler(logging.NullHandler())

Kind = Literal["admitted", "refused", "loop", "error", "store_error"]

_LEVELS = {"admitted": logging.DEBUG, "error": logging.INFO, "store_error": logging.ERROR}


class Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    tool: str | None = None
    conversation: str | None = None
    reason: str | None = None  # the refusal, the kind of loop or error, or the store's fault
    content: str | None = None  # the call's targets or the error's message; only with `event_content=True`


class Reporter:
    def __init__(self, callback: Callable[[Event], object] | None, with_content: bool) -> None:
        self._callback = callback
        self._with_content = with_content

    def report(
        self,
        kind: Kind,
        tool: str | None = None,
        conversation: str | None = None,
        reason: str | None = None,
        content: str | None = None,
    ) -> None:
        level = _LEVELS.get(kind, logging.WARNING)
        span = _recording_span()
        if not (self._callback or span or log.isEnabledFor(level)):
            return
        content = content if self._with_content and content else None
        event = Event(kind=kind, tool=tool, conversation=conversation, reason=reason, content=content)
        fields = event.model_dump(exclude={"kind"}, exclude_none=True)
        log.log(level, "%s %s", kind, " ".join(f"{key}={value!r}" for key, value in fields.items()))
        if span:
            span.add_event(f"statusbar.{kind}", {f"statusbar.{key}": value for key, value in fields.items()})
        if self._callback:
            try:
                self._callback(event)
            except Exception:  # the call is already charged, so a faulty observer must not stop it
                log.exception("on_event raised")


def _recording_span() -> Any:
    # An application that has not imported OpenTelemetry has no span.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = current_span() if current_span else None
    return span if span and span.is_recording() else None
