"""Calls to the store's procedure on a PostgreSQL server, in bounded time and with no password in any error."""

import json
import math
import os
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import psycopg
from psycopg import errors
from psycopg_pool import PoolClosed, PoolTimeout

from statusbar.stores import postgres_format
from statusbar.stores.address import Address, unquote
from statusbar.stores.breaker import Breaker
from statusbar.stores.forks import pause_at_fork
from statusbar.stores.losses import data_lost
from statusbar.stores.postgres_pool import Pool, execute
from statusbar.stores.protocol import StoreError, StoreTimeout

_OWN_ERROR = "SB000"
_NOT_INSTALLED = (errors.InvalidSchemaName, errors.UndefinedFunction, errors.UndefinedTable, errors.UndefinedObject)
# The server has undone the step. Our own steps cannot deadlock, but one can with a program that locks our tables.
_UNDONE = (errors.DeadlockDetected, errors.SerializationFailure, errors.LockNotAvailable, errors.QueryCanceled)
_TIMED_OUT = (TimeoutError, PoolTimeout, errors.ConnectionTimeout)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class PostgresLink:
    def __init__(self, address: Address, *, create: bool) -> None:
        self._name = f"The PostgreSQL store at {address.server}"
        self._timeout, self._prefix, self._create = address.timeout, address.prefix, create
        self._settings = _settings(address)
        self._call = postgres_format.call(address.prefix)
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._is_closed = False
        self.seen: list[Any] | None = None  # the mark of the latest write that this worker knows of
        self._breaker = Breaker(self._probe)
        pause_at_fork(self)

    def run(self, request: dict[str, Any]) -> Any:
        """Do a step and give its answer."""
        self._breaker.check()
        self._is_closed = False
        if self.seen:
            request["seen"] = self.seen
        try:
            reply = json.loads(self._persist(_encode(request).encode()))
        except _TIMED_OUT:
            raise self._breaker.trip(f"{self._name} did not answer within {self._timeout:g} s") from None
        except (psycopg.Error, OSError) as error:
            raise self._explain(error) from None
        if isinstance(reply, int):
            with self._lock:  # the mark of the loss can be lost too, so later steps check for an impossible write
                self.seen = [max(reply, self.seen[0] if self.seen else 0), 0, 0, None]
            raise data_lost(self._name)
        mark, answer = reply
        with self._lock:
            if mark and mark[1] and (not self.seen or mark[:2] > self.seen[:2]):
                self.seen = mark
        return answer

    def damaged(self) -> StoreError:
        return StoreError(f"{self._name} is damaged: it holds text that this format does not write")

    def close(self) -> None:
        self._is_closed = True
        self._breaker.close(self._close_pool)
        self._close_pool()

    def pause(self) -> None:
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def _probe(self) -> None:
        """Wait for the writers' lock and change nothing. A read would not do, as it is answered while writes wait."""
        try:
            self._persist(_encode({"step": "probe", "receipt": os.urandom(16).hex()}).encode(), is_last=True)
        except _TIMED_OUT:
            raise StoreTimeout from None

    def _persist(self, request: bytes, *, is_last: bool = False) -> bytes:
        """Send a request, a second time if its connection fails or is silent. The step's receipt makes that safe."""
        deadline = time.monotonic() + self._timeout
        must_install = False
        while (left := deadline - time.monotonic()) > 0:
            pool = self._open_pool()
            try:
                connection = pool.getconn(left)
            except PoolClosed:
                if pool.cause:
                    raise pool.cause from None
                if is_last and self._is_closed:  # a probe must not open again what its store has closed
                    raise
                continue
            now = time.monotonic()
            wait = (deadline - now) / (1 if is_last else 2)
            # The server stops waiting for a lock just before we do, so it cannot do a step that we have given up.
            patience = max(1, int(wait * 900))
            try:
                if must_install:
                    lost = self.seen is not None
                    script = postgres_format.install(self._prefix, patience, create=self._create or lost, lost=lost)
                    execute(connection, script, (), now + wait)
                return execute(connection, self._call, (b"%d" % patience, request), now + wait) or b""
            except _NOT_INSTALLED:
                if must_install:
                    raise
                must_install = True
            except _UNDONE:
                pass
            except BaseException as error:
                if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    raise
                # A late reply must not be read as the next step's, and the other connections may be broken too.
                connection.close()
                pool.abandon()
                if is_last or not isinstance(error, psycopg.Error | OSError):
                    raise
                is_last = True
            finally:
                pool.putconn(connection)
        raise TimeoutError

    def _open_pool(self) -> Pool:
        with self._lock:
            if self._pool is None or self._pool.closed or self._pool.pid != os.getpid():
                self._pool = Pool(self._settings)
            return self._pool

    def _close_pool(self) -> None:
        if pool := self._pool:
            pool.abandon()

    def _explain(self, error: Exception) -> StoreError:
        # Only the first part of the server's message is used, since its details can quote what was being stored.
        primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        text = " ".join(self._scrub(primary or str(error)).split())
        if getattr(error, "sqlstate", None) == _OWN_ERROR:
            return StoreError(f"{self._name} {primary}")
        if isinstance(error, errors.DiskFull):
            return StoreError(f"{self._name} is full: {text}")
        if isinstance(error, psycopg.OperationalError | OSError):
            return StoreError(f"{self._name} is unavailable: {text}")
        return StoreError(f"{self._name} failed: {text}")

    def _scrub(self, text: str) -> str:
        for name in ("password", "sslpassword"):
            if name in self._settings:
                text = text.replace(self._settings[name], "***")
        return text


def _settings(address: Address) -> dict[str, Any]:
    """libpq's settings. It is not given the URL, because its complaints about one quote the password."""
    parts = urlsplit(address.base)
    named = {"user": parts.username, "password": parts.password, "host": parts.hostname, "dbname": parts.path[1:]}
    if parts.hostname and "%" in parts.hostname and ":" not in parts.hostname:
        named["host"] = parts.netloc.rpartition("@")[2].partition(":")[0]  # a socket's folder, whose case matters
    return {
        "fallback_application_name": "agent-statusbar",
        "client_encoding": "UTF8",
        "connect_timeout": math.ceil(address.timeout),
        **({"port": parts.port} if parts.port else {}),
        **{name: unquote(value) for name, value in named.items() if value},
        **address.options,
    }
