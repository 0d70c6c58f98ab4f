"""How a proxy is set up."""

from dataclasses import dataclass, replace
from typing import Any

from statusbar.application import load_bar
from statusbar.bar import StatusBar
from statusbar.config import read_config, settings_of
from statusbar.proxy.rules import check_held


@dataclass(frozen=True)
class Options:
    upstream: str
    config: str | None = None
    store: str | None = None
    show_only: bool = False
    max_reasks: int = 2
    max_body: int = 32_000_000  # bytes
    timeout: float = 600.0  # seconds of silence, from the upstream or from an agent that is sending its request
    mode: str | None = None  # in place of the config's
    record: str | None = None  # a folder
    application: str | None = None  # "module:name" of the bar whose settings and store it takes, in place of a config

    def read(self) -> dict[str, Any]:
        """The `StatusBar` arguments as they were given."""
        given = read_config(self.config) if self.config else {}
        if self.application:
            runtime = load_bar(self.application)._runtime
            given = {**vars(runtime.settings), "store": runtime.store}
        mode = self.mode or given.get("mode", "enforce")
        mode = "show" if self.show_only and mode == "enforce" else mode
        return {**given, "store": self.store or given.get("store"), "mode": mode}

    def bar(self) -> StatusBar:
        given = self.read()
        settings = settings_of(given)
        # The proxy cannot check a result, and an agent may send one twice, so a failure never refunds a call.
        quotas = [replace(quota, refund_failures=False) for quota in settings.quotas]
        if settings.mode != "enforce":
            given["on_store_error"] = "allow"
        bar = StatusBar(**{**given, "quotas": quotas, "guarded": ["*"]})
        check_held(bar._runtime)
        return bar
