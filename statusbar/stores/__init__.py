"""Where counts and journals are kept: in memory, SQLite, PostgreSQL or Redis."""

from collections.abc import Callable

from statusbar.installing import how_to_add
from statusbar.stores.address import Address
from statusbar.stores.memory import MemoryStore
from statusbar.stores.protocol import DataLost, Store, StoreError, StoreTimeout

__all__ = ["DataLost", "MemoryStore", "Store", "StoreError", "StoreTimeout", "open_store"]


def open_store(
    store: str | Store | None = None, *, create: bool = True, clock: Callable[[], float] | None = None
) -> Store:
    """Return the store that a URL names, so that several bars can share it or you can close it.

    No server is contacted and no file is made until the store is first used. Call the store's `close()` to release its
    connections. Its other methods are private.

    Args:
        store: A URL that begins with `sqlite:///`, `postgresql://`, `redis://` or `memory://`. `None` gives a new store
            in memory, and a store is returned as it is.
        create: Whether to create the store if it does not exist. With `False`, using a missing store raises
            `StoreError`.
        clock: A function that returns the time in seconds. Only a new store in memory uses it.

    Raises:
        ValueError: The URL is not one of a store.
        ImportError: The store needs the `postgres` or `redis` extra, which is not installed.
    """
    if store is None:
        return MemoryStore(clock=clock)
    if not isinstance(store, str):
        if isinstance(store, Store):
            return store
        raise TypeError(f"store must be a URL such as 'sqlite:///state.db' or a store, not {type(store).__name__}")
    address = Address.parse(store)
    if address.scheme == "memory":
        return MemoryStore(retention=address.retention, clock=clock)
    if address.scheme == "sqlite":
        from statusbar.stores.sqlite import SQLiteStore

        return SQLiteStore(address.path, timeout=address.timeout, retention=address.retention, create=create)
    if address.scheme == "postgresql":
        try:
            from statusbar.stores.postgres import PostgresStore
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("psycopg"):
                raise
            raise ImportError(f"A PostgreSQL store needs the postgres extra: {how_to_add('postgres')}") from error
        return PostgresStore(address, create=create)
    try:
        from statusbar.stores.redis import RedisStore
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "redis":
            raise
        raise ImportError(f"A Redis store needs the redis extra: {how_to_add('redis')}") from error
    return RedisStore(address, create=create)
