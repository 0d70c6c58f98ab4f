"""The tag round a bar: adding it, finding it, and escaping ("defusing") copies of it in outside text."""

import re
from collections.abc import Callable

from statusbar.patterns import lazy

OPEN = "<agent_status>\n"
CLOSE = "\n</agent_status>"
REMINDER_OPEN, REMINDER_CLOSE = "<todo_reminder>", "</todo_reminder>"

# Models also take other cases, stray spaces and full-width brackets for the tag.
_NAME_FOLLOWS = r"(?=[\s\u200b-\u200f/\\]{0,16}(?:%s))"


def _defuser(names: str) -> Callable[[str], str]:
    # A pattern that starts with one fixed character is searched for ten times faster than one with a choice of two.
    patterns = {bracket: lazy(bracket + _NAME_FOLLOWS % names, re.IGNORECASE) for bracket in "<＜"}

    def defuse(text: str) -> str:
        for bracket, pattern in patterns.items():
            if bracket in text:
                text = pattern.sub("&lt;", text)
        return text

    return defuse


defuse_result = _defuser("agent[_ -]?status|todo[_ -]?reminder")
# The application sends our reminder as a user's message, so that tag stays there.
defuse_user = _defuser("agent[_ -]?status")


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
