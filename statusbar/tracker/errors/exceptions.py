"""Exceptions, as objects and by name."""

import errno
from itertools import islice
from traceback import walk_tb

from statusbar.tracker.errors.kinds import cause_of, cause_of_status
from statusbar.tracker.errors.model import Failure, clip
from statusbar.tracker.errors.tracebacks import Frame, telling

MAX_CHAIN = 8

# By name, so that no library is imported and a name in a traceback reads the same as the object.
BY_NAME = {
    "FileNotFoundError": "not_found.file",
    "NoSuchFileException": "not_found.file",
    "FileExistsError": "conflict.exists",
    "IsADirectoryError": "invalid_arguments.path",
    "NotADirectoryError": "invalid_arguments.path",
    "PermissionError": "permission",
    "TimeoutError": "timeout",
    "TimeoutException": "timeout",
    "Timeout": "timeout",
    "APITimeoutError": "timeout",
    "TimeoutExpired": "timeout.command",
    "ConnectionError": "network",
    "NetworkError": "network",
    "APIConnectionError": "network",
    "gaierror": "network",
    "SSLError": "network.tls",
    "ModuleNotFoundError": "dependency.module",
    "ImportError": "dependency.module",
    "IndentationError": "syntax.indent",
    "TabError": "syntax.indent",
    "SyntaxError": "syntax",
    "MemoryError": "other.resources",
    "ValidationError": "invalid_arguments",
    "InputValidationError": "invalid_arguments",
}
_BY_ERRNO = {
    errno.ENOTEMPTY: "conflict.not_empty",
    errno.EADDRINUSE: "conflict",
    errno.EBUSY: "conflict.locked",
    errno.EROFS: "permission",
    errno.ENOSPC: "other.resources",
    errno.ENOMEM: "other.resources",
    errno.ENETUNREACH: "network",
    errno.EHOSTUNREACH: "network",
}
# Bugs, whatever their message says: an AttributeError about `timeout` is no timeout.
BUGS = frozenset(
    {
        "AssertionError",
        "AttributeError",
        "IndexError",
        "JSONDecodeError",
        "KeyError",
        "NameError",
        "NullPointerException",
        "RecursionError",
        "ReferenceError",
        "UnboundLocalError",
        "ZeroDivisionError",
    }
)


def cause_of_raised(name: str, line: str) -> str | None:
    """The cause of an exception, given its class name and its message. Words refine a type but do not overrule it."""
    if name in BUGS:
        return "other.code"
    typed, named = BY_NAME.get(name), cause_of(line)
    return named if typed is None or (named and named.startswith(f"{typed}.")) else typed


def chain(error: BaseException) -> list[BaseException]:
    """The exception, then its causes and the members of its groups."""
    found = [error]
    for current in found:
        members = current.exceptions[:MAX_CHAIN] if isinstance(current, BaseExceptionGroup) else ()
        cause = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
        for inner in (*members, cause):
            if inner is not None and len(found) < MAX_CHAIN and not any(inner is seen for seen in found):
                found.append(inner)
    return found


def line_of(error: BaseException) -> str:
    message = clip(str(error))
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def from_exception(error: BaseException) -> Failure:
    raised = [each for each in chain(error) if not isinstance(each, BaseExceptionGroup)] or [error]
    frames = frames_of(raised[0]) or frames_of(error)
    for each in raised:
        # A bug behind a deliberate error, as in `except KeyError: raise Refused`, is not its cause.
        if (cause := _cause(each)) and (each is raised[0] or cause != "other.code"):
            lines = line_of(each) if each is raised[0] else f"{line_of(raised[0])[:150]} (from {line_of(each)})"
            return Failure(cause, lines, frames)
    return Failure("other", line_of(raised[0]), frames)


def frames_of(error: BaseException) -> tuple[str, ...]:
    steps = islice(walk_tb(error.__traceback__), 1000)
    return telling([Frame(frame.f_code.co_filename, str(line), frame.f_code.co_name) for frame, line in steps])


def _cause(error: BaseException) -> str | None:
    line = line_of(error)
    for holder in (error, getattr(error, "response", None)):
        for attribute in ("status_code", "status", "code"):
            status = getattr(holder, attribute, None)
            if isinstance(status, int) and 400 <= status < 600:
                return cause_of_status(status, cause_of(line))
    if isinstance(error, OSError) and error.errno in _BY_ERRNO:
        return _BY_ERRNO[error.errno]
    names = (base.__name__ for base in type(error).__mro__)
    return cause_of_raised(next((name for name in names if name in BY_NAME), type(error).__name__), line)
