"""`statusbar status`: where a coding agent's conversation stands, for a person."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from statusbar import Conversation, StoreError
from statusbar.commands.hooked import chat_of, find, short_name
from statusbar.commands.stored import fail, opened, quoted, stored_agent
from statusbar.conversation.directory import Directory
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.notes import Seen
from statusbar.masking import mask
from statusbar.tracker.amounts import ONE
from statusbar.tracker.budget import Allowance

if TYPE_CHECKING:
    from statusbar.state import Loop, QuotaUse, State

_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]", "cancelled": "[-]"}
_LONGEST_TARGET = 24  # in the line


def status(
    conversation: Annotated[
        str, Argument(help="A session's id, or the start of it. The default is this project's latest session.")
    ] = "",
    line: Annotated[bool, Option("--line", help="Print one line, for Claude Code's status line.")] = False,
    bar: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Show a conversation of this application's bar, by its id.")
    ] = None,
    tenant: Annotated[str | None, Option(help="With --bar, the conversation's tenant.")] = None,
) -> None:
    """Show the counts, limits, budget, loops and TODO list of a coding agent's conversation, or an application's."""
    if bar is not None:
        if not conversation:
            fail("With --bar, give the conversation's id, as in: statusbar status ID --bar app:bar", 2)
        with opened(None, None, bar) as runtime:
            chat = Conversation(Directory(runtime), stored_agent(runtime, conversation, tenant))
            typer.echo(_report(chat, f"Conversation {quoted(conversation)}", line))
        return
    if tenant is not None:
        fail("A coding agent's conversation has no tenant, so --tenant needs --bar.", 2)
    try:
        seen = find(conversation or (_session_on_input() if line else ""))
        report = _report(chat_of(seen), _heading(seen), line)
    except (LookupError, OSError, ValueError, ImportError, StoreError) as error:
        # Claude Code shows a status line only from a command that succeeds.
        typer.echo(_printable(f"statusbar: {error}", 200) if line else mask(str(error)), err=not line)
        raise typer.Exit(0 if line else 1) from None
    typer.echo(report)


def _report(chat: Conversation, heading: str, line: bool) -> str:
    state = chat.state()
    with chat._agent.journal.lock:
        budget = chat._agent.allowances()
    return " · ".join(_line(state, budget)) if line else "\n".join(_page(heading, state, budget))


def _session_on_input() -> str:
    """Claude Code names the session there, and several may share a folder."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return "" if sys.stdin.isatty() else str(json.loads(sys.stdin.read())["session_id"])
    return ""


def _heading(seen: Seen) -> str:
    when = time.strftime("%Y-%m-%d at %H:%M", time.localtime(seen.seen))
    return f"{DIALECTS[seen.agent].agent.title} conversation {_printable(seen.id)}, last active on {when}"


def _page(heading: str, state: "State", budget: list[Allowance]) -> Iterator[str]:
    yield heading
    calls = [
        f"{_printable(tool)}: {count.calls}" + (f", {count.failures} failed" if count.failures else "")
        for tool, count in sorted(state.tools.items(), key=lambda item: -item[1].calls)
    ]
    sections = {
        "Limits": [*[_limit(use, use.target) for use in state.quotas], *map(_budget, budget)],
        "Calls": calls + ([f"{state.refused} refused"] if state.refused else []),
        "Loops": [_loop(loop) for loop in state.loops],
        "TODO": [f"{_BOXES[todo.status]} {_printable(todo.content)}" for todo in state.todos],
    }
    for title, rows in sections.items():
        yield f"{title}:" if rows else f"{title}: none"
        yield from (f"  {row}" for row in rows)


def _line(state: "State", budget: list[Allowance]) -> Iterator[str]:
    shares = [(1 - part.left / part.total, _budget(part)) for part in budget]
    for use in state.quotas:
        target = mask(use.target or "")
        text = _limit(use, _printable(target.rstrip("/").rpartition("/")[2] or target, _LONGEST_TARGET))
        # A limit of zero is never approached, so it comes last.
        shares.append((float((use.used or 0) / use.limit) if use.limit else -1, text))
    if shares:
        yield max(shares, key=lambda share: share[0])[1]
    calls = sum(state.calls.values())
    yield f"{calls} call{'s' * (calls != 1)}" + (f", {state.refused} refused" if state.refused else "")
    yield from (f"loop: {_loop(loop)}" for loop in state.loops)
    if wanted := [todo for todo in state.todos if todo.status != "cancelled"]:
        yield f"TODO {sum(todo.status == 'completed' for todo in wanted)}/{len(wanted)}"


def _limit(use: "QuotaUse", target: str | None) -> str:
    name = short_name(use.name) + (f' "{target}"' if target else "")
    return f"{_printable(name)}: {'?' if use.used is None else use.used}/{use.limit}"


def _budget(part: Allowance) -> str:
    used, total = part.total - part.left, part.total
    if part.kind == "usd":
        return f"budget: ${Decimal(used) / ONE:,.2f}/${Decimal(total) / ONE:,.2f}"
    return f"budget: {used:,.0f}/{total:,.0f} {part.kind}"


def _loop(loop: "Loop") -> str:
    return f"{_printable(' > '.join(loop.tools))}, {loop.kind.replace('_', ' ')} x{loop.count}"


def _printable(text: str, longest: int = 120) -> str:
    """A model's words must not steer the terminal."""
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in " ".join(mask(text).split()))
    return text if len(text) <= longest else text[: longest - 1] + "…"
