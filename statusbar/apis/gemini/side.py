"""What Gemini's routes beside `generateContent` may cost, and what they did cost."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis.base import Json, StreamReader
from statusbar.apis.billing import Terms
from statusbar.apis.content import parts_of
from statusbar.apis.gemini.billing import BILLING, billed_searches
from statusbar.apis.side import LatestFields, SideRoute, uncappable
from statusbar.apis.usage import context_in, count_in, lowered, text_in, with_fees
from statusbar.prices import Billed

_AGENTS_OUTPUT = 32_000  # the tokens that are reserved for one of Google's agents, which takes no cap
# genai-prices reads the usage of `generateContent`, which has the same counts as an interaction's under other names.
_TOTALS = {
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_tokens": "totalTokenCount",
}
_MODALITIES = {
    "input_tokens_by_modality": "promptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
}


def _model(*holders: Any) -> str:
    return text_in("model", *holders).rpartition("/")[2]


def _input(model: str, tokens: int | None) -> list[Billed]:
    return [Billed(model, {"input_tokens": tokens, "output_tokens": 0})] if tokens else []


class Interactions(SideRoute):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        if agent := text_in("agent", request):
            return uncappable(agent, _AGENTS_OUTPUT)
        cap = count_in(request, "generation_config", "max_output_tokens")
        return Terms(_model(request), cap or None, context=context_in(("service_tier",), request))

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        config = request.get("generation_config")
        config = lowered(config if isinstance(config, Mapping) else {}, "max_output_tokens", cap)
        return {**request, "generation_config": config}

    def steps(self, request: Mapping[str, Any]) -> int:
        return int(not request.get("continuation_token"))

    def unfinished(self, body: Json) -> str:
        return text_in("id", body) if body.get("status") in ("queued", "in_progress") else ""

    def stream_reader(self) -> StreamReader:
        return LatestFields("interaction")

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        usage, model = body.get("usage"), _model(body, request) or text_in("agent", request)
        counts: Json = {name: count for key, name in _TOTALS.items() if (count := count_in(usage, key))}
        if not (counts and isinstance(usage, Mapping)):
            return []
        for key, name in _MODALITIES.items():
            counts[name] = [
                {"modality": text_in("modality", one).upper(), "tokenCount": count_in(one, "tokens") or 0}
                for one in parts_of(usage.get(key))
            ]
        tools = parts_of(usage.get("grounding_tool_count"))
        queries = sum(count_in(one, "count") or 0 for one in tools if one.get("type") == "google_search")
        context = context_in(("service_tier",), body, request)
        return [
            Billed(model, with_fees(dict(part.units), web_searches=billed_searches(model, queries)), context)
            for part in BILLING.billed({}, {"usageMetadata": counts})
        ]


class Embeddings(SideRoute):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        return uncappable(_model(request), 0)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        predictions = parts_of(body.get("predictions"))  # as Vertex answers for its older models
        tokens = sum(count_in(one, "embeddings", "statistics", "token_count") or 0 for one in predictions)
        return BILLING.billed(request, body) or _input(_model(request), tokens)


class Caches(SideRoute):
    """Making a cache is billed as input. Its storage is billed by the hour, and no reply tells of that."""

    def terms(self, request: Mapping[str, Any]) -> Terms:
        return uncappable(_model(request), 0)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return _input(_model(body, request), count_in(body, "usageMetadata", "totalTokenCount"))
