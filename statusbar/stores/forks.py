"""Locks that survive `os.fork`.

A child inherits a lock but not the thread that would release it. So a fork first waits for every store to finish
its current step, and both processes start with whole data and free locks.
"""

import os
import threading
from typing import Protocol
from weakref import WeakSet


class Forkable(Protocol):
    def pause(self) -> None:
        """Wait for the step in progress and admit no other until `resume`."""

    def resume(self) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()
_paused: list[Forkable] = []
_lock = threading.Lock()


def pause_at_fork(resource: Forkable) -> None:
    with _lock:
        _watched.add(resource)


def _pause() -> None:
    _lock.acquire()
    for resource in list(_watched):
        resource.pause()
        _paused.append(resource)


def _resume() -> None:
    while _paused:
        _paused.pop().resume()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
