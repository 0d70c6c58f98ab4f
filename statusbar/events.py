"""What the application is told."""

from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

from statusbar.event_kinds import Kind


class Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    tool: str | None = None
    conversation: str | None = None
    reason: str | None = None  # the refusal, the kind of loop or error, the warning, or the store's fault
    content: str | None = None  # the call's targets or the error's message; only with `event_content=True`
    limit: str | None = None  # the name of the limit that refused, or would have
    target: str | None = None  # that limit's target; in `refused`, only with `event_content=True`
    tenant: str | None = None
    approval: str | None = None  # the id of the request, for a call that waits and for a person's answer
    by: str | None = None  # who has granted, approved, rejected or settled
    outcome: str | None = None  # "succeeded", "failed" or "unknown"; "waiting" for a person; "done" or "not done"
    time: datetime | None = None  # in UTC, by the bar's clock
    call_id: str | None = None  # the model's id for the call, where the guard was told it
    amount: Decimal | None = None  # what the call takes of a quota with `amount`, or what was granted
