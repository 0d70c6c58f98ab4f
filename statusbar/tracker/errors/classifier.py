"""The entry point: the user's rules, then the client's flag and the result's own evidence, then a hint."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from statusbar.masking import mask
from statusbar.patterns import lazy
from statusbar.tracker.errors import hints
from statusbar.tracker.errors.causes import CAUSES
from statusbar.tracker.errors.diagnosis import Diagnosis, chain
from statusbar.tracker.errors.values import message_of, text_of
from statusbar.tracker.errors.verdict import examine
from statusbar.turns import Raised

if TYPE_CHECKING:
    from statusbar.tracker.errors.rules import ErrorRule

MAX_MESSAGE = 300
_CUT_SHORT = ("timeout", "network", "cancelled")  # after these kinds of failure, the work may have been done
_LOST_ANSWER = lazy(
    r"(?i)time[d _]{0,2}out|deadline|connect|transport|protocol ?error|broken ?pipe|\beof|incomplete ?read|bad gateway"
    r"|\b(?:499|502)\b|\bepipe|no re(?:sponse|ply)|context cancel|unknown outcome|outcome (?:is )?unknown"
    r"|signal|killed|超时|连接"
)
# A server that has crashed or gone silent may have done the work first, just as a tool that raises may have.
_IN_DOUBT = lazy(
    r"(?i)(?:^|(?:status|http|code|error)\W{1,4})500\b|(?:internal|server) error|no answer"
    r"|n[o']t (?:answer|respond|reply)"
)
# A status may stand in a field beside the message, at any depth. 500 is a crash, and the rest are a gateway's word that
# it has had no answer.
_STATUS_IN_DOUBT = lazy(r"""(?i)(?:status|code|error)[\\"']{0,4} ?[:=] ?[\\"']{0,4}(499|50[024]|52[0-4])\b""")
# What an MCP server or a framework writes, under its error flag, in place of an exception.
_FLATTENED = lazy(
    r"(?:Error: )?(?:Error (?:executing|calling) tool |Tool execution failed|Failed to invoke function "
    r"|[\w.]*[a-z](?:Error|Exception)\b|[A-Z]\w*\(.*\)$)"
)
_UNEXPLAINED = lazy(r"Error (?:executing|calling) tool \S*[^\s:]\s*$")  # the server did not send the cause


class Judgement(NamedTuple):
    kind: str
    message: str
    hint: str
    retryable: bool
    frames: tuple[str, ...]
    firm: str = ""  # as in `Failure`
    is_told: bool = False  # by the client's flag or the user's rule, and not read from the result


def judge(
    result: object,
    tool: str,
    rules: Sequence["ErrorRule"],
    failed: bool | None,
    repeats: int,
    language: str,
    offered: Collection[str],
    flags_all: bool,
) -> Judgement | None:
    """None for a success. `classify` describes the arguments."""
    rule, line = None, ""
    if rules:
        from statusbar.tracker.errors.rules import first_match

        rule, line = first_match(rules, result, tool)
    if rule and rule.kind is None:
        return None
    known = failed or issubclass(type(result), BaseException)
    try:
        found = examine(result, tool, bool(failed)) if known or not flags_all else None
    except Exception:  # a result can be any object, and its properties and __str__ can raise
        found = Diagnosis("other", type(result).__name__) if known else None
    if not found and not rule:
        return None
    cause, message, frames, declared = found or Diagnosis("other", line)
    kind = cause.partition(".")[0]
    if rule and rule.kind and rule.kind != kind:
        kind, cause = rule.kind, rule.kind if rule.kind in CAUSES else "other"
    if rule and rule.retryable not in (None, CAUSES[cause].retryable):
        cause = "other.passing" if rule.retryable else "other.lasting"
    advice = hints.suggested(rule.suggest, tool, offered, language) if rule else None
    if rule and rule.hint:
        own = hints.rung((rule.hint,) if isinstance(rule.hint, str) else rule.hint, repeats)
        hint = hints.with_advice(own, advice, language)
    else:
        hint = hints.hint(cause, repeats, language, advice or hints.fitting(cause, message, tool, offered, language))
    firm = "" if kind in _CUT_SHORT else "reported" if rule else _firmness(result, message, declared)
    is_told = bool(failed or rule)
    return Judgement(kind, _shorten(mask(message)), mask(hint), CAUSES[cause].retryable, tuple(frames), firm, is_told)


def _firmness(result: object, message: str, declared: bool) -> str:
    """Whether the failure is firm, which means that the tool surely did nothing: "reported", "raised", or "" for no.

    A message's words can only take firmness away. Any sign of a lost answer does so, whatever else the message says.
    """
    if not issubclass(type(result), BaseException):
        if not declared or _LOST_ANSWER.search(message) or _UNEXPLAINED.search(words := _words_of(result)):
            return ""
        if (statuses := set(_STATUS_IN_DOUBT.findall(text_of(result)))) - {"500"}:
            return ""
        is_a_crash = statuses or type(result) is Raised or _FLATTENED.match(words) or _IN_DOUBT.search(message)
        return "raised" if is_a_crash else "reported"
    raised = chain(cast(BaseException, result))
    names = [base.__name__ for error in raised for base in type(error).__mro__]
    is_lost = not isinstance(result, Exception) or _LOST_ANSWER.search(" ".join([message, *names]))
    return "" if is_lost else "raised"


def _words_of(result: object) -> str:
    try:
        return message_of(result)[:MAX_MESSAGE]
    except Exception:  # a result can be any object
        return ""


def _shorten(message: str) -> str:
    # Lone surrogates, which JSON allows, could not be stored or sent on.
    message = " ".join(message[: 4 * MAX_MESSAGE].split()).encode(errors="replace").decode()
    return message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 1] + "…"
