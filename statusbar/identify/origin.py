"""Finding the message objects that a caller gave an SDK, of which the SDK shows us only copies."""

import sys
from typing import Any

_PARAMETERS = ("messages", "input", "contents")
_DEEPEST = 40


def callers_messages(package: str) -> list[Any]:
    """The list that the SDK's outermost function was called with, or an empty one.

    Those objects prove that a request with no name continues an earlier one. No SDK offers them to middleware, and
    patching each of its methods would miss some, so they are read from the calls under way.
    """
    found: list[Any] = []
    frame: Any = sys._getframe(1)
    for _ in range(_DEEPEST):
        if frame is None:
            break
        code = frame.f_code
        if frame.f_globals.get("__name__", "").startswith(package):
            for name in _PARAMETERS:
                if name in code.co_varnames and type(given := frame.f_locals.get(name)) is list:
                    found = given
            if not found and "body" in code.co_varnames and type(body := frame.f_locals.get("body")) is dict:
                own = frame.f_back and not frame.f_back.f_globals.get("__name__", "").startswith(package)
                found = next((body[name] for name in _PARAMETERS if own and type(body.get(name)) is list), found)
        frame = frame.f_back
    return found
