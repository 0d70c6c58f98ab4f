"""A call that may run only after another has succeeded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any, ClassVar

from statusbar.checks import Checker, answer_of, rule
from statusbar.rules.base import KEPT, OWN, Calls, Outcome, Rule, Sentences, Verdict, View
from statusbar.rules.results import check_of, data_of, excerpt_of
from statusbar.tracker import runs
from statusbar.tracker.limits import FINISH, condition_of, describe
from statusbar.tracker.marks import OPEN, VOID, Mark, stack_of
from statusbar.tracker.refusals import read_refusal
from statusbar.tracker.uses import fits_all

_WHY_HIDDEN = "its own exit code was not seen; run it by itself, with no pipe and no command after it"


@rule
@dataclass(frozen=True)
class Prerequisite(Rule):
    """A rule that lets a call run only after another call for the same target has succeeded.

    Only the latest `after` call counts, and it counts only in its own conversation and that conversation's children.

    Attributes:
        tool: The tool whose calls the rule decides on. It is a name, a pattern, or a list of those. With `"(finish)"`,
            the rule is on the model's final answer, and the model is sent back to work until the rule is met.
        after: The call that must have succeeded, as a tool's name or as `Calls`. It may also be the `name` of a `Fact`,
            and `check` then judges the kept fields.
        check: What the result of the `after` call must also satisfy. It maps fields of the result to values, as `when`
            does for arguments. It may instead name a function as `"module:function"`. In Python, you can give the
            function itself. The function gets the result, parsed if it is JSON, and allows the call only by returning
            `True`. A string that it returns is the reason for the refusal.
        since: Calls after which the `after` call must succeed again, as a tool's name or as `Calls`. An edit after a
            test run is an example.
        within: For how many seconds the success of the `after` call holds. By default it does not grow old.
    """

    KIND = "prerequisite"
    MARKS_AT_START = ("since", "after")  # in this order, so that a call which is both does not undo itself
    QUOTES = "The reason is"
    NEEDS_GUARD = (OWN, "since")
    IN_ORDER = TARGETS_DIFFER = True
    SENTENCES: ClassVar[Mapping[str, Sentences]] = {
        "missing": Sentences(
            "{own} is not allowed until {after} has succeeded; call that first",
            "{own}: not allowed until {after} has succeeded",
            "{own}: {after} 成功之前不允许",
        ),
        "pending": Sentences(
            "{own} is not allowed until {after} has succeeded, and that has no result yet; "
            "wait for its result, or call it again",
            "{own}: not allowed yet, {after} has no result",
            "{own}: 暂不允许，{after} 尚无结果",
        ),
        "failed": Sentences(
            "{own} is not allowed, because the latest {after} failed; make that succeed first, or tell the user",
            "{own}: not allowed, the latest {after} failed",
            "{own}: 不允许，最近一次 {after} 失败",
        ),
        "unmet": Sentences(
            "{own} is not allowed, because the latest {after} did not pass the check{told}; "
            "tell the user, or call that again if something has changed{quoted}",
            "{own}: not allowed, {after} did not pass the check{told}{quoted}",
            "{own}: 不允许，{after} 未通过检查{told}{quoted}",
        ),
        "incomplete": Sentences(
            "{own} is not allowed, because the latest {after} lacked a field that the rule needs; call that again",
            "{own}: not allowed until {after} gives a field that is unknown",
            "{own}: {after} 给出缺少的字段之前不允许",
        ),
        "stale": Sentences(
            "{own} is not allowed until {after} has succeeded again, because {since} ran after it; call that first",
            "{own}: not allowed until {after} has succeeded again, since {since} ran",
            "{own}: {since} 之后须 {after} 再次成功才允许",
        ),
        "together": Sentences(
            "{own} is not allowed in the same line as {since}; run that by itself, then {after}, and then this", "", ""
        ),
        "old": Sentences(
            "{own} is not allowed until {after} has succeeded again, because its result is too old; call that first",
            "{own}: not allowed until {after} has succeeded again, its result is too old",
            "{own}: {after} 的结果已过期，须再次成功才允许",
        ),
        "hidden": Sentences(
            "{own} is not allowed, because it is not known how the latest {after} came out: " + _WHY_HIDDEN,
            "{own}: not allowed, the exit code of {after} was not seen; run it by itself",
            "{own}: 不允许，未见 {after} 的退出码；请单独运行",
        ),
        "failing": Sentences(
            "{own} is not allowed until {after} has succeeded, because the latest {since} failed; "
            "mend what failed, or tell the user why you cannot",
            "{own}: not allowed until {after} has succeeded, since {since} failed",
            "{own}: {since} 失败，{after} 成功之前不允许",
        ),
        "unsure": Sentences(
            "{own} is not allowed like this, because it is not known how the latest {since} came out: " + _WHY_HIDDEN,
            "{own}: the exit code of {since} was not seen; run it by itself",
            "{own}: 未见 {since} 的退出码；请单独运行",
        ),
        "clear": Sentences("", "{own}: allowed again", "{own}: 可再次调用", only_as_news=True),
        "no target": Sentences("{own} does not say whom or what it is for; call again with that argument", "", ""),
        "passed": Sentences("", "{own}: allowed, {after} has succeeded", "{own}: 允许，{after} 已成功"),
    }

    NOT_YET = (*[state for state in SENTENCES if state != "unmet"], "unchecked")

    after: str | Sequence[str] | Calls
    _: KW_ONLY
    check: Mapping[str, Any] | Callable[[Any], object] | str | None = field(default=None, hash=False)
    since: str | Sequence[str] | Calls | None = None
    within: float | timedelta | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check = Checker(self)
        for role in ("after", "since") if self.since is not None else ("after",):
            try:
                given = getattr(self, role)
                calls = Calls(**given) if isinstance(given, Mapping) else given
                check.set(role, calls := calls if isinstance(calls, Calls) else Calls(calls))
            except (ValueError, TypeError) as error:
                raise check.fail(role, f"expected a tool's name or Calls(...): {error}") from None
            if calls.per is not None and self.per is None:
                raise check.fail(role, "it has a target, so give the rule itself a per= too")
            if calls.failed and role == "after":
                raise check.fail(role, "failed=True is for since=, as an `after` call has to succeed")
        check.set("check", None if self.check is None else check_of(check, self.check))
        check.functions("check", "the result", [self.check])
        check.seconds("within")
        if self.within is not None and self.waits_for_failure:
            raise check.fail("within", "a rule that waits for a failure has no pass that could grow old")

    @property
    def waits_for_failure(self) -> bool:
        return isinstance(self.since, Calls) and self.since.failed

    def details(self) -> list[str]:
        named = [f"{role} {describe(calls)}{' failed' * calls.failed}" for role, calls in self.other_calls().items()]
        return named + ([] if self.check is None or isinstance(self.check, str) else [f"if {condition_of(self.check)}"])

    def other_calls(self) -> dict[str, Calls]:
        return {role: calls for role in self.MARKS_AT_START if isinstance(calls := getattr(self, role), Calls)}

    def ended(self, role: str, outcome: Outcome) -> tuple[str, Any] | None:
        if role == OWN or (role == "since" and not self.waits_for_failure):
            return None
        state = "failed" if outcome.failed else "passed"
        if outcome.hidden is not None:
            state = runs.ending(outcome.value, outcome.failed, outcome.hidden)
        if role == "since":
            was_refused = read_refusal(outcome.value) or (outcome.did_nothing and outcome.value is None)
            return VOID if state == "unrun" or was_refused else state, None
        if state in ("failed", "unrun"):  # one edit that fails does not undo another that was made
            return VOID if self.waits_for_failure else "failed", None
        return (state, None) if self.check is None else self.judge(data_of(outcome.value))

    def judge(self, data: Any) -> tuple[str, str | None]:
        if callable(self.check):
            answer = answer_of(self.check, data)
        else:
            answer = not isinstance(self.check, Mapping) or fits_all(self.check, data)
        return "passed" if answer is True else "unmet", excerpt_of(answer) if isinstance(answer, str) else None

    def verdict(self, ids: Mapping[str, str], key: str, view: View) -> Verdict:
        mark = view.marks[ids["after"], key]
        if self.per is not None and not key:
            return Verdict("no target")
        if mark.state == KEPT:
            mark = self._judge_fact(mark)
        if self.waits_for_failure:
            return self._verdict_on_failure(ids, key, view, mark)
        if "since" in view.earlier:
            return Verdict("together")
        if mark.state != "passed":
            wanted = f" ({condition_of(self.check)})" if isinstance(self.check, Mapping) else ""
            return Verdict("pending" if mark.state in OPEN else mark.state or "missing", mark.note or "", wanted)
        if self._latest_since(ids, key, view) > mark.order:
            return Verdict("stale")
        # A history does not say when its calls were made.
        if isinstance(self.within, int | float) and (mark.at is None or (view.now or 0) >= mark.at + self.within):
            return Verdict("old")
        return Verdict("passed")

    def _verdict_on_failure(self, ids: Mapping[str, str], key: str, view: View, after: Mark) -> Verdict:
        since = next((one for one in stack_of(view.marks[ids["since"], key]) if one.state not in OPEN), Mark())
        # An `after` call that is still open counts as mending, because an edit earlier in the same batch has no result
        # yet. A rule on finishing can wait for that result, so it does not count one.
        mending = ("passed",) if self.tool == FINISH else ("passed", *OPEN)
        marks = [after, *stack_of(after)[1:], *stack_of(view.marks[ids["after"], ""])[: 1 if key else 0]]
        is_mended = "after" in view.earlier or any(one.state in mending and one.order > since.order for one in marks)
        if since.state in ("", "passed") or is_mended:
            return Verdict("clear")
        return Verdict("failing" if since.state == "failed" else "unsure" if view.hides_outcome else "clear")

    def _judge_fact(self, mark: Mark) -> Mark:
        """A fact is kept whatever the rules are, so it is checked only when a verdict is wanted."""
        if isinstance(self.check, Mapping) and not self.check.keys() <= mark.note.keys():
            return Mark("incomplete")
        try:
            state, reason = self.judge(mark.note)
        except Exception as error:
            state, reason = "incomplete" if isinstance(error, KeyError) else "unmet", None
        return mark._replace(state=state, note=reason)

    def foresee(self, ids: Mapping[str, str], key: str, view: View, has_call: bool) -> Verdict | None:
        if self.tool == FINISH and self.since is not None and not self._latest_since(ids, key, view):
            return None  # a model that has changed nothing may finish without checking anything
        if self.per is not None and not key:
            return None if self.waits_for_failure else Verdict("missing")
        return None if self.within and view.now is None else self.verdict(ids, key, view)

    def _latest_since(self, ids: Mapping[str, str], key: str, view: View) -> int:
        """When the latest `since` call began. One that names no target may have changed any, so it counts too."""
        return max(view.marks[ids["since"], one].order for one in (key, "")) if "since" in ids else 0
