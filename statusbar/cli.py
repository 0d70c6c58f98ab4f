"""The `statusbar` command."""

import typer

from statusbar.commands import proxy, quota, replay

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(replay.replay)
app.command()(proxy.proxy)
app.add_typer(quota.app, name="quota")


@app.callback()
def main() -> None:
    """Replay recorded runs, serve the bar as a proxy, and inspect quotas."""
