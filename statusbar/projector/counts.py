"""The rows that count calls."""

from itertools import islice

from statusbar.projector.layout import Need, Row
from statusbar.projector.text import duration, name, quote
from statusbar.projector.wording import Wording
from statusbar.tracker.quotas import Series
from statusbar.tracker.state import Readings
from statusbar.tracker.tally import Tab, Tally
from statusbar.tracker.targets import name_of

Key = tuple[str, str]


def keys_to_show(tally: Tally, full: bool, most: int) -> tuple[list[Key], int]:
    """The targets that a bar may have room for, oldest first, and how many more there are."""
    if not full:
        keys = list(tally.changed_targets)
        return keys[-most:], max(len(keys) - most, 0)
    catalogue = tally.rules.catalogue.series
    keys = [(s.id, "") for s in catalogue.values() if s.per is None and (s.id, "") not in tally.targets]
    total = len(keys) + len(tally.targets)
    if len(tally.targets) <= most:
        return keys + list(tally.targets), 0
    chosen = dict.fromkeys([*islice(reversed(tally.targets), most), *islice(reversed(tally.spent), most)])
    keys += reversed(chosen)
    return keys, total - len(keys)


def count_rows(
    tally: Tally, keys: list[Key], readings: Readings, full: bool, most: int, wording: Wording
) -> tuple[list[Row], int]:
    catalogue = tally.rules.catalogue
    latest_tool = next(reversed(tally.tools)) if tally.changed_tools else None
    # The last key of a series is that of its latest call.
    latest = {key[0]: key for key in keys}
    latest_series = [series.id for series in catalogue.for_tool(latest_tool)] if latest_tool is not None else []
    rows = []
    with_a_row, with_a_total = set(), set()
    for key in keys:
        series = catalogue.series[key[0]]
        tab = tally.tab(*key)
        text, spent = _target_row(series, key, tab, readings, wording)
        if key not in tally.changed_targets:
            need = Need.SPENT if spent else Need.USEFUL if series.quota else Need.REST
        elif key[0] in latest_series and latest[key[0]] == key:
            need = Need.LATEST_CALL
        else:
            need = Need.JUST_SPENT if spent else Need.CHANGED
        rows.append(Row(text, need))
        if not series.live or key not in readings:
            with_a_row.add(series.tool)
            # A model may not add rows up, so a brief bar omits a total only where one target has every call.
            if series.per is None or (not full and tab.calls == tally.tools.get(series.tool, tab).calls):
                with_a_total.add(series.tool)
    tools = tally.tools if full else tally.changed_tools
    totals = []
    for tool in islice(reversed(tools), most):
        tab = tally.tools[tool]
        if tool not in with_a_total and tab.calls:
            text = _calls(name(tool), tab.calls, wording)
            if full and tab.failures:
                text += wording.failed.format(failures=tab.failures)
            if tool not in tally.changed_tools or (tool in with_a_row and not full):
                need = Need.USEFUL
            else:
                need = Need.LATEST_CALL if tool == latest_tool else Need.CHANGED
            totals.append(Row(text, need))
    unused = _unused_quota_rows(tally, set(latest), wording) if full else []
    return [*unused, *reversed(totals), *rows], max(len(tools) - most, 0)


def _calls(subject: str, calls: int, wording: Wording) -> str:
    return (wording.call if calls == 1 else wording.calls).format(name=subject, calls=calls)


def _subject(series: Series, wording: Wording) -> str:
    return wording.all_tools if series.tool == "*" else name(series.tool)


def _per(series: Series) -> str:
    return (
        "target" if series.per is None or callable(series.per) else "+".join(map(name, name_of(series.per).split("+")))
    )


def _reach(series: Series, wording: Wording) -> str:
    window = wording.window.format(time=duration(series.window)) if series.window else ""
    return window + (wording.shared if series.quota and series.quota.scope == "shared" else "")


def _target_row(series: Series, key: Key, tab: Tab, readings: Readings, wording: Wording) -> tuple[str, bool]:
    subject = _subject(series, wording)
    if series.per is not None:
        subject += " " + (quote(tab.label) if key[1] else wording.no_target.format(per=_per(series)))
    # A bar rebuilt for an earlier turn cannot know what the store said then.
    if series.quota is None or (series.live and key not in readings):
        return _calls(subject, tab.calls, wording), False
    reading = readings[key] if series.live else (tab.used, None)
    if reading is None:
        return wording.unreadable.format(name=subject), False
    (used, opens_in), limit = reading, series.quota.limit
    text = wording.quota.format(name=subject, used=used, limit=limit) + _reach(series, wording)
    if used >= limit:
        text += wording.reached if used == limit else wording.exceeded
        if opens_in is not None:
            text += wording.opens.format(time=duration(opens_in))
    return text, used >= limit


def _unused_quota_rows(tally: Tally, shown: set[str], wording: Wording) -> list[Row]:
    return [
        Row(
            wording.unused_quota.format(name=_subject(series, wording), limit=series.quota.limit, per=_per(series))
            + _reach(series, wording),
            Need.USEFUL,
        )
        for series in tally.rules.catalogue.series.values()
        if series.quota and series.per is not None and series.id not in shown
    ]
