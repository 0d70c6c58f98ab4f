"""From an event to its answer, whatever goes wrong in between."""

import json
from contextlib import closing
from typing import Any
from zlib import crc32

from statusbar.agents import working_in
from statusbar.hooks.answers import Answer, spell
from statusbar.hooks.dialects import RULES_ONLY, Dialect
from statusbar.hooks.event import read_event
from statusbar.hooks.notes import Notes, checksum


def answer_event(dialect: Dialect, sent: bytes, hook: str) -> dict[str, Any]:
    """Return the JSON to print, which may be empty. Raise ValueError for an event that cannot be read.

    `hook` is this process's command line. It tells two installations apart when both are sent the same event.
    """
    if (event := read_event(dialect, json.loads(sent.decode("utf-8-sig", "replace")))) is None:
        return {}
    if event.moment == "stop" and RULES_ONLY in hook.split():
        from statusbar.hooks.config import has_rule_on_finishing

        if not has_rule_on_finishing(dialect, event.project):
            return {}
    with closing(Notes()) as notes:
        if event.moment in ("success", "failure"):  # a note for the batch's event is quicker than loading the bar
            notes.add(event.speaker, event.moment, event.calls[0].key)
            notes.drop_denial(event.conversation, event.calls[0].key)
            if event.fields.get("is_interrupt"):
                notes.add(event.speaker, "interrupt", event.calls[0].key)
            return {}
        if not notes.claim(crc32(sent), hook):
            return {}
        from statusbar.hooks import overreach
        from statusbar.hooks.attempt import attempt
        from statusbar.hooks.config import workplace_of
        from statusbar.tracker.refusals import not_run

        if event.moment == "before" and overreach.lifts_a_limit(event.calls[0]):  # whatever the config says
            return spell(Answer(deny=str(not_run(overreach.REASON))), [], dialect, event.name)
        notes.visit(event.conversation, dialect.agent.name, event.project)
        if event.moment == "start":
            notes.expire()
            if event.fields.get("source") == "fork":
                notes.add(event.conversation, "fork", "")
        elif event.moment == "prompt":
            notes.take(event.conversation, "fault")  # so that a lasting fault is shown again in each turn
        with working_in(workplace_of(dialect, event.project, event.fields.get("cwd"))):
            answer, warnings, faults = attempt(event, notes)
        # A message may quote a call, so only its checksum is kept.
        messages = [text for text in warnings if notes.add(event.conversation, "warning", checksum(text))]
        messages += [text for text in faults if notes.add(event.conversation, "fault", checksum(text))]
        if notes.fault and event.moment == "prompt":
            messages.append(notes.fault)
    return spell(answer, list(dict.fromkeys(messages)), dialect, event.name)
