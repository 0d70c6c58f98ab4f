"""Given the text of something known to have failed, find the telling line and the cause."""

import re

from statusbar.tracker.errors.diagnostics import is_complaint_of_program
from statusbar.tracker.errors.exceptions import cause_of_raised
from statusbar.tracker.errors.kinds import cause_of
from statusbar.tracker.errors.model import Failure, clip
from statusbar.tracker.errors.tracebacks import frames_in, python_exception

_COLOUR = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
_TAG = re.compile(r"</?(?:output\w{0,5}|warning|tool_use_error|error|std(?:out|err)|html|head|title|body|h\d|pre|p)>")
_NAMED_EXCEPTION = re.compile(r"(?:Error: )?(?:\w+\.){0,8}([A-Z]\w{0,60}(?:Error|Exception|Expired))\b")
_WRAPPED_EXCEPTION = re.compile(r": ([A-Z]\w{0,60}Error)(?:: |$)")
_FAILED_TESTS = re.compile(
    r"\n(?:=+ [^\n]{0,80}?\b[1-9]\d{0,5} (?:failed|errors?|exceptions)\b"  # pytest, sympy
    r"|[1-9]\d{0,5} (?:failed|errors?)\b[^\n]{0,80} in \d"
    r"|FAILED \((?:failures|errors)="  # unittest
    r"|Tests?: {1,8}[1-9]\d{0,5} failed| {1,8}Tests {1,8}[1-9]\d{0,5} failed| {1,4}[1-9]\d{0,5} failing\b"  # JavaScript
    r"|--- FAIL: |FAIL\t\S+\t\d|test result: FAILED"  # Go, Rust
    r"|(?:\[ERROR\] )?Tests run: \d+, Failures: [1-9]|\d+ examples?, [1-9]\d{0,5} failures?)[^\n]*"
)
_COMPLAINTS = (
    "error", "exception", "fatal", "fail", "panic", "err!", "cannot", "can't", "could not", "unable", "denied",
    "not found", "no such", "no module", "invalid", "timed out", "错误", "失败",
)  # fmt: skip
# An agent's shell saying that it stopped the command, whatever the command had printed by then.
_STOPPED = re.compile(r"ommand(?:>| timed out) ?(?:timed out|after)|was cancelled because it took")
# Text that a reply quotes, such as code to be replaced, says nothing about the cause.
_QUOTED_LINES = re.compile(r"\A([^`]{0,200})`[^`\n]*\n.*`", re.DOTALL)
_NO_COMMAND = re.compile(r"\S*sh: (?:\d+: )?\S+: not found|(?:xargs|env): \S+: No such file")
TIMED_OUT = 124
_BY_EXIT_CODE = {TIMED_OUT: "timeout.command", 126: "permission", 127: "dependency.command", 137: "other.resources"}
# Causes that everyday words suggest. In a program's output such words are about its own affairs, not about the call.
_LOOSE = ("invalid_arguments", "rejected", "unknown_tool")


def plain(text: str) -> str:
    """The ends of a text, without terminal colours."""
    text = clip(text)
    return (_COLOUR.sub("", text) if "\x1b" in text else text).strip().lstrip("\ufeff")


def failed_tests(text: str) -> str | None:
    """A test runner's closing line, if it reports failures."""
    tail = "\n" + text[-600:]
    if "ail" in tail or "FAIL" in tail or "error" in tail or "exceptions" in tail:
        found = _FAILED_TESTS.search(tail)
        return found[0].strip("\r\n= ") if found else None
    return None


def diagnose(text: str, exit_code: int | None = None) -> Failure:
    text = plain(text)
    if "<" in text:
        text = _TAG.sub(" ", text).strip()
    if not text:
        return Failure(_BY_EXIT_CODE.get(exit_code or 0, "other"), f"exit code {exit_code}" if exit_code else "")
    if "ommand" in text and (stopped := _STOPPED.search(text)):
        return Failure("timeout.command", text[text.rfind("\n", 0, stopped.start()) + 1 :].partition("\n")[0])
    if exit_code == TIMED_OUT:
        return Failure("timeout.command", f"exit code {TIMED_OUT}")
    if exit_code is None and "`" in text and "Traceback" not in text:
        text = _QUOTED_LINES.sub(r"\1`…`", text)
    frames = frames_in(text)
    if summary := failed_tests(text):
        return Failure("test_failure", summary, frames)
    # "Error: TypeName: message" is the tool's own exception, whatever traceback follows.
    if exit_code is None and (named := _NAMED_EXCEPTION.match(text)):
        line = _opening(text.partition("\nTraceback (most")[0])
        return Failure(cause_of_raised(named[1], line) or "other", line, frames)
    if raised := python_exception(text):
        cause = cause_of_raised(raised.name, raised.line)
        if text.startswith("Error: ") and exit_code is None:
            return Failure(cause or "other", raised.line, frames)
        if not cause or cause.startswith(_LOOSE) or (cause == "syntax" and raised.name != "SyntaxError"):
            cause = "other.code"
        return Failure(cause, raised.line, frames)
    lines = _candidates(text, output=exit_code is not None)
    cause, message = next(((cause, line) for line in lines if (cause := _cause_of_line(line))), (None, lines[0]))
    if cause is None and exit_code not in _BY_EXIT_CODE and is_complaint_of_program(message):
        cause = "invalid_arguments"
    if frames and (not cause or cause.startswith(_LOOSE)):
        cause = "other.code"
    if cause == "timeout" and "command" in message.lower():
        cause = "timeout.command"
    if exit_code in _BY_EXIT_CODE and (cause is None or exit_code == 127):
        cause = _BY_EXIT_CODE[exit_code]
    return Failure(cause or "other", message, frames)


def _cause_of_line(line: str) -> str | None:
    if named := _NAMED_EXCEPTION.match(line):
        return cause_of_raised(named[1], line)
    if _NO_COMMAND.match(line):
        return "dependency.command"
    if wrapped := _WRAPPED_EXCEPTION.search(line):
        return cause_of_raised(wrapped[1], line)
    return cause_of(line)


def _opening(text: str) -> str:
    """The first line, with the next ones when it only introduces them."""
    lines = [line.strip() for line in text[:1000].split("\n", 8) if line.strip()]
    introduces = lines[0].endswith((":", "：", "...")) or "validation error" in lines[0]
    return " ".join(lines[:3]) if introduces else lines[0]


def _complains(line: str) -> bool:
    return "warning" not in line and not line.startswith(("found ", "try ")) and any(w in line for w in _COMPLAINTS)


def _candidates(text: str, output: bool) -> list[str]:
    """A few lines that may tell the cause, best first: a reply opens with it, a program's output ends with it."""
    if "\n" not in text:
        return [text, text[-300:]] if len(text) > 600 else [text]
    lines = [line.strip()[:400] for line in text.split("\n") if line.strip()]
    if len(lines) > 30:
        lines = lines[:10] + lines[-20:]
    complaints = [line for line in lines if _complains(line.lower())]
    if output:
        return [*complaints[:-5:-1], *complaints[:1], *([lines[0], lines[-1]] if len(lines) < 8 else lines[-1:])]
    return [_opening(text), *complaints[:3], *complaints[-1:], *lines[1:2]]
