"""A table with a row for each target, which a checkpoint can hold and a new process open without reading it all."""

import json
from collections.abc import Callable
from typing import Generic, TypeVar

from statusbar.tracker.events import Key

_Row = TypeVar("_Row")
_SCANNED = 1024  # Below this many characters, a plain `find` is quicker than a binary search.


class Table(dict[Key, _Row], Generic[_Row]):
    """A dict of rows, in which a missing key gives an empty row.

    The dict itself holds the recent rows. `keep_only` moves older ones to `archive`, which is one string of sorted
    lines. A checkpoint stores that string as it is, and a look-up finds a line in it by binary search.
    """

    def __init__(self, row: Callable[..., _Row]) -> None:
        self._row, self._empty = row, row()
        self.archive = ""
        # This is the last key that the archive lacked. It is remembered because one call looks up its new target
        # several times.
        self._absent: Key | None = None

    def __missing__(self, key: Key) -> _Row:
        return self.archived(key) or self._empty

    def whole(self) -> dict[Key, _Row]:
        lines = (line.split("\t") for line in self.archive.splitlines())
        return {tuple(json.loads(key)): self._row(*json.loads(row)) for key, row in lines} | self

    def copy(self) -> "Table[_Row]":
        twin = Table(self._row)
        twin.update(self)
        twin.archive = self.archive
        return twin

    def keep_only(self, recent: int) -> None:
        """Move all but the latest rows to the archive. A row for a whole tool or limit has "" in its key, and stays."""
        old = [key for key in list(self)[:-recent] if all(key)]
        if old:
            self._absent = None
            lines = dict(line.split("\t") for line in self.archive.splitlines())
            lines.update({json.dumps(key): json.dumps(self.pop(key)) for key in old})
            self.archive = "".join([f"{key}\t{lines[key]}\n" for key in sorted(lines)])

    def archived(self, key: Key) -> _Row | None:
        if not (archive := self.archive) or key == self._absent:
            return None
        wanted, low, high = f"{json.dumps(key)}\t", 0, len(archive)
        while high - low > _SCANNED and (middle := archive.rfind("\n", low, (low + high) // 2) + 1):
            if archive[middle : middle + len(wanted)] <= wanted:
                low = middle
            else:
                high = middle
        start = low if archive.startswith(wanted, low) else archive.find(f"\n{wanted}", low, high) + 1
        if archive.startswith(wanted, start):
            return self._row(*json.loads(archive[start + len(wanted) : archive.index("\n", start)]))
        self._absent = key
        return None
