"""Counting the attempts that an SDK makes by itself inside one `ModelCall`.

An adapter sits above the provider's SDK, so it sees one request where the SDK may send several. An attempt that timed
out may still be billed. No framework reports such attempts, but all of them pass through one of a few HTTP libraries.
So, once a call has a budget of tokens or dollars, we wrap the method that sends a request in each of those libraries.
The wrapper does nothing outside the `with` block of such a call.

The call's own reservation always stands for its latest attempt. Before another attempt goes out, the one before it is
charged separately, at all that was reserved, unless the provider rejected it. If the budget cannot pay for both, the
new attempt is not sent.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from threading import Lock
from typing import Any
from weakref import ref

from statusbar.conversation import budgeting
from statusbar.conversation.agent import Agent
from statusbar.conversation.bill import Bill, was_rejected
from statusbar.journal.journal import new_id
from statusbar.stores import StoreError
from statusbar.tracker.budget import BudgetExceeded
from statusbar.tracker.events import Reserved, Settled

# The paths that ask a model. An SDK also sends other requests, as for a token or an upload.
_MODEL_PATH = re.compile(
    r"(?:chat|completions|responses|messages|generateContent|rawPredict|converse|invoke)(?:-[a-z-]*stream)?/?$",
    re.IGNORECASE,
)

_Request = tuple[str, str, object]  # the method, the URL and the body

# The calls that are under way, the innermost first. A stream that was dropped unread must not stay alive here.
_OPEN: "ContextVar[tuple[ref[Retries], ...]]" = ContextVar("statusbar_retries", default=())


class Retries:
    """The attempts of one call. Making one starts to watch the current context, and `stop` ends that."""

    def __init__(self, agent: Agent, bill: Bill) -> None:
        _wrap_http_libraries()
        self._paying: tuple[Agent, Bill] | None = agent, bill
        self._is_lost = False  # the latest attempt may be billed, and has not been charged separately
        self._accepted: _Request | None = None  # the latest attempt, if its reply has begun
        self._refusal: BudgetExceeded | None = None
        _OPEN.set((ref(self), *map(ref, _open())))

    def stop(self, error: BaseException | None) -> None:
        """Raises the budget's refusal of a retry, if an SDK has made another `error` of it.

        The context is not reset, because a stream may be closed in another one than it began in.
        """
        self._paying, refusal, self._refusal = None, self._refusal, None
        if refusal and isinstance(error, Exception) and error is not refusal:
            raise refusal from None

    def _covers(self, request: _Request) -> bool:
        """While a reply is being read, the caller's own code may ask a model too. That is no retry."""
        method, url, _ = request
        is_for_a_model = method.upper() == "POST" and _MODEL_PATH.search(url.partition("?")[0])
        return bool(is_for_a_model) and self._accepted in (None, request)

    def _pay_for_lost_attempt(self) -> None:
        if self._refusal:
            raise self._refusal
        if self._paying:
            try:
                _charge_again(*self._paying)
            except BudgetExceeded as refusal:
                self._refusal = refusal
                # An SDK may turn our error into one with a status, which would pass for the provider's rejection.
                self._paying[1].failed(None)
                self._paying[1].save()
                raise
        self._is_lost = False

    async def _apay_for_lost_attempt(self) -> None:
        if self._paying:
            await self._paying[0].off_loop(self._pay_for_lost_attempt)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        token = _OPEN.set(())  # one library may send through another
        try:
            yield
        except BaseException as error:
            self._is_lost, self._accepted = not was_rejected(error), None
            raise
        finally:
            _OPEN.reset(token)

    def _answered(self, request: _Request, response: Any) -> None:
        status = getattr(response, "status_code", None) or response.status
        self._is_lost, self._accepted = not was_rejected(status), request if status < 300 else None


