"""`statusbar erase`: take a customer's text out of a durable store."""

from typing import Annotated

import typer
from typer import Argument

from statusbar.commands.stored import BarFlag, ConfigFlag, StoreFlag, fail, opened
from statusbar.conversation import erasure
from statusbar.replay.text import counted


def erase(
    texts: Annotated[list[str], Argument(metavar="TEXT...", help="Such as a phone number, a name or an address.")],
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Erase a customer's text from the whole store. What was spent on them stays spent."""
    with opened(store, config, bar) as runtime:
        try:
            conversations, counts = erasure.erase(runtime.store, texts)
        except ValueError as error:
            fail(f"Nothing was erased: {error}.", 1)
    typer.echo(f"Erased from {counted(conversations, 'conversation')} and {counted(counts, 'count')}.")
