"""What the proxy does differently for a coding agent that it knows."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from statusbar import agents
from statusbar.apis.base import Api, Json
from statusbar.proxy.callers import Caller
from statusbar.tracker.digests import digest_value
from statusbar.turns import Call, Result

_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SUBMISSION = re.compile(rf"{_SUBMIT}(?: && cat [\w./-]+)?")


class _AsTheClientMeans:
    """Mixed into an API's class, so that it reads results and reminders as one coding agent writes them."""

    client: agents.Agent
    has_rules: bool

    def outcome(self, tool: str, result: Result) -> Result | None:
        failed, value = result.failed, result.value
        if self.has_rules and self.client.has_no_outcome(tool, value):
            return None  # a command that has not run to its end must neither meet a rule nor free a `Once`
        if failed is None and isinstance(value, str):
            failed = self.client.failed(value)
        # Claude Code flags every failure of its own tools. An MCP server's may be only text.
        if self.client.name == "claude-code" and not tool.startswith("mcp__"):
            failed = bool(result.failed)
        return result._replace(
            value=self.client.without_noise(value) if isinstance(value, str) else value, failed=failed
        )

    def is_reminder(self, text: str) -> bool:
        return self.client.is_reminder(text)

    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        offered: list[str] | None = super().offered_tools(request)  # type: ignore[misc]
        return None if script_tool(self.client, offered) else offered


def script_tool(client: agents.Agent | None, offered: list[str] | None) -> str | None:
    """The tool, if one is on offer, from inside which the model runs the others out of the proxy's sight."""
    return next((tool for tool in client.script_tools if tool in (offered or ())), None) if client else None


def with_subagent(caller: Caller, api: Api, request: Json) -> Caller:
    """Name a subagent of Gemini CLI, which sends no header for it.

    Only its subagents are offered the tool `complete_task`, and each has a first message of its own.
    """
    if caller.client is None or caller.client.name != "gemini" or not caller.conversation:
        return caller
    is_subagent = "complete_task" in (api.offered_tools(request) or ())
    return caller._replace(subagent=digest_value(api.messages(request)[:1])) if is_subagent else caller


def workplace_of(caller: Caller, request: Json) -> agents.Workplace:
    if caller.client is None:
        return agents.Workplace()
    return agents.workplace_in(request, caller.client)._replace(has_exit_codes=caller.client.failure is not None)


def api_for(api: Api, client: agents.Agent | None, *, has_rules: bool = False) -> Api:
    return _with_client(api, client.name, has_rules) if client else api


@cache  # a remembered history is used again only with the very same API object
def _with_client(api: Api, name: str, has_rules: bool) -> Api:
    fields = {"client": agents.AGENTS[name], "has_rules": has_rules}
    made: Api = type(type(api).__name__, (_AsTheClientMeans, type(api)), fields)()
    return made


def submits(call: Call, messages: list[Any]) -> bool:
    """Whether this is the shell command by which mini-swe-agent ends its run. No limit may keep it from ending."""
    line = agents.command_of(call.tool, call.arguments)
    return isinstance(line, str) and bool(_SUBMISSION.fullmatch(line.strip())) and _SUBMIT in str(messages[:2])
