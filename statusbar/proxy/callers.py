"""Who is asking, and in which conversation."""

import hashlib
import re
from typing import NamedTuple

from starlette.requests import Request

from statusbar import agents
from statusbar.conversation.agent import Agent
from statusbar.conversation.directory import Directory
from statusbar.journal.journal import stored_name
from statusbar.proxy.errors import ProxyError
from statusbar.proxy.upstream import Headers
from statusbar.tracker.digests import digest

CONVERSATION_HEADER = "X-Statusbar-Conversation"
TENANT_HEADER = "X-Statusbar-Tenant"
_KEY_HEADERS = frozenset((b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key", b"ocp-apim-subscription-key"))
_KEY_PARAMETERS = ("key", "api-key", "api_key", "access_token")
_BEARER = re.compile(r"(?i)^bearer\s+")
_NAME = re.compile(r"[ -~]{1,200}")


class Caller(NamedTuple):
    id: str  # a digest of the credentials and the tenant; stored names depend on these bytes
    conversation: str | None  # as the log and `statusbar quota` name it
    tenant: str | None = None
    subagent: str | None = None
    client: agents.Agent | None = None  # the coding agent that sent the request, if it is one that we know

    @property
    def stored_name(self) -> str | None:
        return self.conversation and stored_name(self.conversation, self.tenant)

    def agent_in(self, directory: Directory) -> Agent | None:
        """None if the request names no conversation."""
        named = directory.named(self.conversation, self.tenant) if self.conversation else None
        return named.child(self.subagent) if named and self.subagent else named

    @property
    def reply_headers(self) -> Headers:
        return [(b"x-statusbar-stored-as", self.conversation.encode())] if self.conversation else []


def keys_in(request: Request) -> set[str]:
    values = (value.decode("latin-1").strip() for name, value in request.scope["headers"] if name in _KEY_HEADERS)
    keys = {_BEARER.sub("", value) for value in values}
    if request.scope["query_string"]:
        keys.update(value for name in _KEY_PARAMETERS for value in request.query_params.getlist(name))
    return keys


def identify(request: Request) -> Caller:
    keys = ascii(sorted(keys_in(request))).encode()
    owner = hashlib.blake2b(keys, digest_size=16, person=b"statusbar caller").hexdigest()
    name = _named_by(request, CONVERSATION_HEADER, "bad_conversation")
    tenant = _named_by(request, TENANT_HEADER, "bad_tenant")
    client, own_name, subagent = agents.sender_of(request.headers) or (None, None, None)
    name = name or _plain(own_name)
    return Caller(
        f"{owner} {tenant}" if tenant else owner, name and f"{owner}:{name}", tenant, _plain(subagent), client
    )


def _named_by(request: Request, header: str, code: str) -> str | None:
    names = set(request.headers.getlist(header))
    if len(names) > 1 or not all(map(_NAME.fullmatch, names)):
        raise ProxyError(400, code, f"the header {header} must hold one id of 1 to 200 printable ASCII characters")
    return names.pop() if names else None


def _plain(name: str | None) -> str | None:
    """A usable name from a coding agent's own header. The user cannot mend that header, so no value is an error."""
    return digest(name) if name and not _NAME.fullmatch(name) else name
