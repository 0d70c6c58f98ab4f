"""What each reader module provides."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from statusbar.logs.node import Node
from statusbar.replay.readers.log import Log


class Session(NamedTuple):
    """How one file stands to the others that an agent wrote."""

    id: str
    parent: str = ""  # the session of which this is a subagent
    copy_of: str = ""  # the session whose turns this one begins with, as after a resume or a fork
    nearby: tuple[str, ...] = ()  # where its subagents' files may lie: patterns from its own folder


class Reader(NamedTuple):
    name: str
    title: str
    keys: str  # the format's most telling keys, by which it may be named as the nearest to an unknown one
    recognises: Callable[[Node], bool]  # given a record that is an object
    read: Callable[[Iterable[Node]], Iterable[Log]]  # raises Mismatch
    session: Callable[[Path, Node], Session | None] = lambda path, record: None  # given each of the first records
