"""JSON bodies. A thread that is inside one long call to C holds up the event loop too, so large ones go in pieces."""

import json
from typing import Any

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter
from statusbar.apis.sse import encode
from statusbar.proxy.errors import ProxyError
from statusbar.threads import is_large

DEEPEST = 200


def decoded(body: bytes) -> Any:
    """Each call of the hook lets other threads run."""
    return json.loads(body, object_hook=(lambda value: value) if is_large(body) else None)


def encoded(value: Any, in_pieces: bool) -> bytes:
    """The pieces are the members of a body's lists, such as its messages."""
    if in_pieces and type(value) is dict:
        return b"{%b}" % b",".join([b"%b:%b" % (encode(key), encoded(item, True)) for key, item in value.items()])
    if in_pieces and type(value) is list:
        return b"[%b]" % b",".join([encode(item) for item in value])
    return encode(value)


def json_object(body: bytes) -> Json:
    too_deep = ProxyError(400, "bad_request", f"the body is nested more than {DEEPEST} levels deep")
    try:
        asked = decoded(body)
    except ValueError as error:
        raise ProxyError(400, "bad_request", f"the body is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    level = [asked] if isinstance(asked, dict) else []
    if not level:
        raise ProxyError(400, "bad_request", "the body must be a JSON object")
    for _ in range(DEEPEST):
        members = (member for node in level for member in (node.values() if type(node) is dict else node))
        if not (level := [member for member in members if type(member) in (dict, list)]):
            break
    else:
        raise too_deep
    return asked  # type: ignore[no-any-return]


def parsed(rewriter: Rewriter, body: bytes) -> Json:
    asked = json_object(body)
    try:
        rewriter.api.messages(asked)
    except ValueError:
        raise ProxyError(400, "bad_request", f"the body needs {rewriter.needs}") from None
    return asked
