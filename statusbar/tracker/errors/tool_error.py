"""The classifier as users call it. It is apart because a hook has no time to import pydantic."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from statusbar.tracker.errors import hints
from statusbar.tracker.errors.classifier import judge
from statusbar.tracker.errors.rules import ErrorRule


class ToolError(BaseModel):
    """A failed tool call. `message` and `frames` are outside text; `hint` holds none but a tool's plain name.

    `kind` is a built-in kind or a rule's own word, and `message` the telling line, of at most 300 characters.
    `retryable` says whether the same call can succeed if repeated. `frames` has up to three Python, Node, Java or Go
    frames such as "app.py:12 in main", innermost last, preferring the user's code. `tool`, `arguments` and `streak`,
    the call and its run of failures, are filled in for `bar.state(request).errors`.
    """

    model_config = ConfigDict(frozen=True)

    kind: str
    message: str
    hint: str
    retryable: bool
    frames: tuple[str, ...] = ()
    tool: str = ""
    arguments: Any = None
    streak: int = 1


def classify(
    result: object,
    *,
    tool: str = "",
    rules: Sequence[ErrorRule] = (),
    failed: bool | None = None,
    repeats: int = 1,
    language: str = "en",
    offered: Collection[str] = (),
    flags_all: bool = False,
) -> ToolError | None:
    """Return None if a tool's result is a success, else what went wrong and what may help.

    `failed=True` is the client's own error flag; if it `flags_all` failures, an unflagged result is a success.
    `repeats` counts the failures in a row, this one included. `offered` names the tools on offer.
    If `tool` has a word such as "read", "search" or "log" in its name, a traceback or log in the result is data.
    `rules` decide first. `language`, "en" or "zh", is the hint's; results are read in both.
    """
    if language not in hints.LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(hints.LANGUAGES)}, not {language!r}")
    if isinstance(offered, str):
        raise TypeError(f"offered must be a list of tool names, such as [{offered!r}]")
    found = judge(result, tool, rules, failed, repeats, language, offered, flags_all)
    return ToolError(**found._asdict()) if found else None
