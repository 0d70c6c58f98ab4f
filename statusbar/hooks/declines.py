"""Giving back the calls that were admitted, and that the agent itself says it did not run.

A person who declines a prompt ends the turn, and then no agent sends an event, so the report is in the transcript.
A call with no result stays charged, since it may have run.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from statusbar.conversation.admission import Ticket, withdraw
from statusbar.conversation.agent import Agent
from statusbar.hooks.dialects import CLAUDE_CODE, CODEX, GEMINI
from statusbar.hooks.event import HookEvent
from statusbar.hooks.notes import Notes
from statusbar.journal.journal import SEPARATOR
from statusbar.tracker.refusals import read_refusal

_TAIL = 1_000_000  # bytes; a report is looked for at the next prompt or call, so it is near the end
_CLAUDE_CODE_SAYS = (
    r"The user doesn't want to (?:proceed with this tool use|take this action)|Permission for this tool use was denied"
    r"|Permission (?:to use|for) (?s:.{1,2000}) has been denied|Claude requested permissions to "
    r"|This command requires approval|PreToolUse:\S+ hook error: "
)
_MAY_HAVE_RUN = "stopped while running"  # Claude Code adds this to the words for a declined call
# The result of a command that ran starts with Codex's own heading, so no command's output can pass for this.
_CODEX_SAYS = (
    r"(?:exec command |patch )?rejected by user\Z"
    r"|exec_command failed(?s:.*)Rejected\(\\*\"(?:exec command )?rejected by user\\*\"\)[\"\s}]*\Z"
)
_GEMINI_SAYS = "[Operation Cancelled] Reason: User denied execution."


class Report(NamedTuple):
    id: str  # of the call
    tool: str = ""  # with its arguments, where the agent's events give no id
    arguments: Any = None


def reads_as_declined(result: object) -> bool:
    """For a result in Claude Code's batch that had no event of its own, as every call that ran has."""
    if not isinstance(result, str) or _MAY_HAVE_RUN in result:
        return False
    return bool(read_refusal(result) or re.match(_CLAUDE_CODE_SAYS, result))


def give_back_declined(agent: Agent, event: HookEvent, notes: Notes, declined: Collection[str] = ()) -> set[str]:
    """`declined` has the ids that the event itself reports. Gives the ids of the calls that were given back."""
    given: set[str] = set()
    agent.write(partial(_give_back, agent, event, notes, declined, given))
    return given


def _give_back(agent: Agent, event: HookEvent, notes: Notes, declined: Collection[str], given: set[str]) -> None:
    journal = agent.journal
    journal.catch_up()
    for path in list(journal.tallies) if event.moment == "prompt" else [agent.path]:
        attempts = journal.tally(path).outcomes.attempts
        if not (waiting := {ticket: one for ticket, one in attempts.items() if one.ran and not one.answered}):
            continue
        for report in (*map(Report, declined), *_reports(event, path.rpartition(SEPARATOR)[2])):
            signature = report.tool and agent.summarize("", report.tool, report.arguments).signature
            fitting = [
                ticket
                for ticket, one in waiting.items()
                if (one.call.signature == signature if signature else one.call.id == report.id)
            ]
            # Each report gives back one call, however many hooks read it.
            if fitting and notes.add(event.conversation, "declined", report.id) and not notes.fault:
                one = waiting.pop(fitting[-1])
                withdraw(Ticket(Agent(journal, path), fitting[-1], one.call, one.charged))
                given.add(report.id)


def _reports(event: HookEvent, subagent: str) -> Iterator[Report]:
    if not isinstance(path := event.fields.get("transcript_path"), str):
        return
    if subagent and event.dialect is CLAUDE_CODE:
        path = os.path.join(path.removesuffix(".jsonl"), "subagents", f"agent-{subagent}.jsonl")
    mark, read = _READERS[event.dialect.agent.name]
    for line in last_lines(path, mark):
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):  # a line may be cut
            yield from read(json.loads(line))


def last_lines(path: str, mark: bytes, most: int = _TAIL) -> list[bytes]:
    """Those near a file's end that hold the mark, or none if it cannot be read."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - most, 0))
        tail = file.read()
        return [line for line in tail.split(b"\n") if mark in line] if mark in tail else []
    return []


def _in_claude_code(entry: Any) -> Iterator[Report]:
    is_rejected = (entry.get("permissionDecision") or {}).get("decision") == "reject"
    if is_rejected or entry.get("toolDenialBeforeRun") or entry.get("toolCallEnded") == "stopped_before_run":
        yield from (Report(part["tool_use_id"]) for part in entry["message"]["content"] if "tool_use_id" in part)


def _in_codex(entry: Any) -> Iterator[Report]:
    payload = entry["payload"]
    item = payload.get("item") or payload
    if item.get("status") == "declined":
        yield Report(item.get("call_id") or item["id"])
    elif payload["type"].endswith("_call_output") and re.match(_CODEX_SAYS, payload["output"]):
        yield Report(payload["call_id"])


def _in_gemini(entry: Any) -> Iterator[Report]:
    for call in entry["toolCalls"]:
        if call["status"] == "cancelled" and call["result"][0]["functionResponse"]["response"]["error"] == _GEMINI_SAYS:
            yield Report(call["id"], call["name"], call["args"])


_READERS = {
    CLAUDE_CODE.agent.name: (b'"toolDenialKind"', _in_claude_code),
    CODEX.agent.name: (b"rejected by user", _in_codex),
    GEMINI.agent.name: (b"User denied execution", _in_gemini),
}
