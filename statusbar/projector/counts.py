"""The rows that count calls."""

from collections.abc import Iterator, Mapping
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from statusbar.agents import word
from statusbar.projector.layout import Need, Row
from statusbar.projector.text import duration, name, one_line, quote
from statusbar.projector.wording import Wording
from statusbar.tracker.amounts import ONE, text_of
from statusbar.tracker.events import Key
from statusbar.tracker.limits import Limit, condition_of
from statusbar.tracker.tally import Tally
from statusbar.tracker.targets import name_of


class Reading(NamedTuple):
    used: int
    granted: int = 0
    opens_in: float | None = None


# The store's counts for the limits that a conversation cannot count alone. A count is None if the store is down.
Readings = Mapping[Key, Reading | None]


def keys_to_show(tally: Tally, full: bool, most: int, *, quiet: bool) -> tuple[list[Key], int]:
    """The targets that a bar may have room for, oldest first, and how many more there are."""
    limits, counts = tally.rules.limits, tally.totals.counts

    def is_shown(key: Key) -> bool:  # the key may be of a limit that earlier settings had
        has_name = not key[1] or bool(counts[key].label)
        if not has_name or (limit := limits.get(key[0])) is None or limit.role:
            return False
        # A limit of 0 with a `when` function forbids calls that no row could describe, so it has none until it is used.
        is_idle = limit.cap == 0 and callable(limit.when) and not (counts[key].used or counts[key].granted)
        return not (is_idle or (quiet and limit.cap is None))

    if not full:
        # Other agents' changes come first, and then this one's own.
        news, others = tally.news, []
        for key in reversed(counts):
            if counts[key].touched <= news.bar_clock:
                break
            if key not in news.changed_counts:
                others.append(key)
        keys = list(filter(is_shown, [*reversed(others), *news.changed_counts]))
        return keys[-most:], max(len(keys) - most, 0)
    keys = [(id, "") for id, limit in limits.items() if limit.per is None and (id, "") not in counts]
    keys = list(filter(is_shown, keys))
    keys, unused = keys[-most:], len(keys)
    if len(counts) <= most and not counts.archive:
        return keys + list(filter(is_shown, counts)), unused - len(keys)
    total = unused + sum(size for id, size in tally.totals.targets.items() if is_shown((id, "")))
    latest, spent = (islice(filter(is_shown, reversed(order)), most) for order in (counts, tally.totals.spent))
    keys += reversed(dict.fromkeys([*latest, *spent]))
    return keys, total - len(keys)


def count_rows(
    tally: Tally,
    keys: list[Key],
    readings: Readings,
    full: bool,
    most: int,
    wording: Wording,
    *,
    quiet: bool,
    with_unused: bool,
) -> tuple[list[Row], int]:
    limits = tally.rules.limits
    latest_tool = next(reversed(tally.tools)) if tally.news.changed_tools else None
    # The last key of a limit is that of its latest call.
    latest = dict(zip(map(itemgetter(0), keys), keys, strict=True))
    latest_limits = set(map(attrgetter("id"), limits.for_tool(latest_tool) if latest_tool is not None else ()))
    calls_left = _calls_left(tally, keys, readings) if len(limits) > 1 else {}
    rows = []
    with_a_row, with_a_total = set(), set()
    for key in keys:
        limit, count = limits[key[0]], tally.totals.counts[key]
        text, spent = _target_row(tally, key, readings, calls_left.get(key), wording)
        if count.touched <= tally.news.bar_clock:
            need = Need.SPENT if spent else Need.USEFUL if limit.cap is not None else Need.REST
        elif key[0] in latest_limits and latest[key[0]] == key:
            need = Need.LATEST_CALL
        else:
            need = Need.JUST_SPENT if spent else Need.CHANGED
        rows.append(Row(text, need))
        if (not limit.live or key not in readings) and len(limit.tools) == 1 and limit.counts_every_call:
            with_a_row.add(tool := limit.tools[0])
            # A model may add rows up wrongly, so a brief bar omits a tool's total only if one target has all its calls.
            if limit.per is None or (not full and count.calls == tally.totals.calls.get(tool)):
                with_a_total.add(tool)
    tools: dict[str, Any] = {} if quiet else tally.tools if full else tally.news.changed_tools
    tools = {tally.news.untold: False, **tools} if tally.news.untold and not (quiet or full) else tools
    totals = []
    for tool in islice(reversed(tools), most):
        if tool not in with_a_total and tally.tools[tool]:
            text = _tool_row(tally, tool, wording)
            if full and (failures := tally.outcomes.streaks["", tool].failures):
                text += wording.failed.format(failures=failures)
            if tool not in tally.news.changed_tools or (tool in with_a_row and not full):
                need = Need.USEFUL
            else:
                need = Need.LATEST_CALL if tool == latest_tool else Need.CHANGED
            totals.append(Row(text, need))
    quotas = (
        [one for one in limits.values() if one.per is not None and one.cap is not None] if full and with_unused else []
    )
    unused = [one for one in quotas if one.id not in latest and (one.cap or not callable(one.when))] if quotas else []
    first = [_unused_quota_row(one, wording) for one in unused[-most:]] if unused else []
    return [*first, *reversed(totals), *rows], max(len(tools) - most, 0) + max(len(unused) - most, 0)


