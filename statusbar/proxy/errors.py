"""Failures that the proxy itself reports, in a shape that the OpenAI and Anthropic SDKs both read."""

from statusbar.apis.base import Json


class ProxyError(Exception):
    """Its message goes to the agent and the log, so it never holds a header, a query or a body."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"statusbar proxy: {message}")
        self.status = status
        self.code = code

    def body(self) -> Json:
        kind = "api_error" if self.status >= 500 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "code": self.code, "message": str(self), "param": None}}
