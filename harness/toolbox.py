"""Runs a turn's tool calls through the guard. Whatever goes wrong, each call gets one result."""

import asyncio
import contextvars
import difflib
import itertools
import json
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from harness.model import arguments_of, name_of
from harness.results import exception_text, problems_text, shorten
from harness.tools import Tool
from statusbar import ApprovalRequest, Conversation, QuotaExceeded, Refusal, StatusBar

Call = dict[str, Any]
Approver = Callable[[ApprovalRequest], bool]

_ONE_QUESTION = threading.Lock()  # parallel calls must not ask a person at the same time

MAX_THREADS = 8
MIN_RESULT_CHARS = 200


@dataclass(frozen=True)
class Batch:
    messages: list[dict[str, Any]]
    exceeded: QuotaExceeded | None


class _BadCall(Exception):
    """The model's mistake. The message tells it how to do better."""


class Toolbox:
    def __init__(
        self, tools: Iterable[Tool | Callable[..., Any]], bar: StatusBar | None, *, todos: bool, max_result_chars: int
    ) -> None:
        if max_result_chars < MIN_RESULT_CHARS:
            raise ValueError(f"max_result_chars must be at least {MIN_RESULT_CHARS}, not {max_result_chars}")
        self._max_result_chars = max_result_chars
        offered = [tool if isinstance(tool, Tool) else Tool.from_function(tool) for tool in tools]
        if bar and todos and all(tool.name != "write_todos" for tool in offered):
            offered.append(_todo_tool(bar))
        self._tools: dict[str, Tool] = {}
        for tool in offered:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name!r}; rename one, or give its MCP server a prefix")
        self._execute: Callable[..., Any] = self._dispatch
        self._chat: Conversation | None = None
        self._approver: Approver | None = None
        self.schemas = [
            {"type": "function", "function": {"name": name, "description": t.description, "parameters": t.parameters}}
            for name, t in self._tools.items()
        ]

    def bound(self, chat: Conversation, approver: Approver | None = None) -> Self:
        """A copy whose calls count in this conversation, and stop at its limits."""
        toolbox = copy(self)
        toolbox._chat, toolbox._approver = chat, approver
        # "*" says that every call comes through this guard, so a call to a tool that does not exist spends nothing.
        schemas = {"*": None} | {name: tool.parameters for name, tool in self._tools.items()}
        toolbox._execute = chat.guard(self._dispatch, dispatcher=True, tools=schemas)
        return toolbox

    def _dispatch(self, name: str, received: dict[str, Any], written: dict[str, Any], call_id: str) -> Any:
        """The guard counts the arguments as the function will have `received` them, and `run` takes the model's."""
        return self._tools[name].run(**written)

    def run(self, calls: list[Call]) -> Batch:
        """Neighbouring parallel calls run together and the others alone. Results keep the calls' order."""
        results: list[str | QuotaExceeded] = []
        for parallel, neighbours in itertools.groupby(calls, self._is_parallel):
            group = list(neighbours)
            results += self._run_together(group) if parallel and len(group) > 1 else map(self._run_one, group)
        exceeded = next((result for result in results if isinstance(result, QuotaExceeded)), None)
        return Batch([self._message(call, str(result)) for call, result in zip(calls, results, strict=True)], exceeded)

    def skip(self, calls: list[Call], reason: str) -> list[dict[str, Any]]:
        return [self._message(call, f"Error: this call was not run, because {reason}.") for call in calls]

    def _is_parallel(self, call: Call) -> bool:
        tool = self._tools.get(name_of(call))
        return tool is None or tool.parallel

    def _run_together(self, calls: list[Call]) -> list[str | QuotaExceeded]:
        pool = ThreadPoolExecutor(MAX_THREADS)
        try:
            # A pool thread starts with an empty context, and a tool may rely on its caller's.
            futures = [pool.submit(contextvars.copy_context().run, self._run_one, call) for call in calls]
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, calls that have not begun never do.

    def _run_one(self, call: Call) -> str | QuotaExceeded:
        try:
            tool = self._find(name_of(call))
            received, written = _checked_arguments(tool, call)
            execute = partial(self._execute, tool.name, received, written, call.get("id") or "")
            result = execute()
            if isinstance(result, Refusal) and result.approval and self._put_to_a_person(result.approval):
                result = execute()
            return result if isinstance(result, Refusal) else shorten(tool.show(result), self._max_result_chars)
        except QuotaExceeded as exceeded:
            return exceeded
        except _BadCall as mistake:
            return shorten(f"Error: {mistake}", self._max_result_chars)
        # A tool that wraps a command-line program may call sys.exit, and an async one may await a cancelled task.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return shorten(exception_text(error), self._max_result_chars)

    def _put_to_a_person(self, approval: str) -> bool:
        """Ask the approver. Returns whether to make the call again, which then runs or gets its rejection."""
        if not (self._chat and self._approver):
            return False
        # A request is gone if an equal call of this turn has had the answer, or if it expires while the person thinks.
        with _ONE_QUESTION, suppress(ValueError):
            for request in [one for one in self._chat.approvals() if one.id == approval]:
                (self._chat.approve if self._approver(request) is True else self._chat.reject)(approval)
        return True

    def _find(self, name: str) -> Tool:
        if name in self._tools:
            return self._tools[name]
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name[:64], self._tools, n=1))
        raise _BadCall(f"unknown tool {name[:64]!r}.{guess} The tools are: {', '.join(self._tools) or 'none'}.")

    @staticmethod
    def _message(call: Call, text: str) -> dict[str, Any]:
        # A file name that is not UTF-8 holds lone surrogates, which no request can carry.
        return {"role": "tool", "tool_call_id": call.get("id") or "", "content": text.encode(errors="replace").decode()}


def _checked_arguments(tool: Tool, call: Call) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments after conversion, and before it."""
    try:
        arguments = json.loads(arguments_of(call))
        if not isinstance(arguments, dict):
            raise ValueError("they must be one JSON object")
        if tool.check:
            tool.check(arguments)
        return tool.convert(arguments), arguments
    except (ValueError, RecursionError) as error:
        problem = problems_text(error) if isinstance(error, ValueError) else "they are nested too deeply"
        if isinstance(error, json.JSONDecodeError):
            problem = f"not valid JSON ({problem})"
        raise _BadCall(f"invalid arguments for {tool.name}: {problem}. It takes {_usage(tool)}.") from error


def _usage(tool: Tool) -> str:
    required = tool.parameters.get("required", [])
    names = [name if name in required else f"{name} (optional)" for name in tool.parameters.get("properties", {})]
    return ", ".join(names) or "no arguments"


def _todo_tool(bar: StatusBar) -> Tool:
    schema = bar.todo_schema()["function"]
    # No `check`: write_todos accepts more shapes than its schema states, and explains the rest itself.
    return Tool(
        name=schema["name"], description=schema["description"], parameters=schema["parameters"], run=bar.write_todos
    )
