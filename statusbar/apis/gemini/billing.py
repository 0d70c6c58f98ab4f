"""What a Gemini request may cost, and what its reply did cost. Each field has two spellings."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis.billing import Billing, Terms
from statusbar.apis.content import entries_of, field_of, parts_of
from statusbar.apis.usage import count_in, extracted, lowered, reconciled, text_in, with_fees
from statusbar.patterns import lazy
from statusbar.prices import Billed

_CAPITAL, _AFTER_UNDERSCORE = lazy("[A-Z]"), lazy("_([a-z])")
_LEAST_THINKING = 512  # the lowest budget that every model accepts
_TIERS = {"ON_DEMAND": "standard", "ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}  # as Vertex names them


class GeminiBilling(Billing):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        config = request.get(_config_key(request))
        return Terms(
            model=text_in("model", request).removeprefix("models/"),
            cap=count_in(config, _key(config, "maxOutputTokens")) or None,
            replies=count_in(config, _key(config, "candidateCount")) or 1,
            context=_tier(request, config),
        )

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        # A request on the wire has its model in its URL, so one that names it and has no URL is for the SDK.
        is_for_sdk = "model" in request and "://" not in provider and _config_key(request) not in request
        where = "config" if is_for_sdk else _config_key(request)
        config = dict(request[where]) if isinstance(request.get(where), Mapping) else {}
        key = _key(config, "maxOutputTokens", snake=where != "generationConfig")
        config[key] = min(count_in(config, key) or cap, cap)
        # Thoughts count towards the cap, so a budget for them that fills it would leave no room for an answer.
        thinking = config.get(thinking_key := _key(config, "thinkingConfig"))
        if (count_in(thinking, budget_key := _key(thinking, "thinkingBudget")) or 0) >= cap:
            config[thinking_key] = lowered(config[thinking_key], budget_key, max(_LEAST_THINKING, cap // 2))
        return {**request, where: config}

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        if stated := self.stated(request, body):
            return stated
        usage = _in_camel_case(_field(body, "usageMetadata"))
        if not (units := extracted("google", "default", {"usageMetadata": usage})):
            return []
        model = self.model(request, body)
        units = with_fees(reconciled(units, count_in(usage, "totalTokenCount")), web_searches=_searches(model, body))
        served = _TIERS.get(text_in("trafficType", usage))
        return [
            Billed(model, units, {"service_tier": served} if served else _tier(usage) or self.terms(request).context)
        ]

    def model(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> str:
        return (text_in(_key(body, "modelVersion"), body) or text_in("model", request)).removeprefix("models/")


def billed_searches(model: str, queries: int) -> int:
    """Before Gemini 3, a grounded prompt has one fee however many queries it makes."""
    return min(queries, 1) if "gemini-1" in model or "gemini-2" in model else queries


def _searches(model: str, body: Mapping[str, Any]) -> int:
    groundings = [_field(candidate, "groundingMetadata") for candidate in parts_of(body.get("candidates"))]
    queries = {
        str(query)
        for grounding in parts_of(groundings)
        for name in ("webSearchQueries", "imageSearchQueries")
        for query in entries_of(grounding, _key(grounding, name))
        if query
    }
    return billed_searches(model, len(queries))


def _tier(*holders: Any) -> dict[str, str]:
    tiers = [tier for holder in holders if (tier := text_in(_key(holder, "serviceTier"), holder))]
    return {"service_tier": tiers[0].lower().removeprefix("service_tier_")} if tiers else {}


def _config_key(request: Mapping[str, Any]) -> str:
    """`config` is the SDK's own form."""
    return "config" if "config" in request else _key(request, "generationConfig")


def _key(holder: Any, name: str, *, snake: bool = False) -> str:
    """The spelling that the holder has. `snake` chooses where it has neither."""
    other = _CAPITAL.sub(lambda capital: "_" + capital[0].lower(), name)
    has = holder if isinstance(holder, Mapping) else ()
    return name if name in has else other if snake or other in has else name


def _field(holder: Any, name: str) -> Any:
    return field_of(holder, _key(holder, name))


def _in_camel_case(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_AFTER_UNDERSCORE.sub(lambda m: m[1].upper(), key): _in_camel_case(one) for key, one in value.items()}
    return [_in_camel_case(one) for one in value] if isinstance(value, list) else value


BILLING = GeminiBilling()
