"""What stands in a call's way, and the decision that its caller gets."""

from typing import NamedTuple

from statusbar.tracker.refusals import Refusal

NO_TENANT = (
    "A quota or a rule has scope='tenant', but this conversation has no tenant, so it shares one count with all "
    "others that have none. Give it one: bar.conversation(id, tenant=...)."
)


class PassedLimit(NamedTuple):
    """A limit or a rule that a call goes past."""

    name: str
    target: str | None
    reason: str


class Decision(NamedTuple):
    """Whether a call may run. If not, hand `refusal` to the model as its result."""

    allowed: bool
    refusal: Refusal | None = None
    passed: tuple[PassedLimit, ...] = ()

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def approval(self) -> str | None:
        """The id to approve or reject, if the call waits for a person."""
        return self.refusal.approval if self.refusal else None


class Obstacle(NamedTuple):
    passed: PassedLimit
    action: str  # "refuse", "raise", "ask" or "show"
    outcome: str = ""  # what its refusal is to the watch for loops; a blocked loop must stay blocked
    id: str = ""  # of its limit
    state: str = ""  # a rule's verdict, in a word

    @property
    def refuses(self) -> bool:
        return self.action != "show"
