"""Calls to the store's script on a Redis server, in bounded time and with no password in any error."""

import hashlib
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from redis import exceptions
from redis.connection import Connection, parse_url

from statusbar.reporting import logger
from statusbar.stores.address import Address
from statusbar.stores.breaker import Breaker
from statusbar.stores.losses import Write, data_lost
from statusbar.stores.protocol import StoreError, StoreTimeout
from statusbar.stores.redis_settings import risks_of

_SCRIPT = files(__package__).joinpath("redis.lua").read_bytes()
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
_OWN_ERROR = "STATUSBAR "


def _pack(*words: bytes) -> bytes:
    """A command in Redis's protocol. redis-py's general packer is several times slower."""
    return b"*%d\r\n%b" % (len(words), b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words]))


class RedisLink:
    """Keeps idle connections in a plain list: redis-py's pool has locks that a fork can inherit held."""

    def __init__(self, address: Address, probe: tuple[Sequence[bytes], Sequence[bytes]]) -> None:
        """`probe` is a step that changes nothing. PING would not do, as it is answered while writes are paused."""
        self._name = f"The Redis store at {address.server or address.path}"
        self._timeout = address.timeout
        self.seen = Write()
        self._idle: list[Any] = []
        self._pid = os.getpid()
        self._unsurveyed = [True]  # taken by one thread, with no lock for a fork to inherit
        self._probe_step = probe
        self._probing: Any = None
        self._breaker = Breaker(self._probe)
        settings: dict[str, Any] = parse_url(f"{address.base}?{urlencode(address.options)}")  # type: ignore[no-untyped-call]
        self._secrets = [settings[name] for name in ("password", "ssl_password") if name in settings]
        self._class = settings.pop("connection_class", Connection)
        wait = address.timeout / 2  # there are two attempts
        self._settings = settings | {
            "socket_timeout": wait,
            "socket_connect_timeout": wait,
            "protocol": 2,
            "driver_info": None,
        }
        try:
            self._idle.append(self._class(**self._settings))  # checks the settings, and does not connect
        except exceptions.RedisError as error:
            raise ValueError(f"The store URL has a bad option: {self._scrub(error)}") from None

    def run(self, keys: Sequence[bytes], arguments: Sequence[bytes]) -> Any:
        """Run the script, a second time if the connection fails. The script's receipts make that safe."""
        self._breaker.check()
        connection = self._take()
        started = time.monotonic()
        try:
            try:
                return self._evaluate(connection, keys, arguments)
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                connection.disconnect()
                if time.monotonic() - started > self._timeout:  # the receipt may be gone by now
                    raise
                return self._evaluate(connection, keys, arguments)
        except BaseException as error:
            connection.disconnect()  # a reply still on its way must not be taken for the next step's
            if isinstance(error, exceptions.TimeoutError):
                raise self._breaker.trip(f"{self._name} did not answer within {self._timeout:g} s") from None
            if lost := re.match(rf"{_OWN_ERROR}has lost the write of (\d+)", str(error)):
                self.saw(Write(int(lost[1])))
                raise data_lost(self._name) from None
            if isinstance(error, exceptions.RedisError | OSError | ValueError):
                raise StoreError(f"{self._name} {self._cause(error)}") from None
            raise
        finally:
            self._idle.append(connection)

    def saw(self, write: Write) -> None:
        self.seen = max(self.seen, write)  # threads get their replies in any order

    def damaged(self) -> StoreError:
        return StoreError(f"{self._name} is damaged: it holds text that this format does not write")

    def close(self) -> None:
        self._breaker.close(self._interrupt_probe)
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()

    def _probe(self) -> None:
        connection = self._probing = self._class(**self._settings)
        try:
            self._evaluate(connection, *self._probe_step)
        except exceptions.TimeoutError:
            raise StoreTimeout from None
        finally:
            connection.disconnect()

    def _interrupt_probe(self) -> None:
        if self._probing:
            self._probing.disconnect()

    def _take(self) -> Any:
        if self._pid != os.getpid():
            self._idle = []  # the parent's sockets
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return self._class(**self._settings)

    def _evaluate(self, connection: Any, keys: Sequence[bytes], arguments: Sequence[bytes]) -> Any:
        if self._unsurveyed:
            self._survey(connection)
        try:
            connection.send_packed_command([_pack(b"EVALSHA", _DIGEST, b"%d" % len(keys), *keys, *arguments)])
            return connection.read_response()
        except exceptions.NoScriptError:
            connection.send_command(b"EVAL", _SCRIPT, len(keys), *keys, *arguments)
            return connection.read_response()

    def _survey(self, connection: Any) -> None:
        risks = risks_of(connection)
        with suppress(IndexError):
            if self._unsurveyed.pop() and risks:
                logger().warning("%s can lose counts, which refills limits: %s", self._name, "; ".join(risks))

    def _cause(self, error: Exception) -> str:
        text = str(error)
        if text.startswith(_OWN_ERROR):
            return text.removeprefix(_OWN_ERROR).partition(" script: ")[0]
        text = self._scrub(error).partition(" script: ")[0]
        if isinstance(error, exceptions.AuthenticationError):
            return f"refused the user name or password: {text}"
        if isinstance(error, exceptions.OutOfMemoryError):
            return f"is full: {text}"
        if isinstance(error, exceptions.ConnectionError):
            return f"is unavailable: {text}"
        return f"failed: {text}"

    def _scrub(self, error: Exception) -> str:
        # A server that does not know AUTH quotes its arguments back, cut short if they are long.
        text = str(error).partition(", with args beginning with")[0]
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text
