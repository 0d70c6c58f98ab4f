"""The names and values by which structured results report how they went."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from statusbar.tracker.errors.objects import MAX_FIELDS, fields_of

# Names are compared in lower case without underscores, so `exitCode` is `exit_code`.
EXIT_CODES = ("exitcode", "returncode", "exitstatus", "rc")
OUTPUTS = ("stdout", "output", "content", "result", "stderr", "error")
HTTP_STATUSES = ("statuscode", "httpstatus", "httpcode", "status", "code")
SUCCESS_FLAGS = ("success", "ok", "successful", "succeeded")
ERRORS = ("error", "errors", "err", "exception", "errormessage", "errormsg", "errmsg", "errorcode", "errcode", "错误")
STATUSES = ("status", "outcome", "result", "type", "状态")
MESSAGES = ("message", "msg", "detail", "details", "reason", "errordescription", "description", "info", "title")
WRAPPED = ("content", "text", "result", "response", "output", "body", "observation", "structuredcontent", "data")
# A result with no other fields is only an envelope, so the text inside is the tool's own reply rather than data.
ENVELOPE = frozenset(
    {*WRAPPED, *MESSAGES, *ERRORS, *HTTP_STATUSES, *SUCCESS_FLAGS, "iserror", "stdout", "stderr", "type", "meta"}
    | {"metadata", "annotations", "jsonrpc", "role", "toolcallid", "tooluseid", "requestid", "documentationurl"}
    | {"resulttype", "cachecontrol", "timestamp", "messages", "traceid", "hint", "suggestion"}
) - {"title", "description"}
INSIDE = (*WRAPPED, "metadata", "message", "messages", "msg", "detail", "stderr")
SIGNALS = ENVELOPE | {*EXIT_CODES, *STATUSES, "timedout", "failed"}

FAILED_STATUSES = frozenset(
    {"error", "err", "failed", "fail", "failure", "timeout", "timed_out", "busy", "no_answer", "unavailable", "denied"}
    | {"not_found", "unauthorized", "forbidden", "rate_limited", "rejected", "request_denied", "invalid_request"}
    | {"失败", "错误", "占线", "超时", "无人接听"}
)
_NO_ERROR = frozenset(
    {"", "0", "none", "null", "nil", "false", "ok", "success", "no error", "no errors", "n/a", "成功"}
)


def named_fields(value: object) -> dict[str, object]:
    return {_name(key): item for key, item in islice(fields_of(value).items(), MAX_FIELDS)}


@lru_cache(maxsize=1024)
def _name(key: object) -> str:
    return key[:40].lower().replace("_", "") if isinstance(key, str) else ""


def number(fields: Mapping[str, object], names: tuple[str, ...]) -> int | None:
    for name in names:
        if (value := fields.get(name)) is None:
            continue
        if isinstance(value, int) and not isinstance(value, bool):
            return value
        if isinstance(value, str) and len(value) < 10 and value.removeprefix("-").isdecimal():
            return int(value)
    return None


def reports_error(name: str, value: object) -> bool:
    """Whether an error field holds an error, rather than nothing, a count or a measurement."""
    if isinstance(value, str):
        value = value[:40].strip().lower()
        return value not in _NO_ERROR and not value.replace(".", "", 1).isdecimal()
    if isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return value != 0 and (name.endswith("code") or (name == "error" and value in range(400, 600)))
    if isinstance(value, Mapping):
        return value.get("code") not in (0, "0", "ok") and any(islice(value.values(), MAX_FIELDS))
    if isinstance(value, list | tuple):
        return any(not isinstance(item, int | float) and item for item in value[:3])
    return value is not None


def success_flag(fields: Mapping[str, object]) -> bool | None:
    for name in SUCCESS_FLAGS:
        if isinstance(flag := fields.get(name), bool):
            return flag
        if flag in ("false", "False"):
            return False
    # Beside a message, `status` tells how the call went; elsewhere it may be a record's on and off.
    return False if fields.get("status") is False and fields.keys() & {"message", "msg"} else None


def http_error(fields: Mapping[str, object]) -> int | None:
    for name in HTTP_STATUSES:
        status = (name in fields and number(fields, (name,))) or 0
        # A bare `code` may be an area code or a product's.
        if 400 <= status < 600 and (name != "code" or fields.keys() & {"message", "msg", "error", "detail"}):
            return status
    return None


def declares_failure(fields: Mapping[str, object]) -> bool:
    if (flag := success_flag(fields)) is not None:
        return not flag
    if http_error(fields):
        return True
    for name in ERRORS:
        if name in fields and reports_error(name, fields[name]):
            data = fields.get("data")
            partial = name == "errors" and isinstance(data, Mapping) and any(data.values())  # GraphQL
            return not partial and fields.get("status") not in ("ok", "success")
    return _has_failed_status(fields)


def _has_failed_status(fields: Mapping[str, object]) -> bool:
    for name in STATUSES:
        status = fields.get(name)
        if not isinstance(status, str):
            continue
        word = status[:20].lower().replace("-", "_").replace(" ", "_")
        if word in FAILED_STATUSES and (name != "type" or word == "error"):
            # A record that was fetched can have a status of its own: a failed build, a rejected claim.
            is_record = any(key.endswith("id") and key not in ENVELOPE for key in fields)
            return not is_record or word in ("error", "busy", "no_answer")
    return False


def is_envelope(fields: Mapping[str, object]) -> bool:
    return "jsonrpc" in fields or fields.keys() <= ENVELOPE
