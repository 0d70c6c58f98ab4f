"""The `statusbar` command."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Replay recorded runs, serve the bar as a proxy, and inspect quotas."""
