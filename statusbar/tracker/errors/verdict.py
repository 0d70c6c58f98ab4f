"""Did it fail? Unwrap a result layer by layer until something says so. Flags and fields outrank words."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice

from statusbar.patterns import lazy
from statusbar.tracker.errors import signs, values
from statusbar.tracker.errors.causes import BY_CODE
from statusbar.tracker.errors.diagnosis import Diagnosis, cause_of, cause_of_status, diagnose, diagnose_exception
from statusbar.tracker.errors.text import decode, plain, words
from statusbar.tracker.errors.values import ENVELOPE, Fields, fields_of, message_of, number

# As a shell and as Python report it: the reader of a pipe, such as `head`, had read enough.
SIGPIPE = (141, -13)
_SIGNALLED = 128  # a shell adds the number of the signal that ended a command to this

# Tools with these words in their names fetch other people's text, in which a traceback or a log is data.
_READING = frozenset({"read", "cat", "view", "grep", "search", "log", "logs", "tail", "head", "fetch"})
# Fields that can say how a call went. Most results have none, and skip the checks.
_REPORTS = {*values.EXIT_CODES, *values.HTTP_STATUSES, *values.SUCCESS_FLAGS, *values.ERRORS, *values.STATUSES}
_REPORTS = _REPORTS - {"type"} | {"timedout", "metadata"}
_SIGNALS = ENVELOPE | _REPORTS | {"failed"}
_INSIDE = (*values.WRAPPED, "metadata", "message", "messages", "msg", "detail", "stderr")
_FAILED_STATUSES = frozenset(
    {"error", "err", "failed", "fail", "failure", "timeout", "timed_out", "busy", "no_answer", "unavailable", "denied"}
    | {"not_found", "unauthorized", "forbidden", "rate_limited", "rejected", "request_denied", "invalid_request"}
    | {"失败", "错误", "占线", "超时", "无人接听"}
)
_NO_ERROR = {"", "0", "none", "null", "nil", "false", "ok", "success", "no error", "no errors", "n/a", "成功"}
_PRINTED_COMMAND = lazy(r'\{[^{}]{0,200}"exit_code": ?(-?\d)')


def examine(result: object, tool: str, flagged: bool) -> Diagnosis | None:
    """None for a success. `flagged` says that the client has marked the result as failed."""
    if not flagged and isinstance(result, str) and "0" in (first := result[:60].partition("\n")[0]):
        ended = signs.EXIT_LINE.fullmatch(first.lower())
        if ended and ended[1] == "0":  # the commonest result of a coding agent needs no more reading
            return None
    reader = _Reader(_reads(tool))
    found = reader.value(result)
    # Clients flag every exit code but zero, so a flag does not make a failure of a pipe that `head` has closed.
    found = diagnose(message_of(result)) if flagged and not found and not reader.pipe_closed else found
    return found and found._replace(declared=(flagged or reader.declared) and not reader.killed)


@lru_cache(maxsize=256)
def _reads(tool: str) -> bool:
    return not _READING.isdisjoint(words(tool))


class _Reader:
    visits = 0
    pipe_closed = False
    declared = False  # the structure has shown a failure
    killed = False  # by a signal, and so perhaps in mid-work

    def __init__(self, reads: bool) -> None:
        self.reads = reads

    def value(self, value: object, is_reply: bool = True) -> Diagnosis | None:
        """Words count only in the tool's own reply (`is_reply`), not in data that it carries."""
        self.visits += 1
        if value is None or self.visits > values.MAX_VISITS:
            return None
        if isinstance(value, str):
            return self.text(value, is_reply)
        if isinstance(value, dict):
            return self.fields(fields_of(value), is_reply)
        if isinstance(value, (list, tuple)):
            return self.items(value, is_reply)
        if isinstance(value, bytes | bytearray):
            return self.text(decode(value), is_reply)
        if isinstance(value, BaseException):
            # Importing subprocess is slow, and nothing can have raised its error unless it is loaded.
            if isinstance(value, getattr(sys.modules.get("subprocess"), "CalledProcessError", ())):
                fields = fields_of(value)
                code = number(fields, values.EXIT_CODES)
                self.killed = not 0 < (code or 1) < _SIGNALLED
                return diagnose(_output(fields) or values.line_of(value), code)
            return diagnose_exception(value)
        return None if isinstance(value, int | float) else self.fields(fields_of(value), is_reply)

    def text(self, whole: str, is_reply: bool) -> Diagnosis | None:
        text = plain(whole)
        if text.startswith(("O", "E", "#")) and (label := signs.SPEAKER.match(text)):
            whole = text = text[label.end() :]
        if not text:
            return None
        if text[0] == text[-1] == '"' and len(text) > 2:  # a reply written as a JSON string
            return self.value(values.unescape(text[1:-1]), is_reply)
        is_literal = (text[0] in "{[" or "=" in text[:75]) and values.LITERAL.match(text)
        if is_reply and text.startswith("Script ") and (script := signs.SCRIPT_STATUS.match(text)):
            return self.script(script[1], text[script.end() :])
        if is_reply and not (is_literal and (text[-1] == "}" or "\n" not in text)) and (ended := _exit_line(text)):
            # Any later line may be one that the tool only echoes.
            return self.command(ended[0], text.replace(ended[1], ""), text.startswith(ended[1])) if ended[0] else None
        if is_literal:
            is_whole = len(text) < len(whole) <= values.MAX_JSON
            return self.value(values.parse(whole.strip() if is_whole else text), is_reply)
        if not is_reply or not (text := _without_envelope(text) if "\n" in text else text):
            return None
        is_code = whole[:20].lstrip("\n").startswith(("  ", "\t", "# "))
        if not is_code and signs.announces_failure(text, self.reads):
            names = signs.LIST_OF_NAMES.match(text, 0, signs.MAX_REFUSAL)
            return None if names and not cause_of(names[0]) else diagnose(text)
        is_data = self.reads and "\n" in text and not text.startswith("Traceback")
        return None if is_data else _from_output(text)

    def command(self, code: int, output: str, is_declared: bool = True) -> Diagnosis | None:
        self.declared, self.killed = is_declared, not 0 < code < _SIGNALLED
        output = output.rpartition("\n</output>")[0] or output  # advice to the model may follow
        output = _without_envelope(output, top=True).removeprefix("Output: ")
        if code in SIGPIPE:
            self.pipe_closed = True
            return _from_output(output)
        return None if code == 1 and signs.NO_MATCH.fullmatch(output) else diagnose(output, code)

    def script(self, status: str, output: str) -> Diagnosis | None:
        """A script that calls tools can complete although a command in it failed, and prints that command's result."""
        if status == "failed":
            return diagnose(output.removeprefix("Script error:").strip() or "Script failed")
        commands = list(_PRINTED_COMMAND.finditer(output))
        for command in [each for each in commands if each[1] != "0"][:5]:
            printed = values.parse(output[command.start() :])
            if found := self.value(printed[0] if isinstance(printed, list) else printed):
                return found
        if commands:
            return None
        return self.value(output) if _exit_line(output) or values.LITERAL.match(output) else _from_output(output)

    def items(self, items: Sequence[object], is_reply: bool) -> Diagnosis | None:
        """A list is data, unless it is a list of content blocks or holds nothing but one error."""
        for item in items[:3]:
            if item is None or isinstance(item, (str, int, float, list, tuple)):
                return None
            fields = fields_of(item)
            if "loc" in fields and "msg" in fields:  # pydantic's errors, as FastAPI sends them
                self.declared = True
                return Diagnosis("invalid_arguments", message_of(item))
            is_block = fields.get("type") in ("text", "input_text", "tool_result")
            if not is_block and (len(items) > 1 or not fields.keys() <= ENVELOPE):
                if "type" in fields:
                    continue  # an image, perhaps, before the text
                return None
            if isinstance(text := fields.get("text"), str) and text.startswith("Script ") and len(items) > 1:
                # The script's status is a block of its own, and what it printed follows.
                blocks = (fields_of(block).get("text") for block in items[: values.MAX_FIELDS])
                return self.value("\n".join(plain(each) for each in blocks if isinstance(each, str)), is_reply)
            if found := self.fields(fields, is_reply):
                return found
        return None

    def fields(self, fields: Fields, is_reply: bool) -> Diagnosis | None:
        if _SIGNALS.isdisjoint(fields):
            # Tools that take several paths or addresses file each reply under the one that was asked for.
            key, inner = next(iter(fields.items())) if len(fields) == 1 else ("", None)
            return self.value(inner, False) if "/" in key and isinstance(inner, dict) else None
        flagged = fields.get("iserror") is True or fields.get("failed") is True
        if flagged or not _REPORTS.isdisjoint(fields) or fields.get("type") not in (None, "text"):
            if fields.get("timedout") is True and "hits" not in fields:
                return Diagnosis("timeout.command", "timed out")
            code = number(fields, values.EXIT_CODES)
            if code is None and "output" in fields and isinstance(metadata := fields.get("metadata"), dict):
                code = number(fields_of(metadata), values.EXIT_CODES)
            if code == 1 and fields.keys().isdisjoint(values.OUTPUTS):  # not known to be silent, as grep is
                self.declared = True
                return diagnose(message_of(fields), code)
            if code is not None and code != 200 and (code in SIGPIPE or not flagged):
                return self.command(code, _output(fields)) if code else None
            if isinstance(status := fields.get("status"), dict) and _http_error(nested := fields_of(status)):
                return self.explain(nested)
            if flagged or _declares_failure(fields):
                return self.explain(fields)
        return self.inside(fields, is_reply)

    def inside(self, fields: Fields, is_reply: bool) -> Diagnosis | None:
        """An outer success can wrap an inner failure."""
        if "jsonrpc" not in fields and not fields.keys() <= ENVELOPE:
            # Beside other fields, `content` and the like are a record's own data.
            return self.value(fields.get("result") or fields.get("response"), False)
        succeeded = not _REPORTS.isdisjoint(fields) and (
            _success_flag(fields) or 200 <= (number(fields, values.HTTP_STATUSES) or 0) < 400
        )
        for name in filter(fields.get, _INSIDE):
            speaks = is_reply and (name in ("result", "output") or not (succeeded or name == "data"))
            if found := self.value(fields[name], speaks):
                return found
        return None

    def explain(self, fields: Fields) -> Diagnosis:
        """The cause of a result that declares itself failed."""
        self.declared, error = True, fields.get("error")
        if isinstance(error, BaseException):
            return diagnose_exception(error)
        found = diagnose(message_of(fields), number(fields, values.EXIT_CODES))
        inner = fields_of(error) if isinstance(error, Mapping) else {}
        if status := _http_error(fields) or _http_error(inner):
            return Diagnosis(cause_of_status(status, found.cause), found.message or f"HTTP {status}", found.frames)
        if cause := BY_CODE.get(f"rpc:{number(inner, ('code',))}"):
            return found if found.cause.startswith(("unknown_tool", cause)) else found._replace(cause=cause)
        deeper = (self.value(fields.get(name)) for name in values.WRAPPED if found.cause == "other")
        return next((each for each in deeper if each and each.cause != "other"), found)


