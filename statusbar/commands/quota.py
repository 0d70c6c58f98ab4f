"""`statusbar quota`: list, raise and reset the counts in a durable store, and forget its conversations."""

from contextlib import nullcontext, suppress
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any

import typer
from rich.cells import cell_len
from typer import Argument, Option

from statusbar.commands.hooked import chat_of, find
from statusbar.commands.quota_counts import Counts
from statusbar.commands.stored import (
    BarFlag,
    ByFlag,
    ConfigFlag,
    JsonFlag,
    StoreFlag,
    TenantFlag,
    fail,
    json_text,
    number_text,
    opened,
    padded,
    person,
    quoted,
    stored_agent,
)
from statusbar.conversation.agent import Agent
from statusbar.conversation.directory import Directory
from statusbar.conversation.grants import find_limit
from statusbar.journal.journal import Journal
from statusbar.projector.text import duration
from statusbar.stores import StoreError
from statusbar.tracker.amounts import amount_of, text_of

app = typer.Typer(
    help="List, raise and reset the counts of quotas, and show or forget a conversation.", no_args_is_help=True
)

TargetFlag = Annotated[str | None, Option(help="Name the target, such as one merchant or one phone number.")]
ConversationFlag = Annotated[
    str | None, Option(metavar="ID", help="Use this conversation's own counts, in place of the shared ones.")
]
QUOTA_HELP = "This is a quota's name as listed, such as \"dial per merchant\", or its tool's name."
Id = Annotated[str, Argument(help="This is the id of the conversation.")]


