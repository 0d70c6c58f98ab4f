"""What stands in a call's way, and the decision that its caller gets."""

from typing import NamedTuple

from statusbar.tracker.refusals import Refusal

NO_TENANT = (
    "A quota or a rule has scope='tenant', but this conversation has no tenant, so it shares one count with all "
    "others that have none. Give it one: bar.conversation(id, tenant=...)."
)


class PassedLimit(NamedTuple):
    """A limit or a rule that a call goes past, or would go past if it ran.

    Attributes:
        name: The name of the quota or the rule.
        target: The call's target under it, if it has one. For a budget, this is the part that is spent, such as
            `"tokens"`.
        reason: What is wrong, in the words of the refusal.
    """

    name: str
    target: str | None
    reason: str


class Decision(NamedTuple):
    """The answer of `Conversation.admit`. It is true if the call may run, so you can write `if chat.admit(...)`.

    Attributes:
        allowed: Whether the call may run.
        refusal: What to give the model as the call's result, if the call may not run.
        passed: The limits and rules that the call goes past. An allowed call can have some too, if they are only shown
            and not enforced.
    """

    allowed: bool
    refusal: Refusal | None = None
    passed: tuple[PassedLimit, ...] = ()

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def approval(self) -> str | None:
        """The id to give to `approve` or `reject`, if the call waits for a person."""
        return self.refusal.approval if self.refusal else None


class Obstacle(NamedTuple):
    passed: PassedLimit
    action: str  # "refuse", "raise", "ask" or "show"
    # The result that the loop watch sees for this refusal. It is empty for a blocked loop, which must stay blocked.
    outcome: str = ""
    id: str = ""  # the id of its limit
    state: str = ""  # a rule's verdict, in a word

    @property
    def refuses(self) -> bool:
        return self.action != "show"
