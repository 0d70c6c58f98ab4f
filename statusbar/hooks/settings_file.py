"""Changing the "hooks" of an agent's settings, and leaving the rest of the file as its owner wrote it."""

import json
import os
import re
from pathlib import Path
from stat import S_IMODE
from typing import Any

LARGEST_FILE = 5_000_000
_AGAIN = "Correct the file and try again."

_STRING = r'"(?:[^"\\]|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_KEY = re.compile(rf"\s*[{{,]\s*({_STRING})\s*:\s*")


class SettingsFile:
    """One settings file. It raises ValueError, with the path and the cause, if a change would lose anything."""

    def __init__(self, path: Path, allows_comments: bool) -> None:
        self.path = path
        self._text = self._read()
        # Comments become spaces, so that a position means the same in both texts.
        self._json = _STRING_OR_COMMENT.sub(_blanked, self._text) if allows_comments else self._text
        try:
            self.settings: dict[str, Any] = json.loads(self._json)
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {error.lineno}: not JSON ({error.msg}). {_AGAIN}") from None
        except RecursionError:
            raise ValueError(f"{path}: nested too deeply. {_AGAIN}") from None
        if not isinstance(self.settings, dict):
            raise ValueError(f"{path}: expected a JSON object. {_AGAIN}")
        self.hooks: dict[str, Any] = self.settings.get("hooks") or {}
        if not isinstance(self.hooks, dict):
            raise ValueError(f'{path}: expected "hooks" to be an object. {_AGAIN}')

    def save(self, hooks: dict[str, Any]) -> None:
        text = self._with(hooks)
        target = self.path.resolve()  # a link into a repository of dotfiles stays a link
        if not hooks and re.fullmatch(r"\s*\{\s*\}\s*", text) and not self.path.is_symlink():
            target.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"{target.name}.{os.getpid()}.new")
        try:
            draft.touch()
            if target.exists():
                draft.chmod(S_IMODE(target.stat().st_mode))  # the mode is set first, because the text may hold API keys
            draft.write_bytes(text.encode())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def _read(self) -> str:
        if not self.path.exists():
            return "{}\n"
        if self.path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"{self.path}: larger than the limit of {LARGEST_FILE:,} bytes. {_AGAIN}")
        try:
            text = self.path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{self.path}: not UTF-8 text; save the file as UTF-8") from None
        return text if text.strip() else "{}\n"

    def _with(self, hooks: dict[str, Any]) -> str:
        text = self._text
        newline = "\r\n" if "\r\n" in text else "\n"
        indent = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
        value = json.dumps(hooks, indent=indent, ensure_ascii=False).replace("\n", newline + indent)
        if (span := self._span()) is None:
            at = self._json.index("{") + 1
            return f'{text[:at]}{newline}{indent}"hooks": {value}{"," if self.settings else newline}{text[at:]}'
        opening, key, start, end = span
        if text[key:end] != self._json[key:end]:
            raise ValueError(f'{self.path}: the comments inside "hooks" would be lost; move them above it')
        if hooks:
            return text[:start] + value + text[end:]
        before = text[:key].rstrip() if text[opening:key] == self._json[opening:key] else text[:key]
        if self._json[opening] == ",":
            return before[:opening] + before[opening + 1 :] + text[end:]
        comma = self._json.find(",", end)
        return before + (text[end:] if comma < 0 else text[end:comma] + text[comma + 1 :])

    def _span(self) -> tuple[int, int, int, int] | None:
        """Where "hooks" is: the brace or comma before it, the start of its key, and the start and end of its value."""
        spans, end = [], 0
        while member := _KEY.match(self._json, end):
            _, end = json.JSONDecoder().raw_decode(self._json, member.end())
            if json.loads(member[1]) == "hooks":
                opening = member.end() - len(member[0].lstrip())
                spans.append((opening, member.start(1), member.end(), end))
        if len(spans) > 1:
            raise ValueError(f'{self.path}: has "hooks" twice; merge the two')
        return spans[0] if spans else None


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0]
