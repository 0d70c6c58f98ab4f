"""The `statusbar` command."""

import sys
from importlib import metadata
from io import TextIOWrapper
from typing import Annotated

import typer

from statusbar.commands import (
    allow,
    approvals,
    budget,
    erase,
    hooks,
    log,
    proxy,
    quota,
    replay,
    schema,
    status,
    store,
    unknown,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(replay.replay)
app.command()(proxy.proxy)
app.command()(status.status)
app.command()(allow.allow)
app.command()(log.log)
app.command()(approvals.approvals)
app.command()(approvals.approve)
app.command()(approvals.reject)
app.command()(unknown.unknown)
app.command()(unknown.settle)
app.command()(erase.erase)
app.command()(schema.schema)
app.command(hidden=True)(hooks.hook)
app.add_typer(quota.app, name="quota")
app.add_typer(budget.app, name="budget")
app.add_typer(store.app, name="store")
app.add_typer(hooks.app, name="hooks")


def _version() -> str:
    try:
        return f"statusbar {metadata.version('agent-statusbar')}"
    except metadata.PackageNotFoundError:
        return "statusbar, from a source folder that is not installed"


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(_version())
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Set limits on coding agents, replay recorded runs, serve the bar as a proxy, and look after running agents."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe's encoding may lack letters that a model wrote
