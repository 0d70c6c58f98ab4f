"""Making call ids unique, so that they tell conversations apart even if a server numbers, repeats or omits them.

The agent gets such an id with a random tag after it, and the upstream gets it back without.
"""

import re
from collections.abc import Iterable
from secrets import token_hex

_TAG = re.compile(r"(?:\A_sb\d+)?_sb[0-9a-f]{20}\Z")  # a call that had no id may be numbered too
_REFERENCE = re.compile(r"\(reference (_sb[0-9a-f]{20})\)")
_LONG_RUN = re.compile(r"[A-Za-z0-9+/]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ROWS, _ROW_BYTES = 256, 1600  # room for about 50,000 hashes


def new_tag() -> str:
    return f"_sb{token_hex(10)}"


def looks_random(value: str) -> bool:
    """Whether an id is long and varied, as the large providers' ids and our tags are. A counter or a time is not."""
    runs = _LONG_RUN.findall(value)
    return bool(_TAG.search(value)) or any(len(set(run)) > 8 and not (run.isalpha() or run.isdigit()) for run in runs)


def tag_of(value: str) -> str:
    return value[value.rindex("_sb") :] if "_sb" in value and _TAG.search(value) else ""


def proof_in(value: str) -> str:
    """The part of a call's id that can identify its conversation, or "" if there is none."""
    return tag_of(value) or (value if looks_random(value) else "")


def reference_to(tag: str) -> str:
    """The tag as an ending for the proxy's own text, for a reply that has no call to carry it."""
    return f" (reference {tag})"


def references_in(text: str) -> list[str]:
    return _REFERENCE.findall(text)


def without_tag(value: str) -> str:
    return _TAG.sub("", value) if "_sb" in value else value


class IssuedIds:
    """The latest ids that this process has passed to agents, as hashes in rows that are short enough to search."""

    def __init__(self) -> None:
        self._rows = [bytearray(_ROW_BYTES) for _ in range(_ROWS)]

    def has(self, caller: str, value: str) -> bool:
        row, key = self._place(caller, value)
        return key in row

    def add(self, caller: str, values: Iterable[str]) -> None:
        for value in values:
            row, key = self._place(caller, value)
            row += key
            del row[: len(key)]

    def _place(self, caller: str, value: str) -> tuple[bytearray, bytes]:
        hashed = hash((caller, value))  # a signature may be long, and a rare collision costs only a tag
        return self._rows[hashed % _ROWS], hashed.to_bytes(8, signed=True)
