"""Failing at once after a timeout, until the store answers again."""

import threading
from collections.abc import Callable
from weakref import WeakMethod

from statusbar.stores.forks import pause_at_fork
from statusbar.stores.protocol import StoreTimeout

_BETWEEN_PROBES = 0.05  # seconds
_TO_STOP = 0.5  # seconds for which closing waits for a probe. One that is stuck ends at its own timeout.


class Breaker:
    """A store calls `check` before it waits for anything, and raises what `trip` returns when a wait runs out.

    `probe` is a method that takes a harmless step without `check` or `trip`, and raises `StoreTimeout` if it gets no
    answer. A thread calls it until it does anything else. The method is held weakly, so the thread ends with its store.
    """

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = WeakMethod(probe)
        self._lock = threading.Lock()
        self._cause = ""
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        pause_at_fork(self)

    def check(self) -> None:
        if cause := self._cause:
            with self._lock:
                self._keep_probing()  # a forked child inherits the outage, but not the thread
            raise StoreTimeout(cause)

    def trip(self, cause: str) -> StoreTimeout:
        with self._lock:
            self._cause = cause
            self._keep_probing()
        return StoreTimeout(cause)

    def close(self, interrupt: Callable[[], object] | None = None) -> None:
        """Forget the outage and end the thread. `interrupt` cuts short a probe that is waiting."""
        with self._lock:
            thread, self._thread, self._cause = self._thread, None, ""
            if thread is None or not thread.is_alive():
                return
            self._stop.set()
        if interrupt:
            interrupt()
        if thread is not threading.current_thread():
            thread.join(_TO_STOP)

    def pause(self) -> None:
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def _keep_probing(self) -> None:
        if self._cause and not (self._thread and self._thread.is_alive()):
            self._stop = threading.Event()
            self._thread = threading.Thread(target=self._watch, args=(self._stop,), name="statusbar-probe", daemon=True)
            try:
                self._thread.start()
            except RuntimeError:  # with no thread to be had, only the next caller can find out
                self._cause = ""

    def _watch(self, stop: threading.Event) -> None:
        while self._is_silent():
            if stop.wait(_BETWEEN_PROBES):
                return
        with self._lock:
            if not stop.is_set():
                self._cause, self._thread = "", None

    def _is_silent(self) -> bool:
        try:
            if probe := self._probe():
                probe()
        except Exception as error:  # any other fault is quick, so callers can meet it themselves
            return isinstance(error, StoreTimeout)
        return False
