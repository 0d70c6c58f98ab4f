"""Deciding which turns of a history a conversation has seen before, so that none is counted twice.

Three tests are applied in order, from the surest to the least sure:

1. By place. If an earlier request reached the same place, that turn and all the turns before it are old.
2. By alignment. If the history is not simply the latest one with more turns, its turns are lined up with those of the
   latest history and of the earlier *branches*. A branch is a history that a request left, as for a side request.
3. By id. Among the remaining turns, a call is old if its id is unique and has been stored before.

One thing overrides a likeness. If a reply or a guard has told us of a batch that no history has shown yet, a last batch
that matches it is *awaited*. It is new, however much it looks like an old one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from statusbar.history.alignment import CLEARED, NO_ARGUMENTS, Alignment, align, counterparts
from statusbar.history.reading import ReadTurn
from statusbar.history.transcript import Transcript, Unseen
from statusbar.journal.index import SentBars, bars_key, call_key
from statusbar.journal.journal import Journal
from statusbar.tracker.events import Branched, CallSummary, HistorySeen, TrackerEvent, TurnMark
from statusbar.tracker.histories import KEPT_TURNS
from statusbar.tracker.matching import (
    BY_ARGUMENTS,
    BY_TARGET,
    is_same_batch,
    looks_unique,
    match,
    may_be_among,
)
from statusbar.tracker.tally import Tally


@dataclass(slots=True)
class Recognition:
    grows: bool = True  # the history is the latest request's, with or without more turns
    was_awaited: bool = False  # its last batch is the one that a reply or an execution has announced
    events: list[TrackerEvent] = field(default_factory=list)
    previous_version: int = 0  # the version of the bar just before the turns that were read


def _awaited_turn(turns: list[ReadTurn], tally: Tally, asked: Sequence[Sequence[CallSummary]]) -> int | None:
    """The index of the last batch, if a reply or a guard has announced that batch and no history has shown it."""
    last = max((index for index, read in enumerate(turns) if read.calls), default=None)
    if last is None or turns[last].mark.end == CLEARED:
        return None
    calls, mark = turns[last].calls, turns[last].mark
    if any(is_same_batch(batch, calls) for batch in asked):
        return last
    # If the model has already replied to this batch, and an earlier request had an identical one, the batch is old.
    # Any execution since that request belongs to some other call.
    is_answered = any(read.turn.model for read in turns[last + 1 :])
    if is_answered and any((mark.said, mark.end) == (old.said, old.end) for old in tally.histories.turns):
        return None
    ids = {call.id for call in calls}
    waiting = {t: one.call for t, one in tally.outcomes.this_turn().items() if may_be_among(one.call.id, ids)}
    # A batch with no arguments may be an old one that was cleared, so a matching id or tool is not enough.
    how = BY_ARGUMENTS if mark.said.startswith(NO_ARGUMENTS) else BY_TARGET
    return last if match(dict(enumerate(calls)), waiting, how) else None


def recognize(
    journal: Journal,
    agent: str,
    transcript: Transcript,
    turns: list[ReadTurn],
    offers_tools: bool,
    asked: Sequence[Sequence[CallSummary]],
) -> Recognition:
    """Sets on each of `turns` what is already known of it. They follow the turns that the transcript has entered.

    `asked` holds the calls of each reply that we have seen, and that no history has shown yet.
    """
    tally = journal.tally(agent)
    entered = transcript.turns
    with_ids = [call.id for read in turns for call in read.calls if call.id]
    keys = [bars_key(agent, read.mark.place) for read in turns] + [call_key(agent, id) for id in with_ids]
    values = journal.lookup(keys)
    signatures = dict(zip(with_ids, values[len(turns) :], strict=True))
    found = Recognition(previous_version=entered[-1].version if entered else 0)
    awaited = _awaited_turn(turns, tally, asked)
    found.was_awaited = awaited is not None
    # An awaited batch is new. If its ids are unique, `_by_id` can check that, so it need not be assumed.
    is_new = awaited is not None and not all(looks_unique(call.id) for call in turns[awaited].calls)
    surely_new = awaited if awaited is not None and is_new else len(turns)
    places = [entered[-1].mark.place if entered else _held_end(transcript), *[one.mark.place for one in turns]]
    # A job that is run twice can reach the very same places again, so a turn that is surely new is not looked up.
    known = _by_place(
        turns[:surely_new] if places[surely_new] == tally.histories.end else turns, values, tally.histories.end
    )
    base = places[known]
    found.grows = base == tally.histories.end
    keep, marks, anchor = len(tally.histories.turns), [read.mark for read in turns[known:]], None
    if not found.grows:
        keep, marks, anchor = _by_alignment(journal, agent, transcript, turns, known, base, surely_new, found)
    # A history that was left, as for a side request, may go on from just where it ended.
    goes_on = found.grows or (anchor is None and found.events == [Branched(base)])
    ids_repeat = _by_id(turns, known, anchor, signatures, surely_new, transcript, tally, goes_on)
    end = next((read.mark.place for read in reversed(turns) if read.turn.end >= 0), base)
    if end != tally.histories.end or found.events or marks:
        found.events.append(HistorySeen(end, keep, tuple(marks[-KEPT_TURNS:]), ids_repeat, offers_tools))
    return found


def _held_end(transcript: Transcript) -> str:
    """The place of the request before this one, if the provider holds the history and we have only a stand-in."""
    first = transcript.seen[0] if transcript.seen else None
    return first.reply.extends if isinstance(first, Unseen) and first.reply else ""


def _by_place(turns: list[ReadTurn], values: list[str | None], latest_end: str) -> int:
    """Returns how many of the first turns an earlier request has shown in this order, and restores their bars."""
    known, version = 0, None
    for index in range(len(turns) - 1, -1, -1):
        read, value = turns[index], values[index]
        if value is not None and read.turn.end >= 0:
            known = known or index + 1
            read.stored = stored = SentBars.read(value)
            if read.mark.place == latest_end:  # the latest request's bar stays, even if what follows was seen before it
                version = None
            read.version = len(stored.texts) - 1 if version is None else min(version, len(stored.texts) - 1)
            read.bar, version = stored.texts[read.version], stored.after
        else:
            version = None
        read.counted = known > 0
    return known


def _by_alignment(
    journal: Journal,
    agent: str,
    transcript: Transcript,
    turns: list[ReadTurn],
    known: int,
    base: str,
    surely_new: int,
    found: Recognition,
) -> tuple[int, list[TurnMark], tuple[int, bool] | None]:
    """Marks the turns that line up with an earlier history as counted.

    Returns how many of that history's marks to keep, the marks to add after them, and the anchor. The anchor is the
    index of the last old turn with whether its match was exact, or None if nothing lines up.
    """
    tally = journal.tally(agent)
    ahead = [turn.mark for turn in transcript.turns[-KEPT_TURNS:]]
    visible = ahead + [read.mark for read in turns]
    branches = {tally.histories.end: tally.histories.turns} | {
        branch.end: branch.turns for branch in reversed(tally.histories.branches)
    }
    best: tuple[str, Alignment] | None = None
    for end, old in branches.items() if known < len(turns) else ():
        aligned = align(old, visible, ids_repeat=tally.histories.ids_repeat, before=len(ahead) + surely_new)
        if aligned and aligned.anchor >= len(ahead) + known and (not best or _rank(aligned) > _rank(best[1])):
            best = end, aligned
    if best is None:
        # Nothing lines up. The history continues a branch from its end, or else it starts a new branch.
        if base in branches:
            found.events.append(Branched(base))
            return len(branches[base]), visible[len(ahead) + known :], None
        found.events.append(Branched())
        return 0, visible, None
    end, aligned = best
    old, anchor = branches[end], aligned.anchor - len(ahead)
    pairs = counterparts(old, visible, aligned)
    kept = {index - len(ahead): old[other].place for index, other in pairs.items() if index >= len(ahead) + known}
    bars = journal.lookup([bars_key(agent, place) for place in kept.values()])
    for index, value in zip(kept, bars, strict=True):
        turns[index].bar = SentBars.read(value).texts[-1] if value else None
    for index in range(known, anchor + 1):
        turns[index].counted = True
    found.events += [Branched(end)] if end != tally.histories.end else []
    found.events += [Branched()] if aligned.anchor + aligned.shift < len(old) - 1 else []
    # Only the marks that have changed are written again.
    first = aligned.anchor + 1
    for index in range(aligned.anchor, max(-aligned.shift, 0) - 1, -1):
        if pairs.get(index) == index + aligned.shift and visible[index][1:] != old[index + aligned.shift][1:]:
            first = index if visible[index].said else first
    for index in kept:
        turns[index].counted_calls = frozenset(range(len(turns[index].calls)))
    return first + aligned.shift, visible[first:], (anchor, aligned.exact)


def _rank(aligned: Alignment) -> tuple[int, ...]:
    return aligned.score[0] > 0, aligned.anchor, *aligned.score


def _by_id(
    turns: list[ReadTurn],
    known: int,
    anchor: tuple[int, bool] | None,
    signatures: dict[str, str | None],
    surely_new: int,
    transcript: Transcript,
    tally: Tally,
    grows: bool,
) -> bool:
    """Marks the calls that are recognised by a unique id. Returns True if this history shows that ids repeat."""
    earlier = {id for read in turns[:known] for id in read.mark.ids}
    last_old, exact = anchor or (-1, False)
    last_batch = max((index for index, read in enumerate(turns) if read.calls), default=0)
    repeat = False
    for index in range(known, len(turns)):
        read = turns[index]
        for call, id in zip(read.calls, read.mark.ids, strict=True):
            repeat |= not call.id or id in earlier or id in transcript.call_ids
            earlier.add(id)
        if read.counted_calls or not read.calls:
            continue
        # A history that only grows has no old calls at its end, unless their ids leave no doubt.
        trusted = not (repeat or tally.histories.ids_repeat) and (
            not grows or all(looks_unique(call.id) for call in read.calls)
        )
        stored = [signatures.get(call.id) for call in read.calls]
        if index <= last_old:
            # A call before an old turn is new only if its id proves that, as when a subagent's calls are merged in.
            old = [not (exact and trusted) or signature is not None for signature in stored]
        else:
            # The arguments of an old call may have been cleared, but not those of the latest.
            may_be_cleared = not grows and index < last_batch
            old = [
                trusted and index < surely_new and (signature == call.signature or (bool(signature) and may_be_cleared))
                for call, signature in zip(read.calls, stored, strict=True)
            ]
            repeat |= any(signature and not is_old for signature, is_old in zip(stored, old, strict=True))
        read.counted_calls = frozenset(position for position, is_old in enumerate(old) if is_old)
        read.counted = all(old)
    return repeat
