"""Regular expressions that cost nothing until they are used."""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int = 0) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        self.__dict__[name] = found = getattr(re.compile(self._source, self._flags), name)
        return found


def lazy(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """A pattern that is compiled on first use. A hook starts a process for each event, and needs few of them."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))
