"""What a request to a LangChain model may cost, how to cap it, and what its reply did cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ChatMessage, SystemMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool

from statusbar import ModelCall
from statusbar.integrations.costs import CAPS, billed, capped, own_cap, terms_view, url_of
from statusbar.integrations.views import Json

_PROVIDERS = {"google_genai": "google", "google_vertexai": "google", "amazon_bedrock": "aws", "xai": "x-ai"}
_INPUT_UNITS = {
    "cache_read": "cache_read_tokens",
    "cache_creation": "cache_write_tokens",
    "ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "audio": "input_audio_tokens",
}
_OUTPUT_UNITS = {"reasoning": "output_reasoning_tokens", "audio": "output_audio_tokens"}


def _unbound(model: Any, options: Mapping[str, Any]) -> tuple[Any, Json]:
    while isinstance(model, RunnableBinding):
        model, options = model.bound, {**model.kwargs, **options}
    return model, dict(options)


def terms_of(model: Any, options: Mapping[str, Any], *unseen: Any) -> tuple[Json, str]:
    """The fields for the request's view, and its provider. `options` are the keyword arguments of the model's call."""
    model, options = _unbound(model, options)
    traced = model._get_ls_params(**options) if hasattr(model, "_get_ls_params") else {}
    name = traced.get("ls_provider", "")
    provider = url_of(getattr(model, "root_client", None)) or _PROVIDERS.get(name, name)
    return terms_view(traced.get("ls_model_name"), {**vars(model), **options}, options, *unseen), provider


def unseen_in(messages: Sequence[Any], tools: Sequence[Any], output: Any = None) -> list[Any]:
    """`output` is the agent's `response_format`."""
    specs = getattr(output, "schema_specs", None) or [getattr(output, "schema_spec", None)]
    schema = getattr(output, "schema", output)
    return [
        [one.content for one in messages if isinstance(one, SystemMessage | ChatMessage)],
        [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools],
        [spec.json_schema for spec in specs] if specs[0] else schema and _json_schema(schema),
    ]


def _json_schema(schema: Any) -> Any:
    from pydantic import TypeAdapter

    return schema if isinstance(schema, dict) else TypeAdapter(schema).json_schema()


def with_cap(model: Any, options: Mapping[str, Any], call: ModelCall) -> tuple[Any, Json]:
    """A model and options that ask for a stream's usage and have the call's cap. The originals are not changed."""
    fields = getattr(type(model), "model_fields", {})
    field = next((key for key in CAPS if key in fields), None)
    # With a server other than OpenAI's, `ChatOpenAI` does not ask for a stream's usage unless it is told to.
    update: Json = {"stream_usage": True} if call.needs_usage and vars(model).get("stream_usage", True) is None else {}
    inner, given = _unbound(model, options)
    if field:
        update |= capped(vars(model), call, field)
    if not field or own_cap(given):
        key = next((key for key in CAPS if key in getattr(type(inner), "model_fields", {})), "max_tokens")
        options = {**options, **capped(given, call, key)}
    return model.model_copy(update=update) if update else model, dict(options)


def usage_of(message: AIMessage) -> Json:
    usage: Any = message.usage_metadata or {}
    metadata = message.response_metadata
    units = {key: usage.get(key) for key in ("input_tokens", "output_tokens")}
    for side, names in ("input_token_details", _INPUT_UNITS), ("output_token_details", _OUTPUT_UNITS):
        for kind, count in (usage.get(side) or {}).items():  # OpenAI's tier goes in front, as in "flex_cache_read"
            units |= {unit: count for name, unit in names.items() if kind.endswith(name)}
    if not units.get("cache_write_tokens"):
        details = usage.get("input_token_details") or {}
        units["cache_write_tokens"] = sum(count or 0 for kind, count in details.items() if "ephemeral" in kind)
    raw = metadata.get("usage") or metadata.get("token_usage") or {}
    blocks = [block for block in message.content if isinstance(block, dict)]
    counted = (raw.get("server_tool_use") or {}).get("web_search_requests") if isinstance(raw, dict) else None
    grounded = len((metadata.get("grounding_metadata") or {}).get("web_search_queries") or ())
    units["web_searches"] = counted or grounded or sum(_is_search(block, "web_search") for block in blocks)
    units["storage_searches"] = sum(_is_search(block, "file_search") for block in blocks)
    return billed(metadata.get("model_name") or metadata.get("model"), units, usage.get("total_tokens"), metadata, raw)


def _is_search(block: Json, tool: str) -> bool:
    """Opening a page, or looking in one, has no fee."""
    kind, action = block.get("type"), block.get("action") or block.get("args")
    is_call = kind == f"{tool}_call" or (kind in ("server_tool_call", "server_tool_use") and block.get("name") == tool)
    return is_call and (not isinstance(action, dict) or action.get("type", "search") == "search")
