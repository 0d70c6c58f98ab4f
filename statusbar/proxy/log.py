"""The proxy's log. Its reader writes no Python, so a warning's cure is a header or a setting."""

import logging
from collections.abc import Hashable

from statusbar.proxy.callers import CONVERSATION_HEADER, TENANT_HEADER
from statusbar.reporting import Reporter

log = logging.getLogger("statusbar.proxy")

NAME_IT = f"Send the header {CONVERSATION_HEADER} with every request of a conversation."
_CURES = {
    "tenant": f"Send the header {TENANT_HEADER} with every request.",
    "no usage": f"Have the upstream report usage, and send every turn through the proxy with {CONVERSATION_HEADER}.",
    "price": "Set tokens in place of usd under [budget].",
    "unguarded": "Send every request through the proxy. It cannot refuse a tool that the provider runs.",
}


class ProxyReporter(Reporter):
    def warn(self, cause: Hashable, message: str, **fields: str | None) -> None:
        facts, _, cure = message.rpartition(". ")
        if "chat." in cure or "bar.conversation" in cure:
            parts = cause if isinstance(cause, tuple) else (cause,)
            message = f"{facts}. {next((_CURES[part] for part in parts if part in _CURES), NAME_IT)}"
        if self.is_new(cause):
            self.report("warning", reason=message, **fields)
