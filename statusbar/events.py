"""What the application is told."""

from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

from statusbar.event_kinds import Kind


class Event(BaseModel):
    """Something that happened to a call, a limit or the store, as the `on_event` setting receives it.

    A field that does not apply to the event is `None`.

    Attributes:
        kind: What happened.
        tool: The name of the tool that was called.
        conversation: The id of the conversation.
        reason: The detail that goes with the kind, such as the refusal, the kind of error or the store's fault.
        content: The call's targets, or the error's message. It needs `event_content=True`.
        limit: The name of the quota or the rule that refused the call, or that a person acted on.
        target: The target under that quota or rule. It needs `event_content=True`, except in a `would_refuse` event.
        tenant: The conversation's tenant.
        approval: The id of the `ApprovalRequest`. It is there when the call waits, when a person answers, and when the
            approved call is admitted.
        by: The person who granted, approved, rejected or settled.
        outcome: In a `finished` event, it is `"succeeded"` or `"failed"`, or `"unknown"` under a `Once` rule. In a
            `refused` event, it is `"waiting"` if a person is asked. In a `settled` event, it is `"done"` or
            `"not done"`.
        time: When it happened, in UTC, by the bar's clock.
        call_id: The model's id for the call, if the guard or `admit` was told it.
        amount: What the call takes of a quota with `amount`, or what was granted.
    """

    model_config = ConfigDict(frozen=True)

    kind: Kind
    tool: str | None = None
    conversation: str | None = None
    reason: str | None = None
    content: str | None = None
    limit: str | None = None
    target: str | None = None
    tenant: str | None = None
    approval: str | None = None
    by: str | None = None
    outcome: str | None = None
    time: datetime | None = None
    call_id: str | None = None
    amount: Decimal | None = None
