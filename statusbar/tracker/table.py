"""A table with a row for each target, which a checkpoint can hold and a new process open without reading it all."""

import json
from bisect import bisect_left
from collections.abc import Callable
from typing import Generic, TypeVar

from statusbar.tracker.events import Key

_Row = TypeVar("_Row")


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

        def line_at(offset: int) -> list[str]:
            return archive[archive.rfind("\n", 0, offset) + 1 : archive.find("\n", offset)].split("\t")

        wanted = json.dumps(key)
        found, row = line_at(bisect_left(range(len(archive) - 1), wanted, key=lambda offset: line_at(offset)[0]))
        if found == wanted:
            return self._row(*json.loads(row))
        self._absent = key
        return None
