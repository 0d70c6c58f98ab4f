"""Finding the open TODO item that a call was made for.

Models often do the work and forget to update their list. But a call's arguments usually appear in the item's text.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from statusbar.masking import mask
from statusbar.patterns import lazy
from statusbar.tracker.todos import Task

_LONGEST_VALUE = 100  # a longer argument is a text, not a name
_MOST_COMPARED = 100  # of a list's open items, and of a call's arguments
_STEM = 4  # Words are compared by this many first letters, so that "patch" matches "patches".
# Chinese and Japanese have no spaces, so each character is a word.
_WORD = lazy(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_CAMEL_CASE = lazy(r"(?<=[a-z])(?=[A-Z])")


def item_for(tool: str, arguments: Any, todos: Sequence[Task], tools: frozenset[str]) -> int | None:
    """The position of the item whose text holds most of the call's arguments, and fits no other of `tools` better.

    A wrong match would hide work that is still to do, so a call that fits two items equally matches neither.
    """
    values = [_spaced(value) for value in _values(arguments)]
    fits: dict[int, tuple[int, int]] = {}
    own = _stems(tool)
    for position, todo in [entry for entry in enumerate(todos) if entry[1].is_open][:_MOST_COMPARED]:
        text = _spaced(todo.content)
        if named := sum(len(value) for value in values if len(value) > len(" x ") and value in text):
            stems = _stems(todo.content)
            shared = len(stems & own)
            if all(len(stems & other) <= shared for other in _stems_of_each(tools)):
                fits[position] = named, shared
    # If any item shares a word with this tool's name, then an item that shares none is about other work.
    if fits and any(own & _stems(todo.content) for todo in todos[:_MOST_COMPARED]):
        fits = {position: (named, shared) for position, (named, shared) in fits.items() if shared}
    most = max(fits.values(), default=None)
    best = [position for position, fit in fits.items() if fit == most]
    return best[0] if len(best) == 1 else None


def open_positions(items: Sequence[str], todos: Sequence[Task]) -> tuple[int, ...]:
    """The positions at which these items are open in a new list.

    An item that the list has twice, such as "run the tests", is left out, because the open copy may be new work.
    """
    if not items:
        return ()
    times = Counter(todo.content for todo in todos)
    found = {todo.content: position for position, todo in enumerate(todos) if todo.is_open}
    return tuple([found[item] for item in items if item in found and times[item] == 1])


def _values(arguments: Any) -> list[str]:
    given = arguments.values() if isinstance(arguments, Mapping) else ()
    values = islice(chain.from_iterable(value if type(value) is list else [value] for value in given), _MOST_COMPARED)
    texts = [str(value) for value in values if type(value) is str or (type(value) is int and value.bit_length() < 64)]
    return [mask(text) for text in texts if len(text) <= _LONGEST_VALUE]


@lru_cache(maxsize=256)
def _spaced(text: str) -> str:
    """With a space round each word, so that only whole words match."""
    return f" {' '.join(_WORD.findall(text.casefold()))} "


@lru_cache(maxsize=256)
def _stems(text: str) -> frozenset[str]:
    return frozenset(word[:_STEM] for word in _spaced(_CAMEL_CASE.sub(" ", text)).split())


@lru_cache(maxsize=16)
def _stems_of_each(tools: frozenset[str]) -> list[frozenset[str]]:
    return list(map(_stems, tools))
