"""Gemini's Interactions route. It carries no bar, but it is billed, and genai-prices reads only its two main counts."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis.billing import Billing, Terms
from statusbar.apis.content import field_of, parts_of
from statusbar.apis.gemini.billing import billed_searches
from statusbar.apis.usage import context_in, count_in, extracted, lowered, reconciled, text_in, with_fees
from statusbar.prices import Billed

_CONTEXT = ("service_tier",)
# The names that `generateContent` has for the same counts.
_COUNTS = {
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
}
_MODALITIES = {
    "input_tokens_by_modality": "promptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}


class InteractionsBilling(Billing):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        return Terms(
            model=self.model(request, {}),
            cap=count_in(request, "generation_config", "max_output_tokens"),
            context=context_in(_CONTEXT, request),
            resumes=bool(request.get("continuation_token")),
        )

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        if request.get("agent"):  # a request to an agent has no field for a cap
            return dict(request)
        config = request.get("generation_config")
        config = config if isinstance(config, Mapping) else {}
        return {**request, "generation_config": lowered(config, "max_output_tokens", cap)}

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        usage, model = body.get("usage"), self.model(request, body)
        renamed: dict[str, Any] = {name: count_in(usage, key) for key, name in _COUNTS.items()}
        for key, name in _MODALITIES.items():
            renamed[name] = [{**part, "tokenCount": part.get("tokens")} for part in parts_of(field_of(usage, key))]
        if not (units := extracted("google", "default", {"usageMetadata": renamed})):
            return []
        groundings = parts_of(field_of(usage, "grounding_tool_count"))
        queries = sum(count_in(one, "count") or 0 for one in groundings if one.get("type") == "google_search")
        units = reconciled(units, count_in(usage, "total_tokens"))
        units = with_fees(units, web_searches=billed_searches(model, queries))
        return [Billed(model, units, context_in(_CONTEXT, body, request))]

    def model(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> str:
        return (text_in("model", body, request) or text_in("agent", body, request)).removeprefix("models/")


BILLING = InteractionsBilling()
