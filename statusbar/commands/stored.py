"""What the operators' commands share: their flags, finding and opening the store, and printing stored text safely."""

import getpass
import json
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.cells import cell_len
from typer import Option

from statusbar.application import load_bar
from statusbar.bar import StatusBar
from statusbar.commands.hooked import settings_here
from statusbar.config import read_config
from statusbar.conversation.agent import Agent
from statusbar.journal.journal import Journal
from statusbar.masking import mask
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.stores import MemoryStore, Store, StoreError, open_store
from statusbar.stores.protocol import Cursor
from statusbar.stores.sqlite import SQLiteStore
from statusbar.tracker.amounts import amount_of, text_of

_DEFAULT_CONFIG = Path("statusbar.toml")

StoreFlag = Annotated[
    str | None, Option(metavar="URL", help="Use the store at this URL, in place of the one that the settings name.")
]
ConfigFlag = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Read the store and the limits from this file. "
        "Without --store or --bar, the default is statusbar.toml in the current folder.",
    ),
]
BarFlag = Annotated[
    str | None,
    Option(
        metavar="MODULE:NAME",
        help="Import your application's StatusBar, such as app:bar, and use its store and its limits.",
    ),
]
TenantFlag = Annotated[
    str | None, Option(metavar="NAME", help="Name the tenant to whom the counts or the conversation belong.")
]
OnlyTenantFlag = Annotated[str | None, Option(metavar="NAME", help="Look only at this tenant's calls.")]
OnlyConversationFlag = Annotated[
    str | None, Option(metavar="ID", help="Look only at this conversation. Give its --tenant too, if it has one.")
]
ByFlag = Annotated[
    str | None, Option(metavar="NAME", help="Record this name in the log. The default is your login name.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON instead of text.")]


class Verbatim(str):
    """Text of our own, such as a random id, which must not be masked even if it looks like a card's number."""


def own_bar(reference: str, config: Path | None = None) -> StatusBar:
    if config is not None:
        fail("--bar and --config both give the settings, so give only one of them.", 2)
    try:
        return load_bar(reference)
    except ValueError as error:
        fail(str(error), 2)


@contextmanager
def opened(url: str | None, config: Path | None, bar: str | None) -> Iterator[Runtime]:
    try:
        with _opened_by_file(url, config) if bar is None else _opened_by_bar(url, bar, config) as runtime:
            yield runtime
    except StoreError as error:
        fail(str(error), 1)


@contextmanager
def _opened_by_bar(url: str | None, reference: str, config: Path | None) -> Iterator[Runtime]:
    own = own_bar(reference, config)._runtime
    if url is None and isinstance(own.store, MemoryStore):
        fail(
            f"The StatusBar {reference} keeps its counts in the memory of each process, where no command can reach "
            "them. Give it a SQLite, PostgreSQL or Redis store, or name one with --store URL.",
            2,
        )
    with _existing(own.store) if url is None else closing(_durable(url)) as store:
        runtime = Runtime(own.settings, store, own.clock, silent=True)
        runtime.reporter = own.reporter  # the application hears of a person's act, as it would from its own code
        yield runtime


def _existing(store: Store) -> AbstractContextManager[Store]:
    """Keep a command from creating the application's SQLite file.

    A relative path starts from the current folder. A command in the wrong folder would otherwise make an empty store
    there, and report that nothing needs attention.
    """
    return closing(store.without_creating()) if isinstance(store, SQLiteStore) else nullcontext(store)


@contextmanager
def _opened_by_file(url: str | None, config: Path | None) -> Iterator[Runtime]:
    is_unnamed = url is None and config is None
    if is_unnamed and _DEFAULT_CONFIG.exists():
        config = _DEFAULT_CONFIG
    try:
        settings = read_config(config) if config else {}
        if is_unnamed and "store" not in settings:  # a coding agent's hooks have a store without naming one
            settings = settings_here() or settings
    except OSError as error:
        fail(f"The settings file {error.filename} cannot be read: {error.strerror}.", 2)
    except (ValueError, ImportError) as error:
        fail(str(error), 2)
    configured = settings.pop("store", None)
    with closing(_durable(configured if url is None else url)) as store:
        yield Runtime(Settings(**settings), store, silent=True)


def _durable(url: str | None) -> Store:
    try:
        store = open_store(url, create=False)
    except (OSError, ValueError, ImportError) as error:
        fail(str(error), 2)
    if isinstance(store, MemoryStore):
        fail(
            "This command needs a store that other processes share. Name a SQLite, PostgreSQL or Redis store, "
            "with --store URL, with --bar MODULE:NAME, or with `store` in statusbar.toml.",
            2,
        )
    return store


def person(by: str | None) -> str:
    if by is None:
        with suppress(KeyError, OSError):  # a container's user may have no name
            return getpass.getuser()
    return by or ""


def fail(message: str, status: int) -> NoReturn:
    typer.echo(mask(message), err=True)
    raise typer.Exit(status)


def stored_agent(runtime: Runtime, id: str | None, tenant: str | None) -> Agent:
    """Open a conversation that the store already holds. A mistyped id ends the command, so it starts no new one."""
    store, journal = runtime.store, Journal(runtime, id, tenant)
    if tenant == "":
        fail("--tenant cannot be empty.", 2)
    if id is not None and not (
        id and (store.read(journal.owner, Cursor()).entries or any(store.counters(journal.owner)))
    ):
        whose = (
            ". If it belongs to a tenant, give --tenant too" if tenant is None else f" of the tenant {quoted(tenant)}"
        )
        fail(f"The store has no conversation {quoted(id)}{whose}.", 1)
    return Agent(journal)


def json_text(value: Any) -> str:
    """Write JSON with secrets masked and decimals exact. The `json` module would turn a decimal into a float."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{json.dumps(key)}: {json_text(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(json_text, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):  # a model may send one, and JSON has no word for it
        return json.dumps(str(value))
    return (
        number_text(value) if isinstance(value, Decimal) else json.dumps(mask(value) if type(value) is str else value)
    )


def number_text(number: Any) -> str:
    return text_of(amount_of(number))


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def whose_text(conversation: str | None, tenant: str | None) -> str:
    where = "" if conversation is None else f" in the conversation {quoted(conversation)}"
    return where + ("" if tenant is None else f" of the tenant {quoted(tenant)}")


def quoted(text: str) -> str:
    """Mask and quote a text. A model chose much of it, so none may reach the terminal as a control code."""
    return json.dumps(mask(text), ensure_ascii=not text.isprintable())
