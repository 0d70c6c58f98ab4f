"""Reading and writing JSON bodies.

One long call into C keeps the interpreter's lock, and so holds up the event loop even from another thread. A large body
is therefore handled in pieces.
"""

import json
from typing import Any

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter
from statusbar.apis.sse import decode, encode
from statusbar.nesting import deeper_than
from statusbar.proxy.errors import ProxyError
from statusbar.threads import is_large

DEEPEST = 200


def decoded(body: bytes) -> Any:
    """A large body is parsed with a hook that does nothing, because each call of it lets other threads run."""
    return json.loads(body, object_hook=lambda value: value) if is_large(body) else decode(body)


def encoded(value: Any, in_pieces: bool) -> bytes:
    """The pieces are the members of a body's lists, such as its messages."""
    if in_pieces and type(value) is dict:
        return b"{%b}" % b",".join([b"%b:%b" % (encode(key), encoded(item, True)) for key, item in value.items()])
    if in_pieces and type(value) is list:
        return b"[%b]" % b",".join([encode(item) for item in value])
    return encode(value)


def json_object(body: bytes) -> Json:
    try:
        asked = decoded(body)
        is_too_deep = deeper_than(asked, DEEPEST)
    except ValueError as error:
        raise ProxyError(400, "bad_request", f"the body is not JSON: {error}") from None
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise ProxyError(400, "bad_request", f"the body is nested more than {DEEPEST} levels deep; flatten it")
    if not isinstance(asked, dict):
        raise ProxyError(400, "bad_request", "the body must be a JSON object")
    return asked


def parsed(rewriter: Rewriter, body: bytes) -> Json:
    asked = json_object(body)
    try:
        rewriter.api.messages(asked)
    except ValueError:
        raise ProxyError(400, "bad_request", f"the body needs {rewriter.needs}") from None
    return asked
