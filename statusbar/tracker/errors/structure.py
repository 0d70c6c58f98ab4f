"""Unwrap a result layer by layer until something says whether it failed. Structure outranks words."""

import re
from collections.abc import Mapping
from functools import lru_cache
from subprocess import CalledProcessError

from statusbar.tracker.errors import fields as names
from statusbar.tracker.errors import literals, prose, shell
from statusbar.tracker.errors.diagnosis import diagnose, plain
from statusbar.tracker.errors.exceptions import from_exception, line_of
from statusbar.tracker.errors.fields import named_fields, number
from statusbar.tracker.errors.kinds import cause_of_status, words
from statusbar.tracker.errors.messages import output_of, said
from statusbar.tracker.errors.model import Failure
from statusbar.tracker.errors.objects import decode

# Values looked at in one result, which also cuts off deep nesting and cycles.
MAX_VISITS = 40

_LABEL = re.compile(r"(?:OBSERVATION|Observation|EXECUTION RESULT of \[\w+\]):\s*|### Result\n")
_READING = frozenset({"read", "cat", "view", "grep", "search", "log", "logs", "tail", "head", "fetch"})
_JSON_RPC = {-32700: "invalid_arguments.json", -32601: "unknown_tool", -32602: "invalid_arguments"}


def examine(result: object, tool: str) -> Failure | None:
    return _Examination(_reads(tool)).value(result)


@lru_cache(maxsize=256)
def _reads(tool: str) -> bool:
    return not _READING.isdisjoint(words(tool))


class _Examination:
    def __init__(self, reads: bool) -> None:
        self.reads = reads
        self.visits = 0

    def value(self, value: object, is_reply: bool = True) -> Failure | None:
        """Words count only in the tool's own reply (`is_reply`), not in data that it carries."""
        self.visits += 1
        if value is None or self.visits > MAX_VISITS:
            return None
        if isinstance(value, str):
            return self.text(value, is_reply)
        if isinstance(value, dict):
            return self.fields(named_fields(value), is_reply)
        if isinstance(value, bytes | bytearray):
            return self.text(decode(value), is_reply)
        if isinstance(value, int | float):
            return None
        if isinstance(value, CalledProcessError):
            return diagnose(output_of(named_fields(value)) or line_of(value), value.returncode)
        if isinstance(value, BaseException):
            return from_exception(value)
        if isinstance(value, list | tuple):
            return self.items(value, is_reply)
        return self.fields(named_fields(value), is_reply)

    def text(self, whole: str, is_reply: bool) -> Failure | None:
        text = plain(whole)
        if label := _LABEL.match(text):
            whole = text = text[label.end() :]
        if not text:
            return None
        if text[0] == text[-1] == '"' and len(text) > 2:  # a reply written as a JSON string
            return self.value(literals.unescape(text[1:-1]), is_reply)
        if literals.OPENING.match(text):
            value = literals.parse(whole.strip() if len(text) < len(whole) <= literals.MAX_JSON else text)
            failure = self.value(value, is_reply)
            # An exit code after a printed value has the last word.
            if not is_reply or text[-1] == "}" or not (ended := shell.exit_code_in(text)):
                return failure
            return shell.from_exit_code(*ended)
        if not is_reply:
            return None
        if ended := shell.exit_code_in(text):
            return shell.from_exit_code(*ended)
        if "\n" in text:
            text = shell.without_furniture(text)
        if not text:
            return None
        is_code = whole[:20].lstrip("\n").startswith(("  ", "\t", "# "))
        if not is_code and prose.announces_failure(text, self.reads):
            return diagnose(text)
        if self.reads and "\n" in text and not text.startswith("Traceback"):
            return None
        return shell.from_output(text)

    def items(self, items: list[object] | tuple[object, ...], is_reply: bool) -> Failure | None:
        """A list is data, unless it is a list of content blocks or holds nothing but one error."""
        for item in items[:3]:
            if isinstance(item, str | int | float | list | tuple | None):
                return None
            fields = named_fields(item)
            if "loc" in fields and "msg" in fields:  # pydantic's errors, as FastAPI sends them
                return Failure("invalid_arguments", said(item))
            is_block = fields.get("type") in ("text", "input_text", "tool_result")
            if not is_block and (len(items) > 1 or not fields.keys() <= names.ENVELOPE):
                continue
            if failure := self.fields(fields, is_reply):
                return failure
        return None

    def fields(self, fields: dict[str, object], is_reply: bool) -> Failure | None:
        if names.SIGNALS.isdisjoint(fields):
            return self.keyed(fields)
        if fields.get("timedout") is True and "hits" not in fields:
            return Failure("timeout.command", "timed out")
        flagged = fields.get("iserror") is True or fields.get("failed") is True
        if (code := number(fields, names.EXIT_CODES)) is not None and not flagged and code != 200:
            return shell.from_exit_code(code, output_of(fields))
        status = fields.get("status")
        if isinstance(status, dict) and names.http_error(nested := named_fields(status)):
            return self.explain(nested)
        if flagged or names.declares_failure(fields):
            return self.explain(fields)
        return self.inside(fields, is_reply)

    def keyed(self, fields: dict[str, object]) -> Failure | None:
        """A reply filed under the path or address that was asked for, as tools that take several of them do."""
        if len(fields) != 1:
            return None
        [(key, inner)] = fields.items()
        return self.value(inner, False) if "/" in key and isinstance(inner, dict) else None

    def inside(self, fields: dict[str, object], is_reply: bool) -> Failure | None:
        """An outer success can wrap an inner failure."""
        if not names.is_envelope(fields):
            # Beside other fields, `content` and the like are a record's own data.
            return self.value(fields.get("result") or fields.get("response"), False)
        succeeded = names.success_flag(fields) or 200 <= (number(fields, names.HTTP_STATUSES) or 0) < 400
        for name in names.INSIDE:
            if inner := fields.get(name):
                speaks = is_reply and (name in ("result", "output") or not (succeeded or name == "data"))
                if failure := self.value(inner, speaks):
                    return failure
        return None

    def explain(self, fields: dict[str, object]) -> Failure:
        """The cause of a result that declares itself failed."""
        error = fields.get("error")
        if isinstance(error, BaseException):
            return from_exception(error)
        failure = diagnose(said(fields), number(fields, names.EXIT_CODES))
        inner = named_fields(error) if isinstance(error, Mapping) else {}
        status = names.http_error(fields) or names.http_error(inner)
        if status:
            return Failure(cause_of_status(status, failure.cause), failure.message or f"HTTP {status}", failure.frames)
        if cause := _JSON_RPC.get(number(inner, ("code",)) or 0):
            return failure if failure.cause.startswith(("unknown_tool", cause)) else failure._replace(cause=cause)
        if failure.cause == "other":
            for name in names.WRAPPED:
                if (deeper := self.value(fields.get(name))) and deeper.cause != "other":
                    return deeper
        return failure
