"""What ties a record to a conversation that has no name: an id that no other conversation was given.

A long random id is taken as such until it is seen to repeat. A call's short id always gets a tag, since a history from
before a restart may hold the same one. A short signature cannot be tagged. It must be new to every worker, and then
counts only along with the same prompt.
"""

from collections.abc import Sequence

from statusbar.apis.base import Json
from statusbar.apis.content import parts_of, text_of
from statusbar.apis.rewrite import Rewriter
from statusbar.proxy.call_ids import looks_random, new_tag, tag_of
from statusbar.proxy.model_turns import ModelTurn
from statusbar.proxy.records import Record, RecordStore
from statusbar.tracker.digests import canonical, digest, digest_value


class Proof:
    """Serves one request, as the agent sent it."""

    def __init__(self, records: RecordStore, rewriter: Rewriter, caller: str, request: Json) -> None:
        self._records, self._rewriter, self._caller, self._request = records, rewriter, caller, request
        self._messages = rewriter.api.messages(request)

    def holds_for(self, record: Record, turns: Sequence[ModelTurn]) -> bool:
        """`turns` are those of the request, up to the one in whose place the record was found."""
        recorded = record.ids or [found for message in record.messages for found in self._rewriter.ids_in(message)]
        shared = set(recorded).intersection(turns[-1].other_ids)
        call_ids = (call_id for turn in turns for call_id in turn.call_ids)
        if any(map(looks_random, shared)):
            return True
        if record.prompt:
            return bool(shared or any(call_ids)) and record.prompt == self._prompt_before(turns[-1].start)
        return any(map(looks_random, call_ids))

    def prompt_to_match(self, call_ids: list[str]) -> str:
        """A new record's `prompt`. Ids that we never gave out may be a prompt's own examples, so they need it too."""
        suffices = any(looks_random(call_id) and self._issued(call_id) for call_id in call_ids)
        return "" if suffices else self._prompt_before(len(self._messages))

    def tag_for(self, ids: list[str]) -> str:
        """What to add to these calls' ids, so that no other conversation has them. Nothing, if they are random."""
        if any(map(looks_random, self._issue(ids))):
            return ""
        tag = new_tag()
        self._issue([tag])
        return tag

    def were_given_before(self, ids: list[str]) -> bool:
        """Whether another conversation may have these signatures or item ids, which cannot be tagged."""
        fresh = self._issue(ids)
        return bool(ids) and not any(map(looks_random, fresh)) and not (fresh and self._claim(ids))

    def _issued(self, value: str) -> bool:
        return self._records.issued_ids.has(self._caller, tag_of(value) or value)

    def _issue(self, ids: list[str]) -> list[str]:
        """Returns those that this process has not given out before."""
        fresh = [value for value in ids if value and not self._issued(value)]
        self._records.issued_ids.add(self._caller, filter(None, ids))
        return fresh

    def _claim(self, ids: list[str]) -> bool:
        return self._records.claim(digest(f"{self._caller}ids{canonical(ids)}"))

    def _prompt_before(self, end: int) -> str:
        """A digest of the system prompt and the tools as of message `end`. A turn's place does not cover those."""
        request, messages = self._request, parts_of(self._messages[:end])
        notes = [message.get("content") for message in messages if message.get("role") in ("system", "developer")]
        texts = [text_of(note) for note in (request.get("system"), request.get("instructions"), *notes)]
        return digest_value([texts, *(request.get(key) for key in ("prompt", "tools", "functions"))])
