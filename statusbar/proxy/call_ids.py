"""Making call ids tell conversations apart, where a server counts, repeats or omits them.

The agent gets such an id with a random tag after it, and the upstream gets it back without.
"""

import re
from collections.abc import Iterable
from itertools import count
from secrets import token_hex

_TAG = re.compile(r"(?:\A_sb\d+)?_sb[0-9a-f]{20}\Z")  # a call that had no id may be numbered too
_LONG_RUN = re.compile(r"[A-Za-z0-9+/]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_REMEMBERED, _HASH_BYTES = 50_000, 8


def new_tag() -> str:
    return f"_sb{token_hex(10)}"


def looks_random(value: str) -> bool:
    """Long and varied, as the large providers' ids and our tags are. A counter, a clock or a tool's name is not."""
    runs = _LONG_RUN.findall(value)
    return bool(_TAG.search(value)) or any(len(set(run)) > 8 and not (run.isalpha() or run.isdigit()) for run in runs)


def tag_of(value: str) -> str:
    return value[value.rindex("_sb") :] if "_sb" in value and _TAG.search(value) else ""


def proof_in(value: str) -> str:
    """The part of a call's id that can tell whose it is, if any."""
    return tag_of(value) or (value if looks_random(value) else "")


def without_tag(value: str) -> str:
    return _TAG.sub("", value) if "_sb" in value else value


class IssuedIds:
    """The latest ids that this process has passed to agents, as hashes in a ring of fixed size."""

    def __init__(self) -> None:
        self._ring, self._added = bytearray(_REMEMBERED * _HASH_BYTES), count()

    def has(self, caller: str, value: str) -> bool:
        return _hashed(caller, value) in self._ring

    def add(self, caller: str, values: Iterable[str]) -> None:
        for value in values:
            start = next(self._added) % _REMEMBERED * _HASH_BYTES
            self._ring[start : start + _HASH_BYTES] = _hashed(caller, value)


def _hashed(caller: str, value: str) -> bytes:
    """A signature may be long, and a rare collision costs only a tag."""
    return hash((caller, value)).to_bytes(_HASH_BYTES, signed=True)
