"""What each coding agent's log says that its requests to the model have used."""

from statusbar.logs.node import Node
from statusbar.prices import Billed

# Claude Code's names for the parts of a running total, and ours. Its input leaves the cache out.
_CLAUDE_TOTALS = {
    "inputTokens": ("input_tokens",),
    "outputTokens": ("output_tokens",),
    "cacheReadInputTokens": ("input_tokens", "cache_read_tokens"),
    "cacheCreationInputTokens": ("input_tokens", "cache_write_tokens"),
}


def tokens_of(billed: Billed) -> int:
    return int(billed.units.get("input_tokens", 0) + billed.units.get("output_tokens", 0))


def tier_in(holder: Node, key: str = "service_tier") -> dict[str, str]:
    tier = holder.maybe(key).value
    return {"service_tier": tier} if isinstance(tier, str) else {}


def claude_usage(message: Node) -> list[Billed]:
    """Each line of a turn repeats its usage, and a later line may have more of it."""
    from statusbar.apis.anthropic.billing import BILLING

    return BILLING.billed({}, message.fields)


def claude_totals(models: Node) -> list[tuple[Billed, float]]:
    """Claude Code's own sums for each model, with their dollars. They include requests that have no message."""
    totals = []
    for model in models.fields:
        units: dict[str, int | float] = {}
        for theirs, ours in _CLAUDE_TOTALS.items():
            units |= {name: units.get(name, 0) + models[model][theirs].count for name in ours}
        # A name may end in the window's size, as in [1m].
        totals.append((Billed(model.partition("[")[0], units), models[model]["costUSD"].number))
    return totals


def gemini_messages(record: Node) -> list[Node]:
    """A record is a message, a whole session, or a change that may set the list of messages."""
    return [record] if "type" in record else list(record["messages"] or record["$set"]["messages"])


def gemini_usage(message: Node, model: str) -> list[Billed]:
    """`model` is the one that answered last, for a message that names none."""
    if not (tokens := message["tokens"]):
        return []
    units = {
        "input_tokens": tokens["input"].count + tokens["tool"].count,
        "output_tokens": tokens["output"].count + tokens["thoughts"].count,
        "cache_read_tokens": tokens["cached"].count,
    }
    return [Billed(message["model"].text or model, units)]


def codex_units(usage: Node) -> dict[str, int | float]:
    names = {"input": "input", "output": "output", "cached_input": "cache_read", "cache_write_input": "cache_write"}
    return {f"{ours}_tokens": usage[f"{theirs}_tokens"].count for theirs, ours in names.items()}


def codex_subagents(item: Node) -> list[str]:
    """The threads that a completed item names."""
    return [thread.id for thread in (*item["receiver_thread_ids"], item["agent_thread_id"]) if thread]


class CodexUsage:
    """Takes a rollout's records in order. Its three fields are all that it needs to go on from any record."""

    def __init__(self, model: str = "", tier: dict[str, str] | None = None, total: str = "") -> None:
        self.model, self.tier, self.total = model, tier or {}, total

    def read(self, record: Node) -> list[Billed]:
        kind, payload = record["type"].text, record["payload"]
        if kind == "turn_context":
            self.model, self.tier = payload["model"].text or self.model, tier_in(payload)
        elif kind == "token_usage_record":
            return self._new(payload["usage"], payload["thread_token_usage"], payload["model"].text)
        elif kind == "event_msg" and payload["type"].text == "token_count":
            return self._new(payload["info"]["last_token_usage"], payload["info"]["total_token_usage"], "")
        return []

    def _new(self, last: Node, total: Node, model: str) -> list[Billed]:
        """Codex repeats a request's usage whenever its rate limits change. An unchanged total marks such a repeat."""
        if not last or (total and total["total_tokens"].id == self.total):
            return []
        self.total = total["total_tokens"].id
        billed = Billed(model or self.model, codex_units(last), self.tier)
        return [billed] if tokens_of(billed) else []
