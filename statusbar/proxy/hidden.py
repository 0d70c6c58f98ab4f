"""Hidden turns: what the model said and was told, but the agent never saw.

The agent does not get a refused call, so its history lacks that call and its refusal. The upstream must see both again,
or the model forgets the refusal and the prompt cache is lost. So each reply that hid something is stored as a `Record`,
and a later request has the record's messages put in the place of the reply that the agent saw.

A record is found by the reply's place in the history (`model_turns.py`), or by the response's id where the provider
holds the history. In a conversation with no id, the request must also prove that the record is its own (`proof.py`).
"""

from collections.abc import Sequence
from typing import Any

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Answers, Rewriter
from statusbar.proxy.call_ids import without_tag
from statusbar.proxy.callers import Caller
from statusbar.proxy.model_turns import ModelTurn, model_turns
from statusbar.proxy.proof import Proof
from statusbar.proxy.records import Record, RecordStore
from statusbar.tracker.digests import digest, digest_value
from statusbar.turns import Call


class HiddenTurns:
    """Serves one request. Its methods read the whole history, and may use the store."""

    def __init__(self, records: RecordStore, rewriter: Rewriter, caller: Caller) -> None:
        self._records, self._rewriter, self._caller = records, rewriter, caller
        self._asked: Json = {}  # as the agent sent it
        self._turns: list[Json] = []  # what the upstream has said, and been told, since the agent last spoke
        self._refusals: Answers = []
        self._unsent: list[Json] = []  # the end of `_turns`, which a provider that holds the history has not got
        self._body: Json = {}
        self._hides = False
        self._calls_before = 0  # of a paused turn, which the reply continues
        self.earlier_calls: list[Call] = []  # of a provider-held history, as an earlier release stored them
        self._owed = False  # whether the request took up messages that a provider-held history was waiting for

    @property
    def agent_owes_results(self) -> bool:
        """Whether the reply continues a turn of which the agent has calls. The model cannot be asked again then."""
        return self._calls_before > len(self._refusals)

    def restore(self, request: Json) -> Json:
        """The request as it would be if the agent had seen everything."""
        self._asked, api = request, self._rewriter.api
        self._proof = Proof(self._records, self._rewriter, self._caller.id, request)
        request = self._with_hidden_turns(request)
        untagged = (
            self._rewriter.with_ids(one, without_tag) if isinstance(one, dict) else one for one in api.messages(request)
        )
        return api.with_messages(request, list(untagged))

    def _with_hidden_turns(self, request: Json) -> Json:
        rewriter, messages = self._rewriter, self._rewriter.api.messages(request)
        if parent := rewriter.api.parent(request):
            found = [record for record in self._find(self._key(parent)) if self._key(parent) in record.keys]
            if not found:
                return request
            record = found[-1]
            self._owed = bool(record.messages or record.refusals)
            self.earlier_calls = [*record.spent, *record.asked]
            if record.taken == [digest_value(message) for message in messages[: len(record.taken)]]:
                messages = messages[len(record.taken) :]
            messages = [*record.messages, *rewriter.with_refusals(messages, record.refusals)]
            return rewriter.api.with_messages(rewriter.with_parent(request, record.parent), messages)
        if records := self._records_of(messages):
            request = rewriter.api.with_messages(request, self._put_back(messages, records))
        # The reply to a history that ends in the model's own words becomes part of that same turn.
        history = rewriter.api.messages(request)
        start = len(history)
        while start and isinstance(history[start - 1], dict) and rewriter.from_model(history[start - 1]):
            start -= 1
        self._turns = self._turns or history[start:]
        self._calls_before = sum(len(rewriter.calls_in(message)) for message in history[start:])
        return request

    def _records_of(self, messages: list[Any]) -> list[Record]:
        """A named conversation has a journal of its own. Any other's records are filed under the model's first turn."""
        if self._caller.conversation:
            has_turn = any(isinstance(message, dict) and self._rewriter.from_model(message) for message in messages)
            return self._find("") if has_turn else []
        first = next(model_turns(self._rewriter, self._caller, messages), None)
        return self._find(first.place) if first else []

    def _put_back(self, messages: list[Any], records: Sequence[Record]) -> list[Any]:
        turns = list(model_turns(self._rewriter, self._caller, messages))
        places = {turn.place for turn in turns}
        by_key: dict[str, list[Record]] = {}
        for record in records:
            for key in places.intersection(record.keys) or record.keys:
                by_key.setdefault(key, []).append(record)
        restored: list[Any] = []
        refusals: Answers = []
        done = 0
        for count, turn in enumerate(turns, 1):
            fitting = by_key.get(turn.place) or by_key.get(turn.own)
            found = fitting and self._own_record(fitting, turns[:count])
            if found and found.messages:
                restored += self._rewriter.with_refusals(messages[done : turn.start], refusals)
                restored += _with_cache_marker(found.messages, messages[turn.end - 1])
                done, refusals = turn.end, found.refusals
                if done == len(messages):  # a paused turn: its refusals wait for its end
                    self._turns, self._refusals, self._hides = list(found.messages), refusals, True
                    return restored
        return restored + self._rewriter.with_refusals(messages[done:], refusals)

    def _own_record(self, records: list[Record], turns: Sequence[ModelTurn]) -> Record | None:
        if self._caller.conversation:
            return records[-1]
        own = [one for one in records if not one.messages or self._proof.holds_for(one, turns)]
        # A resumed turn's record extends that of the paused turn. Records that differ in any other way belong to
        # different users who got the same ids, so none of them may be used.
        agree = all(one.messages and one.messages == own[-1].messages[: len(one.messages)] for one in own)
        return own[-1] if own and agree else None

    def _turns_refusals(self, answers: Answers) -> Answers:
        """The refusals of the whole turn, given those of the latest reply."""
        return [*self._refusals, *((self._calls_before + at, answer) for at, answer in answers)]

    def refused_turn(self, request: Json, body: Json, answers: Answers) -> Json:
        """Note a turn whose calls were all refused. Returns the request that asks the model again."""
        rewriter = self._rewriter
        reply, results = rewriter.reply(request, body), rewriter.with_refusals([], self._turns_refusals(answers))
        self._turns += [*reply, *results]
        self._body, self._unsent, self._hides = body, results, True
        self._refusals, self._calls_before = [], 0
        if held_in := self._rewriter.held_in(request):
            # The provider has added the calls to its conversation, whatever becomes of this request.
            key = self._key(held_in)
            taken = [digest_value(message) for message in self._rewriter.api.messages(self._asked)]
            self._put(Record(key, [key], results, taken=taken))
        others = set(rewriter.api.offered_tools(request) or ()) - {call.tool for call in rewriter.calls(body)}
        return rewriter.ask_again(rewriter.unforced(request, bool(others)), body, reply, results)

    def last_turn(self, request: Json, body: Json, answers: Answers) -> None:
        self._turns += self._rewriter.reply(request, body)
        self._body, self._unsent, self._refusals = body, [], self._turns_refusals(answers)
        self._hides = self._hides or bool(answers)

    def tag_for(self, released: Sequence[Call]) -> str:
        """What to add to the released calls' ids so that no other conversation has them. Random ids need nothing."""
        if not released or self._rewriter.api.parent(self._asked):
            return ""
        return self._proof.tag_for([call.id for call in released])

    def close(self, text: str) -> None:
        message = self._rewriter.saying(text)
        self._turns.append(message)
        self._unsent = [*self._unsent, message]

    def save(self, shown: Sequence[Json]) -> None:
        """Call this before the agent has the reply, since its next request may reach another worker at once."""
        self._save_by_id(shown)
        if not self._rewriter.api.parent(self._asked):
            self._save_by_place(shown)

    def _save_by_id(self, shown: Sequence[Json]) -> None:
        """Store the record that the next request needs if it leaves the history with the provider."""
        rewriter, asked = self._rewriter, self._asked
        handles, held_in = rewriter.api.reply(asked, shown[0]).held_as, rewriter.held_in(asked)
        if not handles:
            return
        if self._hides or (held_in and self._owed):
            for handle in handles:
                key, parent = self._key(handle), "" if handle == held_in else str(self._body.get("id") or "")
                self._put(Record(key, [key], self._unsent, self._refusals, parent))

    def _save_by_place(self, shown: Sequence[Json]) -> None:
        """Store the record that the next request needs if it carries the whole history."""
        rewriter, named = self._rewriter, bool(self._caller.conversation)
        reply = [message for body in shown for message in rewriter.api.reply(self._asked, body).messages]
        ids = [found for message in reply for found in rewriter.ids_in(message)]
        shares_ids = bool(ids) and not named and not rewriter.calls(shown[-1]) and self._proof.were_given_before(ids)
        if not (self._hides or shares_ids):
            return
        keys: dict[str, list[str]] = {}  # by root, which differs between the forms only in a first turn
        call_ids: list[str] = []
        for turns in filter(None, map(self._as_seen, (reply, rewriter.as_references(reply)))):
            own = [turns[-1].own] if turns[-1].own and named else []
            keys.setdefault(turns[0].place, []).extend([turns[-1].place, *own])
            call_ids += [call_id for turn in turns for call_id in turn.call_ids]
        for root, found_by in keys.items():
            if named:
                self._put(Record(root, found_by, self._turns, self._refusals))
            elif shares_ids and not call_ids:
                self._put(Record(root, found_by))  # it stops another user's record from matching these ids
            elif self._hides and (call_ids or ids):
                prompt = self._proof.prompt_to_match(call_ids)
                self._put(Record(root, found_by, self._turns, self._refusals, ids=ids, prompt=prompt))

    def _as_seen(self, reply: list[Json]) -> list[ModelTurn]:
        """The turns of the history that the agent will send next; none if the reply adds nothing to it."""
        messages = [*self._rewriter.api.messages(self._asked), *reply]
        return list(model_turns(self._rewriter, self._caller, messages)) if reply else []

    def _key(self, handle: str) -> str:
        return digest(f"{self._caller.id}held{handle}")

    def _put(self, record: Record) -> None:
        self._records.put(self._caller.stored_name, record)

    def _find(self, root: str) -> list[Record]:
        return self._records.find(self._caller.stored_name, root)


def _with_cache_marker(messages: list[Json], seen: Json) -> list[Json]:
    """If the agent marked the end of the reply for caching, mark the end of the messages that replace that reply."""
    blocks, last = seen.get("content"), messages[-1].get("content")
    marker = (
        blocks[-1].get("cache_control") if isinstance(blocks, list) and blocks and type(blocks[-1]) is dict else None
    )
    if not (marker and last):
        return messages
    *others, block = last if isinstance(last, list) else [{"type": "text", "text": last}]
    return [*messages[:-1], {**messages[-1], "content": [*others, {**block, "cache_control": marker}]}]
