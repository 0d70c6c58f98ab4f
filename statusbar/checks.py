"""Checking settings.

Each class of settings is a frozen dataclass that checks its own fields with a `Checker`, so a mistake gets the same
message from Python and from `statusbar.toml`. A validation library would take longer to import than a hook has for its
whole event. The JSON Schema in manual/schema.py repeats the bounds, and a test compares the two.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import wraps
from math import isfinite
from typing import Any, TypeVar

_Rule = TypeVar("_Rule")


class SettingError(ValueError):
    """A wrong setting. The field and the problem are kept apart, so that a file's reader can add the line."""

    def __init__(self, owner: str, field: str, problem: str) -> None:
        super().__init__(owner, field, problem)
        self.field, self.problem = field, problem

    def __str__(self) -> str:
        return "{}.{}: {}".format(*self.args)


def rule(cls: type[_Rule]) -> type[_Rule]:
    """Make a dataclass report a misspelt field as a `SettingError`, since its fields often come from a file."""
    init = cls.__init__

    @wraps(init)
    def checked(self: Any, *args: Any, **fields: Any) -> None:
        if unknown := fields.keys() - self.__dataclass_fields__.keys():
            raise SettingError(
                cls.__name__, min(unknown), f"no such field; it takes {', '.join(self.__dataclass_fields__)}"
            )
        init(self, *args, **fields)

    cls.__init__ = checked  # type: ignore[method-assign]
    return cls


class Checker:
    """Checks and tidies the fields of a frozen dataclass."""

    def __init__(self, owner: Any, name: str = "") -> None:
        self._owner, self._name = owner, name or type(owner).__name__

    def set(self, field: str, value: Any) -> None:
        object.__setattr__(self._owner, field, value)

    def fail(self, field: str, problem: str) -> SettingError:
        return SettingError(self._name, field, problem)

    def that(self, field: str, holds: Callable[[Any], object], expected: str, *, optional: bool = False) -> None:
        value = getattr(self._owner, field)
        if not (optional and value is None) and not holds(value):
            raise self.fail(field, f"expected {expected}, not {value!r:.60}")

    def choice(self, field: str, *choices: str) -> None:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        self.that(field, lambda value: value in choices, listed)

    def integer(self, field: str, least: int, *, optional: bool = False) -> None:
        self.that(field, lambda value: type(value) is int, "a whole number", optional=optional)
        self.that(field, lambda value: value >= least, f"{least} or more", optional=optional)

    def flags(self, *fields: str) -> None:
        for field in fields:
            self.that(field, lambda value: isinstance(value, bool), "true or false")

    def seconds(self, field: str) -> None:
        if hasattr(value := getattr(self._owner, field), "total_seconds"):
            self.set(field, value.total_seconds())
        self.that(field, is_positive, "a positive number of seconds, or a timedelta", optional=True)

    def items(self, field: str, holds: Callable[[Any], object], expected: str) -> None:
        self.that(field, is_list, "a list")
        self.set(field, tuple(getattr(self._owner, field)))
        self.that(field, lambda items: all(map(holds, items)), f"a list of {expected}")

    def functions(self, field: str, given: str | None, values: Iterable[Any], *, may_await: bool = False) -> None:
        """Check that each function among the values can be called as the bar will call it, and returns at once.

        `given` describes the one argument that it will get, or is None if it will get none.
        """
        for function in filter(callable, values):
            import inspect

            name = getattr(function, "__name__", type(function).__name__)
            deferring: list[Any] = [inspect.isasyncgenfunction, inspect.isgeneratorfunction]
            deferring += [] if may_await else [inspect.iscoroutinefunction]
            if any(defers(one) for defers in deferring for one in (function, type(function).__call__)):
                raise self.fail(field, f"expected a plain function; {name} would never be awaited or iterated")
            try:
                # A decorator may supply arguments, so the signature of what it wraps says nothing.
                inspect.signature(function, follow_wrapped=False).bind(*[given] if given else [])
            except ValueError:
                continue  # some built-in functions have no signature
            except TypeError as error:
                raise self.fail(field, f"{name} is called with {given or 'no arguments'}: {error}") from None

    def rules(self, field: str, kind: type[_Rule]) -> None:
        """Check a list of objects of one class, and turn each mapping in it into such an object."""
        self.items(field, lambda item: isinstance(item, kind | Mapping), f"{kind.__name__} objects")
        given = getattr(self._owner, field)
        self.set(field, tuple(kind(**item) if isinstance(item, Mapping) else item for item in given))


def answer_of(function: Callable[[Any], Any], given: Any) -> Any:
    """Call a user's function, and raise if it returns a coroutine or an iterator.

    Such an object is always true and never equal to another, so it would pass any check and always be a new target.
    """
    answer = function(deepcopy(given))  # other rules read the same arguments after it
    if isinstance(answer, Coroutine):
        answer.close()
    if isinstance(answer, Awaitable | Iterator | AsyncIterator):
        raise TypeError(f"it returned a {type(answer).__name__}, which is never awaited or iterated")
    return answer


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def is_positive(value: Any) -> bool:
    return type(value) in (int, float) and value > 0 and (type(value) is int or isfinite(value))
