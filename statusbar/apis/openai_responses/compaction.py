"""What a compaction of a Responses history may cost, and what it did cost."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis.billing import Terms
from statusbar.apis.openai_responses.billing import BILLING
from statusbar.apis.side import SideRoute, uncappable
from statusbar.prices import Billed

_SHORTEST, _LONGEST = 2000, 16_000  # the tokens that are reserved for a summary, which is shorter than its history


class Compaction(SideRoute):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        terms = BILLING.terms(request)
        history = _LONGEST if request.get("previous_response_id") else len(str(request.get("input"))) // 4
        return uncappable(terms.model, min(max(history, _SHORTEST), _LONGEST), context=terms.context)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return BILLING.billed(request, body)
