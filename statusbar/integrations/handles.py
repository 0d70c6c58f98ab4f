"""Carrying a conversation through a framework that has room only for a string."""

from typing import Any, Self


class Handle(str):
    """A string that keeps the object in `holds` alive. It becomes a plain string when it is saved."""

    holds: Any

    @classmethod
    def of(cls, text: str, holds: Any = None) -> Self:
        handle = cls(text)
        handle.holds = holds
        return handle

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)
