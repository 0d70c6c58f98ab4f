"""The service's rules."""

import logging
import os

from statusbar import Budget, Event, Quota, StatusBar

DAY = 86400

QUOTAS = [
    Quota("refund", 500, per="customer", amount="usd", window=DAY, scope="tenant", name="refunds"),
    Quota(["send_email", "send_sms"], 2, per="customer", window=DAY, scope="tenant", name="contacts"),
]
BUDGET = Budget(steps=40, tokens=200_000)

log = logging.getLogger("support")


def audit(event: Event) -> None:
    if event.kind in ("would_refuse", "refused", "granted"):
        log.warning("%s: %s for %r of %r", event.kind, event.limit, event.target, event.tenant)


def make_bar() -> StatusBar:
    """Calls are counted while observing too, so enforcing starts from the true sums."""
    store, mode = os.environ["SUPPORT_REDIS"], os.getenv("SUPPORT_MODE", "observe")
    return StatusBar(QUOTAS, store, budget=BUDGET, mode=mode, on_event=audit, event_content=True)
