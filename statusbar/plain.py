"""Copying a caller's objects into plain JSON values."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from datetime import date, time
from enum import Enum
from typing import Any

_ATOMS = frozenset({str, int, float, bool, type(None)})
_TEXT = frozenset({str})
_DEEPEST = 50


def _is_model(value: Any) -> bool:
    # A program that has not imported pydantic cannot have any of its objects.
    return "pydantic.main" in sys.modules and isinstance(value, getattr(sys.modules["pydantic.main"], "BaseModel", ()))


def is_flat(value: Any) -> bool:
    return type(value) is dict and _ATOMS.issuperset(map(type, value.values()))


class Snapshots:
    """Notices an edit anywhere inside some objects, with one comparison that never leaves C."""

    def __init__(self) -> None:
        self._live: list[Any] = []
        self._copies: list[Any] = []  # shallow, so the objects inside compare by identity

    def add(self, value: Any) -> None:
        inside: Iterable[Any]
        if isinstance(value, dict | list):
            self._live.append(value)
            self._copies.append(value.copy())
            inside = value.values() if isinstance(value, dict) else value
        elif isinstance(value, tuple):
            inside = value
        elif _is_model(value) or (dataclasses.is_dataclass(value) and hasattr(value, "__dict__")):
            inside = [part for part in (vars(value), getattr(value, "__pydantic_extra__", None)) if part]
        else:
            if not isinstance(value, bytes | Enum | date | time):  # it cannot be watched, so it is always read again
                self._live.append(0)
                self._copies.append(1)
            return
        for part in inside:
            if type(part) not in _ATOMS:
                self.add(part)

    def unchanged(self) -> bool:
        return self._live == self._copies

    def copy(self) -> "Snapshots":
        twin = Snapshots()
        twin._live, twin._copies = self._live.copy(), self._copies.copy()
        return twin


def plain(value: Any) -> Any:
    """A deep copy that shares strings, with SDK objects in the form their SDK would send."""
    kind = type(value)
    if kind is dict and _ATOMS.issuperset(map(type, value.values())):
        return value.copy()
    if kind is dict:
        return {key: item if type(item) in _ATOMS else plain(item) for key, item in value.items()}
    if kind in _ATOMS:
        return value
    if kind is not list and _is_model(value):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    if isinstance(value, list | tuple):
        return [item if type(item) in _ATOMS else plain(item) for item in value]
    if isinstance(value, Mapping):
        return plain(dict(value))
    if isinstance(value, Enum):
        return plain(value.value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value


def plain_arguments(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A function's arguments as the model would have written them. What cannot be read is None."""
    if type(value) in _ATOMS:
        return value
    if type(value) is dict and _TEXT.issuperset(map(type, value)) and _ATOMS.issuperset(map(type, value.values())):
        return value.copy()  # nearly every call's arguments
    if id(value) in within or len(within) > _DEEPEST:
        return None
    try:
        return _plain_object(value, (*within, id(value)))
    except Exception:  # a loop may pass any object, and the tool must still get it
        return None


def _plain_object(value: Any, within: tuple[int, ...]) -> Any:
    if isinstance(value, Enum):
        return plain_arguments(value.value, within)
    if hasattr(type(value), "get_secret_value"):  # its text is a row of stars, which would make all secrets one target
        from hashlib import sha256

        return f"[secret {sha256(ascii(value.get_secret_value()).encode()).hexdigest()[:20]}]"
    if _is_model(value):
        aliases = {name: field.alias for name, field in type(value).model_fields.items()}
        value = {aliases.get(name) or name: item for name, item in value}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain_arguments(item, within) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_arguments(item, within) for item in value]
    if isinstance(value, set | frozenset):  # its own order differs from one process to the next
        return sorted([plain_arguments(item, within) for item in value], key=repr)
    return value.isoformat() if isinstance(value, date | time) else str(value)
