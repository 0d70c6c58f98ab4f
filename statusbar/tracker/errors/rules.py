"""A user's own error rules."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from statusbar import checks
from statusbar.checks import Checker, is_list, is_text
from statusbar.masking import mask
from statusbar.tracker.errors.diagnosis import chain
from statusbar.tracker.errors.hints import PLAIN_NAME
from statusbar.tracker.errors.values import text_of


@checks.rule
@dataclass(frozen=True)
class ErrorRule:
    """Says that results which match a pattern are errors of some kind, and what hint the model gets for them.

    The first rule that matches a result is used.

    Attributes:
        pattern: A regular expression that is searched for in the result's text. In Python, it may also be an exception
            class.
        kind: A short word for the error. It may be a built-in kind, or your own, such as `"out_of_stock"`. In Python,
            `None` says that a matching result is a success.
        hint: The advice that the bar gives the model. With a list, each failure in a row gets the next hint.
        tool: The tool whose results the rule reads, as a name or a pattern.
        retryable: Whether the same call can succeed if it is repeated. By default this follows from `kind`.
        suggest: A tool for the hint to recommend. It is left out if the request is known not to offer that tool.
    """

    pattern: str | re.Pattern[str] | type[BaseException]
    kind: str | None = "other"
    hint: str | Sequence[str] | None = None
    tool: str = "*"
    retryable: bool | None = None
    suggest: str | None = None

    def __post_init__(self) -> None:
        check = Checker(self)
        for field in ("kind", "hint", "tool"):
            check.set(field, _stripped(getattr(self, field)))
        check.that("pattern", _is_pattern, "a non-empty regular expression or an exception class")
        if isinstance(self.pattern, str):
            try:
                re.compile(self.pattern)
            except re.error as error:
                raise check.fail("pattern", f"{self.pattern!r} is not a regular expression: {error}") from error
        check.that(
            "kind",
            _fits(partial(re.fullmatch, r"\w[\w .-]{0,39}")),
            "a short word such as 'out_of_stock'",
            optional=True,
        )
        check.that("hint", _is_hints, "a hint, or a list of at least one hint", optional=True)
        check.that("tool", is_text, "a tool's name or a pattern")
        check.that("retryable", lambda value: isinstance(value, bool), "true or false", optional=True)
        check.that("suggest", _fits(PLAIN_NAME.fullmatch), "a tool's name such as 'search_orders'", optional=True)


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else tuple(map(_stripped, value)) if is_list(value) else value


def _fits(matches: Callable[[str], object]) -> Callable[[Any], object]:
    return lambda value: isinstance(value, str) and matches(value)


def _is_pattern(pattern: Any) -> bool:
    if isinstance(pattern, type):
        return issubclass(pattern, BaseException)
    return is_text(pattern.pattern if isinstance(pattern, re.Pattern) else pattern)


def _is_hints(hints: Any) -> bool:
    return is_text(hints) or (isinstance(hints, tuple) and bool(hints) and all(map(is_text, hints)))


def first_match(rules: Sequence[ErrorRule], result: Any, tool: str) -> tuple[ErrorRule | None, str]:
    """The first rule that matches the result, and the line that it matches."""
    if own := [rule for rule in rules if rule.tool == "*" or fnmatchcase(tool, rule.tool)]:
        raised = chain(result) if issubclass(type(result), BaseException) else []
        text = text_of(result)
        for rule in own:
            if (line := _matched_line(rule, text, raised)) is not None:
                return rule, line
    return None, ""


def _matched_line(rule: ErrorRule, text: str, raised: Sequence[BaseException]) -> str | None:
    """The line that the rule matches, if any. `raised` is the result and its causes when it is an exception."""
    pattern = rule.pattern
    if isinstance(pattern, type):
        if raised:
            return text if any(isinstance(error, pattern) for error in raised) else None
        # In a history, all that is left of an exception is its name.
        pattern = rf"(?m)^(?:Error: )?(?:\w+\.){{0,8}}{re.escape(pattern.__name__)}(?::|\(|$)"
    found = re.search(pattern, text)
    if found is None:
        return None
    start = text.rfind("\n", 0, found.start()) + 1
    return mask(text[start:].partition("\n")[0])[max(len(mask(text[start : found.start()])) - 100, 0) :]
