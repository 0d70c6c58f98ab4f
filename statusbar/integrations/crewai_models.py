"""A CrewAI model whose turns carry the bar, and all of whose requests are held to the budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import extract_tool_call_info
from crewai.utilities.i18n import I18N_DEFAULT

from statusbar import BudgetExceeded, ModelCall
from statusbar.integrations.costs import CAPS, FILE, billed, capped, own_cap, terms_view, url_of
from statusbar.integrations.runs import Bound, Run, bound
from statusbar.integrations.views import Json, model_view, response_view

_CHANGED = frozenset((*CAPS, "thinking", "additional_params"))  # the settings that a cap may change
_SUMMARIZER = I18N_DEFAULT.slice("summarizer_system_message")


class _Use(NamedTuple):
    run: Run
    takes_turns: bool


@dataclass
class _Sending:
    """One request. A model keeps only a running total, which agents that share it add to at the same time."""

    model: Any
    settings: Json
    usage: Any = field(default_factory=UsageMetrics)
    total: int = 0


_SENDING: ContextVar[_Sending | None] = ContextVar("statusbar_crewai_request", default=None)


def for_run(llm: Any, run: Run, *, takes_turns: bool) -> Any:
    """The model, counted in this run. Unless it `takes_turns`, its requests get no bar and take no step."""
    return bound(llm, _Capped if run.bar.has_budget else _WithBar, _Use(run, takes_turns))


class _WithBar(Bound):
    def call(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "statusbar_run"):  # a copy of an agent has a copy of its model, which no run has yet
            return super().call(messages, tools, *args, **kwargs)  # type: ignore[misc]
        request, options = self._request(messages, tools, kwargs)
        with self._stopping(options):
            call = self.statusbar_run.run.chat.begin(request, **options)
            with call, self._sending(call) as sending:
                answer = super().call(call.request["messages"], tools, *args, **kwargs)  # type: ignore[misc]
                call.complete(_response(answer, sending))
        return answer

    async def acall(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "statusbar_run"):
            return await super().acall(messages, tools, *args, **kwargs)  # type: ignore[misc]
        request, options = self._request(messages, tools, kwargs)
        with self._stopping(options):
            call = await self.statusbar_run.run.chat.abegin(request, **options)
            async with call:
                with self._sending(call) as sending:
                    answer = await super().acall(call.request["messages"], tools, *args, **kwargs)  # type: ignore[misc]
                await call.acomplete(_response(answer, sending))
        return answer

    def _track_token_usage_internal(self, usage_data: Json) -> None:
        super()._track_token_usage_internal(usage_data)  # type: ignore[misc]
        if (sending := _SENDING.get()) and (more := UsageMetrics.from_provider_dict(usage_data)):
            sending.usage.add_usage_metrics(more)
            sending.total += usage_data.get("total_tokens") or 0

    def _request(self, messages: Any, tools: Any, given: Json) -> tuple[Json, Json]:
        """The request's view, and the options with which to begin it."""
        run, takes_turns = self.statusbar_run
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        is_aside = not takes_turns or (bool(messages) and messages[0].get("content") == _SUMMARIZER)
        request, options = {"messages": messages, "tools": tools}, {"aside": is_aside}
        if not run.bar.has_budget:
            return request, options
        own, output = self._settings(), given.get("response_model") or getattr(self, "response_format", None)
        schema = output.model_json_schema() if output and hasattr(output, "model_json_schema") else output
        files = [FILE for message in messages for _ in message.get("files") or ()]
        provider = url_of(own) or own.get("provider") or ""
        return request | terms_view(self.model, own, schema, files), {**options, "provider": provider}

    def _settings(self) -> Json:
        thinking = vars(self).get("thinking")
        return {**vars(self), "thinking": thinking.model_dump() if hasattr(thinking, "model_dump") else thinking}  # type: ignore[union-attr]

    @contextmanager
    def _stopping(self, options: Json) -> Iterator[None]:
        """CrewAI can go on without a plan, so an aside that the budget refuses does not stop the run."""
        self.statusbar_run.run.raise_if_stopped()
        try:
            yield
        except BudgetExceeded:
            if options["aside"]:
                raise
            with self.statusbar_run.run.noting_stop():
                raise

    @contextmanager
    def _sending(self, call: ModelCall) -> Iterator[_Sending]:
        token = _SENDING.set(sending := _Sending(self, self._with_cap(call) if call.output_cap else {}))
        try:
            yield sending
        finally:
            _SENDING.reset(token)

    def _with_cap(self, call: ModelCall) -> Json:
        own = self._settings()
        changed = capped(own, call)
        if own_cap(own) is None:  # each provider's class reads one of these
            changed |= dict.fromkeys(("max_tokens", "max_output_tokens"), call.output_cap)
        if "thinking" in changed and hasattr(thinking := vars(self)["thinking"], "model_copy"):
            changed["thinking"] = thinking.model_copy(update=changed["thinking"])
        return changed


class _Capped(_WithBar):
    """Shows the budget's cap to the current request alone. CrewAI knows a model by identity, so it cannot be copied."""

    def __getattribute__(self, name: str) -> Any:
        if name in _CHANGED and (sending := _SENDING.get()) and sending.model is self and name in sending.settings:
            return sending.settings[name]
        return super().__getattribute__(name)


def _response(answer: Any, sending: _Sending) -> Json:
    calls = filter(None, map(extract_tool_call_info, answer)) if isinstance(answer, list) else ()
    usage = sending.usage
    units = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "output_reasoning_tokens": min(usage.reasoning_tokens, usage.completion_tokens),
        "cache_read_tokens": usage.cached_prompt_tokens,
        "cache_write_tokens": usage.cache_creation_tokens,
    }
    view = model_view("" if isinstance(answer, list) else str(answer), calls)
    return response_view(view, billed("", units, sending.total))
