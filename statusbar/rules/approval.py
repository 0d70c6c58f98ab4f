"""A call that runs only once a person has approved it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import ClassVar

from statusbar.checks import Checker, is_positive, rule
from statusbar.rules.base import Rule, Sentences, Verdict, View
from statusbar.rules.requests import A_DAY
from statusbar.tracker.limits import When


@rule
@dataclass(frozen=True)
class Approval(Rule):
    """A rule that makes a call wait until a person has approved it.

    The call does not run and uses no quota, and the model is told that it waits. An approval is for one call with
    exactly those arguments, in that conversation.

    Attributes:
        when: Only calls whose arguments match need approval, as in a quota. By default every call does.
        expires: For how many seconds a request waits for an answer. The answer then stands for as long again.
    """

    KIND = "approval"
    IN_ORDER = ASKS_A_PERSON = True
    SENTENCES: ClassVar[Mapping[str, Sentences]] = {
        "needed": Sentences(
            "{own} needs a person's approval",
            "{own}: each call waits for a person's approval",
            "{own}: 每次调用须经人工批准",
        ),
    }

    when: When | None = field(default=None, hash=False)
    expires: float | timedelta = A_DAY

    def __post_init__(self) -> None:
        super().__post_init__()
        check = Checker(self)
        check.seconds("expires")
        check.that("expires", is_positive, "a positive number of seconds, or a timedelta")

    def verdict(self, ids: Mapping[str, str], key: str, view: View) -> Verdict:
        return Verdict("needed")

    def foresee(self, ids: Mapping[str, str], key: str, view: View, has_call: bool) -> Verdict | None:
        return None if key or callable(self.when) else Verdict("needed")
