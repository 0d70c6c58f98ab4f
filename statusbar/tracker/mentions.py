"""Which open TODO item a call was for. Models do the work and leave the list alone, but their calls name the items."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from statusbar.tracker.todos import Task

_LONGEST_VALUE = 100  # a longer argument is a text, not a name
_MOST_COMPARED = 100  # of a list's open items, and of a call's arguments
_STEM = 4  # letters, so that "patch" meets "patches"
# Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


def item_for(
    tool: str, arguments: Any, todos: Sequence[Task], called: Collection[int], tools: Iterable[str]
) -> int | None:
    """The position of the item that has one of the call's arguments in it, and fits no other of `tools` better."""
    values = [_spaced(value) for value in _values(arguments)]
    fits: dict[int, tuple[int, int]] = {}
    for position, todo in [entry for entry in enumerate(todos) if entry[1].is_open][:_MOST_COMPARED]:
        text = _spaced(todo.content)
        if named := sum(len(value) for value in values if len(value) > len(" x ") and value in text):
            stems = _stems(todo.content)
            shared = len(stems & _stems(tool))
            if all(len(stems & _stems(other)) <= shared for other in tools):
                fits[position] = named, shared
    best = max(fits.values(), default=None)
    return next((position for position, fit in fits.items() if fit == best and position not in called), None)


def _values(arguments: Any) -> list[str]:
    values = list(arguments.values())[:_MOST_COMPARED] if isinstance(arguments, Mapping) else ()
    texts = [str(value) for value in values if type(value) is str or (type(value) is int and value.bit_length() < 64)]
    return [text for text in texts if len(text) <= _LONGEST_VALUE]


@lru_cache(maxsize=256)
def _spaced(text: str) -> str:
    """With a space round each word, so that only whole words match."""
    return f" {' '.join(_WORD.findall(text.casefold()))} "


@lru_cache(maxsize=256)
def _stems(text: str) -> frozenset[str]:
    return frozenset(word[:_STEM] for word in _spaced(_CAMEL_CASE.sub(" ", text)).split())
