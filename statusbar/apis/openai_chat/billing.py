"""What a Chat Completions request may cost, and what its reply did cost."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis.anthropic.billing import least_cap, thinking_below
from statusbar.apis.billing import Billing, Terms
from statusbar.apis.usage import (
    context_in,
    count_in,
    extracted,
    reconciled,
    text_in,
    with_counts,
    with_fees,
)
from statusbar.patterns import lazy
from statusbar.prices import Billed

_CONTEXT = ("service_tier", "speed")
_CAPS = ("max_tokens", "max_completion_tokens")
_LITELLM_WRITES = ("prompt_tokens_details", "cache_creation_token_details")
_OPENAI = lazy(r"^openai$|^https://([\w-]+\.)?api\.openai\.com")
_AZURE = lazy(r"^azure$|^https://[^/]*\.azure(\.com|-api\.net)")
_REASONS = lazy(r"(^|[/:])(o\d|gpt-([5-9]|[12]\d))")
_PREDATES_REASONING = lazy(r"gpt-[34]")


class ChatBilling(Billing):
    rereads_reasoning = False

    def terms(self, request: Mapping[str, Any]) -> Terms:
        # With both caps set, servers differ in which one they obey.
        caps = [cap for key in _CAPS if (cap := count_in(request, key))]
        return Terms(
            model=text_in("model", request),
            cap=max(caps, default=None),
            least=least_cap(request),  # gateways pass `thinking` on to Anthropic
            replies=count_in(request, "n") or 1,
            context=context_in(_CONTEXT, request),
            resumes=request.get("resumes") is True,  # only an adapter says so
        )

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        own = [key for key in _CAPS if request.get(key) is not None]
        capped = dict(request)
        for key in own or [_honoured(text_in("model", request), provider)]:
            capped[key] = min(count_in(request, key) or cap, cap)
        return thinking_below(capped, cap)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        model = self.model(request, body)
        if stated := self.stated(request, body):
            return stated
        usage = body.get("usage")
        counts = with_counts(usage, "prompt_tokens", "completion_tokens")
        if not (units := extracted("openai", "chat", {"usage": counts})):
            return []
        units = with_fees(
            units,
            cache_read_tokens=_first(usage, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"),
            cache_write_tokens=_first(usage, "cache_creation_input_tokens"),
            cache_write_1h_tokens=count_in(usage, *_LITELLM_WRITES, "ephemeral_1h_input_tokens"),
            web_searches=count_in(usage, "server_tool_use", "web_search_requests")
            or int(request.get("web_search_options") is not None),
        )
        units = reconciled(units, count_in(usage, "total_tokens"))
        return [Billed(model, units, context_in(_CONTEXT, body, usage, request))]


def _honoured(model: str, provider: str) -> str:
    """OpenAI's reasoning models reject max_tokens, and many servers that copy the API know nothing else."""
    # On Azure a model goes by the name that its owner gave it, and old versions of the API know only max_tokens.
    on_azure = _AZURE.search(provider) and not _PREDATES_REASONING.search(model)
    return "max_completion_tokens" if on_azure or _OPENAI.search(provider) or _REASONS.search(model) else "max_tokens"


def _first(usage: Any, *keys: str) -> int | None:
    return next(filter(None, (count_in(usage, key) for key in keys)), None)


BILLING = ChatBilling()
