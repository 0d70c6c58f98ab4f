"""Connections to a PostgreSQL server, and statements on them that end by a deadline even if the server hangs."""

import logging
import os
import select
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

from psycopg import Connection, OperationalError, errors, pq
from psycopg_pool import ConnectionPool

MOST_CONNECTIONS = 4  # writes take turns, so more would only use up the server's
_NAME = "statusbar-pool"

# A store reports each fault itself. Our pools would add two lines to the application's log for every call in an outage.
logging.getLogger("psycopg.pool").addFilter(lambda record: _NAME not in (record.args or ()))


class Pool(ConnectionPool[Connection[Any]]):
    """Closes itself when it has no connection and cannot make one, and keeps the `cause`.

    psycopg's pool would leave its callers waiting, tell them no cause, and try again at ever longer intervals.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.pid = os.getpid()
        self.cause: Exception | None = None
        self._failures = failures = list[Exception]()

        class Recorded(Connection[Any]):
            @classmethod
            def connect(cls, *arguments: Any, **options: Any) -> Self:
                try:
                    return super().connect(*arguments, **options)
                except Exception as error:
                    failures[:] = [error]
                    raise

        super().__init__(
            connection_class=Recorded,
            kwargs={**settings, "autocommit": True},
            min_size=0,
            max_size=MOST_CONNECTIONS,
            name=_NAME,
            reconnect_timeout=0,
            num_workers=1,
            open=True,
        )

    def reconnect_failed(self) -> None:
        if not self.get_stats()["pool_size"]:
            self.cause = self._failures[-1]
            self.abandon()

    def abandon(self) -> None:
        if self.pid == os.getpid():  # a forked child must touch neither its parent's sockets nor the pool's locks
            self.close(timeout=0)

    def _signal_stop_worker(self) -> list[threading.Thread]:
        """Give `close` no threads to wait for: one may be connecting to a hung server, or be the caller itself."""
        super()._signal_stop_worker()
        return []

    def __del__(self) -> None:
        self.abandon()


def execute(connection: Connection[Any], sql: bytes, values: Sequence[bytes], deadline: float) -> bytes | None:
    """Run a statement, or with no values a script, and give the first value of its last result.

    This goes straight to libpq, because a cursor has no timeout. Nothing is prepared, so a pooler needs no support.
    """
    link = connection.pgconn
    if values:
        link.send_query_params(sql, values)
    else:
        link.send_query(sql)
    while link.flush():
        _wait(link.socket, deadline, writing=True)
        link.consume_input()
    value, failure = None, None
    while True:
        while link.is_busy():
            _wait(link.socket, deadline, writing=False)
            link.consume_input()
        if (result := link.get_result()) is None:
            break
        if result.status == pq.ExecStatus.FATAL_ERROR:
            failure = failure or errors.error_from_result(result)
        else:
            value = result.get_value(0, 0) if result.ntuples else None
    if failure:
        raise failure
    if link.status != pq.ConnStatus.OK:
        raise OperationalError("the connection was lost")
    return value


def _wait(socket: int, deadline: float, *, writing: bool) -> None:
    left = max(0, deadline - time.monotonic())
    if hasattr(select, "poll"):  # `select` fails in a process with over a thousand open files, but Windows has no other
        poll = select.poll()
        poll.register(socket, select.POLLIN | (select.POLLOUT if writing else 0))
        ready = bool(poll.poll(left * 1000))
    else:
        ready = any(select.select([socket], [socket] if writing else [], [socket], left))
    if not ready:
        raise TimeoutError
