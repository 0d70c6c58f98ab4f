"""What the proxy must write in each API's terms. Reading is the dialects' job."""

from functools import cache

from statusbar.integrations.proxy.wires.anthropic import AnthropicWire
from statusbar.integrations.proxy.wires.base import Splicer, Wire
from statusbar.integrations.proxy.wires.chat import ChatWire
from statusbar.integrations.proxy.wires.responses import ResponsesWire

__all__ = ["Splicer", "Wire", "wire_for"]


@cache
def _wires() -> tuple[Wire, ...]:
    return ChatWire(), ResponsesWire(), AnthropicWire()


def wire_for(path: str) -> Wire | None:
    """Lenient, because a spelling that the upstream accepts and we do not would go round the quotas."""
    tidy = "/" + "/".join(filter(None, path.lower().split("/")))
    return next((wire for wire in _wires() if wire.dialect.serves(tidy)), None)
