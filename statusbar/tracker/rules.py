"""The settings that decide what a call or a result means."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from statusbar.history.turns import Call, Result
from statusbar.tracker.digests import canonical, digest
from statusbar.tracker.errors import ErrorRule, ToolError, classify
from statusbar.tracker.facts import Failure, Note
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.quotas import Catalogue
from statusbar.tracker.todos import parse_todos

_DEFAULT_LOOP_RULE = LoopRule()
_EXCERPT = 80
_LONG_RESULT = 600
_CHANGING_DETAIL = re.compile(r"0x[0-9a-f]+|\d+")


def _without(value: Any, path: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    head, _, rest = path.partition(".")
    if rest and head in value:
        return {**value, head: _without(value[head], rest)}
    return {key: item for key, item in value.items() if key != path}


def signature_of(tool: str, arguments: Any) -> str:
    return digest(f"{tool}\0{canonical(arguments)}")


class Rules:
    def __init__(
        self,
        catalogue: Catalogue,
        loops: Sequence[LoopRule],
        error_rules: Sequence[ErrorRule],
        todo_tools: Sequence[str],
        language: str,
    ) -> None:
        self.catalogue = catalogue
        self._loops = loops
        self._error_rules = error_rules
        self._todo_tools = todo_tools
        self._language = language
        self.loop_rule = lru_cache(maxsize=1024)(self._loop_rule)

    def _loop_rule(self, tool: str) -> LoopRule:
        return next((rule for rule in self._loops if fnmatchcase(tool, rule.tool)), _DEFAULT_LOOP_RULE)

    def note(self, call: Call, defaults: Mapping[str, Any] | None = None) -> Note:
        """`defaults` are those of a guarded function, which fill in a target that the model left out."""
        call_id, tool, arguments = call
        targets = self.catalogue.targets(tool, {**defaults, **arguments} if defaults else arguments)
        signature = likeness = signature_of(tool, arguments)
        if ignored := self.loop_rule(tool).ignore:
            for path in ignored:
                arguments = _without(arguments, path)
            likeness = signature_of(tool, arguments)
        note = Note(call_id, tool, signature, targets, likeness)
        if tool in self._todo_tools:
            with suppress(ValueError):
                note.todos = parse_todos(call.arguments)
        return note

    def error(self, tool: str, value: Any, failed: bool | None = None, repeats: int = 1) -> ToolError | None:
        return classify(
            value, tool=tool, rules=self._error_rules, failed=failed, repeats=repeats, language=self._language
        )

    def failure(self, call: Call, result: Result, last_kind: str, streak: int) -> Failure | None:
        """`streak` failures of `last_kind` came just before; the hint escalates only if this is another."""
        error = self.error(call.tool, result.value, result.failed, streak + 1)
        if error and streak and error.kind != last_kind:
            error, streak = self.error(call.tool, result.value, result.failed), 0
        if error is None:
            return None
        message = " ".join(error.message.split()).encode("utf-8", "replace").decode()
        return Failure(
            kind=error.kind,
            excerpt=message if len(message) <= _EXCERPT else message[: _EXCERPT - 1] + "…",
            hint=error.hint,
            retryable=error.retryable,
            likeness=digest(error.kind + _CHANGING_DETAIL.sub("0", _without_own_arguments(message, call.arguments))),
            frame=error.frames[-1] if error.frames else "",
            buried=isinstance(result.value, str) and len(result.value) > _LONG_RESULT,
            detail=error.model_copy(update={"tool": call.tool, "arguments": call.arguments, "streak": streak + 1}),
        )


def _without_own_arguments(message: str, arguments: Any) -> str:
    """ "No such file: a" and "No such file: b" are one error."""
    if isinstance(arguments, Mapping):
        for value in arguments.values():
            if isinstance(value, str) and 2 < len(value) < len(message):
                message = message.replace(value, "")
    return message
