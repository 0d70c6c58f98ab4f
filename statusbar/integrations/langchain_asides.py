"""Holding to the budget the requests that LangChain's own middleware makes, for a summary or a choice of tools.

One middleware cannot see another, and a callback cannot cap a request. So the hooks of those classes, and the way from
any chat model to its provider, are wrapped once a budget is in use. They change nothing in an agent that has none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from langchain.agents.middleware import LLMToolEmulator, LLMToolSelectorMiddleware, SummarizationMiddleware
from langchain_core.exceptions import ModelError
from langchain_core.language_models import BaseChatModel

from statusbar import BudgetExceeded, Conversation, StatusBar
from statusbar.integrations.handles import Handle
from statusbar.integrations.langchain_costs import terms_of, usage_of, with_cap
from statusbar.integrations.views import Json, model_view, response_view

RUN, FINDER = "statusbar_run", "statusbar_finder"  # the keys in an agent's state
UNSAVED = "unsaved"  # the text of a run's handle that the state does not have yet


class _Unaffordable(BudgetExceeded, ModelError):
    """LangChain does not try such a request again."""


class _Payer:
    """The conversation that pays for the requests of one hook."""

    def __init__(self, state: Any, runtime: Any) -> None:
        self._state, self._runtime = state, runtime
        self.made: Handle | None = None

    def chat(self) -> Conversation:
        """A run with no name may have had no turn yet. Its turns then use the conversation that is made here."""
        found: StatusBar | Conversation = self._state[FINDER].holds(self._state, self._runtime)
        if isinstance(found, StatusBar):
            found = found.conversation()
            self.made = self._state[RUN] = Handle.of(UNSAVED, found)
        return found


_PAYER: ContextVar[_Payer | None] = ContextVar("statusbar_langchain_payer", default=None)


@contextmanager
def _paid_by(payer: _Payer | None) -> Iterator[None]:
    token = _PAYER.set(payer)
    try:
        yield
    finally:
        _PAYER.reset(token)


def _payer(state: Any, runtime: Any) -> _Payer | None:
    return _Payer(state, runtime) if isinstance(state, dict) and isinstance(state.get(FINDER), Handle) else None


def _with_run(update: Json | None, payer: _Payer | None) -> Json | None:
    return {**(update or {}), RUN: Handle.of("run", payer.made.holds)} if payer and payer.made else update


def _summarize(hook: Any, self: Any, state: Any, runtime: Any) -> Any:
    """A summary that the budget cannot pay for is left out, so that the model may still have its last turn."""
    with _paid_by(payer := _payer(state, runtime)):
        try:
            return _with_run(hook(self, state, runtime), payer)
        except _Unaffordable:
            return None


async def _asummarize(hook: Any, self: Any, state: Any, runtime: Any) -> Any:
    with _paid_by(payer := _payer(state, runtime)):
        try:
            return _with_run(await hook(self, state, runtime), payer)
        except _Unaffordable:
            return None


def _around(hook: Any, self: Any, request: Any, handler: Any) -> Any:
    """Where the budget cannot pay for a choice of tools, all of them are offered."""

    def go_on(request: Any) -> Any:
        with _paid_by(None):
            return handler(request)

    with _paid_by(_payer(request.state, request.runtime)):
        try:
            return hook(self, request, go_on)
        except _Unaffordable:
            if isinstance(self, LLMToolEmulator):  # the real tool must not run in its place
                raise
    return go_on(request)


async def _aaround(hook: Any, self: Any, request: Any, handler: Any) -> Any:
    async def go_on(request: Any) -> Any:
        with _paid_by(None):
            return await handler(request)

    with _paid_by(_payer(request.state, request.runtime)):
        try:
            return await hook(self, request, go_on)
        except _Unaffordable:
            if isinstance(self, LLMToolEmulator):
                raise
    return await go_on(request)


def _request(model: Any, messages: list[Any], options: Json) -> tuple[Json, str]:
    said = [[message.content, getattr(message, "tool_calls", None)] for message in messages]
    return terms_of(model, options, said)


def _response(result: Any) -> Json:
    message = result.generations[0].message
    return response_view(model_view(str(message.text), ()), usage_of(message))


def _generate(generate: Any, self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **given: Any) -> Any:
    if (payer := _PAYER.get()) is None:
        return generate(self, messages, stop, run_manager, **given)
    request, provider = _request(self, messages, given)
    try:
        call = payer.chat().begin(request, provider=provider, aside=True)
    except BudgetExceeded as error:
        raise _Unaffordable(*error.args) from error
    with call, _paid_by(None):  # a model that hands the request on to another is counted once
        model, given = with_cap(self, given, call)
        result = generate(model, messages, stop, run_manager, **given)
        call.complete(_response(result))
    return result


async def _agenerate(
    generate: Any, self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **given: Any
) -> Any:
    if (payer := _PAYER.get()) is None:
        return await generate(self, messages, stop, run_manager, **given)
    request, provider = _request(self, messages, given)
    try:
        call = await payer.chat().abegin(request, provider=provider, aside=True)
    except BudgetExceeded as error:
        raise _Unaffordable(*error.args) from error
    async with call:
        with _paid_by(None):
            model, given = with_cap(self, given, call)
            result = await generate(model, messages, stop, run_manager, **given)
        await call.acomplete(_response(result))
    return result


def _wrap(cls: type, name: str, async_name: str, sync: Callable[..., Any], other: Callable[..., Any]) -> None:
    method, async_method = getattr(cls, name), getattr(cls, async_name)

    @wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return sync(method, *args, **kwargs)

    @wraps(async_method)
    async def awrapped(*args: Any, **kwargs: Any) -> Any:
        return await other(async_method, *args, **kwargs)

    setattr(cls, name, wrapped)
    setattr(cls, async_name, awrapped)


@cache
def install() -> None:
    _wrap(BaseChatModel, "_generate_with_cache", "_agenerate_with_cache", _generate, _agenerate)
    _wrap(SummarizationMiddleware, "before_model", "abefore_model", _summarize, _asummarize)
    _wrap(LLMToolSelectorMiddleware, "wrap_model_call", "awrap_model_call", _around, _aaround)
    _wrap(LLMToolEmulator, "wrap_tool_call", "awrap_tool_call", _around, _aaround)