@app.command()
def show(
    quota: Annotated[str | None, Argument(help=QUOTA_HELP)] = None,
    target: TargetFlag = None,
    tenant: TenantFlag = None,
    conversation: ConversationFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List how much of each quota has been used and granted.

    The shared and tenant quotas are listed, unless you give --conversation. A limit is shown only if the command has
    the settings, from a file or from --bar.
    """
    with opened(store, config, bar) as runtime:
        counts = Counts(stored_agent(runtime, conversation, tenant))
        rows = counts.rows(counts.select(quota, target))
    typer.echo(
        json_text(rows) if as_json else _table(rows) or f"No {_kind(conversation, tenant)} has calls that match."
    )


@app.command()
def grant(
    quota: Annotated[str, Argument(help=QUOTA_HELP)],
    target: TargetFlag = None,
    amount: Annotated[
        str, Option(metavar="NUMBER", help="Allow this many more calls, or this much more of an amount.")
    ] = "1",
    by: ByFlag = None,
    tenant: TenantFlag = None,
    conversation: ConversationFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Raise one quota's limit for one target.

    Without the settings, you can raise only a count that `statusbar quota show` lists. In a project where a coding
    agent's hooks have run, the grant goes to the latest conversation unless you name another.
    """
    is_plain = store is None and config is None and bar is None and tenant is None
    hooked = _hooked(quota, target, conversation) if is_plain else None
    with nullcontext(hooked.runtime) if hooked else opened(store, config, bar) as runtime:
        try:
            counts = Counts(hooked or stored_agent(runtime, conversation, tenant))
            name, key = counts.grant(quota, target, amount, person(by))
        except (ValueError, StoreError) as error:
            fail(f"Nothing was granted: {error}", 1)
    typer.echo(f"Granted {amount.strip()} more of {quoted(name)}{f' to {quoted(key)}' if key else ''}.")


@app.command()
def reset(
    quota: Annotated[str, Argument(help=QUOTA_HELP)],
    target: TargetFlag = None,
    tenant: TenantFlag = None,
    conversation: ConversationFlag = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask before resetting several counts.")] = False,
    by: ByFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Set a quota's counts back to zero, and drop its grants.

    Without --target, every target is reset. What a rule remembers is not touched, so a reset cannot let a call under a
    Once rule run twice.
    """
    with opened(store, config, bar) as runtime:
        counts = Counts(stored_agent(runtime, conversation, tenant))
        chosen = counts.select(quota, target)
        if not chosen:
            fail(f"Nothing was reset: {_why_no_match(counts, quota, target, _kind(conversation, tenant))}", 1)
        names = ", ".join(sorted({quoted(count.quota) for count in chosen}))
        if len(chosen) > 1 and not yes:
            typer.confirm(f"Reset {len(chosen):,} counts of {names}?", abort=True)
        counts.reset(chosen, person(by), of_one_target=target is not None)
    typer.echo(f"Reset {len(chosen):,} count{'' if len(chosen) == 1 else 's'} of {names}.")


@app.command("conversation")
def show_conversation(
    id: Id,
    tenant: TenantFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a named conversation's calls, TODO list and own quotas."""
    with opened(store, config, bar) as runtime:
        counts = Counts(agent := stored_agent(runtime, id, tenant))
        rows = counts.rows(counts.all)
    tally, spending = agent.tally, agent.journal.totals.spending.used
    calls = dict(sorted(tally.tools.items()))
    spent = (
        {"tokens": spending.tokens, "usd": Decimal(text_of(spending.usd))} if spending.tokens or spending.usd else {}
    )
    if as_json:
        todos = [{"content": todo.content, "status": todo.status} for todo in tally.plan.todos]
        typer.echo(json_text({"steps": tally.steps, **spent, "calls": calls, "todos": todos, "quotas": rows}))
        return
    lines = [f"steps: {tally.steps}", *(f"{kind} spent: {number_text(amount)}" for kind, amount in spent.items())]
    lines += [f"calls to {quoted(tool)}: {count}" for tool, count in calls.items()]
    lines += [f"todo {todo.status}: {quoted(todo.content)}" for todo in tally.plan.todos]
    typer.echo("\n".join([*lines, _table(rows)]).rstrip())


@app.command()
def forget(
    id: Id, tenant: TenantFlag = None, store: StoreFlag = None, config: ConfigFlag = None, bar: BarFlag = None
) -> None:
    """Delete everything that the store keeps about a named conversation.

    Its own counts, its records in the log and its requests for approval are deleted. What it spent of shared and tenant
    quotas stays spent.
    """
    with opened(store, config, bar) as runtime:
        with suppress(StoreError):  # a journal that cannot be read may still be deleted
            stored_agent(runtime, id, tenant)
        Directory(runtime).forget(id, tenant)
    typer.echo(f"Forgot {quoted(id)}.")


def _hooked(quota: str, target: str | None, conversation: str | None) -> Agent | None:
    """Find who holds the count of a coding agent's quota, or None if the hooks here have no such quota."""
    with suppress(LookupError, OSError, ValueError, ImportError, StoreError):  # `opened` will report the fault
        agent = chat_of(find(conversation or ""))._agent
        limit = find_limit(agent.runtime.limits, Counts(agent).as_listed(quota, target)[0])
        return agent if limit.scope == "conversation" or conversation else Agent(Journal(agent.runtime))
    return None


def _kind(conversation: str | None, tenant: str | None) -> str:
    return "quota of this conversation" if conversation else "quota of this tenant" if tenant else "shared quota"


def _why_no_match(counts: Counts, quota: str, target: str | None, kind: str) -> str:
    if target is not None and counts.select(quota, None):
        return f"{quoted(quota)} has no calls to {quoted(target)}."
    names = {count.quota for count in counts.all}
    guess = "".join(f" Did you mean {quoted(name)}?" for name in get_close_matches(quota, names, n=1, cutoff=0.3))
    return f"no {kind} named {quoted(quota)} has calls.{guess}"


def _table(rows: list[dict[str, Any]]) -> str:
    """The table is laid out by hand, because rich takes minutes over the million rows that a store can hold."""
    if not rows:
        return ""
    names = ["quota", "tenant", "target"] if any("tenant" in row for row in rows) else ["quota", "target"]
    cells = [[*names, "used"], *([*(quoted(row.get(name, "")) for name in names), _used(row)] for row in rows)]
    widths = [min(max(cell_len(line[column]) for line in cells), 48) for column in range(len(names))]
    return "\n".join("  ".join([*map(padded, line, widths), line[-1]]) for line in cells)


def _used(row: dict[str, Any]) -> str:
    used = text_of(amount_of(row["used"]) + amount_of(row.get("unguarded", 0)))
    parts = [used if row["limit"] is None else f"{used}/{number_text(row['limit'])}"]
    parts += [f"{number_text(row[part])} {part}" for part in ("unguarded", "granted") if part in row]
    parts += [] if row["opens_in"] is None else [f"next in {duration(row['opens_in'])}"]
    return ", ".join(parts)
