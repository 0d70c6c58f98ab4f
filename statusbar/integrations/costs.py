"""Describing a framework's request and reply to a budget, and putting the budget's cap into the model's settings."""

from collections.abc import Mapping
from typing import Any

from statusbar import ModelCall
from statusbar.integrations.views import Json

# The names that providers and frameworks have for the output cap.
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict", "maxTokens")
# The settings that hold further settings.
_NESTED = (
    "params",
    "model_kwargs",
    "additional_params",
    "extra_args",
    "extra_body",
    "inferenceConfig",
    "additional_request_fields",
    "additional_model_request_fields",
)
_PRICED = ("service_tier", "speed", "n", "thinking", "web_search_options")

# It stands for an image, a recording or a document, and is long enough to be estimated as one.
FILE: Json = {"data": "A" * 7000}


def _layers(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    inner = [settings[key] for key in _NESTED if isinstance(settings.get(key), Mapping)]
    return [settings, *[layer for one in inner for layer in _layers(one)]]


def _caps(layer: Mapping[str, Any]) -> dict[str, int]:
    return {key: int(cap) for key in CAPS if isinstance(cap := layer.get(key), int | float) and cap > 0}


def own_cap(settings: Mapping[str, Any]) -> int | None:
    """The output cap in these settings. Of several, it gives the highest, since the provider may obey any of them."""
    return max([cap for layer in _layers(settings) for cap in _caps(layer).values()], default=None)


def terms_view(model: object, settings: Mapping[str, Any], *unseen: Any) -> Json:
    """The fields to add to a request's view. `unseen` is all of the prompt that the view of its history leaves out.

    It goes in a field of its own, because a change to a message would move the bars that are stored for it.
    """
    priced = {key: layer[key] for layer in _layers(settings) for key in _PRICED if layer.get(key) is not None}
    return {"model": str(model or ""), "max_tokens": own_cap(settings), **priced, "unseen": unseen}


def embedding_view(model: object, texts: Any) -> Json:
    """A request for embeddings, which has no output."""
    return {"model": str(model or ""), "messages": [], "max_tokens": 1, "embeds": texts}


def capped(settings: Mapping[str, Any], call: ModelCall, key: str | None = None) -> Json:
    """The settings that the call's cap changes, with their new values.

    Settings with no cap get one under `key`, or else in the field that a Chat Completions server obeys for the model.
    """
    if (cap := call.output_cap) is None:
        return {}
    changed = _lowered(settings, cap, call.request.get("thinking"))
    if own_cap(settings) is None:
        changed[key or ("max_tokens" if call.request.get("max_tokens") else "max_completion_tokens")] = cap
    return changed


def _lowered(settings: Mapping[str, Any], cap: int, thinking: Any) -> Json:
    changed: Json = {key: cap for key, own in _caps(settings).items() if own > cap}
    if thinking and isinstance(settings.get("thinking"), Mapping):  # its budget must stay below the cap
        changed["thinking"] = thinking
    for key in _NESTED:
        if isinstance(inner := settings.get(key), Mapping) and (lower := _lowered(inner, cap, thinking)):
            changed[key] = {**inner, **lower}
    return changed


def url_of(*holders: Any) -> str:
    """The base URL of the first of these clients or settings that has one."""
    for holder in holders:
        for key in ("base_url", "api_base"):
            if url := holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None):
                return str(url)
    return ""


def billed(model: object, units: Mapping[str, Any], total: int | None = None, *contexts: Any) -> Json:
    """The field that gives a reply's usage, in genai-prices' units. With no tokens, a budget estimates them.

    What `total` has beyond the input and the output is reasoning. `contexts` may name the tier or the speed.
    """
    counts = {name: count for name, count in units.items() if isinstance(count, int | float) and count}
    if (unlisted := (total or 0) - counts.get("input_tokens", 0) - counts.get("output_tokens", 0)) > 0:
        counts["output_tokens"] = counts.get("output_tokens", 0) + unlisted
    if not (counts.get("input_tokens") or counts.get("output_tokens")):
        return {}
    keys = "service_tier", "speed", "inference_geo"
    context = {key: one[key] for one in contexts if isinstance(one, Mapping) for key in keys if one.get(key)}
    return {"billed": [{"model": str(model or ""), "units": counts, "context": context}]}
