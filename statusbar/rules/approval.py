"""A call that runs only once a person has approved it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import ClassVar

from statusbar.checks import Checker, is_positive, rule
from statusbar.rules.base import Rule, Sentences, Verdict, View
from statusbar.tracker.limits import When
from statusbar.tracker.marks import Mark

A_DAY = 86_400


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
    SENTENCES: ClassVar[Mapping[str, Sentences]] = {
        "needed": Sentences(
            "{own} needs a person's approval",
            "{own}: each call waits for a person's approval",
            "{own}: 每次调用须经人工批准",
        ),
        "waiting": Sentences(
            "this call is waiting for a person's approval (id {told}); tell the user so, "
            "and once it is approved, call again with the same arguments",
            "{own}: waiting for a person's approval",
            "{own}: 等待人工批准",
        ),
        "approved": Sentences(
            "",
            "{own}: approved, one call with these same arguments is allowed",
            "{own}: 已批准，可用相同参数调用一次",
        ),
        "rejected": Sentences(
            "a person has rejected this call, so do not make it again; tell the user{quoted}",
            "{own}: rejected by a person{quoted}",
            "{own}: 已被人工拒绝{quoted}",
        ),
        "used": Sentences("", "{own}: has run, its approval is used up", "{own}: 已执行，批准已用完", True),
        "lapsed": Sentences(
            "", "{own}: its approval has expired, a new call asks again", "{own}: 批准已过期，再次调用将重新申请", True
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


def state_of(mark: Mark, now: float) -> str:
    """Of the latest request for one exact call: "waiting", "approved", "rejected", "lapsed", "used", or "" for none."""
    is_open = mark.state in ("waiting", "approved", "rejected")
    return "lapsed" if is_open and now >= (mark.at or 0) + mark.note["lasts"] else mark.state
