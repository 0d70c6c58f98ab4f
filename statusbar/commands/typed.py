"""What a person means by the name of a rule or a target that they have typed, with or without the settings."""

import json
import re
from contextlib import suppress
from functools import cache
from typing import Any

from statusbar.conversation.grants import target_for
from statusbar.rules.book import KINDS
from statusbar.runtime import Runtime
from statusbar.stores.seals import seal
from statusbar.tracker.limits import Limit
from statusbar.tracker.targets import Target, paths_of, target_of

# A limit with no name of its own gets its normalize function's name in brackets, as in "dial per phone (e164)".
OWN_NORMALISER = re.compile(r" \((?!(?:conversation|tenant|after|since)\))\w+\)")


def kind_of(id: str) -> str:
    """The kind of the rule that has this id, such as "once". It is empty for a quota."""
    kind, colon, _ = id.partition(": ")
    return kind if colon and kind in KINDS else ""


def is_called(runtime: Runtime, id: str, name: str) -> bool:
    """A rule or a quota goes by its id as listed, by its own name, or by its tool's."""
    own = id.partition(": ")[2] if kind_of(id) else id
    if limit := runtime.limits.get(id):
        return name in (id, own, " or ".join(limit.tools), *limit.tools)
    return name == id or f"{own} ".startswith(f"{name} ")  # an id that is made for it starts with its tool


def typed_target(limit: Limit, text: str | None) -> Target:
    """A target of several arguments is typed as it is listed: as a JSON list."""
    target: Any = text
    if text and len(paths_of(limit.per)) > 1:
        with suppress(ValueError):
            target = json.loads(text)
    try:
        return target_for(limit, target)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"the normalize= function of {limit.id!r} raised {error!r} on that target") from error


class TypedTarget:
    """Tells whether a stored target is this one. It compares seals, since a secret or erased target has only that."""

    def __init__(self, runtime: Runtime, text: str) -> None:
        self._limits, self._text = runtime.limits, text
        self._seals = cache(self._seals_under)

    def _seals_under(self, id: str) -> set[str]:
        keys = [self._text]  # as it is listed
        if id in self._limits:
            with suppress(ValueError):
                keys.append(typed_target(self._limits[id], self._text).key)
        else:
            parts = [self._text]
            with suppress(ValueError):
                parts = json.loads(self._text) if self._text.startswith("[") else parts
            keys += [
                target_of(parts, "exact").key,
                target_of(parts, "exact" if OWN_NORMALISER.search(id) else "fold").key,
            ]
        return set(map(seal, keys))

    def is_(self, id: str, key: str, label: str) -> bool:
        return bool(key) and (label == self._text or seal(key) in self._seals(id))
