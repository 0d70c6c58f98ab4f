"""The turns that the agent never saw: noted while a request is answered, and put back into later requests."""

from collections.abc import Sequence
from typing import Any

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Answers, Rewriter
from statusbar.history.turns import Call
from statusbar.proxy.anchors import ModelTurn, model_turns
from statusbar.proxy.callers import Caller
from statusbar.proxy.errors import ProxyError
from statusbar.proxy.shelf import Record, Shelf
from statusbar.stores import StoreError
from statusbar.tracker.digests import digest, digest_value


class HiddenTurns:
    """Serves one request."""

    def __init__(self, shelf: Shelf, rewriter: Rewriter, caller: Caller) -> None:
        self._shelf, self._rewriter, self._caller = shelf, rewriter, caller
        self._asked: Json = {}  # as the agent sent it
        self._turns: list[Json] = []  # what the upstream has said, and been told, since the agent last spoke
        self._refusals: Answers = []
        self._unsent: list[Json] = []  # the end of `_turns`, which a provider that holds the history has not got
        self._body: Json = {}
        self._hides = False
        self._spent: list[Call] = []
        self.earlier_calls: list[Call] = []  # of a provider-held history that has no name
        self._owed = False  # whether the request took up messages that a provider-held history was waiting for

    async def restore(self, request: Json) -> Json:
        """The request as it would be if the agent had seen everything."""
        self._asked = request
        rewriter, messages = self._rewriter, self._rewriter.api.messages(request)
        if parent := rewriter.api.parent(request):
            found = [record for record in await self._find(self._key(parent)) if self._key(parent) in record.keys]
            if not found:
                return request
            record = found[-1]
            self._owed = bool(record.messages or record.refusals)
            self._spent, self.earlier_calls = record.spent, [*record.spent, *record.asked]
            if record.taken == [digest_value(message) for message in messages[: len(record.taken)]]:
                messages = messages[len(record.taken) :]
            messages = [*record.messages, *rewriter.with_refusals(messages, record.refusals)]
            return rewriter.api.with_messages(rewriter.with_parent(request, record.parent), messages)
        first = next(model_turns(rewriter, self._caller.id, messages), None)
        records = await self._find(first.place) if first else []
        if records:
            request = rewriter.api.with_messages(request, self._put_back(messages, records))
        # The reply to a history that ends in the model's own words becomes part of that same turn.
        for message in reversed(rewriter.api.messages(request)):
            if not (isinstance(message, dict) and rewriter.from_model(message)):
                break
            self._turns.insert(0, message)
        return request

    def _put_back(self, messages: list[Any], records: Sequence[Record]) -> list[Any]:
        turns = list(model_turns(self._rewriter, self._caller.id, messages))
        places = {turn.place for turn in turns}
        by_key: dict[str, Record | None] = {}
        for record in records:
            for key in places.intersection(record.keys) or record.keys:
                # With no name, two replies that looked the same may be two users': neither gets the other's turns.
                other = by_key.get(key, record)
                same = other and (other.messages, other.refusals) == (record.messages, record.refusals)
                by_key[key] = record if same or self._caller.conversation else None
        restored: list[Any] = []
        refusals: Answers = []
        done = 0
        for turn in turns:
            found = by_key.get(turn.place) or by_key.get(turn.own)
            if found and found.messages:
                restored += self._rewriter.with_refusals(messages[done : turn.start], refusals)
                restored += _with_cache_marker(found.messages, messages[turn.end - 1])
                done, refusals = turn.end, found.refusals
        return restored + self._rewriter.with_refusals(messages[done:], refusals)

    async def refused_turn(self, request: Json, body: Json, answers: Answers) -> Json:
        """Note a turn whose calls were all refused. Returns the request that asks the model again."""
        reply, results = self._rewriter.reply(request, body), self._rewriter.with_refusals([], answers)
        self._turns += [*reply, *results]
        self._body, self._unsent, self._hides = body, results, True
        if held_in := self._rewriter.held_in(request):
            # The provider has added the calls to its conversation, whatever becomes of this request.
            key, (spent, asked) = self._key(held_in), self._calls_to_carry([])
            taken = [digest_value(message) for message in self._rewriter.api.messages(self._asked)]
            await self._put(Record(key, [key], results, spent=spent, asked=asked, taken=taken))
        return self._rewriter.ask_again(request, body, reply, results)

    def last_turn(self, request: Json, body: Json, answers: Answers) -> None:
        self._turns += self._rewriter.reply(request, body)
        self._body, self._unsent, self._refusals = body, [], answers
        self._hides = self._hides or bool(answers)

    def close(self, text: str) -> None:
        message = {"role": "assistant", "content": text}
        self._turns.append(message)
        self._unsent = [*self._unsent, message]

    async def save(self, shown: Sequence[Json], reordered: bool) -> None:
        """Before the agent has the reply, since its next request may reach another worker at once."""
        await self._save_by_id(shown)
        if not self._rewriter.api.parent(self._asked):
            await self._save_by_place(shown, reordered)

    async def _save_by_id(self, shown: Sequence[Json]) -> None:
        """For a next request that leaves the history with the provider."""
        rewriter, asked = self._rewriter, self._asked
        handles, held_in = rewriter.api.reply(asked, shown[0]).held_as, rewriter.held_in(asked)
        if not handles:
            return
        spent, unspent = self._calls_to_carry(rewriter.calls(shown[-1]))
        if self._hides or spent or (held_in and self._owed):
            for handle in handles:
                key, parent = self._key(handle), "" if handle == held_in else str(self._body.get("id") or "")
                await self._put(Record(key, [key], self._unsent, self._refusals, parent, spent, unspent))

    def _calls_to_carry(self, released: list[Call]) -> tuple[list[Call], list[Call]]:
        """A record's `spent` and `asked`. A named conversation's journal has them already."""
        if self._caller.conversation:
            return [], []
        rewriter = self._rewriter
        sent = [message for message in rewriter.api.messages(self._asked) if isinstance(message, dict)]
        made = [*(call for message in sent for call in rewriter.calls_in(message)), *released]
        spent = [*self._spent, *filter(self._shelf.carries_over, made)]
        return spent, [call for call in rewriter.calls(self._body) if call not in spent] if spent else []

    async def _save_by_place(self, shown: Sequence[Json], reordered: bool) -> None:
        """For a next request that carries the history."""
        reply = [message for body in shown for message in self._rewriter.api.reply(self._asked, body).messages]
        if self._hides or reordered:
            keys: dict[str, list[str]] = {}  # by root, which differs between the forms only in a first turn
            for turns in filter(None, map(self._as_seen, (reply, self._rewriter.as_references(reply)))):
                own = [turns[-1].own] if turns[-1].own and self._caller.conversation else []
                keys.setdefault(turns[0].place, []).extend([turns[-1].place, *own])
            for root, found_by in keys.items():
                await self._put(Record(root, found_by, self._turns, self._refusals))
        elif self._may_look_alike(shown[0]) and (turns := self._as_seen(reply)) and not turns[-1].has_ids:
            await self._put(Record(turns[0].place, [turns[-1].place]))  # says that nothing was hidden here

    def _may_look_alike(self, body: Json) -> bool:
        """Whether another user with the same words could get this same reply after a hidden turn."""
        offers_tools = self._asked.get("tools") or self._asked.get("functions")
        unnamed = self._caller.conversation is None
        return bool(unnamed and offers_tools and not any(call.id for call in self._rewriter.calls(body)))

    def _as_seen(self, reply: list[Json]) -> list[ModelTurn]:
        """The turns of the history that the agent will send next; none if the reply adds nothing to it."""
        messages = [*self._rewriter.api.messages(self._asked), *reply]
        return list(model_turns(self._rewriter, self._caller.id, messages)) if reply else []

    def _key(self, handle: str) -> str:
        return digest(f"{self._caller.id}held{handle}")

    async def _put(self, record: Record) -> None:
        await self._shelf.put(self._caller.conversation, record)

    async def _find(self, root: str) -> list[Record]:
        try:
            return await self._shelf.find(self._caller.conversation, root)
        except StoreError as error:
            self._shelf.report(self._caller.conversation, error)
            if self._shelf.allows_outage:
                return []
            raise ProxyError(503, "store_error", "the store cannot be read; the proxy's log has the cause") from None


def _with_cache_marker(messages: list[Json], seen: Json) -> list[Json]:
    """An agent may mark the end of the reply for caching; the mark goes on the end of what stands for it."""
    blocks, last = seen.get("content"), messages[-1].get("content")
    marker = (
        blocks[-1].get("cache_control") if isinstance(blocks, list) and blocks and type(blocks[-1]) is dict else None
    )
    if not (marker and last):
        return messages
    *others, block = last if isinstance(last, list) else [{"type": "text", "text": last}]
    return [*messages[:-1], {**messages[-1], "content": [*others, {**block, "cache_control": marker}]}]
