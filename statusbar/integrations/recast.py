"""Changing one method of another library's object, and nothing else about it."""

from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

_Object = TypeVar("_Object")

_PYDANTIC_STATE = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def recast(original: Any, cls: type[_Object]) -> _Object:
    """The same live state as an instance of a related class.

    A proxy would fail the libraries' `isinstance` checks, and a copy would not see the original connect or change.
    """
    twin = object.__new__(cls)
    object.__setattr__(twin, "__dict__", original.__dict__)
    for name in _PYDANTIC_STATE if isinstance(original, BaseModel) else ():
        object.__setattr__(twin, name, getattr(original, name))
    return twin


def mixed(original: object, mixin: type, **fields: object) -> Any:
    """The original with the mixin's methods in front of its own. Only the result has the `fields`."""
    base: type = type(original)
    twin: Any = recast(original, _subclass(mixin, base, tuple(fields)))
    for name, value in fields.items():
        setattr(twin, name, value)
    return twin


@cache
def _subclass(mixin: type, base: type, slots: tuple[str, ...]) -> type:
    return type(base.__name__, (mixin, base), {"__slots__": slots})
