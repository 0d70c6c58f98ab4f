"""What the commands on a durable store share: their flags, opening the store, and writing what is in it."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Option

from statusbar.config import read_config
from statusbar.conversation.agent import Agent
from statusbar.journal.journal import Journal
from statusbar.masking import mask
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.stores import MemoryStore, StoreError, open_store
from statusbar.stores.protocol import Cursor
from statusbar.tracker.amounts import amount_of, text_of

_DEFAULT_CONFIG = Path("statusbar.toml")

StoreFlag = Annotated[str | None, Option(metavar="URL", help="The store. Else the config file's.")]
ConfigFlag = Annotated[
    Path | None, Option(help="Gives the store and the limits. Without --store, the default is statusbar.toml.")
]
TenantFlag = Annotated[str | None, Option(help="The tenant whose counts or conversation these are.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]


@contextmanager
def opened(url: str | None, config: Path | None) -> Iterator[Runtime]:
    if url is None and config is None and _DEFAULT_CONFIG.exists():
        config = _DEFAULT_CONFIG
    try:
        settings = read_config(config) if config else {}
        configured = settings.pop("store", None)
        store = open_store(configured if url is None else url, create=False)
    except (OSError, ValueError, ImportError) as error:
        fail(str(error), 2)
    if isinstance(store, MemoryStore):
        fail("Name a SQLite, PostgreSQL or Redis store, with --store URL or with `store` in the --config file.", 2)
    try:
        with closing(store):
            yield Runtime(Settings(**settings), store, silent=True)
    except StoreError as error:
        fail(str(error), 1)


def fail(message: str, status: int) -> NoReturn:
    typer.echo(mask(message), err=True)
    raise typer.Exit(status)


def stored_agent(runtime: Runtime, id: str | None, tenant: str | None) -> Agent:
    """A mistyped id must not start a conversation."""
    store, journal = runtime.store, Journal(runtime, id, tenant)
    if tenant == "":
        fail("--tenant cannot be empty.", 2)
    if id is not None and not (
        id and (store.read(journal.owner, Cursor()).entries or any(store.counters(journal.owner)))
    ):
        whose = ". For a tenant's, give --tenant" if tenant is None else f" of the tenant {quoted(tenant)}"
        fail(f"The store has no conversation {quoted(id)}{whose}.", 1)
    return Agent(journal)


def json_text(value: Any) -> str:
    """`json` can write a decimal only as a float, which is not exact."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{json.dumps(key)}: {json_text(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(json_text, value)) + "]"
    return (
        number_text(value) if isinstance(value, Decimal) else json.dumps(mask(value) if type(value) is str else value)
    )


def number_text(number: Any) -> str:
    return text_of(amount_of(number))


def quoted(text: str) -> str:
    """A model chose much of this text, so none of it may reach the terminal as a control code."""
    return json.dumps(mask(text), ensure_ascii=not text.isprintable())
