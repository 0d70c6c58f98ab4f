"""Unwrap a result layer by layer until something says whether it failed. Structure outranks words."""

import re
from collections.abc import Mapping
from functools import lru_cache
from subprocess import CalledProcessError

from statusbar.tracker.errors import fields as names
from statusbar.tracker.errors import literals, prose, shell
from statusbar.tracker.errors.diagnosis import diagnose, plain
from statusbar.tracker.errors.exceptions import from_exception, line_of
from statusbar.tracker.errors.fields import named_fields, number, reports_error
from statusbar.tracker.errors.kinds import cause_of_status, words
from statusbar.tracker.errors.model import Failure, clip
from statusbar.tracker.errors.objects import decode

# Values looked at in one result, which also cuts off deep nesting and cycles.
MAX_VISITS = 40

_LABEL = re.compile(r"(?:OBSERVATION|Observation|EXECUTION RESULT of \[\w+\]):\s*")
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
        if isinstance(value, bytes | bytearray):
            return self.text(decode(value), is_reply)
        if isinstance(value, int | float):
            return None
        if isinstance(value, CalledProcessError):
            return diagnose(_output(named_fields(value)) or line_of(value), value.returncode)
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
        if literals.OPENING.match(text) and not _is_bracketed_prose(text):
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
        if prose.announces_failure(text, self.reads):
            return diagnose(text)
        if self.reads and "\n" in text and not text.startswith("Traceback"):
            return None
        return shell.from_output(text) if "\n" in text or ":" in text or " " in text else None

    def items(self, items: list[object] | tuple[object, ...], is_reply: bool) -> Failure | None:
        """A list is data, unless it is a list of content blocks or holds nothing but one error."""
        for item in items[:3]:
            if isinstance(item, str | int | float | list | tuple | None):
                return None
            fields = named_fields(item)
            is_block = fields.get("type") in ("text", "input_text", "tool_result")
            if not is_block and (len(items) > 1 or not fields.keys() <= names.ENVELOPE):
                continue
            if failure := self.fields(fields, is_reply):
                return failure
        return None

    def fields(self, fields: dict[str, object], is_reply: bool) -> Failure | None:
        if names.SIGNALS.isdisjoint(fields):
            return None
        if fields.get("timedout") is True and "hits" not in fields:
            return Failure("timeout.command", "timed out")
        flagged = fields.get("iserror") is True
        if (code := number(fields, names.EXIT_CODES)) is not None and not flagged and code != 200:
            return shell.from_exit_code(code, _output(fields))
        if flagged or _declares_failure(fields):
            return self.explain(fields)
        is_reply = is_reply and fields.keys() <= names.ENVELOPE | {"id"} and ("id" not in fields or "jsonrpc" in fields)
        succeeded = number(fields, names.HTTP_STATUSES) in range(200, 400) or _flag(fields) is True
        for name in (*names.WRAPPED, "metadata", "message", "msg", "detail", "stderr"):
            inner = fields.get(name)
            # Beside other fields, `content` and the like are a record's own data.
            if inner and (is_reply or name in ("result", "response")):
                speaks = is_reply and name != "data" and not (succeeded and name not in ("result", "output"))
                if failure := self.value(inner, speaks):
                    return failure
        return None

    def explain(self, fields: dict[str, object]) -> Failure:
        """The cause of a result that declares itself failed."""
        failure = diagnose(said(fields), number(fields, names.EXIT_CODES))
        error = fields.get("error")
        if isinstance(error, BaseException):
            return from_exception(error)
        inner = named_fields(error) if isinstance(error, Mapping) else {}
        status = _http_error(fields) or _http_error(inner)
        if status:
            return Failure(cause_of_status(status, failure.cause), failure.message or f"HTTP {status}", failure.frames)
        if failure.cause == "other":
            cause = _JSON_RPC.get(number(inner, ("code",)) or 0, "other")
            for name in names.WRAPPED if cause == "other" else ():
                if (deeper := self.value(fields.get(name))) and deeper.cause != "other":
                    return deeper
            return failure._replace(cause=cause)
        return failure


def _is_bracketed_prose(text: str) -> bool:
    """Such as "[Errno 2] ..." or "[File: a.py]", unlike a list."""
    return text[0] == "[" and text[1:2].isalpha() and not literals.OPENING.match(text, 1)


def _flag(fields: Mapping[str, object]) -> bool | None:
    for name in names.SUCCESS_FLAGS:
        if isinstance(flag := fields.get(name), bool):
            return flag
    return None


def _http_error(fields: Mapping[str, object]) -> int | None:
    for name in names.HTTP_STATUSES:
        if name in fields and (status := number(fields, (name,))) and 400 <= status < 600:
            # A bare `code` may be an area code or a product's.
            if name != "code" or not fields.keys().isdisjoint(("message", "msg", "error", "detail")):
                return status
    return None


def _declares_failure(fields: Mapping[str, object]) -> bool:
    if (flag := _flag(fields)) is not None:
        return not flag
    if _http_error(fields):
        return True
    for name in names.ERRORS:
        if name in fields and reports_error(name, fields[name]):
            data = fields.get("data")
            partial = name == "errors" and isinstance(data, Mapping) and any(data.values())  # GraphQL
            return not partial and fields.get("status") not in ("ok", "success")
    for name in names.STATUSES:
        status = fields.get(name)
        if isinstance(status, str) and (word := status[:20].lower().replace("-", "_").replace(" ", "_")):
            # A record that was fetched can have a status of its own: a failed build, a rejected claim.
            if word in names.FAILED_STATUSES and (name != "type" or word == "error"):
                is_record = any(key.endswith("id") and key not in names.ENVELOPE for key in fields)
                return not is_record or word in ("error", "busy", "no_answer")
    return False


def _output(fields: Mapping[str, object]) -> str:
    parts = (fields.get(name) for name in names.OUTPUTS)
    return "\n".join(said(part) for part in parts if part)


def said(value: object, depth: int = 0) -> str:
    """The words in a failed result, without the wrapping."""
    if isinstance(value, bytes | bytearray):
        value = decode(value)
    if isinstance(value, str):
        text = clip(value).strip()
        wrapped = depth < 6 and text and literals.OPENING.match(text) and not _is_bracketed_prose(text)
        return (said(literals.parse(text), depth + 1) if wrapped else "") or text
    if value is None or isinstance(value, int | float) or depth >= 6:
        return ""
    if isinstance(value, BaseException):
        return line_of(value)
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, (said(item, depth + 1) for item in value[:2])))
    fields = named_fields(value)
    parts: list[str] = []
    for group in (
        (*names.ERRORS, *names.MESSAGES),
        ("stderr", *names.WRAPPED, "stdout"),
        ("status", "outcome", "状态"),
    ):
        present = [name for name in group if fields.get(name)][:2]
        if not parts:
            parts = [text for name in present if (text := said(fields[name], depth + 1))]
    labels = [label for name in ("code", "type") if isinstance(label := fields.get(name), str) and "_" in label[:40]]
    return ": ".join(dict.fromkeys([*(label[:40] for label in labels if label != "tool_result"), *parts]))
