"""Reading a guarded function's arguments as a call, which means telling a dispatcher from a tool."""

import inspect
import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from statusbar.conversation.gate import Gate
from statusbar.plain import plain_arguments
from statusbar.runtime import Runtime
from statusbar.tracker.targets import paths_of

Schemas = Mapping[str, Mapping[str, Any] | None]  # the JSON Schema of each tool's parameters, where it is known

_DISPATCHER_NAME = re.compile(
    r"(?:^|_)(?:dispatch\w*|(?:execute|exec|run|call|invoke|handle|use)_?(?:tool|function|action)(?:_?call)?|tool_?(?:runner|executor|router))$"
)


class CallReader:
    """Reads which tool a function's arguments call, and with what.

    A function is a dispatcher if the user says so. Failing that it is one if its first argument names a tool that a
    request has offered or a rule names, while its own name is no such tool.
    """

    def __init__(
        self,
        gate: Gate,
        function: Callable[..., Any],
        name: str,
        dispatcher: bool | None,
        tools: Schemas | None,
    ) -> None:
        self.gate, self._runtime, self._name = gate, gate.runtime, name
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise TypeError(f"cannot read the parameters of {name}; put the guard below any tool decorator") from error
        self._parameters = parameters = [one for key, one in signature.parameters.items() if key not in ("self", "cls")]
        by_position = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self._positional = [one.name for one in signature.parameters.values() if one.kind in by_position]
        fits = len(parameters) >= 2 and not any(one.kind is Parameter.VAR_POSITIONAL for one in parameters[:2])
        if dispatcher and len(parameters) < 2:
            raise TypeError(f"a dispatcher takes a tool's name and its arguments, but {name} takes {signature}")
        if dispatcher is None and (not fits or any(name in limit.tools for limit in self._runtime.limits.values())):
            dispatcher = False
        self._named_so = _DISPATCHER_NAME.search(name) is not None or name.startswith("<")
        if name.startswith("<") and dispatcher is False:
            raise TypeError("this callable has no name of its own; pass the tool's name: bar.guard(fn, name='...')")
        self._dispatcher = dispatcher
        self._defaults = {one.name: plain_arguments(one.default) for one in parameters if one.default is not one.empty}
        self._by_tool: dict[str, dict[str, Any]] = {}  # the defaults of the tools that it dispatches
        self._has_dispatched = False
        if tools is not None:
            self._claim_tools(tools)
        elif dispatcher or (dispatcher is None and self._named_so):
            self._claim_limited_tools()
        else:
            gate.claim([name])
            is_tool = dispatcher is False or _has_rule(self._runtime, name)
            if is_tool and not any(one.kind is Parameter.VAR_KEYWORD for one in parameters):
                _check_arguments(self._runtime, name, [one.name for one in parameters])

    def _claim_tools(self, tools: Schemas) -> None:
        if not (self._dispatcher and isinstance(tools, Mapping)):
            raise TypeError("tools= maps each tool's name to its JSON Schema or None, and goes with dispatcher=True")
        self._has_dispatched = self.gate.hands_on = True
        self.gate.claim(tools)
        for tool, schema in tools.items():
            if schema and isinstance(properties := schema.get("properties"), Mapping):
                described = {key: one for key, one in properties.items() if isinstance(one, Mapping)}
                self._by_tool[tool] = {key: one["default"] for key, one in described.items() if "default" in one}
                if not schema.get("additionalProperties"):
                    _check_arguments(self._runtime, tool, list(properties))

    def _claim_limited_tools(self) -> None:
        """A dispatcher cannot list its tools. Those under a quota must be its own, or the quota could not hold."""
        self._has_dispatched = self.gate.hands_on = True
        for quota in self._runtime.settings.quotas:
            if quota.on_limit != "show":
                self.gate.claim([quota.tool] if isinstance(quota.tool, str) else quota.tool)

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, Any, str, Mapping[str, Any] | None]:
        """The tool, its arguments, the call's id if that is known, and the tool's defaults."""
        # Not `Signature.bind`: a call with wrong arguments is still an attempt, and the function itself reports it.
        given = {
            key: value for key, value in zip(self._positional, args, strict=False) if key not in ("self", "cls")
        } | kwargs
        if self._dispatcher is not False:
            first, second = self._parameters[:2]
            rest = {key: value for key, value in given.items() if key != first.name}
            called, arguments = (
                plain_arguments(given.get(first.name, "")),
                rest if second.kind is Parameter.VAR_KEYWORD else given.get(second.name),
            )
            if self._dispatcher or self._dispatches(called, arguments):
                if not self._has_dispatched:
                    self._claim_limited_tools()
                takes_id = self._dispatcher and second.kind is not Parameter.VAR_KEYWORD
                return (
                    str(called),
                    arguments,
                    str(given.get("call_id") or "") if takes_id else "",
                    self._by_tool.get(str(called)),
                )
        if unnamed := args[len(self._positional) :]:
            given["*"] = unnamed  # so that calls which differ only in these are no loop
        return self._name, given, "", self._defaults

    def _dispatches(self, called: Any, arguments: Any) -> bool:
        runtime = self._runtime
        if not isinstance(called, str) or self._name in runtime.tools:
            return False
        if isinstance(arguments, str) and not arguments.lstrip().startswith("{") and arguments and not self._named_so:
            return self._has_dispatched
        if not (
            arguments is None or isinstance(arguments, str | Mapping) or isinstance(plain_arguments(arguments), dict)
        ):
            return self._named_so and (called in runtime.tools or (self._has_dispatched and _has_rule(runtime, called)))
        if called in runtime.tools or self._named_so:
            return True
        return not _has_rule(runtime, self._name) and (self._has_dispatched or _has_rule(runtime, called))


def _check_arguments(runtime: Runtime, tool: str, names: list[str]) -> None:
    for limit in runtime.limits.for_tool(tool):
        needs = [("counts per", path) for path in paths_of(limit.per)]
        needs += [("sums", limit.amount)] if isinstance(limit.amount, str) else []
        if isinstance(limit.when, Mapping) and tool in limit.tools:
            needs += [("has a condition on", path) for path in limit.when]
        for verb, path in needs if limit.cap is not None else ():
            if path.partition(".")[0] not in names and not (path == "path" and tool == "apply_patch"):
                takes = f"{tool}({', '.join(names)})"
                raise ValueError(
                    f"the quota on {' or '.join(limit.tools)!r} {verb} {path!r}, but {takes} has no such argument"
                )


def _has_rule(runtime: Runtime, tool: str) -> bool:
    """A rule for all tools says nothing about what is a tool."""
    named = any(limit.tools != ("*",) for limit in runtime.limits.for_tool(tool))
    return named or runtime.rules.loop_rule(tool).tool != "*" or runtime.rules.is_todo_tool(tool)
