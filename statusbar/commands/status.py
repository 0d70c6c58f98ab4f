"""`statusbar status`: where a coding agent's conversation stands, for a person."""

import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from statusbar import Conversation, StatusBar, StoreError
from statusbar.commands.stored import fail, opened, quoted, stored_agent
from statusbar.conversation.directory import Directory
from statusbar.hooks import places
from statusbar.hooks.config import settings_for
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.notes import Notes, Seen
from statusbar.masking import mask

if TYPE_CHECKING:
    from statusbar.state import Loop, QuotaUse, State

_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]", "cancelled": "[-]"}
_LIMITS_IN_A_LINE = 3


def status(
    conversation: Annotated[str, Argument(help="A session's id, or its start. Else this folder's latest.")] = "",
    line: Annotated[bool, Option("--line", help="One line, for Claude Code's status line.")] = False,
    bar: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Show a conversation of this application's bar, by its id.")
    ] = None,
    tenant: Annotated[str | None, Option(help="With --bar, the conversation's tenant.")] = None,
) -> None:
    """Show the counts, limits, loops and TODO list of a coding agent's conversation, or an application's."""
    if bar is not None:
        state = _state_under(bar, conversation, tenant)
        typer.echo(
            " · ".join(_line(state)) if line else "\n".join(_page(f"Conversation {quoted(conversation)}", state))
        )
        return
    if tenant is not None:
        fail("A coding agent's conversation has no tenant, so --tenant needs --bar.", 2)
    try:
        seen = _find(conversation or (_session_on_input() if line else ""))
        with warnings.catch_warnings(action="ignore"):  # the hook has shown them
            state = StatusBar(**settings_for(DIALECTS[seen.agent], seen.project)).conversation(seen.id).state()
    except (LookupError, OSError, ValueError, ImportError, StoreError) as error:
        # Claude Code shows a status line only from a command that succeeds.
        typer.echo(_printable(f"statusbar: {error}", 200) if line else mask(str(error)), err=not line)
        raise typer.Exit(0 if line else 1) from None
    typer.echo(" · ".join(_line(state)) if line else "\n".join(_page(_heading(seen), state)))


def _state_under(bar: str, id: str, tenant: str | None) -> "State":
    if not id:
        fail("With --bar, give the conversation's id.", 2)
    with opened(None, None, bar) as runtime:
        return Conversation(Directory(runtime), stored_agent(runtime, id, tenant)).state()


def _session_on_input() -> str:
    """Claude Code names the session there, and several may share a folder."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return "" if sys.stdin.isatty() else str(json.loads(sys.stdin.read())["session_id"])
    return ""


def _find(start: str) -> Seen:
    with closing(Notes()) as notes:
        known = notes.conversations()
    if notes.fault:
        raise OSError(notes.fault)
    if not start:
        found = [seen for seen in known if places.contains(seen.project, os.getcwd())][:1]
    else:
        found = [seen for seen in known if seen.id == start] or [seen for seen in known if seen.id.startswith(start)]
    if len(found) > 1:
        raise LookupError(f"{len(found)} conversations start with {start!r}; give more of the id.")
    if not found:
        which = "that conversation" if start else "a conversation in this folder"
        raise LookupError(f"No hook has run for {which}. See `statusbar hooks status`.")
    return found[0]


def _heading(seen: Seen) -> str:
    when = time.strftime("%Y-%m-%d at %H:%M", time.localtime(seen.seen))
    return f"{DIALECTS[seen.agent].agent.title} conversation {_printable(seen.id)}, last active on {when}"


def _page(heading: str, state: "State") -> Iterator[str]:
    yield heading
    calls = [
        f"{_printable(tool)}: {count.calls}" + (f", {count.failures} failed" if count.failures else "")
        for tool, count in sorted(state.tools.items(), key=lambda item: -item[1].calls)
    ]
    sections = {
        "Limits": [_limit(use) for use in state.quotas],
        "Calls": calls + ([f"{state.refused} refused"] if state.refused else []),
        "Loops": [_loop(loop) for loop in state.loops],
        "TODO": [f"{_BOXES[todo.status]} {_printable(todo.content)}" for todo in state.todos],
    }
    for title, rows in sections.items():
        yield f"{title}:" if rows else f"{title}: none"
        yield from (f"  {row}" for row in rows)


def _line(state: "State") -> Iterator[str]:
    fullest = sorted(state.quotas, key=lambda use: use.limit - (use.used or 0))
    yield from map(_limit, fullest[:_LIMITS_IN_A_LINE])
    if len(fullest) > _LIMITS_IN_A_LINE:
        yield f"{len(fullest) - _LIMITS_IN_A_LINE} more"
    calls = sum(state.calls.values())
    yield f"{calls} call{'s' * (calls != 1)}" + (f", {state.refused} refused" if state.refused else "")
    yield from (f"loop: {_loop(loop)}" for loop in state.loops)
    if wanted := [todo for todo in state.todos if todo.status != "cancelled"]:
        yield f"TODO {sum(todo.status == 'completed' for todo in wanted)}/{len(wanted)}"


def _limit(use: "QuotaUse") -> str:
    name = use.name.removesuffix(" (conversation)") + (f' "{use.target}"' if use.target else "")
    return f"{_printable(name)}: {'?' if use.used is None else use.used}/{use.limit}"


def _loop(loop: "Loop") -> str:
    return f"{_printable(' > '.join(loop.tools))}, {loop.kind.replace('_', ' ')} x{loop.count}"


def _printable(text: str, longest: int = 120) -> str:
    """A model's words must not steer the terminal."""
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in " ".join(mask(text).split()))
    return text if len(text) <= longest else text[: longest - 1] + "…"
