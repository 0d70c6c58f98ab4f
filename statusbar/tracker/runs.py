"""How a command came out, where its line's exit code does not tell, as in `pytest | tail`."""

from collections.abc import Mapping
from typing import Any

from statusbar import agents
from statusbar.patterns import lazy
from statusbar.tracker.events import HIDES_ALL, HIDES_CODE, HIDES_FAILURE

_END = 600  # A test runner's summary is looked for in this many characters at the end.
_COLOUR = lazy(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
# A test runner's closing line: pytest, unittest, Jest, Vitest, Mocha, Go, Cargo, Maven and RSpec.
_FAILED_TESTS = lazy(
    r"\n(?:=+ [^\n]{0,80}?\b[1-9]\d{0,5} (?:failed|errors?|exceptions)\b|[1-9]\d{0,5} (?:failed|errors?)\b.{0,80} in \d"
    r"|\d{1,6} passed, .{0,60}?\b[1-9]\d{0,5} (?:failed|errors?) in \d"
    r"|FAILED \((?:failures|errors)=| {0,8}Tests?(?: Suites| Files)?:? {1,8}[1-9]\d{0,5} failed"
    r"| {1,4}[1-9]\d{0,5} failing\b|--- FAIL: |FAIL[\t ]+\S+[\t ]+(?:\d+\.\d+s|\[\w+ failed)|FAIL\s*(?:\n|$)"
    r"|test result: FAILED|error: test failed|(?:\[ERROR\] )?Tests run: \d+, Failures: [1-9]"
    r"|\d+ examples?, [1-9]\d{0,5} failures?|[#ℹ] fail [1-9]).*"
)
_PASSED_TESTS = lazy(
    r"(?m)^(?:(?:=+ )?[1-9]\d* passed\b.{0,80} in \d|OK(?: \(.*\))?$| *Tests:? +(?:\d+ \w+, )*[1-9]\d* passed"
    r"| +[1-9]\d* passing\b|ok[\t ]+\S+[\t ]+(?:\d+\.\d+s|\(cached)|test result: ok\.|\[INFO\] BUILD SUCCESS"
    r"|[1-9]\d* examples?, 0 failures$|[#ℹ] fail 0$)"
)
_OTHER_FAULT = lazy(r"(?m)^(?:FAIL|ERROR|error\b|npm (?:ERR|error)|make: \*\*\*|!{3})")
_NEVER_BEGAN = lazy(
    r"(?m)^(?:\S*sh: .{0,200}(?:not found|No such file or directory|Permission denied)$|\S+: No module named "
    r"|ERROR: (?:usage|file or directory not found|not found):|(?:=+ )?no tests ran in )"
)
_SILENT_ONE = lazy(r"\s*(?:Exit code:? 1|(?:\(empty\)\n)?Exit Code: 1|Process exited with code 1)(?:\nOutput:)?\s*")


def text_of(result: Any) -> str:
    """A command's output, bare or among its result's fields."""
    if isinstance(result, Mapping):
        return "\n".join(text for name in ("stdout", "output", "stderr") if isinstance(text := result.get(name), str))
    return str.__str__(result) if issubclass(type(result), str) else ""


def failed_tests(text: str) -> str:
    """A test runner's closing line, if it reports failures."""
    tail = "\n" + text[-_END:]
    if not ("ail" in tail or "FAIL" in tail or "error" in tail or "excep" in tail):
        return ""
    found = _FAILED_TESTS.search(_without_colours(tail))
    return found[0].strip("\r\n= ") if found else ""


def ending(result: Any, failed: bool, hidden: str) -> str:
    """Returns "passed" or "failed", or "hidden" if that cannot be known, or "unrun" if the command never started."""
    text = text_of(result)
    is_silent = _exited_silently(text)
    if not (failed or is_silent) and hidden in ("", HIDES_FAILURE):
        return "passed"
    if failed_tests(text):
        return "failed"
    tail = _without_colours(text[-_END:])
    if hidden in (HIDES_FAILURE, HIDES_CODE) and _PASSED_TESTS.search(tail) and not _OTHER_FAULT.search(tail):
        return "passed"
    if len(text) <= _END and _NEVER_BEGAN.search(tail):
        return "unrun"
    return "hidden" if hidden in (HIDES_CODE, HIDES_ALL) and (is_silent or not failed) else "failed"


def found_no_match(tool: str, arguments: Any, result: Any) -> bool:
    """Whether a search such as `grep` found nothing. It reports that with the exit code 1, which is then no error."""
    if tool not in agents.SHELL_TOOLS or not _exited_silently(text_of(result)):
        return False
    from statusbar.tracker.commands import ends_in_a_search

    return ends_in_a_search(agents.command_of(tool, arguments) or "")


def hides_failed_tests(tool: str, arguments: Any, result: Any) -> bool:
    """Whether tests have failed in a line whose exit code is not theirs."""
    if tool not in agents.SHELL_TOOLS or not failed_tests(text_of(result)):
        return False
    from statusbar.tracker.commands import hides_tests

    return hides_tests(agents.command_of(tool, arguments) or "")


def _exited_silently(text: str) -> bool:
    return len(text) < 60 and "ode" in text and _SILENT_ONE.fullmatch(text) is not None


def _without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text
