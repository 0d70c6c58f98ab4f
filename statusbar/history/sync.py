"""Bringing a conversation up to date with a request's history, and giving each new turn its bar."""

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from statusbar.history.entry import enter_turns
from statusbar.history.recognition import ReadTurn, Recognition, read_turns, recognize
from statusbar.history.transcript import EnteredTurn, Transcript, Unseen
from statusbar.journal.index import SentBars, bars_key, call_key
from statusbar.stores import StoreError
from statusbar.tracker.events import Adjusted, Examined, HistorySeen, Key, PastUnknown, TurnEnded, Use
from statusbar.tracker.refusals import read_refusal

if TYPE_CHECKING:
    from statusbar.conversation.agent import Agent


class Sync:
    """Serves one request, whose messages the transcript already holds."""

    def __init__(
        self, agent: "Agent", transcript: Transcript, *, looking: bool = False, compacts: bool = False
    ) -> None:
        """`looking` also counts a last turn that has no results yet. A request that `compacts` changes no bar."""
        self._agent, self._transcript, self._looking, self._compacts = agent, transcript, looking, compacts
        self.turns: list[ReadTurn] | None = None  # those of a new conversation, with what it takes over from another
        self.first_bar: int | None = None  # with `backfill` off: the index from which messages have had bars
        self.edited = self.offers_tools = False
        self._reread: EnteredTurn | None = None
        self._rows: list[tuple[str, str]] | None = None

    def run(self) -> None:
        agent, transcript = self._agent, self._transcript
        try:
            entered = agent.journal.transact(self._fold)
        except StoreError as error:
            if self._looking:
                raise
            if self._reread:
                transcript.enter(self._reread)
            agent.runtime.store_failed(error, agent.journal.name)
            self._say_unknown()
            return
        for turn in entered:
            transcript.enter(turn)
        for turn in entered if agent.outage_bars else ():
            agent.outage_bars.pop(turn.mark.place, None)

    def _fold(self) -> list[EnteredTurn]:
        agent, transcript = self._agent, self._transcript
        agent.check_generation()
        agent.catch_up_limits()
        turns = self._new_turns()
        if transcript.turns and not (agent.follows_history or self._reread or (turns and self._is_in_step())):
            # The latest turn may have had another bar since, or be due for one.
            self._reread = transcript.turns.pop()
            turns = self._new_turns()
        if not turns:
            agent.begin_turn()
            return self._repeat() if transcript.turns else []
        is_first = not agent.tally.end
        found = self._recognize(turns)
        answered = [read for read in turns if read.turn.end >= 0]
        tail = answered[-1] if answered and (not answered[-1].counted or self._is_stale(answered[-1], found)) else None
        if tail and self._rows is None:
            self._rows = agent.runtime.own_rows()  # before any change, since it may raise
        for event in found.events:
            agent.add(event)
        if not transcript.turns and not turns[0].counted and self._past_is_unknown(turns[0]):
            agent.add(PastUnknown())
        joins_late = is_first and not agent.runtime.settings.backfill
        first_bar = self.first_bar if joins_late else 0 if found.grows else None
        after_outage = bool(agent.outage_bars) and any(read.mark.place in agent.outage_bars for read in turns)
        full = not found.grows or self.edited or after_outage or first_bar is None
        is_live = not is_first and (found.grows or found.was_awaited or any(read.counted for read in turns))
        for read in enter_turns(agent, transcript, turns, live=is_live):
            if answered and read is answered[-1]:
                self._count_late_limits()
                agent.begin_turn()
            if read is tail:
                if read.counted:
                    agent.add(TurnEnded(model=False))
                self._write_bar(read, newest=True, full=full or read.counted)
            elif not read.stored and read.mark.place in agent.outage_bars:
                read.bar = agent.outage_bars[read.mark.place]
            elif not read.counted and read.turn.end >= 0:
                self._restore_or_write_bar(read, write=first_bar is not None and read.turn.end >= first_bar)
        if not agent.follows_history:
            self._store(answered, found)
        return [
            EnteredTurn(read.turn.end, read.mark, read.bar, read.full, read.version, read.executions, read.calls)
            for read in answered
        ]

    def _is_in_step(self) -> bool:
        tally, latest = self._agent.tally, self._transcript.turns[-1]
        return latest.mark.place == tally.end and latest.bar in (None, tally.bar) and not tally.branches

    def _new_turns(self) -> list[ReadTurn]:
        if self.turns is not None:
            return self.turns
        transcript = self._transcript
        start = transcript.turns[-1].end + 1 if transcript.turns else 0
        return read_turns(transcript, self._agent.runtime.rules, start, unanswered=self._looking)

    def _recognize(self, turns: list[ReadTurn]) -> Recognition:
        agent = self._agent
        if agent.follows_history:  # its history only ever grows
            return Recognition(events=[HistorySeen(turns[-1].mark.place, 0, ())])
        # Where another worker has taken a history further, its reply has been answered.
        ends = {agent.tally.end, *[branch.end for branch in agent.tally.branches]}
        asked = [one.asked for one in agent.histories if one.end in ends] if agent.requests.sees_replies else []
        return recognize(agent.journal, agent.path, self._transcript, turns, self.offers_tools, asked)

    def _repeat(self) -> list[EnteredTurn]:
        """The same history again, in a conversation with no id."""
        agent, tail = self._agent, self._transcript.turns[-1]
        if not (agent.has_news and self._may_change(tail.end) and self._transcript.can_carry(tail.end)):
            return []
        rows = agent.runtime.own_rows()
        agent.add(TurnEnded(model=False))
        bar = agent.write_bar(rows, full=True)
        return [tail._replace(bar=bar.text, full=True)]

    def _is_stale(self, tail: ReadTurn, found: Recognition) -> bool:
        return (not found.grows or self._agent.has_news) and self._may_change(tail.turn.end)

    def _may_change(self, index: int) -> bool:
        """Only a bar that no turn of the model follows may change."""
        return not self._compacts and all(item.role != "model" for item in self._transcript.items[index + 1 :])

    def _past_is_unknown(self, first: ReadTurn) -> bool:
        start = self._transcript.seen[0]
        if not isinstance(start, Unseen):
            return False
        answered = {result.call_id for result in first.turn.results} - {""}
        return start.reply is None or bool(answered - {call.id for call in first.calls})

    def _write_bar(self, read: ReadTurn, *, newest: bool, full: bool = False) -> None:
        if self._compacts and read.bar is not None:
            self._restore_or_write_bar(read, write=False)
        elif self._transcript.can_carry(read.turn.end):
            text, read.full = self._agent.write_bar(self._rows if newest else None, full=full)
            if read.stored and text != read.bar:
                read.version = len(read.stored.texts)
            read.bar = text

    def _restore_or_write_bar(self, read: ReadTurn, *, write: bool) -> None:
        if read.mark.place in self._agent.outage_bars:
            read.bar = self._agent.outage_bars[read.mark.place]
        elif read.bar is not None:
            self._agent.bar_sent(read.bar, read.full)
        elif write:
            self._write_bar(read, newest=False)

    def _store(self, turns: list[ReadTurn], found: Recognition) -> None:
        agent, after = self._agent, found.previous_version
        values = agent.journal.values
        for read in turns:
            if read.stored is None:
                values[bars_key(agent.path, read.mark.place)] = SentBars(after, (read.bar or "",)).write()
            elif read.version == len(read.stored.texts):
                values[bars_key(agent.path, read.mark.place)] = SentBars(
                    read.stored.after, (*read.stored.texts, read.bar or "")
                ).write()
            if not read.counted:
                values.update({call_key(agent.path, call.id): call.signature for call in read.calls if call.id})
            after = read.version

    def _count_late_limits(self) -> None:
        """A quota that was set up late still counts the earlier calls that the history shows."""
        agent = self._agent
        if not agent.late_limits:
            return
        late, agent.late_limits = agent.missed_calls(), False
        calls: Counter[Key] = Counter()
        uses: dict[Key, Use] = {}
        for read in read_turns(self._transcript, agent.runtime.rules, 0) if late else ():
            for call, result in zip(read.calls, read.results, strict=True):
                for id, use in call.each_use() if not (result and read_refusal(result.value)) else ():
                    if id in late:
                        calls[id, use.key] += 1
                        before = uses.get((id, use.key))
                        uses[id, use.key] = before._replace(amount=before.amount + use.amount) if before else use
        for key, use in uses.items():
            count = agent.tally.count(key)
            if calls[key] > count.calls:
                agent.add(Adjusted(*key, use.label, calls[key] - count.calls, max(use.amount - count.used, 0)))
        for id, missed in late.items():
            agent.add(Examined(id, missed))

    def _say_unknown(self) -> None:
        """The store is down. The old bars go out as far as they can be had, and the new one says so."""
        agent, transcript = self._agent, self._transcript
        turns = self._new_turns()
        stored: list[str | None] = [None] * len(turns)
        with suppress(StoreError):
            stored = agent.journal.lookup([bars_key(agent.path, read.mark.place) for read in turns])
        for read, value in zip(turns, stored, strict=True):
            place, end = read.mark.place, read.turn.end
            text = SentBars.read(value).texts[-1] if value else agent.outage_bars.get(place)
            if (
                text is None
                and read is turns[-1]
                and transcript.can_carry(end)
                and agent.runtime.settings.mode != "observe"
            ):
                text = agent.outage_bars[place] = agent.runtime.projector.store_down().text
            transcript.set_bar(end, text or "")
