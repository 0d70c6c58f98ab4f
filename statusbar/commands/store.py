"""`statusbar store`: look after the store itself."""

import typer

from statusbar.commands.stored import BarFlag, ConfigFlag, StoreFlag, opened

app = typer.Typer(help="Recover after a store has lost data.", no_args_is_help=True)


@app.command()
def accept_loss(store: StoreFlag = None, config: ConfigFlag = None, bar: BarFlag = None) -> None:
    """Let workers go on after the store has lost data.

    Workers stop using a store that was flushed or restored from an older copy, because its counts may be too low.
    After this command they use it again without a restart, and whatever was lost can be spent again.
    """
    with opened(store, config, bar) as runtime:
        was_marked = runtime.store.accept_loss()
    if was_marked:
        typer.echo("Accepted the loss. Workers go on with what the store holds now.")
    else:
        typer.echo("No worker has reported a loss. Any loss up to now is accepted.")
