"""Writing a bar from a tally."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from statusbar.projector.budget import budget_rows, last_turn_row
from statusbar.projector.counts import Readings, count_rows, is_at_limit, is_running_out, keys_to_read, keys_to_show
from statusbar.projector.layout import Need, Row, lay_out
from statusbar.projector.text import name, one_line, quote
from statusbar.projector.todos import todo_rows
from statusbar.projector.wording import WORDINGS
from statusbar.settings import Settings
from statusbar.tracker.budget import Allowance
from statusbar.tracker.events import Key
from statusbar.tracker.outcomes import Failed
from statusbar.tracker.tally import Tally

if TYPE_CHECKING:
    from statusbar.projector.verdicts import Foresight, Outlook

_SMALLEST_ROW = 8  # tokens; it bounds how many rows are worth writing
_ALWAYS_COUNTED = 5  # calls of each tool


class Bar(NamedTuple):
    text: str
    full: bool
    verdicts: Sequence[tuple[str, str]] = ()  # as in `BarSent`


NO_BAR = Bar("", False)


class Present(NamedTuple):
    """Values that change with time or with other conversations. Only the newest bar can show them."""

    read: Callable[[Sequence[Key]], Readings]
    rows: Sequence[tuple[str, str]]
    allowances: Sequence[Allowance] = ()


class Projector:
    def __init__(self, settings: Settings) -> None:
        self._language, self.wording = settings.language, WORDINGS[settings.language]
        self._max_tokens = settings.max_tokens
        self._refresh_every = settings.refresh_every
        self._max_steps = settings.max_steps
        self._quiet, self._alerts = bool(settings.quiet), settings.quiet == "alerts"
        self._enforcing = settings.mode == "enforce"
        self.most_rows = settings.max_tokens // _SMALLEST_ROW

    def render(
        self,
        tally: Tally,
        present: Present | None,
        outlook: "Outlook | None" = None,
        *,
        full: bool = False,
        excerpts: bool = True,
    ) -> Bar:
        is_due = full or tally.news.brief_bars + 1 >= self._refresh_every
        full = is_due or tally.news.needs_full_bar
        keys, more_targets = keys_to_show(tally, full, self.most_rows, quiet=self._quiet)
        readings = present.read(keys_to_read(tally, keys)) if present and keys else {}
        if self._alerts:
            keys = [key for key in keys if is_running_out(tally, key, readings)]
            more_targets = (
                sum(key not in keys and key[0] in tally.rules.limits for key in tally.totals.spent)
                if full and more_targets
                else 0
            )
        rows, more_tools = count_rows(
            tally, keys, readings, full, self.most_rows, self.wording, quiet=self._quiet, with_unused=not self._alerts
        )
        counted = len(rows)
        if not tally.histories.complete and (rows or not self._quiet):
            rows.insert(0, Row(self.wording.unknown_past, Need.ALWAYS))
        verdicts = {}
        if outlook:
            from statusbar.projector.verdicts import verdict_rows

            for fact, named in outlook.facts:
                from statusbar.projector.facts import fact_rows

                facts, more_facts = fact_rows(tally, fact, named, full, self.most_rows, self.wording)
                rows, more_targets = rows + facts, more_targets + more_facts
            verdicts = dict(
                verdict_rows(outlook.verdicts, tally.news, full, self._language, excerpts=excerpts, alerts=self._alerts)
            )
            rows += verdicts
        if tally.outcomes.open_errors:
            rows += self._error_rows(tally, excerpts, outlook.verdicts if outlook else ())
        if tally.outcomes.watch.loop:
            rows += self._loop_rows(tally, full)
        if tally.plan.todos:
            rows += todo_rows(tally, full, self.most_rows, self.wording, quiet=self._quiet)
        with_plenty = (full and not self._alerts) or not self._quiet
        if self._max_steps is not None and (with_plenty or 2 * tally.steps >= self._max_steps - 1):
            left = max(self._max_steps - tally.steps, 0)
            text = self.wording.steps.format(left=left, total=self._max_steps)
            rows.append(Row(text + self.wording.last_step if left == 1 else text, Need.ALWAYS))
        if present and present.allowances:
            rows += budget_rows(
                present.allowances,
                tally.totals.spending.estimates > 0,
                self.wording,
                is_last=tally.meter.last_turn is not None,
                with_plenty=with_plenty,
                enforcing=self._enforcing,
            )
        if present and present.rows:
            rows += [Row(f"{one_line(key, 40)}: {one_line(value, 120)}", Need.OWN_ROW) for key, value in present.rows]
        text = lay_out(rows, more_targets + more_tools, self._max_tokens, self.wording)
        if len(rows) == counted and not (keys or is_due) and _is_routine(tally, text, full):
            return NO_BAR
        return Bar(text, full, [said for row, said in verdicts.items() if row.text in text] if verdicts else ())

    def store_down(self, *, is_last: bool = False) -> Bar:
        rows = [Row(self.wording.store_down, Need.ALWAYS)]
        if is_last:
            rows.append(last_turn_row(self.wording, enforcing=self._enforcing))
        return Bar(lay_out(rows, 0, self._max_tokens, self.wording), False)

    def gives_last_turn(self, bar: str) -> bool:
        return last_turn_row(self.wording, enforcing=self._enforcing).text in bar.splitlines()

    def _error_rows(self, tally: Tally, excerpts: bool, outlook: Sequence["Foresight"]) -> list[Row]:
        # A failure gets a row once. Later bars have it only in the tool's count of failures.
        recent = [failed for failed in tally.outcomes.open_errors.values() if failed.tool in tally.news.changed_tools]
        # Where a rule will refuse the retry, no hint may suggest one.
        final = [limit for one in outlook if (limit := one.forbids_a_retry(tally.news))]
        for at, failed in enumerate(recent) if final else ():
            if any(limit.covers(failed.tool) for limit in final):
                recent[at] = failed._replace(failure=failed.failure._replace(hint="", retryable=False))
        several_tools = len(tally.news.changed_tools) > 1 or self._quiet
        return [
            Row(
                self._error_text(failed, tally, several_tools, excerpts),
                Need.URGENT if failed is recent[-1] else Need.CHANGED,
            )
            for failed in recent
        ]

    def _error_text(self, failed: Failed, tally: Tally, with_tool: bool, excerpts: bool) -> str:
        failure = failed.failure
        text = self.wording.error.format(kind=name(failure.kind))
        if with_tool:
            text += f" ({name(failed.tool)})"
        if failed.streak > 1:
            text += self.wording.in_a_row.format(streak=failed.streak)
        details = []
        if excerpts and failure.buried and failure.excerpt:
            where = self.wording.at.format(frame=quote(failure.frame)) if failure.frame else ""
            details.append(quote(failure.excerpt, 90) + where)
        if failure.hint and failure.hint != tally.news.hints_given.get(failed.tool):
            details.append(one_line(failure.hint, 240))
        if failure.retryable and not tally.outcomes.watch.loop and is_at_limit(tally):
            details.append(self.wording.no_retry)  # or the row would end by suggesting a retry
        return f"{text}: {'; '.join(details)}" if details else text

    def _loop_rows(self, tally: Tally, full: bool) -> list[Row]:
        rows = []
        if loop := tally.outcomes.watch.loop:
            template: str = getattr(self.wording, loop.kind)
            text = template.format(tools=", ".join(map(name, dict.fromkeys(loop.tools))), count=loop.times)
            if self._enforcing and tally.rules.loop_rule(loop.tools[0]).block:
                text += self.wording.loop_blocked
            elif len(loop.calls) == 1 and loop.tools[0] in tally.news.changed_tools and is_at_limit(tally):
                text += f"; {self.wording.no_retry}"  # told to try another way, a small model makes the same call
            elif full or tally.news.loop_advised != (loop.kind, loop.since_step):
                text += self.wording.loop_advice
            rows.append(Row(text, Need.URGENT))
        return rows


def _is_routine(tally: Tally, text: str, full: bool) -> bool:
    """Whether a bar of counts alone can be left out. Most bars are of this kind, and their tags are half their cost."""
    news, limits = tally.news, tally.rules.limits
    if full:
        return text == news.latest_text and not limits
    tool = news.repeating
    return [*news.changed_tools] == [tool] and tally.tools[tool] > _ALWAYS_COUNTED and not limits.for_tool(tool)
