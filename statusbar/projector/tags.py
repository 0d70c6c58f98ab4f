"""The tag round a bar: adding it, finding it, and defusing copies in outside text."""

import re

from statusbar.patterns import lazy

OPEN = "<agent_status>\n"
CLOSE = "\n</agent_status>"
REMINDER_OPEN, REMINDER_CLOSE = "<todo_reminder>", "</todo_reminder>"

# Models also take other cases, stray spaces and full-width brackets for the tag.
_NAME_FOLLOWS = r"(?=[\s\u200b-\u200f/\\]{0,16}agent[_ -]?status)"
_BRACKET = lazy(f"<{_NAME_FOLLOWS}", re.IGNORECASE)
_WIDE_BRACKET = lazy(f"＜{_NAME_FOLLOWS}", re.IGNORECASE)


def defuse(text: str) -> str:
    if "<" in text:
        text = _BRACKET.sub("&lt;", text)
    if "＜" in text:
        text = _WIDE_BRACKET.sub("&lt;", text)
    return text


def append_bar(text: str, bar: str) -> str:
    return f"{text}\n\n{bar}" if text else bar


def split_bar(text: str) -> tuple[str, str]:
    """Undo `append_bar`."""
    if text.endswith(CLOSE):
        start = text.rfind(OPEN)
        if start == 0:
            return "", text
        if start > 2 and text[start - 2 : start] == "\n\n":
            return text[: start - 2], text[start:]
    return text, ""
