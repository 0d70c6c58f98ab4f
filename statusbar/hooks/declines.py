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

from statusbar.agents import ASKING
from statusbar.conversation.admission import Ticket, withdraw
from statusbar.conversation.agent import Agent
from statusbar.hooks.dialects import CLAUDE_CODE
from statusbar.hooks.event import HookEvent
from statusbar.hooks.notes import Notes
from statusbar.journal.journal import SEPARATOR
from statusbar.logs.declines import MARKS, Report, declined_in
from statusbar.tracker.refusals import read_refusal

_TAIL = 1_000_000  # bytes; a report is looked for at the next prompt or call, so it is near the end
_CLAUDE_CODE_SAYS = (
    r"The user doesn't want to (?:proceed with this tool use|take this action)|Permission for this tool use was denied"
    r"|Permission (?:to use|for) (?s:.{1,2000}) has been denied|Claude requested permissions to "
    rf"|This command requires approval|PreToolUse:\S+ hook error: |{ASKING}"
)
_MAY_HAVE_RUN = "stopped while running"  # Claude Code adds this to the words for a declined call


def reads_as_declined(result: object) -> bool:
    """Whether a result in Claude Code's batch says that the call was declined.

    Ask this only of a call that had no result event. Every call that ran has one, so a tool cannot fake the words.
    """
    if not isinstance(result, str) or _MAY_HAVE_RUN in result:
        return False
    return bool(read_refusal(result) or re.match(_CLAUDE_CODE_SAYS, result))


def give_back_declined(agent: Agent, event: HookEvent, notes: Notes, declined: Collection[str] = ()) -> set[str]:
    """Return the ids of the calls that were given back. `declined` holds the ids that the event itself reports."""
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
    for line in last_lines(path, MARKS[name := event.dialect.agent.name]):
        with suppress(ValueError, RecursionError):  # a line may be cut
            yield from declined_in(name, json.loads(line))


def last_lines(path: str, marks: Collection[bytes], most: int = _TAIL) -> list[bytes]:
    """The lines near a file's end that contain one of the marks. A file that cannot be read has none."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - most, 0))
        tail = file.read()
        if held := [mark for mark in marks if mark in tail]:
            return [line for line in tail.split(b"\n") if any(mark in line for mark in held)]
    return []
