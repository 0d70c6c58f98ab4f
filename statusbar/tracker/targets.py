"""Finding a call's target in its arguments."""

import unicodedata
from collections.abc import Callable, Mapping
from math import inf
from typing import Any, Literal, NamedTuple, TypeGuard

from statusbar.checks import answer_of
from statusbar.masking import mask
from statusbar.stores.seals import seal
from statusbar.tracker.digests import canonical, digest

Per = str | tuple[str, ...] | Callable[[Any], Any]
Normalize = Literal["fold", "exact"] | Callable[[str], Any]

_LONGEST_KEY = 200
_BY_ADDRESS: Any = object.__repr__


class Target(NamedTuple):
    key: str  # what is counted
    label: str  # how it was first written


NO_TARGET = Target("", "")  # A call whose target is missing is counted here too.


def name_of(rule: Per | Normalize) -> str:
    if isinstance(rule, str):
        return rule
    if isinstance(rule, tuple):
        return "+".join(rule)
    return str(getattr(rule, "__name__", type(rule).__name__)).strip("<>")


def paths_of(per: Per | None) -> tuple[str, ...]:
    return (per,) if isinstance(per, str) else per if isinstance(per, tuple) else ()


def is_per(per: Any) -> bool:
    paths = paths_of(per)
    return callable(per) or (bool(paths) and all(isinstance(path, str) and path for path in paths))


def find_target(per: Per | None, normalize: Normalize, arguments: Any) -> Target:
    """Find a call's target. An exception from one of the user's functions is passed on to the caller."""
    if per is None:
        return NO_TARGET
    if type(per) is str and type(arguments) is dict and _is_plain(text := arguments.get(per)) and normalize == "fold":
        # Nearly every target takes this shortcut, which gives the same result as the code below.
        return Target(text.lower(), text)
    return target_of(_values(per, arguments), normalize)


def find_item_targets(per: Per | None, normalize: Normalize, arguments: Any) -> list[Target]:
    """As `find_target`, but a list gives a target for each of its items. Of several lists, the first is split."""
    values = [] if per is None else _values(per, arguments)
    for at, value in enumerate(values):
        if isinstance(value, list) and value:
            return [target_of([*values[:at], item, *values[at + 1 :]], normalize) for item in value]
    return [target_of(values, normalize)]


def _values(per: Per, arguments: Any) -> list[Any]:
    return [answer_of(per, arguments)] if callable(per) else [follow(path, arguments) for path in paths_of(per)]


def _is_plain(text: Any) -> TypeGuard[str]:
    is_short = type(text) is str and 0 < len(text) <= _LONGEST_KEY
    is_simple = is_short and text.isascii() and text.isprintable() and "  " not in text and text.strip() == text
    return is_simple and mask(text) == text


def target_of(values: list[Any], normalize: Normalize) -> Target:
    texts = [_text_of(value) for value in values]
    keys = [_normalized(as_text(_in_order(value)), normalize) for value in values]
    if not any(keys):
        return NO_TARGET
    key = keys[0] if len(keys) == 1 else canonical(keys)
    is_secret = mask(key)[:_LONGEST_KEY] != key[:_LONGEST_KEY]
    if len(key) > _LONGEST_KEY or not key.isprintable():
        key = f"{ascii(key)[1:-1][:_LONGEST_KEY]}#{digest(key)}"
    label = mask(", ".join(texts if normalize == "exact" else (text.strip() for text in texts)))
    if len(label) > _LONGEST_KEY:
        label = f"{label[: _LONGEST_KEY // 2]}…{label[-_LONGEST_KEY // 2 :]}"
    return Target(seal(key) if is_secret else key, label.encode("utf-8", "replace").decode())


def safe_target(key: str, label: str) -> Target:
    """Mask a target that an earlier release stored unmasked."""
    return Target(key if mask(key) == key else seal(key), mask(label))


def follow(path: str, value: Any) -> Any:
    if isinstance(value, Mapping) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else canonical(value)


def _in_order(value: Any) -> Any:
    """Sort lists, so that the same recipients in another order are one target. A tuple keeps its order."""
    if isinstance(value, dict):
        return {key: _in_order(item) for key, item in value.items()}
    return sorted(map(_in_order, value), key=_rank) if isinstance(value, list | set | frozenset) else value


def _rank(item: Any) -> tuple[float, str, str]:
    text = as_text(item)
    return item if isinstance(item, int | float) else inf, _normalized(text, "fold"), text


def _text_of(target: Any) -> str:
    # Its text would hold its address in memory, and so make a new target for every call.
    if type(target).__repr__ is _BY_ADDRESS:
        raise TypeError(f"a target must be text, a number or a list of those, not a {type(target).__name__}")
    return as_text(target)


def _normalized(text: str, normalize: Normalize) -> str:
    if normalize == "fold":
        if not text.isascii():
            text = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
        return " ".join(text.split()).casefold()
    return _text_of(answer_of(normalize, text)) if callable(normalize) and text else text
