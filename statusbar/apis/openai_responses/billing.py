"""What a Responses request may cost, and what its reply did cost. A compaction's reply is read in the same way."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis.billing import Billing, Terms
from statusbar.apis.content import field_of, parts_of
from statusbar.apis.usage import context_in, count_in, extracted, lowered, reconciled, text_in, with_counts, with_fees
from statusbar.prices import Billed

_CONTEXT = ("service_tier",)
_LEAST_CAP = 16
_IMAGE_MODEL = "gpt-image-1"  # where the tool names none


class ResponsesBilling(Billing):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        return Terms(
            model=text_in("model", request),
            cap=count_in(request, "max_output_tokens"),
            least=_LEAST_CAP,
            context=context_in(_CONTEXT, request),
        )

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        return lowered(request, "max_output_tokens", cap)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        usage = body.get("usage")
        counts = with_counts(usage, "input_tokens", "output_tokens")
        if not (units := extracted("openai", "responses", {"usage": counts})):
            return []
        items = parts_of(body.get("output"))
        searches = count_in(body, "tool_usage", "web_search", "num_requests")
        units = with_fees(
            reconciled(units, count_in(usage, "total_tokens")),
            web_searches=sum(map(_is_search, items)) if searches is None else searches,
            storage_searches=sum(item.get("type") == "file_search_call" for item in items),
        )
        return [Billed(self.model(request, body), units, context_in(_CONTEXT, body, request)), *_images(request, body)]


def _is_search(item: Mapping[str, Any]) -> bool:
    """Opening a page, or looking in one, has no fee."""
    return item.get("type") == "web_search_call" and text_in("type", item.get("action")) in ("search", "")


def _images(request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
    """The tool that makes images has a model of its own, whose tokens are not in `usage`."""
    usage = field_of(body.get("tool_usage"), "image_gen")
    if not count_in(usage, "total_tokens") or not (units := extracted("openai", "images", {"usage": usage})):
        return []
    if not usage.get("output_tokens_details"):
        units["output_image_tokens"] = units["output_tokens"]
    tools = [*parts_of(body.get("tools")), *parts_of(request.get("tools"))]
    model = text_in("model", *(tool for tool in tools if tool.get("type") == "image_generation"))
    return [Billed(model or _IMAGE_MODEL, units)]


BILLING = ResponsesBilling()
