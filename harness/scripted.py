"""A scripted model behind the real OpenAI SDK. It tests plumbing, and says nothing about how real models behave."""

import json
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

import httpx2
from openai import AsyncOpenAI, DefaultHttpxClient, OpenAI

# The SDK is built on httpx2 from version 3, and on httpx before that.
sdk_httpx: Any = httpx2 if issubclass(DefaultHttpxClient, httpx2.Client) else import_module("httpx")

_CLIENT_DEFAULTS: dict[str, Any] = {"api_key": "none", "base_url": "http://scripted.invalid/v1"}

Request = dict[str, Any]
ToolCall = tuple[str, dict[str, Any] | str]
Turn = str | ToolCall | Sequence[ToolCall] | dict[str, Any] | httpx2.Response


class ScriptedModel:
    """Answers Chat Completions requests from a script, with no network. It tests your code, and not a model.

    A request for which the script has no turn raises `AssertionError`. Used in a `with` block, it also raises that at
    the end if turns are left over.

    Args:
        script (Iterable | Callable): A list of turns, or a function that gets each request body and returns a turn. A
            turn is the text of an answer, a `(tool, arguments)` pair, a list of such pairs, a whole assistant message,
            or an HTTP response.

    Attributes:
        requests: The body of each request so far, as it was sent.
    """

    def __init__(self, script: Iterable[Turn] | Callable[[Request], Turn]) -> None:
        self.requests: list[Request] = []
        self._turns = [] if callable(script) else list(script)
        self._overrun: AssertionError | None = None
        self._reply = script if callable(script) else self._next_turn

    def client(self, **options: Any) -> OpenAI:
        """Return a real OpenAI client whose requests this script answers.

        Args:
            **options: Further arguments of `OpenAI`.
        """
        http_client = sdk_httpx.Client(transport=sdk_httpx.MockTransport(self._respond), trust_env=False)
        return OpenAI(**_CLIENT_DEFAULTS | options, http_client=http_client)

    def async_client(self, **options: Any) -> AsyncOpenAI:
        """Return a real async OpenAI client whose requests this script answers.

        Args:
            **options: Further arguments of `AsyncOpenAI`.
        """
        http_client = sdk_httpx.AsyncClient(transport=sdk_httpx.MockTransport(self._respond), trust_env=False)
        return AsyncOpenAI(**_CLIENT_DEFAULTS | options, http_client=http_client)

    def __enter__(self) -> "ScriptedModel":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None and self._overrun:  # an older SDK takes it for a lost connection
            raise self._overrun
        if error_type is None and self._turns:
            raise AssertionError(f"the script has unused turns: {self._turns}")

    def _next_turn(self, request: Request) -> Turn:
        if not self._turns:
            self._overrun = AssertionError(f"the script has no turn for request {len(self.requests)}")
            raise self._overrun
        return self._turns.pop(0)

    def _respond(self, http_request: Any) -> Any:
        response = self._handle(http_request)
        if isinstance(response, sdk_httpx.Response):
            return response
        return sdk_httpx.Response(response.status_code, headers=response.headers.raw, content=response.read())

    def _handle(self, http_request: httpx2.Request) -> httpx2.Response:
        request = json.loads(http_request.read())
        self.requests.append(request)
        number = len(self.requests)
        turn = self._reply(request)
        if isinstance(turn, httpx2.Response | sdk_httpx.Response):
            return turn
        message = _message(turn, number)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        body = {"id": f"scripted-{number}", "object": "chat.completion", "created": 0, "model": request["model"]}
        return httpx2.Response(200, json={**body, "choices": [choice]})


def _message(turn: Any, number: int) -> dict[str, Any]:
    if isinstance(turn, dict):
        return {"role": "assistant", **turn}
    if isinstance(turn, str):
        return {"role": "assistant", "content": turn}
    calls = [
        {
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate([turn] if isinstance(turn[0], str) else turn)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}
