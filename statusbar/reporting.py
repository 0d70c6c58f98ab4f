"""Telling the application what happened: logging, one callback, OpenTelemetry and warnings."""

import logging
import sys
import warnings
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from statusbar.events import Event, Kind

log = logging.getLogger("statusbar")
log.addHandler(logging.NullHandler())

_LEVELS = {"admitted": logging.DEBUG, "error": logging.INFO, "granted": logging.INFO, "store_error": logging.ERROR}
_MOST_CAUSES = 1000


class LimitWarning(UserWarning):
    """A limit may not hold as things are set up. The message gives the cure."""


class Reporter:
    def __init__(self, callback: Callable[["Event"], object] | None, with_content: bool) -> None:
        self._callback = callback
        self._with_content = with_content
        self._warned: dict[Hashable, object] = {}
        self.silent = False

    def report(self, kind: "Kind", **fields: str | None) -> None:
        level = _LEVELS.get(kind, logging.WARNING)
        span = _recording_span()
        if self.silent or not (self._callback or span or log.isEnabledFor(level)):
            return
        # A dry run is of no use unless it says whom it would have stopped.
        private = () if self._with_content else ("content",) if kind == "would_refuse" else ("content", "target")
        told = {key: value for key, value in fields.items() if value and key not in private}
        log.log(level, "%s %s", kind, " ".join(f"{key}={value!r}" for key, value in told.items()))
        if span:
            span.add_event(f"statusbar.{kind}", {f"statusbar.{key}": value for key, value in told.items()})
        if self._callback:
            from statusbar.events import Event

            try:
                self._callback(Event.model_validate({"kind": kind, **told}))
            except Exception:  # the call is already charged, so a faulty observer must not stop it
                log.exception("on_event raised")

    def warn(self, cause: Hashable, message: str, **fields: str | None) -> None:
        """Once for each cause."""
        first = object()
        if self.silent or len(self._warned) > _MOST_CAUSES or self._warned.setdefault(cause, first) is not first:
            return
        self.report("warning", reason=message, **fields)
        warnings.warn(message, LimitWarning, stacklevel=2)


def _recording_span() -> Any:
    # An application that has not imported OpenTelemetry has no span.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = current_span() if current_span else None
    return span if span and span.is_recording() else None
