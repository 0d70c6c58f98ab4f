"""Finding a coding agent's conversation, and the bar that its hooks use."""

import os
import warnings
from contextlib import closing
from typing import Any

from statusbar import Conversation, StatusBar
from statusbar.hooks import places
from statusbar.hooks.config import settings_for
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.notes import Notes, Seen


def find(start: str) -> Seen:
    """Find a conversation by the start of its id, or else this project's latest. Raises LookupError or OSError."""
    with closing(Notes()) as notes:
        known = notes.conversations()
    if notes.fault:
        raise OSError(notes.fault)
    if not start:
        found = [seen for seen in known if places.is_same_project(seen.project, os.getcwd())][:1]
    else:
        found = [seen for seen in known if seen.id == start] or [seen for seen in known if seen.id.startswith(start)]
    if len(found) > 1:
        raise LookupError(f"{len(found)} conversations start with {start!r}; give more of the id.")
    if not found:
        which = "that conversation" if start else "a conversation in this project"
        raise LookupError(f"No hook has run for {which}. To check the hooks, run `statusbar hooks status`.")
    return found[0]


def chat_of(seen: Seen) -> Conversation:
    settings = settings_for(DIALECTS[seen.agent], seen.project)
    with warnings.catch_warnings(action="ignore"), closing(Notes()) as notes:  # the hook has shown the warnings
        bar = StatusBar(**settings)
        notes.remind(bar._runtime.store, settings["store"])
        return bar.conversation(seen.id)


def settings_here() -> dict[str, Any] | None:
    """The settings that the hooks use in this project, or None if no hook has run here."""
    try:
        seen = find("")
    except (LookupError, OSError):
        return None
    return settings_for(DIALECTS[seen.agent], seen.project)


def short_name(quota: str) -> str:
    """As `statusbar status` prints it."""
    return quota.removesuffix(" (conversation)")
