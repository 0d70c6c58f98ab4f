"""Stopping a request that lets the provider run a tool which a rule must be able to refuse."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from statusbar.apis.base import Api
from statusbar.runtime import Runtime
from statusbar.tracker.limits import FINISH, Limit


class HostedTool(ValueError):
    """This has a class of its own so that the proxy can answer it as the sender's mistake."""


def _must_be_stoppable(runtime: Runtime) -> Iterator[tuple[Limit, str]]:
    """Each tool name or pattern that an enforced rule names. A rule on "*" means only the application's own tools."""
    for limit in runtime.limits.values():
        if limit.id in runtime.ruled and limit.refuses:
            yield from ((limit, pattern) for pattern in limit.tools if pattern not in ("*", FINISH))


def check_hosted_tools(runtime: Runtime, request: Mapping[str, Any], api: Api) -> None:
    if not (hosted := api.hosted_tools(request)):
        return
    for limit, pattern in _must_be_stoppable(runtime):
        if tool := next((tool for tool in hosted if tool and fnmatchcase(tool, pattern)), None):
            raise HostedTool(
                f"The request was not sent, because the provider would run {tool!r} itself, where the "
                f"{limit.noun} {limit.id!r} cannot stop it. Run that tool yourself behind chat.guard(tool) or "
                f"chat.wrap(mcp_client), or take it out of the request or of the {limit.noun}."
            )
        if None in hosted and limit.id not in runtime.charged_limits and not _is_own(pattern, request, api):
            raise HostedTool(
                "The request was not sent, because it lets the provider run any tool of an MCP server, and "
                f"{pattern!r} may be one, where the {limit.noun} {limit.id!r} cannot stop it. List the server's "
                "allowed tools in the request, or connect to it yourself with chat.wrap(mcp_client). If you run "
                "that tool elsewhere, name it in StatusBar(guarded=[...])."
            )


def _is_own(pattern: str, request: Mapping[str, Any], api: Api) -> bool:
    """Whether the request defines a tool that fits the pattern.

    Its entries are read one at a time, since one with no readable name would make the whole list unknown.
    """
    alone = [api.offered_tools({"tools": [tool]}) for tool in request.get("tools") or ()]
    return any(fnmatchcase(name, pattern) for names in alone for name in names or ())


def check_unguarded(runtime: Runtime, tools: Sequence[str | None], guarded: Sequence[str]) -> None:
    """Raise ValueError if a rule names one of these tools, which an adapter's guard will not see."""
    for limit, pattern in _must_be_stoppable(runtime):
        is_placed = any(fnmatchcase(tool, pattern) for tool in (*guarded, *runtime.settings.guarded))
        for tool in tools:
            is_declared = any(fnmatchcase(tool or pattern, one) for one in runtime.settings.guarded)
            if not is_declared and (fnmatchcase(tool, pattern) if tool else not is_placed):
                what = repr(tool) if tool else f"{pattern!r} may be an unlisted tool of a hosted MCP server, which"
                raise ValueError(
                    f"{what} runs where no guard sees it, so the {limit.noun} {limit.id!r} cannot stop it. Make it "
                    f"a function tool that the adapter runs, or take it out of the agent or of the {limit.noun}. "
                    "If you guard it yourself, name it in StatusBar(guarded=[...])."
                )
