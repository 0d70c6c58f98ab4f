"""Foreseeing how many tokens a prompt has, with no tokenizer and never too few for ordinary text.

A prompt that extends an earlier one has the tokens that the provider counted then, so only its new part is estimated.
"""

import json
import string
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from statusbar.history.transcript import Transcript
from statusbar.patterns import lazy
from statusbar.tracker.digests import digest
from statusbar.tracker.events import Prompt
from statusbar.tracker.meter import Meter


def _thirds(byte: int) -> int:
    """What one byte of UTF-8 counts, in thirds of a token. Words are long tokens; codes and rare signs are short."""
    if byte >= 0xF0:  # it starts an emoji or a rare character
        return 6
    if byte >= 0xE0 or chr(byte) in string.digits + string.ascii_uppercase:  # 0xE0 and up: Chinese and others
        return 3
    starts_a_rarer_letter = byte in (0xCE, 0xCF) or byte >= 0xD4  # as in Greek, Hebrew and Arabic
    return 2 if starts_a_rarer_letter or chr(byte) in string.punctuation else 1


_THIRDS = bytes(map(_thirds, range(256)))
_SHAPES = bytes.maketrans((string.digits + string.punctuation).encode(), b"0" * 10 + b"." * len(string.punctuation))
# A model's reasoning may come back encrypted, and is then billed as the words that it stands for.
_ENCRYPTED = lazy(rb'"(?:signature|encrypted_content|thought_?[sS]ignature|data)":"[\w+/=-]{100,}')
# An image or a file in base64 costs far less than its length says.
_FILE = lazy(r'"(?:data|url|image_url|file_data|base64)":"(?:data:[^",]{0,100},)?[\w+/=-]{7000,}')
_FILE_TOKENS = 5000
_FRAMING = 100  # the most tokens that a provider is expected to put round one message


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if isinstance(value, bytes):  # an SDK sends it as base64
        return b64encode(value).decode()
    return dict(value) if isinstance(value, Mapping) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=_plain).encode


def serialized(value: Any) -> bytes:
    text, files = _FILE.subn("", _encode(value)) if value else ("", 0)
    return text.encode(errors="replace") + b"0" * (files * _FILE_TOKENS)


def tokens_in(text: bytes) -> int:
    thirds, shapes = text.translate(_THIRDS), text.translate(_SHAPES)
    total = len(thirds) + thirds.count(2) + 2 * thirds.count(3) + 5 * thirds.count(6)
    # A space or a mark joins the word after it, but in front of a digit it is a whole token.
    return (total + 2 * shapes.count(b" 0") + shapes.count(b".0") + 2) // 3


class Forecast(NamedTuple):
    """A request's prompt, without the bars that are new in it."""

    prompt: Prompt  # its `tokens` are the most that it can have
    likely: int
    known: int  # how many of its messages the provider has counted before
    text: bytes  # the part of the prompt that is not among those messages
    earlier: Prompt = Prompt()  # the request in which the provider counted those messages


def forecast_whole(request: Mapping[str, Any], hidden: int) -> Forecast:
    size = tokens_in(text := serialized(request))
    return Forecast(Prompt(size=size, tokens=size + hidden), _likely(size), 0, text)


def forecast(request: Mapping[str, Any], transcript: Transcript, meter: Meter, hidden: int) -> Forecast:
    """Foresees the prompt of a turn, from the longest earlier prompt that it extends.

    `hidden` is how many tokens the provider is expected to add to the prompt. It is used only until the provider has
    counted one of this agent's requests.
    """
    places, seen, items = transcript.places, transcript.seen, transcript.items
    known = next((at for at in range(len(places), 0, -1) if places[at - 1] in meter.prompts), 0)
    earlier = meter.prompts[places[known - 1]] if known else None
    known = length_at(places, known)
    by_model = [at for at in range(known, len(items)) if items[at].role == "model" or _is_reasoning(seen[at])]
    given = [at for at in range(known, len(items)) if items[at].role not in ("model", "other")]
    instructions = [
        one for one, item in zip(seen, items, strict=True) if item.role == "other" and not _is_reasoning(one)
    ]
    said = serialized([seen[at] for at in by_model])
    texts = [
        serialized([transcript.api.with_messages(request, []), *instructions]),
        _ENCRYPTED.sub(lambda found: b"x" * len(found[0]), said),
        serialized([seen[at] for at in given]),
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
    output = earlier.output if known < len(items) else 0
    output = output if transcript.api.billing.rereads_reasoning else min(output, replies)
    # After a history has been trimmed or edited, several turns are new, and the reply that was counted may be gone.
    is_one_turn = not (by_model and given) or by_model[-1] < given[0]
    shown = tokens_in(_ENCRYPTED.sub(b"", said)) if is_one_turn else replies
    # The provider has counted the reply itself, so only its framing is new, unless far more has been added.
    framing = max(min(shown - output, _FRAMING + output // 10), shown - 2 * output, 0)
    added = max(preamble - earlier.preamble, 0) + framing + results
    # Only the latest turn tells how much the next one will add.
    growth = added if is_one_turn else _FRAMING + tokens_in(serialized([seen[at] for at in given if at > by_model[-1]]))
    size, tokens = earlier.size + preamble - earlier.preamble + replies + results, earlier.tokens + output
    prompt = Prompt(place, size, preamble, growth, tokens + added)
    return Forecast(prompt, tokens + _likely(added), known, text, earlier)


def length_at(places: Sequence[str], length: int) -> int:
    """That many messages, less any at their end that are no turn, such as a system message. Those share a place."""
    while length > 1 and places[length - 2] == places[length - 1]:
        length -= 1
    return length


def bar_digests(bars: Mapping[int, str], length: int) -> tuple[str, str]:
    """The digests that a `Prompt` keeps of the bars on the first `length` messages."""
    earlier = [bars[at] for at in sorted(bars) if at < length - 1]
    return digest("".join(earlier)), digest(bars.get(length - 1, ""))


def uncounted_bars(bars: Mapping[int, str], forecast: Forecast) -> int:
    """The tokens of the bars on the known messages that the provider did not see when it counted those messages.

    The same messages can go out with other bars, as when a request in an outage could not read the stored ones.
    """
    known, earlier = forecast.known, forecast.earlier
    earlier_bars, last_bar = bar_digests(bars, known)
    first = 0 if earlier_bars != earlier.earlier_bars else known - 1 if last_bar != earlier.last_bar else known
    return tokens_in(serialized([text for at, text in bars.items() if first <= at < known]))


def _is_reasoning(message: Any) -> bool:
    """Whether the message is the model's reasoning, which the Responses API sends as an item of its own."""
    return type(message) is dict and message.get("type") == "reasoning"


def _likely(size: int) -> int:
    """The tokens that text of this estimated size is likely to have. The estimate itself is deliberately high."""
    return size * 2 // 3
