"""Codex: a session's rollout file. Its items are those of the Responses API, bare in the earliest releases."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from statusbar.apis import api_named
from statusbar.apis.base import parse_arguments
from statusbar.logs.declines import declined_in
from statusbar.logs.node import Node
from statusbar.logs.usage import CodexUsage, codex_subagents
from statusbar.replay.readers.base import Reader, Session
from statusbar.replay.readers.log import Log, Usage
from statusbar.replay.shapes import is_unknown

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "world_state")
_NOT_CALLS = (
    "message",
    "agent_message",
    "reasoning",
    "compaction",
    "context_compaction",
    "additional_tools",
    "ghost_snapshot",
)
_NESTED_TOOLS = ("tools.exec_command", "tools.apply_patch")
_ENDINGS = ("exec_command_end", "patch_apply_end")


def _recognises(record: Node) -> bool:
    early_header = all(key in (record["session"] or record) for key in ("id", "timestamp", "instructions"))
    return (
        (record["type"].value in _KINDS and "payload" in record)
        or early_header
        or record["record_type"].value == "state"
    )


def _read(records: Iterable[Node]) -> Iterator[Log]:
    rollout, usage = _Rollout(), CodexUsage()
    for record in records:
        kind, payload, time = record["type"].text, record["payload"], record["timestamp"].time
        rollout.log.declined.update(report.id for report in declined_in("codex", record.value))
        for billed in usage.read(record):
            rollout.log.spend(Usage.of(billed))
        if "session" in record:  # the first release wrote one document
            for item in record["items"]:
                rollout.item(item, None)
        elif kind == "response_item" or (kind and "payload" not in record):
            rollout.item(payload if kind == "response_item" else record, time)
        elif kind == "event_msg":
            rollout.event(payload, time)
        elif kind == "turn_context":
            rollout.log.folder = rollout.log.folder or payload["cwd"].text
        elif kind not in (*_KINDS, "token_usage_record"):
            rollout.log.pass_over(record)
    rollout.log.model = usage.model
    if rollout.scripts_call_tools and not rollout.has_items:
        rollout.log.gaps.append("its scripts run commands or patches, and it has no record of which ones ran")
    yield rollout.log


class _Rollout:
    def __init__(self) -> None:
        self.log = Log()
        self._failed: dict[str, bool] = {}  # by call id: the event with the exit code comes before the output
        self._script = ""  # the open call of the JavaScript tool, from inside which other tools are called
        self.scripts_call_tools = False
        self.has_items = False  # only these events show what a script has called

    def item(self, payload: Node, time: float | None) -> None:
        kind, log = payload["type"].text or "message", self.log
        if kind in ("function_call", "custom_tool_call") and payload["name"].name == "exec":
            self._script = payload["call_id"].id
            self.scripts_call_tools |= any(word in str(payload["input"].value) for word in _NESTED_TOOLS)
        output = payload["output"]
        if "content" in output:  # some releases wrap the text, with a flag
            self._failed[payload["call_id"].id] = output["success"].flag is False
            output = output["content"]
        item = api_named("openai_responses").read({**payload.fields, "output": output.value})
        if item.role == "result":
            for result in item.results:
                failed = self._failed.pop(result.call_id, None) or _exit_code(output) or result.failed
                log.result(result.call_id, result.value, time, failed=failed)
        elif item.role == "other":
            if kind not in _NOT_CALLS:
                log.pass_over(payload)
            if is_unknown(payload.fields) and (kind == "message" or kind not in _NOT_CALLS):
                log.doubt_role(payload)
        else:
            log.add(item, time)

    def event(self, payload: Node, time: float | None) -> None:
        kind = payload["type"].text
        if kind in _ENDINGS:
            self._failed[payload["call_id"].id] = bool(payload["exit_code"].number) or payload["success"].flag is False
        elif kind == "item_completed":
            item, self.has_items = payload["item"], True
            failed = item["status"].value == "failed"
            self.log.started += codex_subagents(item)
            if self.log.knows(item["id"].id):
                self._failed[item["id"].id] = failed
            elif self.log.knows(self._script) and item["source"].value != "user_shell" and (call := _nested_call(item)):
                tool, arguments, output = call
                self.log.call_within(self._script, item["id"].id, tool, arguments)
                self.log.result(item["id"].id, output, time, failed=failed)


def _exit_code(output: Node) -> bool:
    """Early releases write a command's output as JSON, with the code beside it."""
    wrapped = isinstance(output.value, str) and output.value.startswith("{") and '"exit_code"' in output.value
    return wrapped and bool(Node(parse_arguments(output.value), "").maybe("metadata", "exit_code"))


def _nested_call(item: Node) -> tuple[str, Any, Any] | None:
    """The tool, its arguments and its output."""
    match item["type"].text:
        case "CommandExecution":
            words = [word.text for word in item["command"]]
            return "exec_command", {"cmd": words[-1] if words else ""}, item["aggregated_output"].text
        case "FileChange":
            return "apply_patch", {"input": _patch(item["changes"])}, item["stdout"].text + item["stderr"].text
        case "McpToolCall":
            tool = f"mcp__{item['server'].text}__{item['tool'].name}"
            return tool, item["arguments"].value, item.first("error", "result").value
    return None


def _patch(changes: Node) -> str:
    """The event keeps each file's change, and not the patch as the script wrote it."""
    files = (
        f"*** {changes[path]['type'].text.title()} File: {path}\n{changes[path].first('unified_diff', 'content').text}"
        for path in changes.fields
    )
    return "\n".join(["*** Begin Patch", *files, "*** End Patch"])


def _session(path: Path, record: Node) -> Session | None:
    if record["type"].value != "session_meta":
        return None
    meta = record["payload"]
    parent = meta["parent_thread_id"] or meta.maybe("source", "subagent", "thread_spawn", "parent_thread_id")
    return Session(meta["id"].id, parent.id, meta["forked_from_id"].id, ("rollout-*.jsonl",))


READER = Reader(
    "codex",
    "Codex",
    "payload call_id cli_version originator total_token_usage",
    _recognises,
    _read,
    _session,
)