def _from_output(text: str) -> Diagnosis | None:
    return diagnose(text, 1) if signs.output_shows_failure(text) else None


def _output(fields: Fields) -> str:
    return "\n".join(message_of(fields[name]) for name in values.OUTPUTS if fields.get(name))


def _success_flag(fields: Fields) -> bool | None:
    for flag in map(fields.get, values.SUCCESS_FLAGS):
        if isinstance(flag, bool) or flag in ("false", "False"):
            return flag is True
    # Beside a message, `status` tells how the call went; elsewhere it may be a record's on and off.
    return False if fields.get("status") is False and fields.keys() & {"message", "msg"} else None


def _http_error(fields: Fields) -> int | None:
    for name in filter(fields.__contains__, values.HTTP_STATUSES):
        status = number(fields, (name,)) or 0
        # A bare `code` may be an area code or a product's.
        if 400 <= status < 600 and (name != "code" or fields.keys() & {"message", "msg", "error", "detail"}):
            return status
    return None


def _declares_failure(fields: Fields) -> bool:
    if (flag := _success_flag(fields)) is not None:
        return not flag
    if _http_error(fields):
        return True
    for name in filter(fields.__contains__, values.ERRORS):
        if _holds_error(name, fields[name]):
            data = fields.get("data")
            partial = name == "errors" and isinstance(data, Mapping) and any(data.values())  # GraphQL
            return not partial and fields.get("status") not in ("ok", "success", "succeeded")
    for name in filter(fields.__contains__, values.STATUSES):
        word = (
            status[:20].lower().replace("-", "_").replace(" ", "_") if isinstance(status := fields[name], str) else ""
        )
        if word in _FAILED_STATUSES and (name != "type" or word == "error"):
            # A record that was fetched can have a status of its own: a failed build, a rejected claim.
            is_record = any(key.endswith("id") and key not in ENVELOPE for key in fields)
            return not is_record or word in ("error", "busy", "no_answer")
    return False


