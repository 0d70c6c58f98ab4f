"""A JSON value that knows its place in its file, so that a reader can say where a log is not as expected."""

from collections.abc import Iterator
from datetime import UTC, datetime
from math import isfinite
from typing import Any

_YEAR_5000 = 1e11  # in seconds. A later time must be in smaller units.
_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}


def expected(wanted: str, found: Any) -> str:
    return f"expected {wanted}, not {_TYPE_NAMES.get(type(found), 'a number')}"


class Mismatch(ValueError):
    """The message begins with the place."""


class Node:
    """A missing key gives an empty node. A value of the wrong type raises Mismatch when it is used."""

    __slots__ = ("_key", "parent", "value")

    def __init__(self, value: Any, key: str | int, parent: "Node | None" = None) -> None:
        """With no parent, `key` is the record's place, such as "line 3"."""
        self.value, self._key, self.parent = value, key, parent

    @property
    def place(self) -> str:
        if self.parent is None:
            return str(self._key)
        step = f"[{self._key}]" if isinstance(self._key, int) else f".{self._key[:40]}"
        return self.parent.place + (step if self.parent.parent else f": {step.lstrip('.')}")

    def wrong(self, wanted: str) -> Mismatch:
        return Mismatch(f"{self.place}: {expected(wanted, self.value)}")

    def __bool__(self) -> bool:
        return bool(self.value)

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __getitem__(self, key: str) -> "Node":
        return Node(self.fields.get(key), key, self)

    def __iter__(self) -> Iterator["Node"]:
        if not isinstance(self.value, list | None):
            raise self.wrong("a list")
        return (Node(entry, index, self) for index, entry in enumerate(self.value or ()))

    def first(self, *keys: str) -> "Node":
        """For a field that has had several names."""
        fields = self.fields
        return self[next((key for key in keys if fields.get(key) is not None), keys[0])]

    def maybe(self, *path: str) -> "Node":
        """For free-form data, in which any shape is allowed: empty unless the whole path is there."""
        node = self
        for key in path:
            node = node[key] if key in node else Node(None, key, node)
        return node

    @property
    def fields(self) -> dict[str, Any]:
        if isinstance(self.value, dict | None):
            return self.value or {}
        raise self.wrong("an object")

    @property
    def text(self) -> str:
        if isinstance(self.value, str | None):
            return self.value or ""
        raise self.wrong("text")

    @property
    def name(self) -> str:
        if not self.text:
            raise self.wrong("a name")
        return self.text

    @property
    def id(self) -> str:
        if isinstance(self.value, dict | list):
            raise self.wrong("an id")
        return "" if self.value is None else str(self.value)

    @property
    def number(self) -> float:
        """Exporters write long numbers as text."""
        try:
            number = float(self.value or 0)
        except (TypeError, ValueError, OverflowError):
            raise self.wrong("a number") from None
        if not isfinite(number):
            raise Mismatch(f"{self.place}: expected a finite number, not {number}")
        return number

    @property
    def count(self) -> int:
        return max(int(self.number), 0)

    @property
    def flag(self) -> bool | None:
        if self.value in (None, True, False):
            return None if self.value is None else bool(self.value)
        raise self.wrong("true or false")

    @property
    def time(self) -> float | None:
        """Seconds since 1970, from ISO 8601 or a count of seconds or of smaller units. None for anything else."""
        try:
            if isinstance(self.value, str) and not self.value.replace(".", "", 1).isdigit():
                moment = datetime.fromisoformat(self.value)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            seconds = self.number
        except ValueError:
            return None
        while seconds > _YEAR_5000:
            seconds /= 1000
        return seconds if seconds > 0 else None
