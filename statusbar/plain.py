"""Copying a caller's objects into plain JSON values."""

import dataclasses
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any

from pydantic import BaseModel

_ATOMS = frozenset({str, int, float, bool, type(None)})
_DEEPEST = 50


def plain(value: Any) -> Any:
    """A deep copy that shares strings, with SDK objects in the form their SDK would send."""
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) in _ATOMS else plain(item) for key, item in value.items()}
    if kind in _ATOMS:
        return value
    if kind is not list and isinstance(value, BaseModel):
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
    """A function's arguments as the model would have written them. Loops pass any object, so none may raise."""
    if type(value) in _ATOMS:
        return value
    if id(value) in within or len(within) > _DEEPEST:
        return None
    within = (*within, id(value))
    if isinstance(value, Enum):
        return plain_arguments(value.value, within)
    if isinstance(value, BaseModel):
        aliases = {name: field.alias for name, field in type(value).model_fields.items()}
        value = {aliases.get(name) or name: item for name, item in value}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain_arguments(item, within) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_arguments(item, within) for item in value]
    try:
        return value.isoformat() if isinstance(value, date | time) else str(value)
    except Exception:
        return None
