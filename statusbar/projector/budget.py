"""The rows that say what is left of a budget. While there is plenty they are coarse, so that they seldom change."""

from collections.abc import Sequence

from statusbar.projector.layout import Need, Row
from statusbar.projector.text import duration
from statusbar.projector.wording import Wording
from statusbar.tracker.amounts import ONE, text_of
from statusbar.tracker.budget import Allowance


def budget_rows(
    allowances: Sequence[Allowance],
    estimated: bool,
    wording: Wording,
    *,
    is_last: bool,
    with_plenty: bool,
    enforcing: bool,
) -> list[Row]:
    rows = []
    for allowance in allowances:
        kind, left, total = allowance.kind, max(allowance.left, 0), allowance.total
        is_low = allowance.low or is_last
        if left > total / 2 and not (with_plenty or is_low):
            continue
        if kind == "steps":
            rows.append(Row(wording.steps.format(left=left, total=total), Need.ALWAYS))
            continue
        shown = _figure(kind, left) if is_low else wording.budget_plenty.format(percent=_tenths(left / total))
        text: str = getattr(wording, f"budget_{kind}").format(left=shown, total=_figure(kind, total))
        rows.append(Row(text + wording.budget_estimated if estimated and kind != "seconds" else text, Need.ALWAYS))
    if is_last:
        rows.append(last_turn_row(wording, enforcing=enforcing))
    elif any(allowance.low for allowance in allowances):
        rows.append(Row(wording.budget_low, Need.ALWAYS))
    return rows


def last_turn_row(wording: Wording, *, enforcing: bool) -> Row:
    return Row(wording.last_turn if enforcing else wording.budget_spent, Need.ALWAYS)


def _tenths(share: float) -> int:
    """The largest whole tenth that the share exceeds."""
    return min(int(share * 10 - 1e-9), 9) * 10


def _figure(kind: str, amount: float) -> str:
    if kind == "usd":
        unit = ONE // 100 if amount >= ONE else ONE // 10_000
        return text_of(int(amount) // unit * unit)
    return str(int(amount)) if kind == "tokens" else duration(amount) if amount >= 1 else "0s"
