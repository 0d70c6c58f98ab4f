"""Why did it fail? Given something known to have failed, find the line that says most, and look up its cause."""

import errno
from itertools import islice, product
from typing import NamedTuple

from statusbar.masking import mask
from statusbar.patterns import lazy
from statusbar.tracker.errors import signs
from statusbar.tracker.errors.causes import BY_CODE, STATUS_ALSO_MEANS, by_phrase
from statusbar.tracker.errors.text import plain
from statusbar.tracker.errors.tracebacks import frames_in, python_exception, telling
from statusbar.tracker.errors.values import line_of
from statusbar.tracker.runs import failed_tests

MAX_CHAIN = 8

_TAG = lazy(r"</?(?:output\w{0,5}|warning|tool_use_error|error|std(?:out|err)|html|head|title|body|h\d|pre|p)>")
_NAMED_EXCEPTION = lazy(r"(?:Error: )?(?:\w+\.){0,8}([A-Z]\w{0,60}(?:Error|Exception|Expired))\b")
_WRAPPED_EXCEPTION = lazy(r": ([A-Z]\w{0,60}Error)(?:: |$)")
_NO_COMMAND = lazy(r"\S*sh: (?:\d+: )?\S+: not found|(?:xargs|env): \S+: No such file")
_HTTP_STATUS = lazy(
    r"(?:\bhttp(?:/[\d.]+)?|status|\bcode|error|returned|responded with|状态码)[\W_]{0,4}([45]\d\d)\b(?![.,]\d)"
    r"|(?:^|\W)([45]\d\d)\W{1,3}(?:client error|server error|not found|forbidden|unauthorized|bad |service un)"
)
_BAD_NEWS = lazy(
    r"error|exception|fatal|fail|panic|err!|cannot|can't|could not|unable|denied|not found|no such|no module|invalid"
    r"|timed out|错误|失败"
)
# What a reply quotes says nothing about the cause: 'timeout.py' can be missing.
_QUOTED_LINES = lazy(r"(?s)\A([^`]{0,200})`[^`\n]*\n.*`")
_NAMES = lazy(r"""(?<!\w)(?:'[^']{1,80}'|"[^"]{1,80}"|`[^`]{1,300}`|`[^`']{1,80}')(?!\w)|(?<!\S)[^\s/]{0,60}/[!-~]*""")
# Causes that say only that some code broke, and nothing about the call or the service.
_INTERNAL = ("other.code", "other.json")
# These causes are matched by everyday words. In a program's crash, such words describe a bug and not the call.
_LOOSE = (*_INTERNAL, "invalid_arguments", "rejected", "unknown_tool")


class Diagnosis(NamedTuple):
    cause: str  # a name in the table of causes
    message: str
    frames: tuple[str, ...] = ()
    declared: bool = False  # by a flag, an exit code or a field, so that it is no guess from the wording


def diagnose(text: str, exit_code: int | None = None) -> Diagnosis:
    """`text` is a program's output if there is an exit code, and otherwise a tool's own reply."""
    text = _TAG.sub(" ", mask(plain(text))).strip()
    by_code = BY_CODE.get(f"exit:{exit_code}")
    if stopped := signs.STOPPED.search(text):
        return Diagnosis("timeout.command", text[text.rfind("\n", 0, stopped.start()) + 1 :].partition("\n")[0])
    if not text or by_code == "timeout.command":
        return Diagnosis(by_code or "other", f"exit code {exit_code}" if exit_code else "")
    is_reply = exit_code is None
    if is_reply and "Traceback" not in text:
        text = _QUOTED_LINES.sub(r"\1`…`", text)
    frames = frames_in(text)
    if summary := failed_tests(text):
        return Diagnosis("test_failure", summary, frames)
    # "Error: TypeName: message" is the tool's own exception, whatever traceback follows.
    if is_reply and (named := _NAMED_EXCEPTION.match(text)):
        line = _opening(text.partition("\nTraceback (most")[0])
        return Diagnosis(_cause_of_raised(named[1], line) or "other", line, frames)
    if raised := python_exception(text):
        name, line = raised[1].rpartition(".")[2], raised[0].strip()
        cause = _cause_of_raised(name, line)
        is_loose = not cause or cause.startswith(_LOOSE) or (cause == "syntax" and name != "SyntaxError")
        is_bug = is_loose and not (is_reply and text.startswith("Error: "))
        return Diagnosis("other.code" if is_bug else cause or "other", line, frames)
    lines = _telling_lines(text, is_reply)
    cause, message = next(((cause, line) for line in lines if (cause := _cause_of_line(line))), (None, lines[0]))
    if not cause and not by_code and signs.is_complaint(message):
        cause = "invalid_arguments"  # a standard program that names no other cause was called wrongly
    if frames and (not cause or cause.startswith(_LOOSE)):
        cause = "other.code"
    if cause == "timeout" and "command" in message.lower():
        cause = "timeout.command"
    return Diagnosis(by_code if by_code == "dependency.command" else cause or by_code or "other", message, frames)


