"""A side effect that may happen only once for each target."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal

from statusbar.checks import Checker, is_positive, rule
from statusbar.rules.base import OWN, Outcome, Rule, Sentences, Verdict, View
from statusbar.rules.results import excerpt_of
from statusbar.tracker.marks import OPEN
from statusbar.tracker.targets import Per


@rule
@dataclass(frozen=True)
class Once(Rule):
    """A rule that lets a call run only once for each target, such as one refund for each order.

    A repeat is refused, and the model is told whether the first call is still running, is done, or has an unknown
    outcome. The target is freed only if the tool itself reports that it did nothing. After a timeout, a crash or any
    other exception, the outcome is unknown until a person settles it.

    Attributes:
        per: The argument that holds the call's target, such as `"order"`. It takes the same forms as in a quota. With
            none, the tool runs only once in all.
        scope: Where a repeat is refused. It is in the same conversation, in all the conversations of one tenant, or
            with `"shared"` in all conversations. Use `"shared"` for anything that moves money. The last two need a
            `store`.
        window: After how many seconds the same target may be called again. By default it never may.
        timeout: After how many seconds a call that has not ended counts as having an unknown outcome. Set it above the
            tool's longest run, because such a call can be settled.
    """

    KIND = "once"
    MARKS_AT_START = (OWN,)
    CLAIMS = True
    SENTENCES: ClassVar[Mapping[str, Sentences]] = {
        "running": Sentences(
            "{own} is already running; wait for its result, and do not call it again",
            "{own}: running, a repeat will not run",
            "{own}: 正在执行，重复调用不会执行",
        ),
        "done": Sentences(
            "{own} is already done, and runs only once; go on without calling it again{quoted}",
            "{own}: done, a repeat will not run",
            "{own}: 已完成，重复调用不会执行",
        ),
        "unknown": Sentences(
            "the outcome of an earlier {own} is unknown, so it may have taken effect; "
            "do not repeat it, and tell the user that a person must check it{quoted}",
            "{own}: outcome unknown, a repeat will not run until a person has checked it",
            "{own}: 结果未知，经人工核实前重复调用不会执行",
        ),
        "twice": Sentences("{own} may run only once, and this call would run it more often; run it once", "", ""),
        "free": Sentences("", "{own}: allowed again", "{own}: 可再次调用", only_as_news=True),
    }

    per: Per | None = None
    scope: Literal["conversation", "tenant", "shared"] = "conversation"
    window: float | timedelta | None = None
    timeout: float | timedelta = 300

    def __post_init__(self) -> None:
        super().__post_init__()
        check = Checker(self)
        check.choice("scope", "conversation", "tenant", "shared")
        check.seconds("window")
        check.seconds("timeout")
        check.that("timeout", is_positive, "a positive number of seconds, or a timedelta")

    @property
    def reach(self) -> tuple[str, float | None]:
        return self.scope, self.window if isinstance(self.window, int | float) else None

    def ended(self, role: str, outcome: Outcome) -> tuple[str, Any]:
        if outcome.did_nothing:
            return "free", None
        return "unknown" if outcome.failed else "done", excerpt_of(outcome.value)

    def verdict(self, ids: Mapping[str, str], key: str, view: View) -> Verdict:
        mark, window = view.marks[ids[OWN], key], self.reach[1]
        is_current = not window or (view.now is not None and mark.at is not None and view.now < mark.at + window)
        own = "running" if mark.state in OPEN else mark.state if is_current and mark.state else "free"
        state = view.claims.get((ids[OWN], key), own)
        # The conversation's own mark outranks the store if it knows of a success. It also stands for a call that only a
        # history showed, of which the store has never heard.
        has_succeeded = own == "done" and mark.note is not None  # the mark of a settlement quotes no result
        if has_succeeded or (state == "free" and not mark.ticket):
            state = own
        return Verdict(state, mark.note or "" if state == own else "")
