"""The service's rules."""

import json
import logging
import os
from datetime import datetime
from zoneinfo import ZoneInfo

from statusbar import Approval, Budget, Condition, Event, Once, Prerequisite, Quota, StatusBar

DAY = 86400
ZONES = {shop: ZoneInfo(zone) for shop, zone in json.loads(os.getenv("SUPPORT_ZONES", "{}")).items()}


def is_daytime(shop: str) -> bool:
    return 9 <= datetime.now(ZONES.get(shop, ZoneInfo("UTC"))).hour < 17


RULES = [
    Prerequisite("refund", after="verify", per="customer", check={"verified": True}, name="verified"),
    Once("refund", per="order", scope="tenant", name="once"),
    Approval("refund", when=lambda arguments: arguments["usd"] > 200, name="large"),
    Condition("dial", lambda call: is_daytime(call.tenant) or "dialling is allowed from 9 to 17", name="hours"),
]
QUOTAS = [Quota("refund", 1000, amount="usd", window=DAY, scope="tenant", refund_failures=True, name="daily")]
BUDGET = Budget(steps=40, tokens=200_000)

log = logging.getLogger("support")


def audit(event: Event) -> None:
    if event.kind in ("would_refuse", "refused", "granted", "approved", "rejected", "settled"):
        log.warning("%s: %s in %r of %r", event.kind, event.limit, event.conversation, event.tenant)


# Calls are counted while observing too, so enforcing starts from the true sums.
MODE = os.getenv("SUPPORT_MODE", "enforce")
bar = StatusBar(QUOTAS, os.environ["SUPPORT_DATABASE"], rules=RULES, budget=BUDGET, mode=MODE, on_event=audit)
