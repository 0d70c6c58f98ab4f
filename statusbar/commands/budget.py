"""`statusbar budget`: see what a conversation has spent, and add to its budget."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from statusbar.commands.stored import (
    BarFlag,
    ByFlag,
    ConfigFlag,
    JsonFlag,
    StoreFlag,
    TenantFlag,
    fail,
    json_text,
    opened,
    person,
    quoted,
    stored_agent,
)
from statusbar.conversation.budgeting import add_budget
from statusbar.tracker.amounts import number_of
from statusbar.tracker.budget import added_to

app = typer.Typer(help="Show and raise one conversation's budget.", no_args_is_help=True)

Id = Annotated[str, Argument(help="This is the id of the conversation.")]


@app.command()
def show(
    id: Id,
    tenant: TenantFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a conversation has spent, and what was added to its budget.

    If the command has the budget's settings, from a file or from --bar, it also shows what is left.
    """
    with opened(store, config, bar) as runtime:
        agent = stored_agent(runtime, id, tenant)
        agent.journal.catch_up()
        left = {one.kind: max(int(one.left), 0) for one in agent.allowances()}
    spending = agent.journal.totals.spending
    seconds = 0 if spending.started is None else runtime.clock() - spending.started
    columns = {
        "spent": {**spending.used._asdict(), "seconds": seconds},
        "added": added_to(spending)._asdict(),
        "left": left,
    }
    parts = {
        kind: {column: _figure(kind, amounts[kind]) for column, amounts in columns.items() if kind in amounts}
        for kind in ("steps", "tokens", "usd", "seconds")
    }
    if as_json:
        typer.echo(json_text({**parts, "estimated": spending.estimates > 0}))
        return
    shown = {
        kind: ", ".join(f"{json_text(amount)} {name}" for name, amount in figures.items() if amount or name == "left")
        for kind, figures in parts.items()
    }
    lines = [f"{kind}: {text}" for kind, text in shown.items() if text]
    typer.echo("\n".join(lines) or "No spending is recorded for this conversation, and nothing was added.")
    if spending.estimates > 0:
        typer.echo("Some of what is spent is an estimate, as for a request that has had no reply.")


@app.command()
def add(
    id: Id,
    steps: Annotated[
        int | None, Option(metavar="N", help="Add this many steps. A step is one turn of the model.")
    ] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="Add this many tokens.")] = None,
    usd: Annotated[str | None, Option(metavar="NUMBER", help="Add this many US dollars.")] = None,
    seconds: Annotated[
        float | None,
        Option(metavar="NUMBER", help="Add this many seconds. If the time has run out, they count from now."),
    ] = None,
    by: ByFlag = None,
    tenant: TenantFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Add to one conversation's budget, so that a run which was stopped can go on."""
    parts = {"steps": steps, "tokens": tokens, "usd": usd, "seconds": seconds}
    if all(amount is None for amount in parts.values()):
        fail("Say what to add, with --steps, --tokens, --usd or --seconds.", 2)
    with opened(store, config, bar) as runtime:
        try:
            add_budget(stored_agent(runtime, id, tenant), person(by), **parts)
        except ValueError as error:
            fail(f"Nothing was added: {str(error).replace('Budget.', '--')}", 2)
    added = " and ".join(f"{amount} {kind}" for kind, amount in parts.items() if amount)
    typer.echo(f"Added {added} to the budget of {quoted(id)}.")


def _figure(kind: str, amount: float) -> Any:
    return number_of(int(amount)) if kind == "usd" else int(amount)
