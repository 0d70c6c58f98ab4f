"""Failures that the proxy itself reports, in a shape that the OpenAI and Anthropic SDKs both read."""

from statusbar.agents import Agent
from statusbar.apis.base import Json
from statusbar.conversation.aside import OutOfSight
from statusbar.runtime import Runtime
from statusbar.stores import StoreError
from statusbar.tracker.budget import BudgetExceeded


class ProxyError(Exception):
    """Its message goes to the agent and the log, so it never holds a header, a query or a body."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"statusbar proxy: {message}")
        self.status = status
        self.code = code

    def body(self) -> Json:
        kind = "api_error" if self.status >= 500 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "code": self.code, "message": str(self), "param": None}}


def too_large(limit: int) -> ProxyError:
    message = f"the request's body is over {limit:,} bytes, as sent or unpacked; shorten it, or raise --max-body"
    return ProxyError(413, "body_too_large", message)


def store_failed(runtime: Runtime, conversation: str | None, error: StoreError) -> None:
    """Report a fault in a step that the request needs, and stop the request unless `on_store_error` allows it."""
    runtime.reporter.report("store_error", conversation=conversation, reason=str(error))
    if runtime.settings.on_store_error != "allow":
        raise ProxyError(503, "store_error", "the store cannot be used; try again, or see the proxy's log") from None


def over_budget(error: BudgetExceeded, client: Agent | None) -> ProxyError:
    if isinstance(error, StoreError):
        return ProxyError(503, "store_error", f"{error}; the proxy's log has the cause")
    # Codex retries any status but 400. Claude Code sends a request twelve times on 400, and three on 402.
    status = 402 if client and client.name == "claude-code" else 400
    cure = "" if isinstance(error, OutOfSight) else "; start a new conversation, or raise the budget"
    return ProxyError(status, "budget_exceeded", f"{error}{cure}")
