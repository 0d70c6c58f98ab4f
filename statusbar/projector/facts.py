"""The rows of facts: a tally for each value, and the kept fields of the targets that matter most."""

import json
from collections.abc import Sequence
from heapq import nlargest
from itertools import islice
from typing import Any, cast

from statusbar.projector.counts import per_of
from statusbar.projector.layout import Need, Row
from statusbar.projector.text import name, one_line, quote
from statusbar.projector.wording import Wording
from statusbar.rules.base import KEPT
from statusbar.rules.book import Entry
from statusbar.rules.fact import Fact
from statusbar.tracker.digests import canonical
from statusbar.tracker.marks import SEARCHED, Mark
from statusbar.tracker.tally import Tally

_MOST_GROUPS = 8


def fact_rows(
    tally: Tally, entry: Entry, named: Sequence[str], full: bool, most: int, wording: Wording
) -> tuple[list[Row], int]:
    """The rows, and how many more there would be. `named` are the keys of the targets that the user has just named."""
    fact, id, totals, since = cast(Fact, entry.rule), entry.ids[KEPT], tally.totals, tally.news.bar_clock
    groups = totals.groups.get(id, {})
    keys = [key for key in islice(reversed(totals.marks), SEARCHED) if key[0] == id]
    changed = [key for key in keys if totals.marks[key].order > since]
    full |= totals.clock - since > SEARCHED  # so much has happened that a change may lie beyond the search
    if not groups or not (full or changed):
        return [], 0
    wanted = [(id, key) for key in named if totals.marks[id, key].state] if full else []
    # Beside a tally, a model counts the rows that it sees, so a fact that is only tallied shows few.
    shown = list(dict.fromkeys([*wanted, *(keys if full else changed)[: most if fact.keep else 1]]))[:most]
    rows = [
        Row(_target_text(fact, totals.marks[key], wording), Need.JUST_SPENT if key in wanted else need)
        for key in reversed(shown)
        for need in [Need.CHANGED if key in changed else Need.USEFUL]
    ]
    targets = sum(groups.values()) if full else len(changed)
    tallies, more_groups = _tally_rows(entry, groups, wording) if fact.count else ([], 0)
    return rows + tallies, targets - len(shown) + more_groups


def _target_text(fact: Fact, mark: Mark, wording: Wording) -> str:
    subject = f"{name(fact.title)} {quote(mark.label)}" if mark.label else name(fact.title)
    fields = [
        f"{name(path)} {_text(mark.note[path]) if path in mark.note else wording.unknown}" for path in fact.fields
    ]
    return f"{subject}: {', '.join(fields)}"


def _tally_rows(entry: Entry, groups: dict[str, int], wording: Wording) -> tuple[list[Row], int]:
    fact = cast(Fact, entry.rule)
    said = {"name": name(fact.title), "per": per_of(entry.limits[KEPT]), "field": name(fact.count or "")}
    rows = [Row(wording.fact_total.format(**said, count=sum(groups.values())), Need.URGENT)]
    for group in nlargest(_MOST_GROUPS, sorted(groups), key=groups.__getitem__):
        value = _text(json.loads(group)) if group else wording.unknown
        rows.append(Row(wording.fact_group.format(**said, value=value, count=groups[group]), Need.URGENT))
    return rows, len(groups) + 1 - len(rows)


def _text(value: Any) -> str:
    """Only a number, true, false or null goes without quotes."""
    if isinstance(value, str | list | dict):
        return quote(value if isinstance(value, str) else canonical(value), 60)
    return one_line(canonical(value), 24)
