"""Results that are too slow to work out at every event, kept in a file for the next hook process."""

import json
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

from statusbar import private
from statusbar.hooks import places

_KEPT = 50  # entries in one file


class Cache:
    """If the file cannot be read or written, or another hook replaces it, a later event only has to work again."""

    def __init__(self, file: str) -> None:
        self._path = os.path.join(places.state_folder(), file)

    @cached_property
    def entries(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError), open(self._path, "rb") as file:
            return dict(json.load(file))
        return {}

    def keep(self, key: str, entry: Any) -> None:
        self.entries.pop(key, None)
        self.entries[key] = entry
        with suppress(OSError, TypeError):  # a date in a TOML file has no JSON form
            text = json.dumps(dict(list(self.entries.items())[-_KEPT:]))
            private.make_folder(places.state_folder())
            with open(draft := f"{self._path}.{os.getpid()}", "w", encoding="utf-8", opener=private.opener) as file:
                file.write(text)
            os.replace(draft, self._path)
