"""Names for the model's turns in the history that an agent sends. Stored records depend on these bytes."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from statusbar.apis.rewrite import Rewriter
from statusbar.history.transcript import read_message
from statusbar.proxy.call_ids import looks_random
from statusbar.proxy.callers import Caller
from statusbar.tracker.digests import canonical, digest


class ModelTurn(NamedTuple):
    start: int
    end: int
    place: str  # a digest of the caller and of all that was said, this turn included
    own: str  # a digest of this turn alone, if its reasoning makes it unique; it outlives trimming
    call_ids: list[str]  # those that are not empty; `place` covers them
    other_ids: list[str]  # signatures and the like, which `place` does not cover


def model_turns(rewriter: Rewriter, caller: Caller, messages: Sequence[Any]) -> Iterator[ModelTurn]:
    """Name each of the model's turns.

    The names ignore what agents change when they store a reply: null or empty content, white space, the layout of JSON,
    and extra fields.
    """
    place, start = f"{caller.id}{rewriter.api.name}", 0
    hosted = rewriter.hosted_results(messages)
    reply_start, reply_end = 0, -1
    for from_model, group in groupby(messages, lambda entry: isinstance(entry, dict) and rewriter.from_model(entry)):
        run = list(group)
        items = [read_message(rewriter.api, message)[0] for message in run]
        if from_model:
            calls = [call for message in run for call in rewriter.calls_in(message)]
            if not rewriter.keeps_ids:  # a client may have made them up, so they count only where they are the proof
                calls = [
                    call._replace(id="") if caller.conversation or not looks_random(call.id) else call for call in calls
                ]
            words = (word for item in items for word in item.text.split())
            text = "" if calls else rewriter.refers_to(run[-1]) or "".join(words)
            said = f"{canonical(calls)}{text}"
            place = digest(f"{place}model{said}")
            marks = [mark for message in run for mark in rewriter.marks(message)]
            kinds = [message["type"] for message in run if message.get("type", "message") != "message"]
            own = digest(f"{caller.id}{canonical([kinds, marks])}{said}") if marks else ""
            # A hosted tool's results lie inside the reply, so the turn reaches over them.
            reply_start, reply_end = reply_start if reply_end == start else start, start + len(run)
            while reply_end in hosted:
                reply_end += 1
            other_ids = [found for message in run for found in rewriter.ids_in(message)]
            yield ModelTurn(reply_start, reply_end, place, own, [call.id for call in calls if call.id], other_ids)
        else:
            for item in items:
                if item.role in ("user", "result"):  # a system prompt may change from one request to the next
                    place = digest(f"{place}{canonical([item.text, [result.value for result in item.results]])}")
        start += len(run)
