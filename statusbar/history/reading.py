"""Reading the turns of a history: their calls, their results, and the marks by which they are known again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from statusbar.history.alignment import CLEARED, NO_ARGUMENTS
from statusbar.history.transcript import Transcript, Unseen
from statusbar.journal.index import SentBars
from statusbar.patterns import lazy
from statusbar.tracker.digests import digest, digest_value
from statusbar.tracker.events import CallSummary, TurnMark
from statusbar.turns import Call, Result, Turn, pair_results, split_turns

# As in LangChain's "[cleared]" and Claude Code's "[Old tool result content cleared]".
_CLEARED = lazy(r"(?i)\[[\w ]{0,60}\b(?:cleared|removed|omitted)\b[\w ]{0,60}\]")


@dataclass(slots=True, eq=False)
class ReadTurn:
    """One turn of a history, and what `recognition` and `pairing` have found out about it."""

    turn: Turn
    calls: list[CallSummary]
    results: list[Result | None]  # one for each call
    mark: TurnMark
    counted: bool = False  # an earlier request has shown the whole turn
    counted_calls: frozenset[int] = frozenset()  # the positions of the calls that an earlier request has shown
    from_elsewhere: frozenset[int] = frozenset()  # the positions of the calls that another process has served
    stored: SentBars | None = None  # the bars stored for its place, if a request has reached that place before
    bar: str | None = None  # the bar that it was sent with
    full: bool = False  # whether that is a full bar
    version: int = 0  # which of the stored bars that is
    tickets: dict[int, str] = field(default_factory=dict)  # the ticket of each call that a guard saw, by position


def read_turns(
    transcript: Transcript,
    summarize: Callable[..., CallSummary],
    start: int,
    known: Mapping[str, CallSummary] | None = None,
    *,
    unanswered: bool = False,
) -> list[ReadTurn]:
    """The turns from the message at index `start` onwards.

    `known` holds the calls that have been summarised already, by signature. With `unanswered`, a last turn that has no
    results yet is included.
    """
    items, read = transcript.items, []
    first = transcript.seen[0] if transcript.seen and not start else None
    held = first.reply if isinstance(first, Unseen) else None
    for turn in split_turns(items, start):
        if turn.end < 0 and not unanswered:
            break
        calls = [summarize(*call, known=known) for call in turn.calls]
        if held:
            turn = turn._replace(model=True, calls=[Call(call.id, call.tool, None) for call in held.calls] + turn.calls)
            calls, held = held.calls + calls, None
        if calls:
            said = digest("".join([call.signature for call in calls]))
            said = said if any(call.arguments != {} for call in turn.calls) else NO_ARGUMENTS + said
        else:
            texts = [item.text for item in items[start : turn.end if turn.end >= 0 else None] if item.role == "model"]
            said = digest("".join(texts)) if turn.model else ""
        ending = [digest_value(result.value) for result in turn.results]
        end = digest("".join(ending) + items[turn.end].text) if turn.user or len(ending) != 1 else ending[0]
        end = CLEARED if turn.results and all(map(_is_cleared, turn.results)) else end
        mark = TurnMark(transcript.places[turn.end], tuple([f"{call.tool} {call.id}" for call in calls]), said, end)
        paired = zip(turn.calls, pair_results(turn.calls, turn.results), strict=True)
        results = [result and transcript.api.outcome(call.tool, result) for call, result in paired]
        read.append(ReadTurn(turn, calls, results, mark))
        start = turn.end + 1
    return read


def _is_cleared(result: Result) -> bool:
    return isinstance(result.value, str) and result.value[:1] == "[" and bool(_CLEARED.fullmatch(result.value))
