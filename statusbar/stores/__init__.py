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
    """Turn a URL into a store. A store is returned as it is, and `None` gives a new one in memory.

    No server is contacted and no file is made until the store is used. With `create=False`, using a store that
    does not exist yet raises `StoreError`. Only a new store in memory goes by `clock`.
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
