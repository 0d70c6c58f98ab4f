"""What a request of the OpenAI Agents SDK may cost, how to cap it, and what its reply did cost."""

from dataclasses import replace
from typing import Any

from agents import ModelSettings, OpenAIChatCompletionsModel

from statusbar import ModelCall
from statusbar.integrations.costs import capped, own_cap, terms_view, url_of
from statusbar.integrations.views import Json


def provider_of(model: Any) -> str:
    return url_of(getattr(model, "_client", None), model)


def terms_of(model: Any, instructions: Any, settings: ModelSettings, given: Json) -> Json:
    """The fields of a Responses request. `given` are the other arguments of the model's call."""
    output = given.get("output_schema")
    schema = output.json_schema() if output and not output.is_plain_text() else None
    terms = terms_view(getattr(model, "model", ""), vars(settings), instructions, schema)
    tools = [
        (tool.name, getattr(tool, "description", None), getattr(tool, "params_json_schema", None))
        for tool in given.get("tools") or ()
    ]
    tools += [(one.tool_name, one.tool_description, one.input_json_schema) for one in given.get("handoffs") or ()]
    terms["max_output_tokens"] = terms.pop("max_tokens")
    # They have no "name", since the bar's hints would then differ from those of a run with no budget.
    return terms | {"tools": [{"type": "function", "unseen": tool} for tool in tools]} if tools else terms


def with_cap(model: Any, settings: ModelSettings, call: ModelCall) -> ModelSettings:
    changed = capped(vars(settings), call, "max_tokens")
    is_openai = any(host in provider_of(model) for host in (".openai.com", ".azure.com"))
    if is_openai and isinstance(model, OpenAIChatCompletionsModel) and own_cap(vars(settings)) is None:
        # The SDK might send `max_tokens`, which OpenAI's reasoning models reject.
        changed["extra_args"] = {**(settings.extra_args or {}), "max_completion_tokens": changed.pop("max_tokens")}
    return replace(settings, **changed)


def usage_of(response: Any) -> Json:
    """A stream ends in the provider's own response. Otherwise the SDK keeps neither its model nor its tier."""
    usage = response.usage
    fields = {key: getattr(response, key, None) for key in ("model", "service_tier", "tool_usage")}
    if usage and (usage.input_tokens or usage.output_tokens):
        counts = {key: getattr(usage, key) for key in ("input_tokens", "output_tokens", "total_tokens")}
        details = {key: getattr(usage, key) for key in ("input_tokens_details", "output_tokens_details")}
        fields["usage"] = counts | {key: one.model_dump(exclude_none=True) for key, one in details.items() if one}
    return fields
