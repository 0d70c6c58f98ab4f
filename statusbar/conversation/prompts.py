"""Foreseeing how many tokens a prompt has, with no tokenizer and never too few for ordinary text.

A prompt that extends an earlier one has the tokens that the provider counted then, so only its new part is estimated.
"""

import json
import string
from collections.abc import Mapping
from typing import Any, NamedTuple

from statusbar.history.transcript import Transcript
from statusbar.patterns import lazy
from statusbar.tracker.events import Prompt
from statusbar.tracker.meter import Meter

# What each byte of UTF-8 counts, in thirds of a token. Words are long tokens; numbers, codes and rare signs are short.
_THIRDS = bytes(
    3
    if chr(byte) in string.digits + string.ascii_uppercase or byte >= 0xE0
    else 2
    if chr(byte) in string.punctuation
    else 1
    for byte in range(256)
)
# An image or a file in base64 costs far less than its length says.
_FILE = lazy(r'"(?:data|url|image_url|file_data)":"(?:data:[^",]{0,100},)?[\w+/=-]{7000,}')
_FILE_TOKENS = 5000
_FRAMING = 100


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    return dict(value) if isinstance(value, Mapping) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=_plain).encode


def serialized(value: Any) -> bytes:
    text, files = _FILE.subn("", _encode(value)) if value else ("", 0)
    return text.encode(errors="replace") + b"0" * (files * _FILE_TOKENS)


def tokens_in(text: bytes) -> int:
    thirds = text.translate(_THIRDS)
    return (len(thirds) + thirds.count(2) + 2 * thirds.count(3) + 2) // 3


class Forecast(NamedTuple):
    """A request's prompt, without the bars that are new in it."""

    prompt: Prompt  # its `tokens` are the most that it can have
    likely: int
    known: int  # how many of its messages the provider has counted before
    text: bytes  # the rest of it


def forecast_whole(request: Mapping[str, Any], hidden: int) -> Forecast:
    size = tokens_in(text := serialized(request))
    return Forecast(Prompt(size=size, tokens=size + hidden), _likely(size), 0, text)


def forecast(request: Mapping[str, Any], transcript: Transcript, meter: Meter, hidden: int) -> Forecast:
    """`hidden` is what the provider is known to add."""
    places, messages = transcript.places, list(zip(transcript.seen, transcript.items, strict=True))
    earlier = next((meter.prompts[place] for place in reversed(places) if place in meter.prompts), None)
    known = places.index(earlier.place) + 1 if earlier else 0
    texts = [
        serialized(
            [transcript.api.with_messages(request, []), *[one for one, item in messages if item.role == "other"]]
        ),
        serialized([one for one, item in messages[known:] if item.role == "model"]),
        serialized([one for one, item in messages[known:] if item.role not in ("model", "other")]),
    ]
    preamble, replies, results = map(tokens_in, texts)
    place, text = "".join(places[-1:]), b"".join(texts)
    if earlier is None:
        # Whatever the provider counted beyond the estimate of another request, it may count in this one too.
        size = preamble + replies + results
        unseen = max([one.tokens - one.size for one in meter.prompts.values()], default=hidden)
        likely = size + max(unseen, 0) if meter.prompts else _likely(size)
        return Forecast(Prompt(place, size, preamble, 0, size + max(unseen, 0)), likely, 0, text)
    # The reasoning of a reply may be part of the next prompt, although the history does not show it.
    output = earlier.output if messages[known:] else 0
    output = output if transcript.api.billing.rereads_reasoning else min(output, replies)
    # The provider has counted the reply itself, so only its framing is new, unless far more has been added.
    framing = max(min(replies - output, _FRAMING + output // 10), replies - 2 * output, 0)
    growth = max(preamble - earlier.preamble, 0) + framing + results
    size, tokens = earlier.size + preamble - earlier.preamble + replies + results, earlier.tokens + output
    return Forecast(Prompt(place, size, preamble, growth, tokens + growth), tokens + _likely(growth), known, text)


def _likely(size: int) -> int:
    return size * 2 // 3