def diagnose_exception(error: BaseException) -> Diagnosis:
    from traceback import walk_tb  # a hook sees only text, and has no time to spare

    first, *behind = [each for each in chain(error) if not isinstance(each, BaseExceptionGroup)] or [error]
    steps = islice(walk_tb(first.__traceback__ or error.__traceback__), 1000)
    frames = telling([(frame.f_code.co_filename, str(line), frame.f_code.co_name) for frame, line in steps])
    cause = _cause_of_exception(first)
    for each in () if cause else behind:
        # A bug behind a deliberate error, as in `except KeyError: raise Refused`, is not its cause.
        if (deeper := _cause_of_exception(each)) and deeper not in _INTERNAL:
            return Diagnosis(deeper, f"{line_of(first)[:150]} (from {line_of(each)})", frames)
    return Diagnosis(cause or "other", line_of(first), frames)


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


def _opening(text: str) -> str:
    """The first line, with the next ones when it only introduces them."""
    lines = [line.strip() for line in text[:1000].split("\n", 8) if line.strip()]
    introduces = lines[0].endswith((":", "：", "...")) or "validation error" in lines[0]
    return " ".join(lines[:3]) if introduces else lines[0]


def _telling_lines(text: str, is_reply: bool) -> list[str]:
    """A few lines that may tell the cause, best first: a reply opens with it, a program's output ends with it."""
    if "\n" not in text:
        return [text, text[-300:]] if len(text) > 600 else [text]
    lines = [line.strip()[:400] for line in text.split("\n") if line.strip()]
    lines = lines if len(lines) <= 30 else lines[:10] + lines[-20:]
    lowered = [(line, line.lower()) for line in lines if not line.lower().startswith(("found ", "try "))]
    bad = [line for line, low in lowered if "warning" not in low and _BAD_NEWS.search(low)]
    if is_reply:
        return [_opening(text), *bad[:3], *bad[-1:], *lines[1:2]]
    return [*bad[:-5:-1], *bad[:1], *([lines[0], lines[-1]] if len(lines) < 8 else lines[-1:])]


def _cause_of_line(line: str) -> str | None:
    if _NO_COMMAND.match(line):
        return "dependency.command"
    named = _NAMED_EXCEPTION.match(line) or _WRAPPED_EXCEPTION.search(line)
    return _cause_of_raised(named[1], line) if named else cause_of(line)


def _cause_of_exception(error: BaseException) -> str | None:
    line = line_of(error)
    for holder, attribute in product((error, getattr(error, "response", None)), ("status_code", "status", "code")):
        if isinstance(status := getattr(holder, attribute, None), int) and 400 <= status < 600:
            return cause_of_status(status, cause_of(line))
    names = [errno.errorcode.get(error.errno or 0, "")] if isinstance(error, OSError) else []
    # A subclass of a bug, such as a library's NotFound(KeyError), was raised on purpose.
    names += [base.__name__ for base in type(error).__mro__ if BY_CODE.get(base.__name__) != "other.code"]
    return _cause_of_raised(next((name for name in names if name in BY_CODE), type(error).__name__), line)


def _cause_of_raised(name: str, line: str) -> str | None:
    """The cause of an exception, given its class name and its message. Words refine a type but do not overrule it."""
    typed, named = BY_CODE.get(name), cause_of(line)
    return named if typed is None or (named and named.startswith(f"{typed}.")) else typed


def cause_of_status(status: int, named: str | None) -> str:
    """The cause behind an HTTP error status; `named` is the cause that the body's words name."""
    if named and named.startswith(STATUS_ALSO_MEANS.get(status, ())):
        return named
    return BY_CODE.get(f"http:{status}", "invalid_arguments" if status < 500 else "unavailable")


def cause_of(message: str) -> str | None:
    """The cause that a failure's message names, if it names one."""
    message = message[:600]
    unnamed = _NAMES.sub(" ", message)
    cause = by_phrase(unnamed)
    if ("4" in message or "5" in message) and (status := _HTTP_STATUS.search(message.lower())):
        return cause_of_status(int(status[1] or status[2]), cause)
    return cause or (by_phrase(message) if unnamed != message else None)
