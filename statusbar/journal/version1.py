"""Reading the entries that the first release wrote, as today's events and keyed values."""

from collections.abc import Iterator
from typing import Any

from statusbar.journal.index import HeldReply, SentBars, bars_key, call_key, held_key
from statusbar.tracker.amounts import ONE
from statusbar.tracker.digests import digest
from statusbar.tracker.events import (
    Adjusted,
    Answered,
    BarSent,
    Branched,
    CallSummary,
    Examined,
    Failure,
    HistorySeen,
    Matched,
    PastUnknown,
    Ran,
    Refused,
    TodosWritten,
    TrackerEvent,
    TurnEnded,
    TurnMark,
    Use,
    UserSpoke,
)
from statusbar.tracker.histories import KEPT_TURNS
from statusbar.tracker.limits import Limits
from statusbar.tracker.todos import Task

Json = dict[str, Any]


def _call(stored: Json) -> CallSummary:
    uses = {limit: Use(key, label) for limit, (key, label) in stored["targets"].items()}
    signature = stored.get("signature", "")
    return CallSummary(stored.get("id", ""), stored["tool"], signature, stored.get("likeness") or signature, uses)


class Upgrade:
    """Reads the entries of format 1, in order.

    That format had two kinds of entry. A "run" is one call that the guard admitted or gave back. A "step" holds all
    that one request added, as a list of "facts", which have nothing to do with the public `Fact`.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.values: dict[str, str] = {}
        self._bars: dict[str, SentBars] = {}
        self._end = ""
        self._ids: set[str] = set()

    def read(self, entry: Json) -> tuple[list[TrackerEvent], dict[str, str]]:
        if entry["type"] == "run":
            return list(self._run(entry)), {}
        values = {call_key("", id): signature for signature, id in entry["calls"] if id}
        for parent, held in entry["held"].items():
            reply = HeldReply(
                list(map(_call, held["calls"])), held["extends"], held["place"], held.get("carries", True)
            )
            values[held_key("", parent)] = reply.write()
        events: list[TrackerEvent] = []
        if entry["end"]:
            values.update(self._places(entry))
            events += self._history(entry)
        events += self._facts(entry)
        self.values.update(values)
        return events, values

    def _run(self, run: Json) -> Iterator[TrackerEvent]:
        call = _call(run)
        if not run["refund"]:
            yield Ran(run["ticket"], call, charged=True)
        for limit, use in call.uses.items() if run["refund"] else ():
            yield Adjusted(limit, use.key, use.label, used=-ONE, charged=True)

    def _places(self, step: Json) -> Iterator[tuple[str, str]]:
        before = self._bars.get(step["extends"])
        after = len(before.texts) - 1 if before else 0
        texts = {place: text for place, (text, _) in step["bars"].items()}
        for place in {**texts, step["end"]: None}:
            known = self._bars.get(place)
            if place in texts or not known:
                text = texts.get(place, "")
                self._bars[place] = SentBars(known.after, (*known.texts, text)) if known else SentBars(after, (text,))
                yield bars_key("", place), self._bars[place].write()
            after = len(self._bars[place].texts) - 1

    def _history(self, step: Json) -> Iterator[TrackerEvent]:
        if self._end and step["extends"] != self._end:
            yield Branched(step["extends"])
        # Format 1 kept only a turn's calls, so the `TurnMark` that is made for it has no `end`.
        turns: list[list[str]] = [[]]
        for fact in step["facts"]:
            if fact.get("what") == "model turn":
                turns.append([])
            elif fact["type"] == "answered":
                turns[-1].append(fact["tool"])
        turns = [tools for tools in turns if tools]
        places = list(step["bars"])[-len(turns) :] if len(step["bars"]) >= len(turns) else [""] * len(turns)
        marks, calls = [], iter(step["calls"])
        for tools, place in zip(turns, places, strict=False):
            batch = list(zip(tools, calls, strict=False))
            ids = tuple(f"{tool} {id}" for tool, (_, id) in batch)
            marks.append(TurnMark(place, ids, digest("".join(signature for _, (signature, _) in batch)), ""))
        ids_repeat = False
        for _, id in step["calls"]:
            ids_repeat |= not id or id in self._ids
            self._ids.add(id)
        self._end = step["end"]
        yield HistorySeen(step["end"], KEPT_TURNS, tuple(marks), ids_repeat)

    def _facts(self, step: Json) -> Iterator[TrackerEvent]:
        model = False
        bars = iter(step["bars"].values())
        for fact in step["facts"]:
            if fact["type"] != "happened":
                yield from self._fact(fact)
                continue
            yield TurnEnded(model)
            model = fact["what"] == "model turn"
            if fact["what"] == "user turn":
                yield UserSpoke()
            elif fact["what"] == "unknown past":
                yield PastUnknown()
            elif not model:
                yield BarSent(next(bars, [""])[0], fact["what"] == "full bar")
        yield TurnEnded(model)
        yield Matched(tuple(step["matched"]))

    def _fact(self, fact: Json) -> Iterator[TrackerEvent]:
        """The events for one of a step's facts. A run gives none here, because it has an entry of its own."""
        if fact["type"] == "todos":
            yield TodosWritten(tuple(Task(todo["content"], todo["status"]) for todo in fact["todos"]))
        elif fact["type"] == "adjusted":
            key, label = fact["target"]
            yield Adjusted(fact["series"], key, label, fact["calls"], fact["used"] * ONE)
            yield Examined(fact["series"], fact["calls"])
        elif fact["type"] == "unrecorded":
            call = _call(fact)
            yield Ran("", call)
            for id, use in call.uses.items() if fact["failed"] else ():
                if id in self._limits and self._limits[id].refunds:
                    yield Adjusted(id, use.key, use.label, used=-ONE)
        elif fact["type"] == "answered":
            failure = Failure(**fact["failure"]) if fact["failure"] else None
            if fact["refused"]:
                yield Refused("", _call(fact))
            yield Answered("", _call(fact), fact["result"], failure, fact["refused"], shown=True)
