"""Settling what was reserved for one request, by what became of it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from statusbar.apis.billing import Billing
from statusbar.conversation import metering, prompts
from statusbar.conversation.agent import Agent
from statusbar.prices import Billed
from statusbar.tracker.events import Cost, Reserved, Settled

# With these statuses a gateway says that it gave up waiting, so the model may well have answered and billed.
_TIMEOUTS = (408, 499, 504, 524)
_NEVER_SENT = (
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),  # of httpx
    *("ClientConnectorError", "ClientConnectorDNSError", "ConnectionTimeoutError"),  # of aiohttp
    *("EndpointConnectionError", "ConnectTimeoutError"),  # of botocore
)


def was_rejected(failure: BaseException | int | None) -> bool:
    """Whether a request that ended in this exception or HTTP status surely cost nothing."""
    for _ in range(10):  # an SDK or a framework wraps the error of the layer below it
        if not isinstance(failure, BaseException):
            break
        if type(failure).__name__ in _NEVER_SENT:
            return True
        holders = failure, getattr(failure, "response", None)
        statuses = [getattr(holder, name, None) for holder in holders for name in ("status_code", "code")]
        # A framework may wrap a timeout in an error that has a status of its own. The timeout is what counts.
        if failure.__cause__ and "Timeout" in type(failure.__cause__).__name__:
            return was_rejected(failure.__cause__)
        failure = next((one for one in statuses if isinstance(one, int)), failure.__cause__)
    return isinstance(failure, int) and 300 <= failure < 600 and failure not in _TIMEOUTS


class Bill:
    """The reservation of one request, waiting to be settled. Its methods add events, and `save` stores them."""

    def __init__(
        self,
        agent: Agent,
        reserved: Reserved,
        billing: Billing,
        request: Mapping[str, Any],
        provider: str,
        cap: int | None,
    ) -> None:
        self._agent, self.reserved, self._billing = agent, reserved, billing
        self._request, self._provider, self.cap = request, provider, cap
        self._settled: Settled | None = None
        self._has_usage = False

    def answered(self, body: Mapping[str, Any], reply: Any, *, has_calls: bool = False) -> bool:
        """Settle a request whose reply is complete. Returns True if the body gives its usage.

        Otherwise the cost is estimated. A stream may still send its usage afterwards, which then replaces the estimate.
        """
        is_reported = self.reported(body, has_calls=has_calls)
        if not self._has_usage:
            self.estimate(reply, str(body.get("model") or body.get("modelVersion") or ""), has_calls=has_calls)
        return is_reported

    def reported(self, body: Mapping[str, Any], *, has_calls: bool = False) -> bool:
        """Settle the request and return True, if the body gives its usage."""
        parts = []
        with suppress(ValueError, TypeError, LookupError, AttributeError):  # a reply that cannot be read still costs
            parts = self._billing.billed(self._request, body)
        if parts:
            self._has_usage = True
            self._settle(parts, has_calls, estimated=False)
            self._agent.runtime.saw_model(self._provider, self._billing.terms(self._request).model, parts[0].model)
        return bool(parts)

    def estimate(self, reply: Any, model: str = "", *, has_calls: bool = False) -> None:
        """Settle the request at an estimate, for a complete reply that gives no usage."""
        terms, reserved = self._billing.terms(self._request), self.reserved
        if not self._agent.runtime.needs_usage:
            return self._add(Settled(reserved.id, reserved.cost, has_calls=has_calls))
        output = min(prompts.tokens_in(prompts.serialized(reply)), reserved.cost.tokens - reserved.prompt.tokens)
        units = {"input_tokens": reserved.prompt.tokens, "output_tokens": output}
        return self._settle([Billed(model or terms.model, units, terms.context)], has_calls, estimated=True)

    def ended(self) -> None:
        """No more of the reply will come. If it was cut short, the whole reservation stays counted."""
        if self._settled is None:
            self.failed(None)
        if not self._has_usage and self._settled and self._settled.estimated:
            self._agent.warn(
                "no usage",
                "A response came with no usage or was cut short, so the budget counts an estimate for it. "
                "Read streams to their end, and have the server send usage.",
            )

    def failed(self, failure: BaseException | int | None) -> None:
        """The request got no reply. It costs nothing if it was surely rejected, and otherwise all that was reserved."""
        if self._settled is None:
            cost = Cost() if was_rejected(failure) else self.reserved.cost
            goes_on = metering.may_go_on(self._agent)
            self._add(Settled(self.reserved.id, cost, estimated=bool(cost.tokens), has_calls=goes_on))

    def withdraw(self) -> None:
        """Give back the whole reservation, because the request will never be sent."""
        self._add(Settled(self.reserved.id, Cost()))
        self.save()

    def save(self) -> None:
        if self._agent.journal.unsaved:
            self._agent.write(self._agent.journal.save)

    def _settle(self, parts: list[Billed], has_calls: bool, *, estimated: bool) -> None:
        settled = metering.settlement(self._agent, self.reserved, parts, self._provider)
        self._add(settled._replace(estimated=settled.estimated or estimated, has_calls=has_calls))

    def _add(self, settled: Settled) -> None:
        if settled != self._settled:
            self._settled = settled
            with self._agent.journal.lock:
                self._agent.add(settled)
