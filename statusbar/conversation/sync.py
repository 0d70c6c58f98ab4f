"""Bringing a conversation up to date with a request's history, and giving each new turn its bar.

The new turns are compared with those seen before, and each one that is really new becomes events. A turn that had a bar
gets the same bar again, and the last turn gets a new one. All of this, with a budget's reservation, goes to the store
in one write.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from statusbar.conversation.agent import Agent
from statusbar.conversation.budgeting import begin_unseen_turn
from statusbar.conversation.entry import enter_turns
from statusbar.conversation.late_limits import count_from_history
from statusbar.history.reading import ReadTurn, read_turns
from statusbar.history.recognition import Recognition, recognize
from statusbar.history.transcript import EnteredTurn, Transcript, Unseen
from statusbar.journal.index import SentBars, bars_key, call_key
from statusbar.stores import StoreError
from statusbar.tracker.events import BarSent, CallSummary, HistorySeen, PastUnknown, TurnEnded
from statusbar.tracker.histories import KEPT_TURNS
from statusbar.tracker.matching import is_same_batch

if TYPE_CHECKING:
    from statusbar.conversation.reservation import Reservation

_KEPT_REPLIES = 5


class Sync:
    """Serves one request, whose messages the transcript already holds."""

    def __init__(
        self,
        agent: Agent,
        transcript: Transcript,
        offered: Sequence[str] | None,
        *,
        compacts: bool = False,
        looking: bool = False,
        reservation: "Reservation | None" = None,
    ) -> None:
        """A request that `compacts` the history changes no bar.

        One that is only `looking`, as for `state`, is not sent. It also counts a last turn that has no results yet.
        """
        self._agent, self._transcript, self._offers_tools = agent, transcript, bool(offered)
        self._compacts, self._looking, self._reservation = compacts, looking, reservation
        self._has_tools = offered is None or bool(offered)
        # A request that suddenly offers no tools is not part of the agent's loop, and may ask for a title.
        self.is_aside = bool(agent.offered) and not offered
        agent.offered = offered or agent.offered
        self._shown: list[list[CallSummary]] = []  # the new batches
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
            agent.store_failed(error)
            self._say_unknown()
            return
        agent.successes = {}
        if agent.replies:
            waiting = [
                one
                for one in agent.replies.items()
                if not any(is_same_batch(one[1].calls, calls) for calls in self._shown)
            ]
            agent.replies = dict(waiting[-_KEPT_REPLIES:])
        for turn in entered:
            transcript.enter(turn)
            agent.outage_bars.pop(turn.mark.place, None)

    def _fold(self) -> list[EnteredTurn]:
        """Turn the new turns into events. This runs again from the start if another worker writes first."""
        agent, transcript = self._agent, self._transcript
        agent.prepare()
        if self._reservation:
            self._reservation.for_turn(transcript, has_tools=self._has_tools)
        turns = self._new_turns()
        if transcript.turns and not (self._reread or (turns and self._is_in_step())):
            # The latest known turn is read again, because it may have been given another bar since, or be due for one.
            self._reread = transcript.turns.pop()
            turns = self._new_turns()
        answered = [read for read in turns if read.turn.end >= 0]
        if turns:
            self._enter(turns, answered)
        if not answered:
            self._begin_turn()
        if self._reservation and not self._looking:
            self._reservation.take({**transcript.bars, **{read.turn.end: read.bar or "" for read in answered}})
        return [EnteredTurn(read.turn.end, read.mark, read.bar, read.full, read.version) for read in answered]

    def _enter(self, turns: list[ReadTurn], answered: list[ReadTurn]) -> None:
        agent, transcript, tally = self._agent, self._transcript, self._agent.tally
        is_first = not tally.histories.end
        found = self._recognize(turns)
        goes_on = not is_first and (found.grows or any(read.counted for read in turns))
        # A first history is the opening balance. If we saw the reply that asked for its calls, though, those calls are
        # not from before we were there.
        is_opening = not (tally.totals.opened or goes_on or tally.histories.end in agent.replies)
        tail = answered[-1] if answered and (not answered[-1].counted or self._is_stale(answered[-1], found)) else None
        if tail and self._rows is None and agent.shows_present and agent.runtime.changes_with_time:
            # This calls the application's functions, which may raise, so it comes before any change.
            self._rows = agent.runtime.own_rows()
        for event in found.events:
            agent.add(event)
        if not transcript.turns and not turns[0].counted and self._past_is_unknown(turns[0]):
            agent.add(PastUnknown())
        backfills = agent.runtime.settings.backfill if is_first else found.grows
        after_outage = bool(agent.outage_bars) and any(read.mark.place in agent.outage_bars for read in turns)
        full = not (found.grows and backfills) or after_outage
        is_live = goes_on or (found.was_awaited and not is_first)
        for read in enter_turns(agent, transcript, turns, opening=is_opening, live=is_live, aside=self.is_aside):
            if answered and read is answered[-1]:
                if agent.late_limits:
                    count_from_history(agent, transcript)
                self._begin_turn()
            if read is tail:
                if read.counted:
                    agent.add(TurnEnded(model=False, latest=not self.is_aside))
                self._write_bar(read, newest=True, full=full or read.counted)
            elif not read.stored and read.mark.place in agent.outage_bars:
                read.bar = agent.outage_bars[read.mark.place]
            elif not read.counted and read.turn.end >= 0:
                self._restore_or_write_bar(read, write=backfills)
        self._store(answered, found)
        self._shown = [read.calls for read in turns if read.calls and not read.counted] if agent.replies else []

    def _recognize(self, turns: list[ReadTurn]) -> Recognition:
        agent, transcript, histories = self._agent, self._transcript, self._agent.tally.histories
        # Turns that follow the latest history are new, unless there have been other histories, other agents or the
        # same ids. Nearly every request is of this kind, and needs nothing looked up.
        ids = [id if call.id else "" for read in turns for id, call in zip(read.mark.ids, read.calls, strict=True)]
        has_new_ids = all(ids) and len({*ids}) == len(ids) and transcript.call_ids.isdisjoint(ids)
        is_alone = len(agent.journal.tallies) == 1 and not histories.branches
        follows = transcript.turns and transcript.turns[-1].mark.place == histories.end and turns[-1].turn.end >= 0
        if has_new_ids and is_alone and follows:
            marks = tuple([read.mark for read in turns[-KEPT_TURNS:]])
            seen = HistorySeen(marks[-1].place, len(histories.turns), marks, False, self._offers_tools)
            return Recognition(events=[seen], previous_version=transcript.turns[-1].version)
        # A reply still awaits its results only if its request is the end of a current history. Otherwise another worker
        # has already gone on from it.
        ends = {histories.end, *[branch.end for branch in histories.branches]}
        asked = [batch.calls for end, batch in agent.replies.items() if end in ends]
        return recognize(agent.journal, agent.path, transcript, turns, self._offers_tools, asked)

    def _begin_turn(self) -> None:
        if self._reservation:
            self._reservation.begin_turn()
        elif self._agent.runtime.settings.budget:
            begin_unseen_turn(self._agent)

    def _is_in_step(self) -> bool:
        tally, latest = self._agent.tally, self._transcript.turns[-1]
        histories = tally.histories
        return latest.mark.place == histories.end and latest.bar in (None, tally.news.bar) and not histories.branches

    def _new_turns(self) -> list[ReadTurn]:
        agent, transcript = self._agent, self._transcript
        start = transcript.turns[-1].end + 1 if transcript.turns else 0
        known = {one.call.signature: one.call for one in agent.tally.outcomes.this_turn().values()}
        return read_turns(transcript, agent.summarize, start, known, unanswered=self._looking)

    def _is_stale(self, tail: ReadTurn, found: Recognition) -> bool:
        """Whether the last turn's bar must be written again. A bar may change only while no turn of the model follows
        it.
        """
        is_last = all(item.role != "model" for item in self._transcript.items[tail.turn.end + 1 :])
        has_news = self._agent.has_news or (self._reservation is not None and self._reservation.outdates(tail.bar))
        return (not found.grows or has_news) and is_last and not self._compacts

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
            text, read.full, _ = self._agent.write_bar(self._rows if newest else None, full=full)
            if read.stored and text != read.bar:
                read.version = len(read.stored.texts)
            read.bar = text

    def _restore_or_write_bar(self, read: ReadTurn, *, write: bool) -> None:
        if read.mark.place in self._agent.outage_bars:
            read.bar = self._agent.outage_bars[read.mark.place]
        elif read.bar is not None:
            self._agent.add(BarSent(read.bar, read.full))
        elif write:
            self._write_bar(read, newest=False)

    def _store(self, turns: list[ReadTurn], found: Recognition) -> None:
        path, values, after = self._agent.path, self._agent.journal.values, found.previous_version
        for read in turns:
            sent = read.stored or SentBars(after, ())
            if read.version == len(sent.texts):
                values[bars_key(path, read.mark.place)] = SentBars(after, (*sent.texts, read.bar or "")).write()
            elif sent.after != after:
                values[bars_key(path, read.mark.place)] = SentBars(after, sent.texts).write()
            for call in () if read.counted else read.calls:
                if call.id:
                    values[call_key(path, call.id)] = call.signature
            after = read.version

    def _say_unknown(self) -> None:
        """Write the bars while the store is down. Known bars are sent again, and the new one says that counts are
        unknown.
        """
        agent, transcript = self._agent, self._transcript
        reservation = self._reservation if self._reservation and self._reservation.goes_without_store() else None
        if reservation:  # the budget goes by what was last read, and the model must hear of its last turn even so
            reservation.for_turn(transcript, has_tools=self._has_tools)
            reservation.begin_turn()
        turns = self._new_turns()
        # The bar that this turn already has may not say that it is the last.
        if reservation and transcript.turns and not turns:
            transcript.turns.pop()
            turns = self._new_turns()
        stored: list[str | None] = [None] * len(turns)
        with suppress(StoreError):
            stored = agent.journal.lookup([bars_key(agent.path, read.mark.place) for read in turns])
        for read, value in zip(turns, stored, strict=True):
            place, end = read.mark.place, read.turn.end
            text = SentBars.read(value).texts[-1] if value else agent.outage_bars.get(place)
            is_due = read is turns[-1] and transcript.can_carry(end) and agent.runtime.settings.mode != "observe"
            if is_due and (text is None or reservation):
                is_last = bool(reservation) and agent.tally.meter.last_turn is not None
                text = agent.outage_bars[place] = agent.runtime.projector.store_down(is_last=is_last).text
            transcript.set_bar(end, text or "")
        if reservation:
            reservation.take(transcript.bars)