def _holds_error(name: str, value: object) -> bool:
    """Whether an error field holds an error, rather than nothing, a count or a measurement."""
    if isinstance(value, str):
        value = value[:40].strip().lower()
        return value not in _NO_ERROR and not value.replace(".", "", 1).isdecimal()
    if isinstance(value, int | float):
        return value is True or (
            value != 0 and (name.endswith("code") or (name == "error" and value in range(400, 600)))
        )
    if isinstance(value, Mapping):
        return value.get("code") not in (0, "0", "ok") and any(islice(value.values(), values.MAX_FIELDS))
    if isinstance(value, list | tuple):
        return any(not isinstance(item, int | float) and item for item in value[:3])
    return value is not None


def _exit_line(text: str) -> tuple[int, str] | None:
    """The exit code that one of the first or last four lines reports, and that line."""
    for at_top in (True, False) if "\n" in text else (True,):
        end = text[:300] if at_top else text[-300:]
        low = end.lower()
        if "code" in low or "exit" in low or "码" in low:
            for line in end.split("\n", 4)[:4] if at_top else end.rsplit("\n", 4)[:-5:-1]:
                if 4 < len(line) < 100 and (found := signs.EXIT_LINE.fullmatch(line.lower())):
                    return int(found[1]), line
    return None


def _without_envelope(output: str, top: bool = False) -> str:
    output = output.strip()
    for _ in range(8):
        if signs.ENVELOPE_LINE.match(output[(last := output.rfind("\n") + 1) : last + 300].strip()):
            output = output[:last].rstrip()
        elif top and signs.ENVELOPE_LINE.match(output[:300].partition("\n")[0].strip()):
            output = output.partition("\n")[2].lstrip()
        else:
            break
    return output
