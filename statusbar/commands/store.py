"""`statusbar store`: look after the store itself."""

import typer

from statusbar.commands.stored import BarFlag, ConfigFlag, StoreFlag, opened

app = typer.Typer(help="Look after a store.", no_args_is_help=True)


@app.command()
def accept_loss(store: StoreFlag = None, config: ConfigFlag = None, bar: BarFlag = None) -> None:
    """Let workers go on after the store has lost data. Whatever was lost can then be spent again."""
    with opened(store, config, bar) as runtime:
        was_marked = runtime.store.accept_loss()
    if was_marked:
        typer.echo("Accepted the loss. Workers go on with what the store holds now.")
    else:
        typer.echo("No worker has reported a loss. Any loss up to now is accepted.")