def is_running_out(tally: Tally, key: Key, readings: Readings) -> bool:
    """Whether a limit that has been drawn on has only its last call, or its last quarter, left."""
    limit = tally.rules.limits[key[0]]
    if (count := readings.get(key) if limit.live else tally.totals.counts[key]) is None:
        return key in readings  # the store is down
    cap = (limit.cap or 0) + count.granted
    return count.used > 0 and cap - count.used <= max(cap // 4, ONE if limit.amount is None else 0)


def is_at_limit(tally: Tally) -> bool:
    """Whether the calls since the latest bar were all for one tool and target, whose limit allows no more."""
    if len(tally.news.changed_tools) != 1:
        return False
    changed: dict[str, list[Key]] = {}
    for key in tally.news.changed_counts:
        changed.setdefault(key[0], []).append(key)
    for limit in tally.rules.limits.for_tool(next(iter(tally.news.changed_tools))):
        keys = changed.get(limit.id, [])
        # A limit that the store counts may have room again. One with a condition may not cover the latest call.
        if len(keys) == 1 and keys[0] in tally.totals.spent and limit.counts_every_call and not limit.live:
            return True
    return False


def _calls(subject: str, calls: int, wording: Wording) -> str:
    return (wording.call if calls == 1 else wording.calls).format(name=subject, calls=calls)


def _tool_row(tally: Tally, tool: str, wording: Wording) -> str:
    """A tool's total. Beside rows for targets it says "in total", or a model would add it to their counts."""
    own, limits = tally.tools[tool], tally.rules.limits.for_tool(tool)
    # A row that counts other conversations too is no part of this total.
    has_targets = has_others = False
    for limit in limits:
        has_targets |= limit.per is not None and not limit.role
        has_others |= limit.scope != "conversation" and not limit.role
    if has_others or not has_targets:
        return _calls(name(tool), own, wording)
    total = tally.totals.calls[tool]  # with the other agents' calls, as the targets' rows have them
    text = _calls(name(tool), total, wording) + wording.in_total
    return text if own == total else text + wording.own_calls.format(calls=own)


def subject_of(limit: Limit, wording: Wording) -> str:
    if limit.name:
        return one_line(limit.name, 64)
    subject = wording.either.join([wording.all_tools if tool == "*" else name(word(tool)) for tool in limit.tools])
    if limit.command is not None:
        subject += f" ({one_line(limit.command, 48)})"
    if callable(limit.when):
        return wording.matching.format(name=subject)
    return f"{subject} ({one_line(condition_of(limit.when), 48)})" if limit.when else subject


def per_of(limit: Limit) -> str:
    return (
        "target"
        if limit.per is None or callable(limit.per)
        else "+".join(name(word(one)) for one in name_of(limit.per).split("+"))
    )


def _unit(limit: Limit) -> str:
    return name(limit.amount) if isinstance(limit.amount, str) else ""


def _reach(limit: Limit, wording: Wording) -> str:
    window = wording.window.format(time=duration(limit.window)) if limit.window else ""
    return window + {"shared": wording.shared, "tenant": wording.tenant}.get(limit.scope, "")


def _target_row(
    tally: Tally, key: Key, readings: Readings, calls_left: int | None, wording: Wording
) -> tuple[str, bool]:
    limit, count = tally.rules.limits[key[0]], tally.totals.counts[key]
    subject = subject_of(limit, wording)
    if limit.per is not None:
        subject += " " + (quote(count.label) if key[1] else wording.no_target.format(per=per_of(limit)))
    # A bar rebuilt for an earlier turn cannot know what the store said then.
    if limit.cap is None or (limit.live and key not in readings):
        return _calls(subject, count.calls, wording), False
    reading = readings[key] if limit.live else Reading(count.used, count.granted)
    if reading is None:
        return wording.unreadable.format(name=subject), False
    used, cap = reading.used, count.with_approvals(limit, limit.cap + reading.granted, reading.used)
    if not (used or cap or limit.counts_every_call or limit.action == "ask"):  # its tool's other calls are allowed
        return wording.forbidden.format(name=subject), True
    row, unit = (wording.quota, "") if limit.amount is None else (wording.amount, _unit(limit))
    text = row.format(name=subject, used=text_of(used), limit=text_of(cap), unit=unit).rstrip()
    text += _reach(limit, wording) if limit.window or limit.scope != "conversation" else ""
    if used >= cap:
        text += wording.reached if used == cap else wording.exceeded
        text += wording.asks if limit.action == "ask" else ""
        if reading.opens_in is not None:
            text += wording.opens.format(time=duration(reading.opens_in))
    else:
        # Another limit may stop the calls sooner. One call may use any amount, so this changes a limit on amounts
        # only if no call is left at all.
        is_lessened = calls_left is not None and (limit.amount is None or not calls_left)
        text += wording.left.format(left=text_of(min(cap - used, calls_left or 0) if is_lessened else cap - used))
    return text, used >= cap


def _overlapping(tally: Tally, limit: Limit, target: str) -> Iterator[tuple[Limit, Key]]:
    """The limits that count all the same calls as this one, each with its own key for them."""
    for other in tally.rules.limits.for_tool(limit.tools[0]):
        has_same_targets = other.per is None or (other.per, other.normalize) == (limit.per, limit.normalize)
        if (
            has_same_targets
            and other.cap is not None
            and other.counts_every_call
            and all(map(other.covers, limit.tools[1:]))
        ):
            yield other, (other.id, "" if other.per is None else target)


def _calls_of(limit: Limit, key: Key) -> tuple[Any, ...]:
    """A value that is equal for limits which count the same calls, so that such limits are compared only once."""
    return limit.tools, id(limit.per) if callable(limit.per) else limit.per, id(limit.normalize), key[1]


def _groups(tally: Tally, keys: list[Key]) -> dict[tuple[Any, ...], list[tuple[Limit, Key]]]:
    limits = tally.rules.limits
    latest = {_calls_of(limits[key[0]], key): key for key in keys if limits.for_tool(limits[key[0]].tools[0])[1:]}
    return {calls: list(_overlapping(tally, limits[key[0]], key[1])) for calls, key in latest.items()}


def keys_to_read(tally: Tally, keys: list[Key]) -> list[Key]:
    """The keys to read from the store. They include limits with no row, which may still reduce what a row allows."""
    return keys + [key for group in _groups(tally, keys).values() for other, key in group if other.live]


def _calls_left(tally: Tally, keys: list[Key], readings: Readings) -> dict[Key, int]:
    """For each key that several limits share: the calls that the tightest of them allows."""
    tightest = {}
    for calls, group in _groups(tally, keys).items():
        found = [(one, readings.get(key) if one.live else tally.totals.counts[key]) for one, key in group]
        if rooms := [max((one.cap or 0) + count.granted - count.used, 0) for one, count in found if count]:
            tightest[calls] = min(rooms)
    return {key: tightest[calls] for key in keys if (calls := _calls_of(tally.rules.limits[key[0]], key)) in tightest}


def _unused_quota_row(limit: Limit, wording: Wording) -> Row:
    row = wording.unused_quota if limit.amount is None else wording.unused_amount
    text = row.format(
        name=subject_of(limit, wording), limit=text_of(limit.cap or 0), unit=_unit(limit), per=per_of(limit)
    )
    return Row(text.replace("  ", " ") + _reach(limit, wording), Need.USEFUL)
