"""Guarding a function such as `execute_tool(name, args)`, which runs any tool."""

import re
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

from statusbar.conversation.gate import Arrival, Gate
from statusbar.plain import plain_arguments
from statusbar.runtime import MOST_TOOLS, Runtime
from statusbar.tracker.targets import paths_of

Schemas = Mapping[str, Mapping[str, Any] | None]  # the JSON Schema of each tool's parameters, where it is known

_DISPATCHER_NAME = re.compile(
    r"(?:^|_)(?:dispatch\w*|(?:execute|exec|run|call|invoke|handle|use)_?(?:tool|function|action)(?:_?call)?|tool_?(?:runner|executor|router))$"
)


class Dispatcher:
    """Reads from a function's arguments which tool is being called, and with what.

    With `certain`, the application has said that the function is a dispatcher. Otherwise it is taken for one if its
    first argument names a tool that a request has offered or a rule names, and its own name is no such tool.
    """

    def __init__(
        self, gate: Gate, name: str, parameters: Sequence[Parameter], tools: Schemas | None, *, certain: bool
    ) -> None:
        self._gate, self._name, self._certain = gate, name, certain
        self._first, self._second = parameters[:2]
        self._named_so = certain or _DISPATCHER_NAME.search(name) is not None or name.startswith("<")
        self._defaults: dict[str, dict[str, Any]] = {}  # by tool
        self.has_dispatched = False
        if self._named_so:
            self._claim(tools)
        for tool, schema in (tools or {}).items():
            if schema and isinstance(properties := schema.get("properties"), Mapping):
                described = {key: one for key, one in properties.items() if isinstance(one, Mapping)}
                self._defaults[tool] = {key: one["default"] for key, one in described.items() if "default" in one}
                if not schema.get("additionalProperties"):
                    check_arguments(gate.runtime, tool, list(properties))

    def read(self, given: dict[str, Any]) -> Arrival | None:
        """The call that is being dispatched, or None if the function turns out to be an ordinary tool."""
        called, takes_keywords = (
            plain_arguments(given.get(self._first.name, "")),
            self._second.kind is Parameter.VAR_KEYWORD,
        )
        rest = {key: value for key, value in given.items() if key != self._first.name}
        arguments = rest if takes_keywords else given.get(self._second.name)
        if not (self._certain or self._dispatches(called, arguments)):
            return None
        if not self.has_dispatched:
            self._claim(None)
        call_id = str(given.get("call_id") or "") if self._certain and not takes_keywords else ""
        return str(called), arguments, call_id, self._defaults.get(str(called))

    def _claim(self, tools: Schemas | None) -> None:
        """Mark the dispatcher's tools as guarded.

        If they are not listed, every tool under an enforced quota or rule is taken to be one of them, since that limit
        could not hold otherwise.
        """
        self.has_dispatched = self._gate.hands_on = True
        if tools is not None:
            self._gate.claim(tools)
            return
        quotas = [quota.tool for quota in self._gate.runtime.settings.quotas if quota.on_limit != "show"]
        quotas += [limit.tools for limit in self._gate.runtime.limits.values() if limit.role and limit.refuses]
        self._gate.claim([tool for names in quotas for tool in ([names] if isinstance(names, str) else names)])

    def _dispatches(self, called: Any, arguments: Any) -> bool:
        runtime = self._gate.runtime
        if not isinstance(called, str) or self._name in runtime.tools:
            return False
        if isinstance(arguments, str) and not arguments.lstrip().startswith("{") and arguments and not self._named_so:
            return self.has_dispatched
        if not (
            arguments is None or isinstance(arguments, str | Mapping) or isinstance(plain_arguments(arguments), dict)
        ):
            return self._named_so and (called in runtime.tools or (self.has_dispatched and has_rule(runtime, called)))
        if called in runtime.tools or self._named_so:
            return True
        return not has_rule(runtime, self._name) and (self.has_dispatched or has_rule(runtime, called))


def check_arguments(runtime: Runtime, tool: str, names: list[str]) -> None:
    if len(runtime.parameters) < MOST_TOOLS:
        runtime.parameters[tool] = names
    for limit in runtime.limits.for_tool(tool):
        needs = [("counts per", path) for path in paths_of(limit.per) if limit.role not in ("since", "kept")]
        needs += [("sums", limit.amount)] if isinstance(limit.amount, str) else []
        if isinstance(limit.when, Mapping) and tool in limit.tools:
            needs += [("has a condition on", path) for path in limit.when]
        for verb, path in needs if limit.cap is not None or limit.role else ():
            if path.partition(".")[0] not in names and not (path == "path" and tool == "apply_patch"):
                takes, tools = f"{tool}({', '.join(names)})", " or ".join(limit.tools)
                raise ValueError(f"the {limit.noun} on {tools!r} {verb} {path!r}, but {takes} has no such argument")


def has_rule(runtime: Runtime, tool: str) -> bool:
    """Whether a setting names this tool. A setting on "*" does not count, since it would match any word."""
    named = any(limit.tools != ("*",) for limit in runtime.limits.for_tool(tool))
    return named or runtime.rules.loop_rule(tool).tool != "*" or runtime.rules.is_todo_tool(tool)
