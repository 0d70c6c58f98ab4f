"""The settings that decide what a call and its result mean: the limits, the loop rules and the error rules.

The public rules, such as `Once`, are not here but in statusbar/rules.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, cast

from statusbar import agents
from statusbar.masking import mask
from statusbar.patterns import lazy
from statusbar.tracker import runs
from statusbar.tracker.digests import canonical, digest
from statusbar.tracker.events import CallSummary, Detail, Failure
from statusbar.tracker.limits import Limits
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.noise import steady_digest
from statusbar.tracker.todos import Status, Task, parse_todos
from statusbar.tracker.uses import Warn, use_of

if TYPE_CHECKING:
    from statusbar.tracker.errors import ErrorRule
    from statusbar.tracker.errors.classifier import Judgement

_DEFAULT_LOOP_RULE = LoopRule()
_EXCERPT = 80
_LONG_RESULT = 600
_CHANGING_DETAIL = lazy(r"0x[0-9a-f]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+")


def signature_of(tool: str, arguments: Any) -> str:
    return digest(f"{tool}\0{canonical(arguments)}")


def with_defaults(arguments: Any, defaults: Mapping[str, Any] | None) -> Any:
    return {**defaults, **arguments} if defaults and isinstance(arguments, dict) else arguments


class Rules:
    """Every tally of a bar holds this one object, so a reload changes it in place."""

    def load(
        self,
        limits: Limits,
        loops: Sequence[LoopRule],
        error_rules: Sequence["ErrorRule"],
        todo_tools: Sequence[str],
        language: str,
    ) -> None:
        self.limits, self._loops, self._error_rules = limits, loops, error_rules
        self._todo_tools, self._language = todo_tools, language
        self.loop_rule = lru_cache(maxsize=1024)(self._loop_rule)
        # These limits apply to every call of their tools, so once one is reached, those tools cannot be called at all.
        self.whole_limits = {
            id: one for id, one in limits.items() if one.per is None and one.counts_every_call and not one.live
        }
        self.closed_limits = [id for id, one in self.whole_limits.items() if one.cap == 0]

    def _loop_rule(self, tool: str) -> LoopRule:
        return next((rule for rule in self._loops if fnmatchcase(tool, rule.tool)), _DEFAULT_LOOP_RULE)

    def summarize(
        self,
        id: str,
        tool: str,
        arguments: Any,
        warn: Warn,
        defaults: Mapping[str, Any] | None = None,
        known: Mapping[str, CallSummary] | None = None,
    ) -> CallSummary:
        """`defaults` fill in what the model left out. `known` holds the calls that were just admitted, by signature."""
        signature = likeness = signature_of(tool, arguments)
        if known and signature in known:
            return CallSummary(id, *known[signature][1:])
        uses, exempt = {}, []
        whole = with_defaults(arguments, defaults) if defaults else arguments
        for limit in self.limits.for_tool(tool):
            if use := use_of(limit, tool, whole, warn):
                uses[limit.id] = use
            else:
                exempt.append(limit.id)
        if ignored := self.loop_rule(tool).ignore:
            for path in ignored:
                arguments = _without(arguments, path)
            likeness = signature_of(tool, arguments)
        return CallSummary(id, tool, signature, likeness, uses, tuple(exempt))

    def error(
        self, tool: str, value: Any, failed: bool | None = None, repeats: int = 1, offered: Collection[str] = ()
    ) -> "Judgement | None":
        if failed is False and issubclass(type(value), str) and not self._error_rules:
            return None  # The classifier would say the same, and this spares a hook the time to load it.
        return _judge()(
            value,
            tool=tool,
            rules=self._error_rules,
            failed=failed,
            repeats=repeats,
            language=self._language,
            offered=offered,
            flags_all=failed is not None,
        )

    def failure(
        self,
        tool: str,
        arguments: Any,
        value: Any,
        failed: bool | None,
        after: tuple[str, int],
        offered: Collection[str],
    ) -> Failure | None:
        """Classify a result, and return None if it is a success.

        `after` is the kind and the number of the failures just before. The hint escalates only if this failure is of
        the same kind.
        """
        last_kind, streak = after
        is_command = tool in agents.SHELL_TOOLS
        if is_command and runs.found_no_match(tool, arguments, value):
            return None
        error = self.error(tool, value, failed, streak + 1, offered)
        if is_hidden := is_command and error is None and runs.hides_failed_tests(tool, arguments, value):
            value, failed = runs.text_of(value), True
            error = self.error(tool, value, failed, streak + 1, offered)
        if error and streak and error.kind != last_kind:
            error = self.error(tool, value, failed, 1, offered)
        if error is None:
            return None
        message = " ".join(error.message.split()).encode("utf-8", "replace").decode()
        bare = _without_own_arguments(message, arguments)
        return Failure(
            kind=error.kind,
            excerpt=message if len(message) <= _EXCERPT else message[: _EXCERPT - 1] + "…",
            hint=error.hint,
            retryable=error.retryable,
            # Numbers are usually ignored when errors are compared. The number of failing tests is kept, because it
            # shows progress.
            likeness=steady_digest(bare)
            if error.kind == "test_failure"
            else digest(error.kind + _CHANGING_DETAIL.sub("0", bare)),
            frame=error.frames[-1] if error.frames else "",
            buried=issubclass(type(value), str) and len(value) > _LONG_RESULT,
            detail=Detail(error, arguments),
            firm="" if is_hidden else error.firm,
        )

    def todos_after(self, tool: str, arguments: Any, result: Any, before: tuple[Task, ...]) -> tuple[Task, ...] | None:
        """The list after a call to a TODO tool that did not fail, or None if the call leaves it alone."""
        if tool not in agents.TASK_TOOLS:
            with suppress(ValueError):
                return parse_todos(arguments, before)
        elif (after := agents.todo_update(tool, arguments, result, before)) is not None:
            return tuple(Task(mask(content), cast(Status, status), id) for content, status, id in after)
        return None

    def is_todo_tool(self, tool: str) -> bool:
        """Whether the tool writes a TODO list. The coding agents' own tools count as long as "write_todos" does."""
        chosen = self._todo_tools
        return tool in chosen or (tool in agents.TODO_TOOLS and "write_todos" in chosen)


@cache
def _judge() -> "Callable[..., Judgement | None]":
    from statusbar.tracker.errors.classifier import judge

    return judge


def _without(value: Any, path: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    head, _, rest = path.partition(".")
    if rest and head in value:
        return {**value, head: _without(value[head], rest)}
    return {key: item for key, item in value.items() if key != path}


def _without_own_arguments(message: str, arguments: Any) -> str:
    """Remove the call's arguments from its error, so that "No such file: a" and "No such file: b" compare equal."""
    if isinstance(arguments, Mapping):
        for value in arguments.values():
            if isinstance(value, str) and len(value) < _LONG_RESULT and 2 < len(said := mask(value)) < len(message):
                message = message.replace(said, "")
    return message
