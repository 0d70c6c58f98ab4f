"""How a proxy is set up."""

from dataclasses import dataclass, replace
from typing import Any

from statusbar.bar import StatusBar
from statusbar.config import read_config, settings_of


@dataclass(frozen=True)
class Options:
    upstream: str
    config: str | None = None
    store: str | None = None
    show_only: bool = False
    max_reasks: int = 2
    max_body: int = 32_000_000  # bytes
    timeout: float = 600.0  # seconds of silence, from the upstream or from an agent that is sending its request

    def read(self) -> dict[str, Any]:
        """The `StatusBar` arguments as they were given."""
        given = read_config(self.config) if self.config else {}
        return {**given, "store": self.store or given.get("store")}

    def bar(self) -> StatusBar:
        given = self.read()
        settings = settings_of(given)
        # A result is only the agent's word and can be sent twice, so it never buys a call back.
        quotas = [replace(quota, refund_failures=False) for quota in settings.quotas]
        if self.show_only and settings.mode == "enforce":
            given.update(mode="show", on_store_error="allow")
        return StatusBar(**{**given, "quotas": quotas})
