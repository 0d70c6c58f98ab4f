"""`statusbar allow`: lift the latest denial that the hooks gave in this project."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import typer

from statusbar import Conversation, StoreError
from statusbar.commands.hooked import chat_of, short_name
from statusbar.commands.stored import ByFlag, fail, number_text, person, quoted
from statusbar.conversation.grants import add_grant
from statusbar.hooks import places
from statusbar.hooks.admitting import Denial, waiver_topic
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.notes import Notes
from statusbar.journal import format
from statusbar.journal.journal import Journal
from statusbar.stores.protocol import Cursor
from statusbar.tracker.amounts import number_of, read_amount, text_of
from statusbar.tracker.events import CallSummary, Refused
from statusbar.tracker.targets import Target

_NOTHING = (
    "No denied call is waiting in this project, so there is nothing to allow. "
    "Run this in the project where the agent works, after it has been denied a call."
)


def allow(by: ByFlag = None) -> None:
    """Let a coding agent make the call that it was last denied in this project.

    Run it in a terminal of your own, and then tell the agent to try again. It allows one call. If the budget stopped
    the agent, it adds the size of the budget once more.
    """
    with closing(Notes()) as notes:
        here = [one for one in notes.denials() if places.is_same_project(one[0].project, os.getcwd())]
        if not here:
            fail(notes.fault or _NOTHING, 1)
        seen, noted = here[0]
        if not (noted and notes.replace_denial(seen.id, noted, "")):
            fail("The latest denial in this project has been lifted already. Tell the agent to try again.", 1)
        denial = Denial(*json.loads(noted))
        try:
            done = list(_lift(chat_of(seen), denial, person(by)))
        except (OSError, ValueError, ImportError, StoreError) as error:
            notes.replace_denial(seen.id, "", noted)
            fail(f"The denial was not lifted: {error}", 1)
        for id in denial.waivers:
            notes.add(seen.id, waiver_topic(denial.call), id)
    names = " and ".join(quoted(short_name(name)) for name in denial.by)
    typer.echo(f"{DIALECTS[seen.agent].agent.title} was stopped by {names}.")
    if denial.waivers or denial.approval:
        done.append("That same call may now run once.")
    typer.echo(" ".join([*done, "Tell the agent to try again."]))


def _lift(chat: Conversation, denial: Denial, by: str) -> Iterator[str]:
    agent = chat._agent
    if denial.approval:
        chat.approve(denial.approval, by=by)
    uses = _refused_call(agent.journal, denial.ticket).each_use() if denial.grants else []
    for place, amount in denial.grants:
        id, (key, label, *_) = uses[place]
        if id in agent.runtime.limits:  # a quota that was taken out of the config needs no grant
            add_grant(agent, agent.runtime.limits[id], Target(key, label), amount, by)
            name = quoted(short_name(id))
            yield f"Allowed {text_of(amount)} more of {name}{f' for {quoted(label)}' if key else ''}."
    if denial.budget and (parts := _refill(chat)):
        chat.add_budget(**parts)
        yield f"Added {' and '.join(f'{number_text(more)} {kind}' for kind, more in parts.items())} to the budget."


def _refused_call(journal: Journal, ticket: str) -> CallSummary:
    for text in reversed(journal.runtime.store.read(journal.owner, Cursor()).entries):
        for _, event in journal.events_of(format.loads(text)) if ticket in text else ():
            if isinstance(event, Refused) and event.ticket == ticket:
                return event.call
    raise ValueError("the store no longer has the denied call. Tell the agent to try it again.")


def _refill(chat: Conversation) -> dict[str, Any]:
    """What to add to each part of the budget that has run low: its configured size, plus what was overspent."""
    agent, parts = chat._agent, dict[str, Any]()
    with agent.journal.lock:
        agent.journal.catch_up()
        allowances = agent.allowances()
    for kind, left, *_ in [one for one in allowances if one.low] or allowances:
        size, overspent = getattr(agent.runtime.settings.budget, kind), max(-int(left), 0)
        if kind == "usd":
            parts[kind] = number_of((read_amount(size) or 0) + overspent)
        else:  # more time counts from now
            parts[kind] = size if kind == "seconds" else size + overspent
    return parts
