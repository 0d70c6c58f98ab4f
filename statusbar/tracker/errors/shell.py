"""The output of a command: its exit code in many spellings or, without one, the marks that a failure leaves."""

import re

from statusbar.tracker.errors.diagnosis import diagnose, failed_tests
from statusbar.tracker.errors.diagnostics import is_diagnostic, is_usage
from statusbar.tracker.errors.model import Failure
from statusbar.tracker.errors.tracebacks import frames_in, python_exception

_EXIT_LINE = re.compile(
    r"[\[(<]?(?:error: )?(?:(?:the )?(?:command|process|script|program)(?: \d+)? )?"
    r"(?:(?:finished|completed|exited|failed|terminated|returned) (?:with )?)?(?:non-zero )?"
    r"(?:exit[ _-]?(?:code|status)|return[ _]?code|(?<=with )(?:code|status)|exited|退出码|返回码)"
    r"(?:[:：>]? ?|=)(-?\d{1,10})(?:</\w+>|[.\])]{0,2}| \([^\n]{0,40})",
    re.IGNORECASE,
)
# What agents' shells print round a command's own output.
_FURNITURE = re.compile(
    r"</?\w+>(?:</\w+>)?$|\((?:Open file|Current directory): |bash-\$$|\[(?:Python [Ii]nterpreter|Current working dir)"
    r"|\S+@\S+:\S* ?[#$]$|(?i:\[?(?:std(?:out|err)|output)\]?:?(?: \(empty\))?|[(<\[]no output[)>\]])$"
    r"|Wall time: |Chunk ID: |Original token count: |\[The command completed|\[Command finished"
    r"|\[Jupyter "
)
_NO_MATCH = re.compile(r"0?|No (?:matches|files) found.{0,200}|(?:.{0,300}[|&;] ?)?(?:git )?(?:[ef]?grep|rg) .{0,400}")
_CRASH = ("\nNode.js v", "\ngoroutine ", 'Exception in thread "')


def exit_code_in(text: str) -> tuple[int, str] | None:
    """The exit code that a first or last line reports, and the rest of the text."""
    ends = (text if len(text) <= 600 else text[:300] + text[-300:]).lower()
    if "code" not in ends and "exit" not in ends and "码" not in ends:
        return None
    for line in (*text[:300].split("\n", 4)[:4], *text[-300:].rsplit("\n", 4)[:-5:-1]):
        if 4 < len(line) < 100 and (found := _EXIT_LINE.fullmatch(line.rstrip())):
            return int(found[1]), text.replace(line, "")
    return None


def from_exit_code(code: int, output: str) -> Failure | None:
    if code == 0:
        return None
    output = without_furniture(output.rpartition("\n</output>")[0] or output)  # advice to the model may follow
    if code == 1 and _NO_MATCH.fullmatch(output):
        return None  # how grep says "no match"; some shells echo the command
    return diagnose(output, code)


def from_output(text: str) -> Failure | None:
    """Output with no exit code has failed if it ends in a crash or failed tests, or has a diagnostic at either end."""
    if failed_tests(text) or is_usage(text):
        return diagnose(text, 1)
    if "\n" not in text:
        return diagnose(text, 1) if is_diagnostic(text) else None
    raised = python_exception(text)
    # Buffered output is written when the program ends, so it can follow the traceback that ended it.
    crashed = raised and (text.startswith("Traceback") or text.count("\n", raised.end) <= 4)
    if crashed or (any(mark in text for mark in _CRASH) and frames_in(text)):
        return diagnose(text, 1)
    ends = text.split("\n") if text.count("\n") < 4 else [*text.split("\n", 2)[:2], *text.rsplit("\n", 2)[1:]]
    return diagnose(text, 1) if any(is_diagnostic(line) for line in ends) else None


def without_furniture(output: str) -> str:
    output = output.strip()
    for _ in range(8):
        rest, _, last = output.rpartition("\n")
        if not _FURNITURE.match(last[:300].strip()):
            break
        output = rest.rstrip()
    return output
