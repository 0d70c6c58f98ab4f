"""The output of a command: its exit code in many spellings or, without one, the marks that a failure leaves."""

import re

from statusbar.tracker.errors.diagnosis import diagnose, failed_tests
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
    r"|Wall time: |\[The command completed|\[Command finished"
)
_DIAGNOSTIC = re.compile(
    r"(?:-?(?:/[\w.+-]+){0,8}/?[a-z][\w+-]{0,30}(?:\.sh|\.\d+)?|\./[\w./-]{1,80}\.sh): (?:"
    r"(?:cannot|can't|can not|could not|couldn't|unable to|failed to|invalid|unrecognized|unknown (?:option|predicate)"
    r"|illegal|missing (?:\w+ )?(?:operand|argument)|extra operand|error\b|fatal\b|paths must|-e expression|\(\d+\) |无法)"
    r"|.{0,250}(?:No such file or directory|not found|Permission denied|Is a directory|Not a directory|File exists"
    r"|not permitted|not empty|syntax error|No module named|unexpected EOF|bad substitution|ambiguous redirect"
    r"|Connection refused|too many arguments|No space left|Read-only file|没有那个文件|未找到命令|权限不够))"
    r"|Try '\S+ --help'|fatal: |npm (?:ERR!|error) |make(?:\[\d+\])?: \*\*\* |E: [A-Z]|ERROR \d{4} \(\w{5}\)"
    r"|ERROR: (?:No matching dist|Could not (?:find|install|open))|error(?:\[E\d+\]: |: could not compile)"
    r"|Segmentation fault|Aborted \(core|Killed$|\S+:\d+:\d+: (?:fatal )?error: |\S+\(\d+,\d+\): error \w+: "
    r"|\S+ is not recognized as an internal|thread '\S+' panicked at |BUILD FAIL"
)
_CRASH = ("\nNode.js v", "\ngoroutine ", 'Exception in thread "')


def exit_code_in(text: str) -> tuple[int, str] | None:
    """The exit code that a first or last line reports, and the rest of the text."""
    ends = (text if len(text) <= 600 else text[:300] + text[-300:]).lower()
    if "code" not in ends and "exit" not in ends and "码" not in ends:
        return None
    for line in (*text[:300].split("\n", 3)[:3], *text[-300:].rsplit("\n", 4)[:-5:-1]):
        if len(line) < 100 and (found := _EXIT_LINE.fullmatch(line.rstrip())):
            return int(found[1]), text.replace(line, "")
    return None


def from_exit_code(code: int, output: str) -> Failure | None:
    if code == 0:
        return None
    output = _without_furniture(output)
    if code == 1 and not output:
        return None  # how grep, test and which say "no"
    return diagnose(output, code)


def from_output(text: str) -> Failure | None:
    """Output with no exit code has failed if it ends in a crash or failed tests, or has a diagnostic at either end."""
    text = _without_furniture(text)
    raised = python_exception(text)
    if (raised and text.count("\n", raised.end) <= 4) or failed_tests(text):
        return diagnose(text, 1)
    if any(mark in text for mark in _CRASH) and frames_in(text):
        return diagnose(text, 1)
    for line in (text[-400:].rpartition("\n")[2], text[:400].partition("\n")[0]):
        if _DIAGNOSTIC.match(line):
            return diagnose(text, 1)
    return None


def _without_furniture(output: str) -> str:
    output = output.strip()
    for _ in range(8):
        rest, _, last = output.rpartition("\n")
        if not _FURNITURE.match(last[:300].strip()):
            break
        output = rest.rstrip()
    return output
