"""Rewriting the outside text in a stored entry, of any format, to mask a secret or to erase a customer's text.

Outside text is whatever came from a model, a tool or a person: targets, errors, TODO items, rules' notes and bars. The
counts, and the names of tools and limits, are left as they are.
"""

import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from statusbar.masking import mask
from statusbar.stores.seals import seal
from statusbar.tracker.digests import canonical
from statusbar.tracker.events import Adjusted, CallSummary, Marked, Reset, Use
from statusbar.tracker.marks import APPROVAL
from statusbar.tracker.targets import safe_target


class Editor(NamedTuple):
    """A function for each kind of outside text. `entry` applies them to an entry's decoded JSON, in place."""

    target: Callable[[str, str], tuple[str, str]]  # takes and gives a key and a label
    text: Callable[[str], str]  # for errors and TODO items
    bar: Callable[[str], str]

    def entry(self, entry: list[Any]) -> list[Any]:
        if entry[0] == 1:
            self._first_format(entry[1])
        for event in entry[2] if entry[0] > 1 else ():
            self.calls(event if event[1] != "marked" else None)
            match event[1:]:
                case ["marked", rule, key, label, _, _, _, note, begins, by, *group]:
                    event[3:5] = (key, label) if rule == APPROVAL else self.target(key, label)
                    event[8:] = self._texts_in(note), begins, by and self.text(by), *map(self._group, group)
                case ["adjusted" | "reset", _, key, label, *rest]:
                    event[3:] = *self.target(key, label), *[self.text(one) if type(one) is str else one for one in rest]
                case ["raised", _, _, _, _, _, by]:
                    event[7] = self.text(by)
                case ["answered", _, _, _, list(failure), *_]:
                    failure[1], failure[2], failure[5] = [self.text(failure[at]) for at in (1, 2, 5)]
                case ["todos", todos]:
                    event[2] = [[self.text(content), *rest] for content, *rest in todos]
                case ["bar", text, *_]:
                    event[2] = self.bar(text)
        return entry

    def _group(self, group: str | None) -> str | None:
        return group and canonical(self._texts_in(json.loads(group)))

    def _texts_in(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self._texts_in(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(self._texts_in, value))
        return new if type(value) in (str, int) and (new := self.text(str(value))) != str(value) else value

    def calls(self, value: Any) -> None:
        """Edit the targets of every call in this value.

        A call's uses are found by their type. They are the only JSON objects in an event, apart from the note of a
        mark.
        """
        for part in value if type(value) is list else ():
            self.calls(part)
        for use in value.values() if type(value) is dict else ():
            for target in (use, *(use[4] if len(use) > 4 else ())):
                target[:2] = self.target(*target[:2])

    def _first_format(self, entry: dict[str, Any]) -> None:
        held = [call for reply in entry.get("held", {}).values() for call in reply["calls"]]
        for fact in (entry, *entry.get("facts", ()), *held):
            self.calls([fact.get("targets"), {"": fact["target"]} if "target" in fact else None])
            for part in (fact.get("failure") or {}, *(fact.get("todos") or ())):
                part.update({name: self.text(part[name]) for name in part.keys() & _TEXTS})
        for bar in entry.get("bars", {}).values():
            bar[0] = self.bar(bar[0])


_TEXTS = {"excerpt", "hint", "frame", "content"}

# This editor is for entries from the releases that masked nothing. It leaves their bars alone, because a bar must be
# sent again exactly as it was.
MASKING = Editor(safe_target, mask, str)
ERASED = "[erased]"


def with_seals(event: Any, seals: Collection[str]) -> Any:
    """Returns the event or call with each sealed target replaced by its seal.

    A seal is a digest under which a secret or erased target is counted. `seals` holds those of this conversation.
    """

    def named(key: str, label: str) -> tuple[str, str]:
        return (sealed, ERASED) if (sealed := seal(key)) != key and sealed in seals else (key, label)

    if isinstance(event, CallSummary):
        uses = {
            id: Use(*named(*use[:2]), *use[2:4], tuple([named(*other) for other in use.others]), *use[5:])
            for id, use in event.uses.items()
        }
        return event._replace(uses=uses)
    if isinstance(event, Adjusted | Marked | Reset):
        key, label = named(event.key, event.label)
        return event._replace(key=key, label=label)
    return event._replace(call=with_seals(event.call, seals)) if hasattr(event, "call") else event
