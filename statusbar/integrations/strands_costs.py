"""What a request to a Strands model may cost, how to cap it, and what its reply did cost."""

from collections.abc import AsyncIterator, Iterator
from copy import copy
from typing import Any

from strands.models import Model

from statusbar import ModelCall
from statusbar.integrations.costs import FILE, billed, capped, own_cap, terms_view, url_of
from statusbar.integrations.recast import mixed
from statusbar.integrations.runs import Run
from statusbar.integrations.views import Json, model_view, response_view

# By the module of a model's class: the part of its config that takes the cap, and the cap's name. With no name, it is
# the one that Chat Completions has for the model.
_CAP_PLACES = {
    "openai": ("params", None),
    "openai_responses": ("params", "max_output_tokens"),
    "litellm": ("params", "max_tokens"),
    "llamacpp": ("params", "max_tokens"),
    "gemini": ("params", "max_output_tokens"),
    "llamaapi": ("", "max_completion_tokens"),
}
_PROVIDERS = {"bedrock": "aws", "gemini": "google", "openai_responses": "openai"}
_FILES = ("image", "document", "video", "audio")


def _kind(model: Any) -> str:
    modules = (cls.__module__ for cls in type(model).__mro__)
    return next((name.split(".")[2] for name in modules if name.startswith("strands.models.")), "")


def _config(model: Any) -> Json:
    config = model.get_config()
    return config if isinstance(config, dict) else {}


def without_files(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(without_files, value))
    if not isinstance(value, dict):
        return value
    is_file = len(value) == 1 and any(isinstance(value.get(kind), dict) for kind in _FILES)
    return FILE if is_file else {key: without_files(one) for key, one in value.items() if key != "signature"}


def unseen_in(blocks: list[Json]) -> Iterator[Any]:
    """The blocks that a view has only a digest of, or nothing."""
    for block in blocks:
        if "toolResult" in block:
            yield from unseen_in(block["toolResult"]["content"])
        elif block.keys().isdisjoint(("text", "json", "toolUse")):
            yield without_files(block)


def terms_of(model: Any, *unseen: Any) -> tuple[Json, str]:
    """The fields for the request's view, and its provider."""
    config, kind = _config(model), _kind(model)
    provider = url_of(getattr(model, "client_args", None), getattr(model, "client", None)) or _PROVIDERS.get(kind, kind)
    return terms_view(config.get("model_id"), config, *unseen), provider


def with_cap(model: Any, call: ModelCall) -> Any:
    """The model, or a copy with the call's cap."""
    if call.output_cap is None or not isinstance(getattr(model, "config", None), dict):
        return model
    config, (place, key) = _config(model), _CAP_PLACES.get(_kind(model), ("", "max_tokens"))
    changed = capped(config, call, key)
    if place and own_cap(config) is None:
        changed = {place: {**(config.get(place) or {}), **changed}}
    twin = copy(model)
    twin.config = {**model.config, **changed}
    return twin


def usage_of(usage: Json | None) -> Json:
    if not usage:
        return {}
    sent, output = usage["inputTokens"], usage["outputTokens"]
    cached, written = usage.get("cacheReadInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
    # Only the total tells whether a provider counts its cache within the input or beside it.
    is_within = sent + output == usage["totalTokens"] and sent >= cached + written
    units = {"cache_read_tokens": cached, "cache_write_tokens": written, "output_tokens": output}
    return billed("", {"input_tokens": sent if is_within else sent + cached + written, **units}, usage["totalTokens"])


def with_asides(model: Any, run: Run) -> Any:
    """The same model, for requests that are no turn of its agent. A turn goes to `original(model)`."""
    return mixed(original(model), _Asides, _model=original(model), _run=run)


def original(model: Any) -> Any:
    return model._model if isinstance(model, _Asides) else model


class _Asides:
    _model: Any
    _run: Run

    async def _begin(self, messages: Any, *more: Any) -> ModelCall:
        if not hasattr(self._run, "chat"):  # the user's own code asks for a summary before any run
            self._run.start()
        request, provider = terms_of(self._model, without_files(list(messages)), *more)
        return await self._run.chat.abegin(request, provider=provider, aside=True)

    async def stream(self, messages: Any, tool_specs: Any = None, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        prompt = args[:1] or kwargs.get("system_prompt") or kwargs.get("system_prompt_content")
        async with await self._begin(messages, tool_specs, prompt) as call:
            async for event in with_cap(self._model, call).stream(messages, tool_specs, *args, **kwargs):
                if usage := usage_of(event.get("metadata", {}).get("usage")):
                    await call.acomplete(response_view(model_view("", ()), usage))
                yield event

    async def structured_output(self, output: Any, prompt: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Few models tell the usage of this one, which then stays counted at its estimate."""
        async with await self._begin(prompt, output.model_json_schema(), args, kwargs.get("system_prompt")) as call:
            async for event in with_cap(self._model, call).structured_output(output, prompt, *args, **kwargs):
                if "stop" in event and (usage := usage_of(event["stop"][2])):
                    await call.acomplete(response_view(model_view("", ()), usage))
                yield event

    async def summarize(self, messages: Any, **kwargs: Any) -> Any:
        if type(self._model).summarize is Model.summarize:  # it asks through `stream`
            return await Model.summarize(self, messages, **kwargs)
        prompt = [kwargs.get(key) for key in ("tool_specs", "system_prompt", "system_prompt_content", "instructions")]
        async with await self._begin(messages, prompt) as call:
            result = await with_cap(self._model, call).summarize(messages, **kwargs)
            await call.acomplete(response_view(model_view(str(result.content), ()), usage_of(result.usage)))
        return result
