"""What an Anthropic request may cost, and what its reply did cost."""

from collections.abc import Iterator, Mapping
from typing import Any

from statusbar.apis.billing import Billing, Terms
from statusbar.apis.content import entries_of, field_of, parts_of
from statusbar.apis.usage import Units, context_in, count_in, lowered, text_in
from statusbar.prices import Billed

_CONTEXT = ("speed", "service_tier", "inference_geo")
_FREE_REFUSALS = ("cyber", "cryptanalysis", "general_harms", "")
_PARTS = {
    "cache_read_tokens": ("cache_read_input_tokens",),
    "cache_write_tokens": ("cache_creation_input_tokens",),
    "cache_write_5m_tokens": ("cache_creation", "ephemeral_5m_input_tokens"),
    "cache_write_1h_tokens": ("cache_creation", "ephemeral_1h_input_tokens"),
    "output_reasoning_tokens": ("output_tokens_details", "thinking_tokens"),
    "web_searches": ("server_tool_use", "web_search_requests"),
}
_LEAST_THINKING = 1024
# Anthropic adds a system prompt to any request with tools. These are its longest published lengths, in tokens.
_TOOLS_PROMPT, _TOOLS_PROMPT_OF_OPUS_4_7 = 589, 804
# A tool that Anthropic defines is only named in a request. These are high estimates of its definition, by its type.
_BUILT_IN = {"bash": 350, "text_editor": 1000, "toolset": 7000}
_OTHER_BUILT_IN = 2500


class AnthropicBilling(Billing):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        attempts = [request, *parts_of(request.get("fallbacks"))]
        caps = [cap for attempt in attempts if (cap := count_in(attempt, "max_tokens")) is not None]
        return Terms(
            model=text_in("model", request),
            cap=max(caps, default=None),
            # A resume is rejected unless it is edited as the paused request was, so it cannot get a lower cap.
            least=max([*map(least_cap, attempts), *(caps if self.resume_token(request) else ())]),
            context=context_in(_CONTEXT, request),
            hidden=_hidden(text_in("model", request), parts_of(request.get("tools"))),
            resumes=bool(self.resume_token(request)) or _continues_a_pause(request),
        )

    def pause_token(self, body: Mapping[str, Any]) -> str:
        return text_in("token", field_of(body.get("stop_details"), "resumption"))

    def resume_token(self, request: Mapping[str, Any]) -> str:
        return text_in("token", request.get("resumption"))

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        capped = _capped(request, cap)
        if fallbacks := parts_of(request.get("fallbacks")):  # each may have a cap and thinking of its own
            capped["fallbacks"] = [
                _capped(one, cap) if one.get("max_tokens") else thinking_below(one, capped["max_tokens"])
                for one in fallbacks
            ]
        return capped

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        usage = body.get("usage")
        if not (units := _units(usage)):
            return []
        answer = Billed(self.model(request, body), units, context_in(_CONTEXT, usage, request))
        return [answer, *_left_out(answer, request, body)]


def least_cap(request: Mapping[str, Any]) -> int:
    return _LEAST_THINKING + 1 if count_in(request, "thinking", "budget_tokens") else 1


def thinking_below(request: dict[str, Any], cap: int) -> dict[str, Any]:
    """A budget for thinking must be below the cap. One that is not gets half of it, to leave room for an answer."""
    if (count_in(request, "thinking", "budget_tokens") or 0) < max(cap, 1):
        return request
    return {**request, "thinking": lowered(request["thinking"], "budget_tokens", max(_LEAST_THINKING, cap // 2))}


def _capped(request: Mapping[str, Any], cap: int) -> dict[str, Any]:
    capped = lowered(request, "max_tokens", cap)
    return capped if capped["max_tokens"] == request.get("max_tokens") else thinking_below(capped, cap)


def _hidden(model: str, tools: list[dict[str, Any]]) -> int:
    kinds = [kind for tool in tools if (kind := text_in("type", tool)) not in ("", "custom")]
    sizes = (next((size for name, size in _BUILT_IN.items() if name in kind), _OTHER_BUILT_IN) for kind in kinds)
    prompt = _TOOLS_PROMPT_OF_OPUS_4_7 if "opus-4-7" in model else _TOOLS_PROMPT
    return prompt + sum(sizes) if tools else 0


def _continues_a_pause(request: Mapping[str, Any]) -> bool:
    """A turn that stopped with `pause_turn` is sent back as it is, and ends in a block of a server's tool."""
    last = next(reversed(entries_of(request, "messages")), None)
    blocks = parts_of(field_of(last, "content")) if field_of(last, "role") == "assistant" else []
    return bool(blocks) and text_in("type", blocks[-1]).endswith(("_tool_use", "_tool_result"))


def _units(usage: Any) -> Units:
    """The same as genai-prices extracts. A hook reads this too, and has no time to load the library."""
    fresh, output = count_in(usage, "input_tokens"), count_in(usage, "output_tokens")
    if fresh is None and output is None:
        return {}
    parts = {unit: count for unit, path in _PARTS.items() if (count := count_in(usage, *path))}
    prompt = (fresh or 0) + parts.get("cache_read_tokens", 0) + parts.get("cache_write_tokens", 0)
    return {"input_tokens": prompt, "output_tokens": output or 0, **parts}


def _left_out(answer: Billed, request: Mapping[str, Any], body: Mapping[str, Any]) -> Iterator[Billed]:
    """The top level of `usage` counts only the model that answered, and not its compactions."""
    iterations = parts_of(body["usage"].get("iterations"))
    attempts = [one for one in iterations if one.get("type") in ("message", "fallback_message")]
    answered = text_in("model", *attempts[-1:])
    for one in iterations:
        kind, model = one.get("type"), text_in("model", one)
        if not (units := _units(one)):
            continue
        if kind == "compaction":
            yield Billed(model or answer.model, units, answer.context)
        elif kind == "advisor_message":
            yield Billed(model or answer.model, units)
        elif kind == "message" and answered and model not in ("", answered) and not _is_free(one, body):
            yield Billed(model, units, context_in(_CONTEXT, request))


def _is_free(declined: Mapping[str, Any], body: Mapping[str, Any]) -> bool:
    """An attempt that was declined before any output is billed only in some categories. A new one counts as billed."""
    return not declined.get("output_tokens") and any(
        text_in("category", block["trigger"]) in _FREE_REFUSALS
        for block in parts_of(body.get("content"))
        if block.get("trigger") and text_in("model", block.get("from")) == declined["model"]
    )


BILLING = AnthropicBilling()
