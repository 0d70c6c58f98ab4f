"""Checking computed cache hits against the `cached_tokens` of a real llama.cpp server."""

import json
from collections.abc import Callable, Iterator, Sequence
from secrets import token_hex

from openai import OpenAI
from pydantic import BaseModel

from benchmarks.cost.arms import ARMS, Piece, Prompt, prompt_of, requests_of
from benchmarks.cost.caches import any_prefix, size
from benchmarks.cost.report import table
from statusbar.apis.base import Json

_MERCHANTS = ("Acme", "Globex", "Hooli")
_RESULT = "{} says that the parcel came late and dented, that a receipt is on file, and that a refund takes nine days."


class Hit(BaseModel):
    arm: str
    model: str
    request: int
    prompt_tokens: int  # these two are the server's report
    cached_tokens: int
    computed_in_server_tokens: int  # the suite's prefix rule, on the server's own template and tokenizer
    computed_prompt_tokens: int  # these two are what the suite's tables use
    computed_cached_tokens: int


def _small_run(model: str) -> Json:
    # The opening differs each time, so that no earlier arm or check can have filled the cache.
    messages: list[Json] = [
        {"role": "system", "content": f"Case {token_hex(4)}. You phone merchants for a customer, and report back."},
        {"role": "user", "content": f"Ask {', '.join(_MERCHANTS)} about my refunds."},
    ]
    for merchant in _MERCHANTS:
        function = {"name": "dial", "arguments": json.dumps({"merchant": merchant})}
        call = {"id": f"call_{merchant}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": _RESULT.format(merchant) * 2})
    return {"model": model, "messages": [*messages, {"role": "assistant", "content": "Done."}]}


def measure_hits(client: OpenAI, model: str, settings: Json, count: Callable[[str], int]) -> Iterator[Hit]:
    """Sends four short requests for each arm, and asks for one token of each reply."""
    for arm in ARMS:
        requests = list(requests_of(_small_run(model), arm, settings))
        ours = [prompt_of(request, count) for request in requests]
        theirs = [_server_prompt(client, request) for request in requests]
        computed = zip(requests, ours, any_prefix(ours), any_prefix(theirs), strict=True)
        for number, (request, prompt, use, exact) in enumerate(computed, 1):
            usage = client.chat.completions.create(**request, max_tokens=1).usage
            cached = usage.prompt_tokens_details.cached_tokens if usage and usage.prompt_tokens_details else None
            if usage is None or cached is None:
                raise ValueError("the server does not report usage.prompt_tokens_details.cached_tokens")
            yield Hit(
                arm=arm,
                model=model,
                request=number,
                prompt_tokens=usage.prompt_tokens,
                cached_tokens=cached,
                computed_in_server_tokens=exact.read,
                computed_prompt_tokens=size(prompt),
                computed_cached_tokens=use.read,
            )


def _server_prompt(client: OpenAI, request: Json) -> Prompt:
    """Through llama.cpp's own routes, which lie beside /v1."""
    root = str(client.base_url).rstrip("/").removesuffix("/v1")
    text = client.post(f"{root}/apply-template", body=request, cast_to=dict[str, object])["prompt"]
    body = {"content": text, "add_special": True, "model": request["model"]}
    tokens = client.post(f"{root}/tokenize", body=body, cast_to=dict[str, list[int]])["tokens"]
    return tuple(Piece(token, 1) for token in tokens)


def write_check(hits: Sequence[Hit]) -> str:
    # An arm's first request can only find what others left in the cache, such as the template's opening.
    later = [hit for hit in hits if hit.request > 1]
    rows = []
    for arm, name in ARMS.items():
        own = [hit for hit in later if hit.arm == arm]
        computed_share = sum(hit.computed_cached_tokens for hit in own) / sum(hit.computed_prompt_tokens for hit in own)
        rows.append(
            [
                name,
                ", ".join(str(hit.cached_tokens) for hit in own),
                ", ".join(str(hit.computed_in_server_tokens) for hit in own),
                f"{sum(hit.cached_tokens for hit in own) / sum(hit.prompt_tokens for hit in own):.0%}",
                f"{computed_share:.0%}",
            ]
        )
    equal = sum(hit.cached_tokens == hit.computed_in_server_tokens for hit in later)
    columns = (
        "Design",
        "Cached tokens, as the server reports",
        "Cached tokens, as computed",
        "Share cached, as the server reports",
        "Share cached, by our own token count",
    )
    return (
        f"### Against a real server\n\nThis table is measured on {hits[0].model}, from each design's second request on."
        "\nWith the server's template and tokenizer, the computed number of cached tokens "
        f"equals the server's in {equal} of {len(later)} requests."
        f"\n\n{table(columns, rows)}"
    )
