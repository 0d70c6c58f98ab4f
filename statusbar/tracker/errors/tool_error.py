"""The classifier as users call it. It is apart because a hook has no time to import pydantic."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from statusbar.tracker.errors import hints
from statusbar.tracker.errors.classifier import judge
from statusbar.tracker.errors.rules import ErrorRule


class ToolError(BaseModel):
    """What went wrong in a tool call, and what may help.

    `message` and `frames` come from the tool's result, so do not trust them. `hint` holds no outside text but a tool's
    name. `tool`, `arguments` and `streak` are filled in for the errors of a `State`.

    Attributes:
        kind: A built-in kind such as `"timeout"`, or the `kind` of the `ErrorRule` that matched.
        message: The line of the result that says most about the failure, cut to 300 characters.
        hint: The advice for the model.
        retryable: Whether the same call can succeed if it is repeated.
        frames: Up to three frames of a Python, Node, Java or Go stack trace, such as `"app.py:12 in main"`. The
            innermost comes last, and your own code is preferred to libraries.
        tool: The tool's name.
        arguments: The call's arguments.
        streak: In how many of the model's turns in a row the call has failed, including this one.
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
    """Tell whether a tool's result is a failure, in the same way as the bar does.

    Args:
        result: What the tool returned or raised.
        tool: The tool's name. If it has a word such as "read", "search" or "log" in it, a traceback or a log in the
            result is taken for data and not for a failure.
        rules: Your own rules, which are tried first.
        failed: The client's own error flag, such as MCP's `isError`, if it has one.
        repeats: How many failures in a row there have been, including this one. The hint changes as this grows.
        language: The language of the hint, `"en"` or `"zh"`. Results are read in both languages.
        offered: The names of the tools that the model has, so that the hint can recommend one.
        flags_all: Whether the client flags every failure, so that a result with no flag is a success.

    Returns:
        What went wrong and what may help, or `None` if the result is a success.
    """
    if language not in hints.LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(hints.LANGUAGES)}, not {language!r}")
    if isinstance(offered, str):
        raise TypeError(f"offered must be a list of tool names, such as [{offered!r}]")
    found = judge(result, tool, rules, failed, repeats, language, offered, flags_all)
    return ToolError(**found._asdict()) if found else None
