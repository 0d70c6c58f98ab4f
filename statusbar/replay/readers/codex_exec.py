"""What `codex exec --json` prints. It tells what was done, and not which of the model's turns asked for it."""

from collections.abc import Iterable, Iterator
from typing import Any

from statusbar.logs.node import Node
from statusbar.logs.usage import codex_units
from statusbar.prices import Billed
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage


def _recognises(record: Node) -> bool:
    kind = record["type"].value
    return (kind == "thread.started" and "thread_id" in record) or (kind == "item.completed" and "item" in record)


def _read(records: Iterable[Node]) -> Iterator[Log]:
    log = Log()
    log.notes.append("This output has each call as a step, and lacks calls that Codex rejected. Its rollout has all.")
    thread, totals = "", {}
    for record in records:
        kind, item = record["type"].name, record["item"]
        if kind == "thread.started":
            thread = record["thread_id"].id
        elif kind == "turn.completed":  # its usage is the running total of the thread, also after a resume
            totals[thread] = Usage.of(Billed("", codex_units(record["usage"])))
        elif kind == "item.completed" and item["type"].name == "agent_message":
            log.reply().say(item["text"].text)
        elif kind == "item.completed" and (call := _call(item)):
            log.call(log.reply(), "", *call)
            output = item.first("aggregated_output", "error", "result", "status").value
            log.result("", output, failed=item["status"].value == "failed" or None)
        elif kind not in ("item.started", "item.updated"):
            log.pass_over(record)
    log.spend_in_all(Usage.sum(list(totals.values())))
    yield log


def _call(item: Node) -> tuple[str, Any] | None:
    match item["type"].text:
        case "command_execution":
            return "exec_command", {"cmd": item["command"].text}
        case "file_change":
            files = (f"*** {change['kind'].text.title()} File: {change['path'].text}" for change in item["changes"])
            # The patch itself is left out, so the id keeps two changes of one file from looking like a repeat.
            return "apply_patch", {"input": "\n".join(files), "id": item["id"].id}
        case "todo_list":
            statuses = {True: "completed", False: "pending"}
            plan = [{"step": todo["text"].text, "status": statuses[bool(todo["completed"])]} for todo in item["items"]]
            return "update_plan", {"plan": plan}
        case "mcp_tool_call":
            return f"mcp__{item['server'].text}__{item['tool'].name}", item["arguments"].value
        case "collab_tool_call":
            return item["tool"].name, {"prompt": item["prompt"].value, "id": item["id"].id}
        case "web_search":
            return "web_search", {"query": item["query"].text}
    return None


READER = Reader("codex-exec", "Codex", "thread_id item aggregated_output cached_input_tokens", _recognises, _read)