def _charge_again(agent: Agent, bill: Bill) -> None:
    """A lost attempt takes no step, because the agent still gets only one turn."""
    cost, refusal = bill.reserved.cost._replace(steps=0), None

    def charge() -> None:
        id = new_id()
        agent.add(Reserved(id, cost))
        agent.add(Settled(id, cost, estimated=True))

    def charge_if_it_fits() -> None:
        nonlocal refusal
        kept = agent.journal.totals.spending.kept
        if bill.reserved.room is not None:  # a turn may use the room that is kept for its own agent
            kept = kept.plus(agent.tally.meter.kept, -1)
        needed = cost.plus(kept)
        left = {one.kind: one.left for one in agent.allowances()}
        short = [kind for kind in ("tokens", "usd") if kind in left and left[kind] < getattr(needed, kind)]
        reason = (
            f"the budget of {' and '.join(short)} has too little left to send this request again, after an attempt "
            "that got no reply and may be billed. Add to the budget, or give the request a lower output cap"
        )
        refusal = BudgetExceeded(reason) if short else None
        if not (refusal and agent.runtime.settings.mode == "enforce"):
            charge()

    with agent.journal.lock:
        try:
            agent.journal.transact(charge_if_it_fits)
        except StoreError as error:
            agent.store_failed(error)
            if (refusal := budgeting.outage_refusal(agent)) is None:
                agent.journal.owes = True
                charge()
    agent.conclude([], refusal)


def _open() -> Iterator[Retries]:
    return (retries for one in _OPEN.get() if (retries := one()) and retries._paying)


def _watched(send: Callable[..., Any], describe: Callable[..., _Request]) -> Callable[..., Any]:
    @wraps(send)
    def watched(client: Any, *args: Any, **kwargs: Any) -> Any:
        if (retries := next(_open(), None)) is None or not retries._covers(request := describe(*args, **kwargs)):
            return send(client, *args, **kwargs)
        if retries._is_lost:
            retries._pay_for_lost_attempt()
        with retries._attempt():
            response = send(client, *args, **kwargs)
        retries._answered(request, response)
        return response

    return watched


def _awatched(send: Callable[..., Any], describe: Callable[..., _Request]) -> Callable[..., Any]:
    @wraps(send)
    async def watched(client: Any, *args: Any, **kwargs: Any) -> Any:
        if (retries := next(_open(), None)) is None or not retries._covers(request := describe(*args, **kwargs)):
            return await send(client, *args, **kwargs)
        if retries._is_lost:
            await retries._apay_for_lost_attempt()
        with retries._attempt():
            response = await send(client, *args, **kwargs)
        retries._answered(request, response)
        return response

    return watched


def _of_httpx(request: Any) -> _Request:
    return request.method, str(request.url), getattr(request, "_content", None)  # a streamed body has none


def _of_botocore(request: Any) -> _Request:
    return request.method, request.url, request.body


def _of_aiohttp(method: str, str_or_url: object, **options: Any) -> _Request:
    return method, str(str_or_url), options.get("data") or options.get("json")


# For each module: the class and the method that send one request, and how to wrap that method.
_HTTPX = [
    ("Client", "_send_single_request", partial(_watched, describe=_of_httpx)),
    ("AsyncClient", "_send_single_request", partial(_awatched, describe=_of_httpx)),
]
_SENDERS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "botocore.httpsession": [("URLLib3Session", "send", partial(_watched, describe=_of_botocore))],
    "aiohttp": [("ClientSession", "_request", partial(_awatched, describe=_of_aiohttp))],
}
_WRAPPED: set[type] = set()
_WRAPPING = Lock()


def _wrap_http_libraries() -> None:
    """An SDK has imported its library before its first request, so none is imported here."""
    with _WRAPPING:
        for module, senders in _SENDERS.items():
            for name, method, wrap in senders:
                if (cls := getattr(sys.modules.get(module), name, None)) and cls not in _WRAPPED:
                    setattr(cls, method, wrap(getattr(cls, method)))
                    _WRAPPED.add(cls)
