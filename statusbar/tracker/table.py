"""A table with a row for each target, which a checkpoint can hold and a new process open without reading it all."""

import json
from collections.abc import Callable
from typing import Generic, TypeVar

from statusbar.tracker.events import Key

_Row = TypeVar("_Row")
_SCANNED = 1024  # characters, which `find` reads sooner than they can be halved


class Table(dict[Key, _Row], Generic[_Row]):
    """The dict holds the recent rows. Older ones may lie in `archive`, as sorted lines that are searched by halves."""

    def __init__(self, row: Callable[..., _Row]) -> None:
        self._row, self._empty = row, row()
        self.archive = ""
        self._absent: Key | None = None  # one call asks after its new target several times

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
        """Move the older rows to the archive, but for those of a whole tool or limit, which have an empty key part."""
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
