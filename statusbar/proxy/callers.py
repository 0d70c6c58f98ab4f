"""Who is asking, and in which conversation."""

import hashlib
import re
from typing import NamedTuple

from starlette.requests import Request

from statusbar.proxy.errors import ProxyError

CONVERSATION_HEADER = "X-Statusbar-Conversation"
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key")
_KEY_PARAMETERS = ("key", "api-key", "api_key", "access_token")
_CONVERSATION_ID = re.compile(r"[ -~]{1,200}")


class Caller(NamedTuple):
    id: str  # a digest of the credentials; stored names depend on these bytes
    conversation: str | None  # as the store names it


def identify(request: Request) -> Caller:
    keys = {
        re.sub(r"(?i)^bearer\s+", "", value.strip()) for name in _KEY_HEADERS for value in request.headers.getlist(name)
    }
    keys.update(value for name in _KEY_PARAMETERS for value in request.query_params.getlist(name))
    caller = hashlib.blake2b(ascii(sorted(keys)).encode(), digest_size=16, person=b"statusbar caller").hexdigest()
    ids = set(request.headers.getlist(CONVERSATION_HEADER))
    if len(ids) > 1 or not all(map(_CONVERSATION_ID.fullmatch, ids)):
        raise ProxyError(400, "bad_conversation", f"{CONVERSATION_HEADER} takes one id of 1 to 200 ASCII characters")
    return Caller(caller, f"{caller}:{ids.pop()}" if ids else None)
