"""Telling the application what happened: logging, one callback, OpenTelemetry and warnings."""

import sys
import time
import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from statusbar.event_kinds import Kind
from statusbar.masking import mask

if TYPE_CHECKING:
    from logging import Logger

    from statusbar.events import Event

# One function for all events, or one for each kind that is wanted.
OnEvent = Callable[["Event"], object] | Mapping[str, Callable[["Event"], object]]
Whose = Mapping[str, str | None]  # an event's conversation and tenant, where it has them

_DEBUG, _INFO, _WARNING, _ERROR = 10, 20, 30, 40
_LEVELS = {"admitted": _DEBUG, "finished": _DEBUG, "error": _INFO, "store_error": _ERROR}
_LEVELS |= dict.fromkeys(("granted", "approved", "rejected", "settled"), _INFO)
_MOST_CAUSES = 1000


class LimitWarning(UserWarning):
    """A warning that a limit may not hold as things are set up. The message says what to change.

    A bar gives it once for each cause.
    """


@cache
def logger() -> "Logger":
    import logging

    log = logging.getLogger("statusbar")
    log.addHandler(logging.NullHandler())
    return log


class Reporter:
    def __init__(self, callback: OnEvent | None, with_content: bool, clock: Callable[[], float] = time.time) -> None:
        self._callback, self._clock = callback, clock
        self._with_content = with_content
        self._warned: dict[Hashable, object] = {}
        self.silent = False

    def is_heard(self, kind: Kind) -> bool:
        # A program that has not imported logging, such as a hook, has no handler.
        logged = "logging" in sys.modules and logger().isEnabledFor(_LEVELS.get(kind, _WARNING))
        return not self.silent and bool(logged or self._callback or _recording_span())

    def report(self, kind: Kind, is_routine: bool = False, /, **fields: str | None) -> None:
        """An event that `is_routine` goes to a function only if `on_event` names its kind."""
        level = _LEVELS.get(kind, _WARNING)
        span = _recording_span()
        given = self._callback
        callback = given.get(kind) if isinstance(given, Mapping) else None if is_routine else given
        logged = "logging" in sys.modules and logger().isEnabledFor(level)
        if self.silent or not (callback or span or logged):
            return
        # A dry run is of no use unless it says whom it would have stopped.
        private = () if self._with_content else ("content",) if kind == "would_refuse" else ("content", "target")
        # A long amount or a random id can look like a card's number.
        told = {key: text if key in ("amount", "approval") else mask(text) for key, text in fields.items() if text}
        told = {key: text for key, text in told.items() if key not in private}
        if logged:
            logger().log(level, "%s %s", kind, " ".join(f"{key}={value!r}" for key, value in told.items()))
        if span or callback:
            told["time"] = time_text(self._clock())
        if span:
            span.add_event(f"statusbar.{kind}", {f"statusbar.{key}": value for key, value in told.items()})
        if callback:
            from statusbar.events import Event

            try:
                callback(Event.model_validate({"kind": kind, **told}))
            except Exception:  # the call is already charged, so a faulty observer must not stop it
                logger().exception("on_event raised")

    def is_new(self, cause: Hashable) -> bool:
        first = object()
        return not self.silent and len(self._warned) <= _MOST_CAUSES and self._warned.setdefault(cause, first) is first

    def warn(self, cause: Hashable, message: str, **fields: str | None) -> None:
        """Give a `LimitWarning` and a `warning` event, only once for each cause."""
        if not self.is_new(cause):
            return
        self.report("warning", reason=message, **fields)
        warnings.warn(mask(message), LimitWarning, stacklevel=2)


def time_text(at: float) -> str:
    """In UTC, as ISO 8601 with milliseconds."""
    seconds, thousandths = divmod(round(at * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{thousandths:03}Z"


def _recording_span() -> Any:
    # An application that has not imported OpenTelemetry has no span.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = current_span() if current_span else None
    return span if span and span.is_recording() else None
