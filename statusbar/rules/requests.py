"""The states of a request for a person's approval, which an `Approval` or a quota with `on_limit="ask"` makes."""

from statusbar.rules.base import Sentences
from statusbar.tracker.marks import Mark

A_DAY = 86_400  # seconds for which a request waits, unless its rule says otherwise
SENTENCES = {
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


def state_of(mark: Mark, now: float) -> str:
    """The state of a call's latest request: "waiting", "approved", "rejected", "lapsed", "used", or "" for none."""
    is_open = mark.state in ("waiting", "approved", "rejected")
    return "lapsed" if is_open and now >= (mark.at or 0) + mark.note["lasts"] else mark.state
