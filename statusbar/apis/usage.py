"""What the APIs share in reading a reply's usage and a request's caps. genai-prices knows where each count is."""

from collections.abc import Mapping
from math import inf
from typing import Any

from statusbar.apis.content import field_of

Units = dict[str, int | float]


def count_in(holder: Any, *path: str) -> int | None:
    """The whole number, zero or more, at the end of a path of keys. Anything else that is there gives None."""
    for key in path:
        holder = field_of(holder, key)
    return int(holder) if type(holder) in (int, float) and 0 <= holder < inf else None


def text_in(key: str, *holders: Any) -> str:
    """The text under this key in the first holder that has any."""
    return next((text for holder in holders if isinstance(text := field_of(holder, key), str) and text), "")


def context_in(keys: tuple[str, ...], *holders: Any) -> dict[str, str]:
    return {key: text for key in keys if (text := text_in(key, *holders))}


def extracted(provider: str, flavor: str, body: Mapping[str, Any]) -> Units:
    """The units that are not zero, and both totals. Empty if the body has no usage that can be read."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        # Unlike the library's own extract_usage, this does not need a price for the model.
        _, usage = get_snapshot().find_provider(None, provider, None).extract_usage(body, api_flavor=flavor)
    except (ValueError, AttributeError):
        return {}
    return {"input_tokens": 0, "output_tokens": 0, **{name: count for name, count in vars(usage).items() if count}}


def with_counts(usage: Any, *required: str) -> dict[str, Any] | None:
    """The library wants each of these counts, and some servers leave out one that is zero."""
    counts = {key: count_in(usage, key) for key in required}
    if all(count is None for count in counts.values()):
        return None
    return {**usage, **{key: count or 0 for key, count in counts.items()}}


def reconciled(units: Units, total: int | None) -> Units:
    """Servers that copy an API differ in what its two main counts include. Their total leaves nothing out."""
    prompt, output = units["input_tokens"], units["output_tokens"]
    cache = units.get("cache_read_tokens", 0) + units.get("cache_write_tokens", 0)
    reasoning = units.get("output_reasoning_tokens", 0)
    if cache > prompt or (cache != reasoning and total == prompt + cache + output):
        prompt += cache
    if reasoning > output and not total:
        output += reasoning
    unlisted = (total or 0) - prompt - output
    if unlisted > 0:
        output += unlisted
        units = {"output_reasoning_tokens": unlisted, **units}
    return {**units, "input_tokens": prompt, "output_tokens": output}


def with_fees(units: Units, **fees: int | None) -> Units:
    """Add the fees that genai-prices did not find."""
    return {**{name: count for name, count in fees.items() if count}, **units}


def lowered(holder: Mapping[str, Any], key: str, cap: int) -> dict[str, Any]:
    """A copy with this cap under the key, unless it already has a lower one."""
    own = count_in(holder, key)
    return {**holder, key: cap if own is None else min(own, cap)}
