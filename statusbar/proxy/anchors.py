"""Names for the model's turns in the history that an agent sends. Stored records depend on these bytes."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from statusbar.apis.rewrite import Rewriter
from statusbar.ledger.history import read_message
from statusbar.tracker.digests import canonical, digest


class ModelTurn(NamedTuple):
    start: int
    end: int
    place: str  # a digest of the caller and of all that was said, this turn included
    own: str  # a digest of this turn alone, if its reasoning makes it unique; it outlives trimming
    has_ids: bool  # whether the upstream has put an id into the history so far


def model_turns(rewriter: Rewriter, caller: str, messages: Sequence[Any]) -> Iterator[ModelTurn]:
    """Blind to what agents change as they store a reply: null or empty content, white space, JSON layout, extras."""
    place, has_ids, start = f"{caller}{rewriter.api.name}", False, 0
    for from_model, group in groupby(messages, lambda entry: isinstance(entry, dict) and rewriter.from_model(entry)):
        run = list(group)
        items = [read_message(rewriter.api, message)[0] for message in run]
        if from_model:
            calls = [call for message in run for call in rewriter.calls_in(message)]
            words = (word for item in items for word in item.text.split())
            text = "" if calls else rewriter.refers_to(run[-1]) or "".join(words)
            said = f"{canonical(calls)}{text}"
            place = digest(f"{place}model{said}")
            has_ids = has_ids or any(call.id for call in calls)
            marks = [mark for message in run for mark in rewriter.marks(message)]
            kinds = [message["type"] for message in run if message.get("type", "message") != "message"]
            own = digest(f"{caller}{canonical([kinds, marks])}{said}") if marks else ""
            yield ModelTurn(start, start + len(run), place, own, has_ids)
        else:
            for item in items:
                if item.role in ("user", "result"):  # a system prompt may change from one request to the next
                    place = digest(f"{place}{canonical([item.text, [result.value for result in item.results]])}")
        start += len(run)
