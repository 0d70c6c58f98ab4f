"""One request to the model: its reply in plain values, or a one-line error."""

import json
import re
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import openai
from openai.types.chat import ChatCompletion

from statusbar import Conversation

Message = dict[str, Any]

_SET_BY_THE_LOOP = {"model", "messages", "tools", "tool_choice", "stream"}
# Bare JSON only at the start, since an answer may quote some. A schema also has "parameters", but they have a type.
_CALL_AS_TEXT = re.compile(
    r'(\A|<tool_call>\s*)\{\s*"name":\s*"[\w-]+",\s*("arguments":|"parameters":(?!\s*\{\s*"type":\s*"object"))'
)
_THINKING = re.compile(r"\A<think>.*?</think>\s*", re.DOTALL)
_ADVICE = {401: "check the API key", 403: "check the API key's rights", 404: "check the model's name and the base URL"}


class ModelError(Exception):
    """The model could not be asked. The message is one line and holds no key."""


@dataclass(frozen=True)
class Reply:
    """`message` is ready for the history; `calls` are as the model wrote them."""

    message: Message
    calls: list[dict[str, Any]]
    finish_reason: str | None
    usage: dict[str, int]
    bar: str
    seconds: float

    @property
    def text(self) -> str:
        """Without the reasoning, which some servers leave in the content."""
        return _THINKING.sub("", text_of(self.message))

    @property
    def is_answer(self) -> bool:
        """Not when it is empty, or is a call that a small model wrote in a form its server did not recognise."""
        return bool(self.text) and not _CALL_AS_TEXT.search(self.text)

    @property
    def declined(self) -> str:
        filtered = "the server's content filter stopped the reply" if self.finish_reason == "content_filter" else ""
        return self.message.get("refusal") or filtered


class Model:
    def __init__(
        self, client: openai.OpenAI, name: str, tools: list[dict[str, Any]], options: Mapping[str, Any]
    ) -> None:
        if not isinstance(client, openai.OpenAI):
            raise TypeError(f"the agent needs a synchronous openai.OpenAI client, not {type(client).__name__}")
        if taken := sorted(_SET_BY_THE_LOOP & options.keys()):
            raise ValueError(f"request_options cannot set {', '.join(taken)}")
        self._client = client
        self._name = name
        self._chat: Conversation | None = None
        self._tools = tools
        self._options = dict(options)
        # A URL can hold a password or a key, and this one goes into traces and messages.
        self._url = str(client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")

    def bound(self, chat: Conversation) -> Self:
        """A copy whose requests carry this conversation's bar."""
        model = copy(self)
        model._client, model._chat = chat.wrap(self._client), chat
        return model

    def settings(self) -> dict[str, Any]:
        tools = [schema["function"]["name"] for schema in self._tools]
        return {"model": self._name, "base_url": self._url, "tools": tools, "bar": self._chat is not None}

    def request(self, messages: list[Message]) -> dict[str, Any]:
        return {"model": self._name, "messages": list(messages), **({"tools": self._tools} if self._tools else {})}

    def ask(self, messages: list[Message], *, allow_tools: bool) -> Reply:
        request = self.request(messages)
        if self._tools and not allow_tools:
            request["tool_choice"] = "none"  # Removing the tools instead would lose the cached prefix.
        started = time.monotonic()
        try:
            completion = self._client.chat.completions.create(**request, **self._options)
            bar = self._chat.state(request).bar if self._chat else ""
        except (openai.OpenAIError, json.JSONDecodeError) as error:
            raise ModelError(self._one_line(self._explain(error))) from error
        if not isinstance(completion, ChatCompletion) or not completion.choices or not completion.choices[0].message:
            body = completion.to_json(warnings=False) if isinstance(completion, ChatCompletion) else completion
            raise ModelError(self._one_line(f"{self._url} did not send a chat completion: {body}"))
        choice = completion.choices[0]
        if str(choice.finish_reason) == "error":  # A gateway's model failed after the 200 had been sent.
            cause = getattr(choice, "error", None) or "no reason given"
            raise ModelError(self._one_line(f"{self._url} failed in the middle of its reply: {cause}"))
        message = _sendable(choice.message.to_dict(warnings=False))
        calls = message.get("tool_calls") or []
        seconds = time.monotonic() - started
        return Reply(_for_history(message), calls, choice.finish_reason, _usage(completion), bar, seconds)

    def _explain(self, error: Exception) -> str:
        match error:
            case openai.APITimeoutError():
                return f"{self._url} did not answer in time; raise the timeout if the model is slow"
            case openai.APIConnectionError():
                return f"cannot reach {self._url}: {error.__cause__ or error}"
            case openai.APIStatusError(status_code=status, body=body):
                said = body.get("message", body) if isinstance(body, dict) else body
                advice = f" ({_ADVICE[status]})" if status in _ADVICE else ""
                return f"{self._url} answered HTTP {status}{advice}: {said or 'no reason given'}"
            case json.JSONDecodeError():
                return f"{self._url} did not send valid JSON: {error}"
        return f"the request to {self._url} failed: {error}"

    def _one_line(self, text: str) -> str:
        # Some servers echo the key. A short one is a local server's placeholder, and may be an ordinary word.
        if len(key := self._client.api_key) >= 12:
            text = text.replace(key, "[key]")
        return " ".join(text.split())[:400]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if isinstance(part, dict))
    return str(content).strip()


def name_of(call: dict[str, Any]) -> str:
    return str((call.get("function") or call.get("custom") or {}).get("name") or "")


def arguments_of(call: dict[str, Any]) -> str:
    """Compatible servers send "" or "null" for no arguments, and some send an object in place of its JSON."""
    arguments = (call.get("function") or {}).get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return "{}" if text.strip() in ("", "null") else text


def _sendable(reply: Message) -> Message:
    """A reply that was cut inside an emoji holds a lone surrogate, which no later request could carry."""
    return dict(json.loads(json.dumps(reply, ensure_ascii=False).encode(errors="replace")))


def _for_history(reply: Message) -> Message:
    """Keep unknown fields, since some servers need their reasoning back. Drop empty ones, which others reject."""
    message = {key: value for key, value in reply.items() if value not in (None, [])}
    if "tool_calls" in message:
        message["tool_calls"] = [_with_json_arguments(call) for call in message["tool_calls"]]
    return {"role": "assistant", "content": None if "tool_calls" in message else "", **message}


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp fails every later request if the history holds arguments that are not JSON, so wrap those."""
    if not (function := call.get("function")):
        return call
    text = arguments_of(call)
    try:
        valid = isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        valid = False
    return {**call, "function": {**function, "arguments": text if valid else json.dumps({"invalid_json": text})}}


def _usage(completion: ChatCompletion) -> dict[str, int]:
    """Only the figures that the server reported: a missing one is not zero."""
    usage = completion.usage
    if usage is None:
        return {}
    figures = {
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": getattr(usage.prompt_tokens_details, "cached_tokens", None),
        "completion_tokens": usage.completion_tokens,
        "reasoning_tokens": getattr(usage.completion_tokens_details, "reasoning_tokens", None),
    }
    return {name: count for name, count in figures.items() if isinstance(count, int)}
