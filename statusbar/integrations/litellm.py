"""LiteLLM and its `Router`. The bar goes in before the request is translated, so every provider gets it."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import AsyncExitStack, ExitStack
from functools import wraps
from inspect import isroutine
from typing import Any

import litellm

from statusbar import Conversation, ModelCall, StatusBar
from statusbar.integrations.costs import CAPS, billed, embedding_view, own_cap, url_of

_CHAT, _RESPONSES = "openai_chat", "openai_responses"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# The other functions that a provider bills. Each may have an "a" in front, for its async form.
_UNSEEN = re.compile(
    r"a?(\w+_completion\w*|(completion|responses)_with_retries|schedule_\w+|responses_api_with_mcp|compact_responses"
    r"|anthropic_messages|(adapter_)?generate_content(_stream)?|image_(generation|edit|variation)|speech|transcription"
    r"|rerank|search|ocr|decisions|extraction|ingest|query|vector_store_search|run_thread(_stream)?|run_code"
    r"|video_(generation|remix|edit|extension)|create_(batch|fine_tuning_job|interaction|run|realtime_\w+)"
    r"|_?a?(realtime\w*|responses_websocket)|llm_passthrough_route)"
)


def _named(names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) > len(names):
        raise TypeError(f"too many positional arguments; pass those after {names[-1]} by name")
    return dict(**dict(zip(names, args, strict=False)), **kwargs)


def _ends_reply(chunk: Any) -> bool:
    finished = any(choice.finish_reason for choice in getattr(chunk, "choices", ()))
    return finished or getattr(chunk, "type", None) in _LAST_EVENTS


def _body(chunks: list[Any]) -> dict[str, Any]:
    whole = getattr(chunks[-1], "response", None) or litellm.stream_chunk_builder(chunks)
    if not any(getattr(one, "usage", None) for one in (*chunks, getattr(chunks[-1], "response", None))):
        whole.usage = None  # LiteLLM's guess would pass for the provider's count
    return dict(whole.model_dump(warnings=False))


def _embedded(response: Any) -> dict[str, Any]:
    tokens = getattr(getattr(response, "usage", None), "prompt_tokens", None)
    return billed(getattr(response, "model", ""), {"input_tokens": tokens})


def _watched(stream: Iterator[Any], call: ModelCall) -> Generator[Any]:
    """Usage follows the last chunk, at which a caller may stop, so it is read before that chunk is handed on."""
    chunks = []
    with call:
        for chunk in stream:
            chunks.append(chunk)
            if _ends_reply(chunk):
                rest = list(stream)
                call.complete(_body(chunks + rest))
                yield from (chunk, *rest)
                return
            yield chunk


async def _awatched(stream: AsyncIterator[Any], call: ModelCall) -> AsyncGenerator[Any]:
    chunks = []
    async with call:
        async for chunk in stream:
            chunks.append(chunk)
            if _ends_reply(chunk):
                rest = [one async for one in stream]
                await call.acomplete(_body(chunks + rest))
                for one in (chunk, *rest):
                    yield one
                return
            yield chunk


class _Stream:
    def __init__(self, stream: Any, call: ModelCall) -> None:
        self._stream, self._chunks, self._achunks = stream, _watched(stream, call), _awatched(stream, call)

    async def aclose(self) -> None:
        await self._achunks.aclose()
        await self._stream.aclose()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Libraries on top of LiteLLM tell a stream from a response by its class."""
        return type(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._chunks)

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._achunks)


class _Client:
    """The `litellm` module or a router, with the bar on its Chat Completions and Responses functions."""

    def __init__(self, inner: Any, bar: StatusBar | Conversation) -> None:
        vars(self).update(_inner=inner, _bar=bar)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_inner"), name)
        if not (self._bar.needs_usage and isroutine(found)):
            return found
        if name in ("embedding", "aembedding"):
            return self._embedding if name == "embedding" else self._aembedding
        if not _UNSEEN.fullmatch(name) or name.startswith(("mock_", "config_")):
            return found

        @wraps(found)
        def asking_first(*args: Any, **kwargs: Any) -> Any:
            self._bar.check_unseen(f"LiteLLM's {name}", "call it on the module or router that you did not wrap")
            return found(*args, **kwargs)

        return asking_first

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._inner, name, value)

    def completion(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask(self._inner.completion, _named(("model", "messages"), args, kwargs), _CHAT)

    async def acompletion(self, *args: Any, **kwargs: Any) -> Any:
        return await self._aask(self._inner.acompletion, _named(("model", "messages"), args, kwargs), _CHAT)

    def responses(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask(self._inner.responses, _named(("input", "model"), args, kwargs), _RESPONSES)

    async def aresponses(self, *args: Any, **kwargs: Any) -> Any:
        return await self._aask(self._inner.aresponses, _named(("input", "model"), args, kwargs), _RESPONSES)

    def _embedding(self, *args: Any, **kwargs: Any) -> Any:
        view, provider = self._embedding_view(args, kwargs)
        with self._bar.begin(view, provider=provider, aside=True) as call:
            response = self._inner.embedding(*args, **kwargs)
            call.complete(_embedded(response))
        return response

    async def _aembedding(self, *args: Any, **kwargs: Any) -> Any:
        view, provider = self._embedding_view(args, kwargs)
        async with await self._bar.abegin(view, provider=provider, aside=True) as call:
            response = await self._inner.aembedding(*args, **kwargs)
            await call.acomplete(_embedded(response))
        return response

    def _embedding_view(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], str]:
        request = _named(("model", "input"), args[:2], kwargs)
        return embedding_view(request.get("model"), request.get("input")), self._provider(request)

    def _ask(self, send: Callable[..., Any], request: dict[str, Any], api: str) -> Any:
        call = self._bar.begin(request, api, provider=self._provider(request))
        with ExitStack() as block:
            response = send(**self._sent(request, block.enter_context(call)))
            if request.get("stream"):
                block.pop_all()  # the stream ends the call
                return _Stream(response, call)
            call.complete(response.model_dump(warnings=False))
        return response

    async def _aask(self, send: Callable[..., Any], request: dict[str, Any], api: str) -> Any:
        call = await self._bar.abegin(request, api, provider=self._provider(request))
        async with AsyncExitStack() as block:
            response = await send(**self._sent(request, await block.enter_async_context(call)))
            if request.get("stream"):
                block.pop_all()  # the stream ends the call
                return _Stream(response, call)
            await call.acomplete(response.model_dump(warnings=False))
        return response

    def _provider(self, request: dict[str, Any]) -> str:
        if not self._bar.has_budget:
            return ""
        return url_of(request, *self._deployments(request)) or request.get("custom_llm_provider") or ""

    def _deployments(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        listed = () if self._inner is litellm else self._inner.get_model_list(request.get("model"))
        return [one["litellm_params"] for one in listed or ()]

    def _sent(self, request: dict[str, Any], call: ModelCall) -> dict[str, Any]:
        """A request's cap takes the place of a deployment's own, which the budget must not raise."""
        if call.output_cap is None or own_cap(request):
            return call.request
        cap = min([call.output_cap, *filter(None, map(own_cap, self._deployments(request)))])
        return call.request | {key: cap for key in CAPS if call.request.get(key)}


def wrap(client: Any, bar: StatusBar | Conversation) -> Any:
    if isinstance(client, _Client):  # the newer bar takes the older one's place
        client = client._inner
    if client is not litellm and not isinstance(client, litellm.Router):
        raise TypeError(f"wrap the litellm module itself, or a Router, not {type(client).__name__}")
    return _Client(client, bar)
