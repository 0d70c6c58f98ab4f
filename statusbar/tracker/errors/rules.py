"""A user's own error rules."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import ConfigDict, StrictBool, StringConstraints, field_validator
from pydantic.dataclasses import dataclass

from statusbar.tracker.errors.diagnosis import chain
from statusbar.tracker.errors.hints import PLAIN_NAME
from statusbar.tracker.errors.values import text_of

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class ErrorRule:
    """Results of `tool` (a glob) that match `pattern` are errors of `kind`, or successes if that is None.

    `pattern` is a regular expression or an exception class. `hint` is one hint, or one for each repeat.
    `suggest` is a tool for the hint to name, unless the request is known not to offer it.
    """

    pattern: str | re.Pattern[str] | type[BaseException]
    kind: Text | None = "other"
    hint: Text | Sequence[Text] | None = None
    tool: Text = "*"
    retryable: StrictBool | None = None
    suggest: str | None = None

    @field_validator("pattern", mode="plain")
    @classmethod
    def _check_pattern(cls, pattern: object) -> object:
        if isinstance(pattern, type) and issubclass(pattern, BaseException):
            return pattern
        source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
        if not isinstance(source, str) or not source:
            raise ValueError("a pattern is a non-empty regular expression or an exception class")
        try:
            re.compile(source, pattern.flags if isinstance(pattern, re.Pattern) else 0)
        except re.error as error:
            raise ValueError(f"{source!r} is not a regular expression: {error}") from error
        return pattern

    @field_validator("hint")
    @classmethod
    def _freeze_hints(cls, hint: str | Sequence[str] | None) -> str | tuple[str, ...] | None:
        if hint is None or isinstance(hint, str):
            return hint
        if not hint:
            raise ValueError("a list of hints needs at least one hint")
        return tuple(hint)

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str | None) -> str | None:
        if kind is not None and not re.fullmatch(r"\w[\w .-]{0,39}", kind):
            raise ValueError("a kind is a short word such as 'out_of_stock'")
        return kind

    @field_validator("suggest")
    @classmethod
    def _check_suggest(cls, name: str | None) -> str | None:
        if name is not None and not PLAIN_NAME.fullmatch(name):
            raise ValueError("a tool's name is up to 48 letters, digits, '_', '-' and '.', such as 'search_orders'")
        return name


def first_match(rules: Sequence[ErrorRule], result: object, tool: str) -> tuple[ErrorRule | None, str]:
    """The first rule that matches the result, and the line that it matches."""
    if own := [rule for rule in rules if rule.tool == "*" or fnmatchcase(tool, rule.tool)]:
        raised = chain(result) if isinstance(result, BaseException) else []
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
    start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - 100)
    return text[start:].partition("\n")[0]
