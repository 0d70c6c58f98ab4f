"""Whether a record belongs to a conversation that has no name. A history that looks the same does not show that."""

from collections.abc import Sequence

from statusbar.apis.base import Json
from statusbar.apis.content import parts_of, text_of
from statusbar.apis.rewrite import Rewriter
from statusbar.proxy.call_ids import looks_random
from statusbar.proxy.model_turns import ModelTurn
from statusbar.proxy.records import Record
from statusbar.tracker.digests import digest_value


def prompt_digest(rewriter: Rewriter, request: Json, end: int) -> str:
    """Covers what the model read before message `end`, and a turn's place leaves out."""
    messages = parts_of(rewriter.api.messages(request)[:end])
    notes = [message.get("content") for message in messages if message.get("role") in ("system", "developer")]
    texts = [text_of(note) for note in (request.get("system"), request.get("instructions"), *notes)]
    return digest_value([texts, *(request.get(key) for key in ("prompt", "tools", "functions"))])


def belongs(rewriter: Rewriter, request: Json, record: Record, turns: Sequence[ModelTurn]) -> bool:
    """`turns` are those of the request, up to the one in whose place the record was found."""
    recorded = record.ids or [found for message in record.messages for found in rewriter.ids_in(message)]
    shared = set(recorded).intersection(turns[-1].other_ids)
    call_ids = (call_id for turn in turns for call_id in turn.call_ids)
    if any(map(looks_random, shared)):
        return True
    if record.prompt:
        return bool(shared or any(call_ids)) and record.prompt == prompt_digest(rewriter, request, turns[-1].start)
    return any(map(looks_random, call_ids))
