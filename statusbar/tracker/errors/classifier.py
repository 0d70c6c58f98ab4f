"""The entry point: the user's rules, then the client's flag and the result's own evidence, then a hint."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from statusbar.tracker.errors import hints
from statusbar.tracker.errors.causes import CAUSES
from statusbar.tracker.errors.diagnosis import Diagnosis
from statusbar.tracker.errors.rules import ErrorRule, first_match
from statusbar.tracker.errors.verdict import examine

MAX_MESSAGE = 300


class ToolError(BaseModel):
    """A failed tool call. `message` and `frames` are outside text; `hint` holds none but a tool's plain name."""

    model_config = ConfigDict(frozen=True)

    kind: str
    message: str
    hint: str
    retryable: bool
    frames: tuple[str, ...] = ()
    tool: str = ""
    arguments: Any = None
    streak: int = 1


def classify(
    result: object,
    *,
    tool: str = "",
    rules: Sequence[ErrorRule] = (),
    failed: bool | None = None,
    repeats: int = 1,
    language: str = "en",
    offered: Collection[str] = (),
    flags_all: bool = False,
) -> ToolError | None:
    """Return None if a tool's result is a success, else what went wrong and what may help.

    `failed=True` is the client's own error flag; if it `flags_all` failures, an unflagged result is a success.
    `repeats` counts the failures in a row, this one included. `offered` names the tools on offer.
    """
    if language not in hints.LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(hints.LANGUAGES)}, not {language!r}")
    if isinstance(offered, str):
        raise TypeError(f"offered must be a list of tool names, such as [{offered!r}]")
    rule, line = first_match(rules, result, tool) if rules else (None, "")
    if rule and rule.kind is None:
        return None
    found = _examine(result, tool, bool(failed), flags_all)
    if not found and not rule:
        return None
    cause, message, frames = found or Diagnosis("other", line)
    kind = cause.partition(".")[0]
    if rule and rule.kind and rule.kind != kind:
        kind, cause = rule.kind, rule.kind if rule.kind in CAUSES else "other"
    if rule and rule.retryable not in (None, CAUSES[cause].retryable):
        cause = "other.passing" if rule.retryable else "other.lasting"
    advice = hints.suggested(rule.suggest, tool, offered, language) if rule else ""
    if rule and rule.hint:
        own = hints.rung((rule.hint,) if isinstance(rule.hint, str) else rule.hint, repeats)
        hint = hints.with_advice(own, advice, language)
    else:
        hint = hints.hint(cause, repeats, language, advice or hints.fitting(cause, message, tool, offered, language))
    return ToolError(kind=kind, message=_shorten(message), hint=hint, retryable=CAUSES[cause].retryable, frames=frames)


def _examine(result: object, tool: str, failed: bool, flags_all: bool) -> Diagnosis | None:
    raised = issubclass(type(result), BaseException)
    if flags_all and not failed and not raised:
        return None
    try:
        return examine(result, tool, failed)
    except Exception:  # a result can be any object, and its properties and __str__ can raise
        return Diagnosis("other", type(result).__name__) if failed or raised else None


def _shorten(message: str) -> str:
    # Lone surrogates, which JSON allows, could not be stored or sent on.
    message = " ".join(message[: 4 * MAX_MESSAGE].split()).encode(errors="replace").decode()
    return message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 1] + "…"
