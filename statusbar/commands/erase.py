"""`statusbar erase`: take a customer's text out of a durable store."""

from typing import Annotated

import typer
from typer import Argument

from statusbar.commands.stored import BarFlag, ConfigFlag, StoreFlag, fail, opened
from statusbar.conversation import erasure
from statusbar.replay.text import counted


def erase(
    texts: Annotated[
        list[str],
        Argument(
            metavar="TEXT...",
            help="These are the texts to erase, such as a phone number and a name. Quote a text that has spaces.",
        ),
    ],
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Erase a customer's text from the whole store.

    Case, spaces and punctuation are ignored in the search. No limit is refilled, and workers can keep running.
    Erasing cannot be undone.
    """
    with opened(store, config, bar) as runtime:
        try:
            conversations, counts = erasure.erase(runtime.store, texts)
        except ValueError as error:
            fail(f"Nothing was erased: {error}.", 1)
    typer.echo(f"Erased from {counted(conversations, 'conversation')} and {counted(counts, 'count')}.")
