"""The entry point: the user's rules, then the result's own evidence, then a hint."""

from collections.abc import Sequence

from statusbar.tracker.errors import hints
from statusbar.tracker.errors.diagnosis import diagnose
from statusbar.tracker.errors.exceptions import chain
from statusbar.tracker.errors.messages import said
from statusbar.tracker.errors.model import Failure, ToolError
from statusbar.tracker.errors.objects import text_of
from statusbar.tracker.errors.rules import ErrorRule, applies, matched_line
from statusbar.tracker.errors.structure import examine

MAX_MESSAGE = 300


def classify(
    result: object,
    *,
    tool: str = "",
    rules: Sequence[ErrorRule] = (),
    failed: bool | None = None,
    repeats: int = 1,
    language: str = "en",
) -> ToolError | None:
    """Return None if a tool's result is a success, else what went wrong and what may help.

    `failed=True` is a provider's own error flag. `repeats` counts the failures in a row, this one included.
    """
    if language not in hints.LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(hints.LANGUAGES)}, not {language!r}")
    rule, line = _first_match(result, tool, rules) if rules else (None, "")
    if rule is not None and rule.kind is None:
        return None
    failure = _failure(result, tool, bool(failed))
    if rule is not None and rule.kind is not None:
        return _ruled(rule, rule.kind, failure or Failure("other", line), repeats, language)
    if failure is None:
        return None
    return ToolError(
        kind=failure.cause.partition(".")[0],
        message=_shorten(failure.message),
        hint=hints.hint(failure.cause, repeats, language),
        retryable=hints.retryable(failure.cause),
        frames=failure.frames,
    )


def _failure(result: object, tool: str, failed: bool) -> Failure | None:
    try:
        return examine(result, tool) or (diagnose(said(result)) if failed else None)
    except Exception:  # a result can be any object, and its properties and __str__ can raise
        return Failure("other", type(result).__name__) if failed or isinstance(result, BaseException) else None


def _first_match(result: object, tool: str, rules: Sequence[ErrorRule]) -> tuple[ErrorRule | None, str]:
    own = [rule for rule in rules if applies(rule, tool)]
    if own:
        raised = chain(result) if isinstance(result, BaseException) else []
        text = text_of(result)
        for rule in own:
            if (line := matched_line(rule, text, raised)) is not None:
                return rule, line
    return None, ""


def _ruled(rule: ErrorRule, kind: str, failure: Failure, repeats: int, language: str) -> ToolError:
    cause = failure.cause if failure.cause.partition(".")[0] == kind else kind
    retryable = hints.retryable(cause) if rule.retryable is None else rule.retryable
    if rule.hint is not None:
        hint = hints.rung((rule.hint,) if isinstance(rule.hint, str) else rule.hint, repeats)
    elif retryable == hints.retryable(cause):
        hint = hints.hint(cause, repeats, language)
    else:  # the kind's own hint would contradict the rule
        hint = hints.hint("other.passing" if retryable else "other.lasting", repeats, language)
    return ToolError(
        kind=kind, message=_shorten(failure.message), hint=hint, retryable=retryable, frames=failure.frames
    )


def _shorten(message: str) -> str:
    # Lone surrogates, which JSON allows, could not be stored or sent on.
    message = " ".join(message[: 4 * MAX_MESSAGE].split()).encode(errors="replace").decode()
    return message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 1] + "…"
