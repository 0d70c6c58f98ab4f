"""Counting the attempts that an SDK makes by itself inside one `ModelCall`.

An adapter sits above the provider's SDK, so it sees one request where the SDK may send several. An attempt that timed
out may still be billed. No framework reports such attempts, but all of them pass through one of a few HTTP libraries,
whose methods `senders.py` wraps.

The call's own reservation pays for one attempt. An attempt may be billed from when it is sent, unless the provider then
rejects it. Before a further one goes out, whether as a retry or in parallel, all that was reserved is charged once
more. If the budget cannot pay for that, the attempt is not sent.

Other requests may be sent inside the block too. The call's own are known by the text of its last message.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple
from weakref import ref

from statusbar.conversation import budgeting
from statusbar.conversation.agent import Agent
from statusbar.conversation.bill import Bill, was_rejected
from statusbar.journal.journal import new_id
from statusbar.projector import tags
from statusbar.runtime import Runtime
from statusbar.stores import StoreError
from statusbar.tracker.budget import BudgetExceeded
from statusbar.tracker.events import Reserved, Settled

# The paths that ask a model. An SDK also sends other requests, as for a token or an upload.
_MODEL_PATH = re.compile(
    r"(?:chat|completions|responses|messages|generateContent|rawPredict|converse|invoke)(?:-[a-z-]*stream)?/?$",
    re.IGNORECASE,
)
_EMBEDDING_PATH = re.compile(r"(?:embed(?:dings|contents?)?|predict|invoke)/?$", re.IGNORECASE)
_HISTORY_KEYS = ("messages", "input", "contents")

# The calls that are under way, the innermost first. A stream that was dropped unread must not stay alive here.
_OPEN: "ContextVar[tuple[ref[Retries], ...]]" = ContextVar("statusbar_retries", default=())
_SENDING: "ContextVar[Attempt | None]" = ContextVar("statusbar_attempt", default=None)


class Request(NamedTuple):
    method: str
    url: str
    body: object


class Retries:
    """The attempts of one call. Making one starts to watch the current context, and `stop` ends that."""

    def __init__(self, agent: Agent, bill: Bill, request: Mapping[str, Any]) -> None:
        self._paying: tuple[Agent, Bill] | None = agent, bill
        self._request, self._is_watched = request, agent.runtime.needs_usage
        self._paths = _EMBEDDING_PATH if "embeds" in request else _MODEL_PATH
        self._lock = Lock()
        self._spare = 1  # how many more attempts are paid for than may have been billed
        self._under_way: set[int] = set()  # the ids of the attempts that await a reply
        self._accepted: Request | None = None  # the latest attempt, if its reply has begun
        self._refusal: BudgetExceeded | None = None
        _OPEN.set((ref(self), *map(ref, _open())))

    def stop(self, error: BaseException | None) -> None:
        """Raises the budget's refusal of a retry, if an SDK has made another `error` of it.

        The context is not reset, because a stream may be closed in another one than it began in.
        """
        self._paying, refusal, self._refusal = None, self._refusal, None
        if refusal and isinstance(error, Exception) and error is not refusal:
            raise refusal from None

    @cached_property
    def _last_text(self) -> str:
        history = next((self._request[key] for key in _HISTORY_KEYS if key in self._request), None)
        texts = _texts(history[-1:] if isinstance(history, list) else history)
        return max(texts, key=lambda text: (tags.OPEN in text, len(text)), default="")

    @property
    def _has_bar(self) -> bool:
        return tags.OPEN in self._last_text

    def _is_in(self, body: object) -> bool:
        """Whether the body holds this call's last message. A framework may have put that inside JSON of its own."""
        if isinstance(body, bytes | str):
            with suppress(ValueError):
                body = json.loads(body)
        last = self._last_text
        forms = {last, json.dumps(last)[1:-1], json.dumps(last, ensure_ascii=False)[1:-1]}
        return bool(last) and any(form in text for text in _texts(body) for form in forms)

    def _covers(self, request: Request) -> bool:
        """The caller's own code may ask a model too, before the call's request or while its reply is being read."""
        accepted = self._accepted
        if accepted in (None, request):
            return not self._under_way or self._is_in(request.body)
        if not self._is_in(request.body):
            return False
        if accepted and not self._is_in(accepted.body):  # what we took for the call's request was another
            self._accepted = None
            self._give_back()
            return True
        return self._has_bar

    def _take_spare(self) -> bool:
        with self._lock:
            had = self._spare > 0
            self._spare -= had
            return had

    def _give_back(self) -> None:
        with self._lock:
            self._spare += 1

    def _pay_for_another(self) -> None:
        if self._refusal:
            raise self._refusal
        if paying := self._paying:
            try:
                _charge_again(*paying)
            except BudgetExceeded as refusal:
                self._refusal = refusal
                # An SDK may turn our error into one with a status, which would pass for the provider's rejection.
                paying[1].failed(None)
                paying[1].save()
                raise


class Attempt:
    """One request on its way through one layer. Pay for it, and then send it inside its `with` block.

    One library may send through another. The first attempt of the inner layer then takes the place of the `outer` one.
    """

    def __init__(self, retries: Retries, request: Request, outer: "Attempt | None") -> None:
        self.retries, self._request, self._outer = retries, request, outer
        self._is_replaced = False
        self._status: int | None = None

    def _is_paid(self) -> bool:
        if self._outer and not self._outer._is_replaced:
            self._outer._is_replaced = True
            return True
        return self.retries._take_spare()

    def pay(self) -> None:
        if not self._is_paid():
            self.retries._pay_for_another()

    async def apay(self) -> None:
        if not self._is_paid() and (paying := self.retries._paying):
            await paying[0].off_loop(self.retries._pay_for_another)

    def answered(self, response: Any) -> Any:
        status = getattr(response, "status_code", None) or getattr(response, "status", None)
        self._status = status if isinstance(status, int) else None
        return response

    def __enter__(self) -> None:
        self.retries._under_way.add(id(self))
        self._token = _SENDING.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _SENDING.reset(self._token)
        self.retries._under_way.discard(id(self))
        self.retries._accepted = self._request if self._status and self._status < 300 else None
        if not self._is_replaced and was_rejected(error or self._status):
            self.retries._give_back()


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
            "that has had no reply and may be billed. Add to the budget, or give the request a lower output cap"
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


def attempt_at(describe: Callable[[], Request]) -> Attempt | None:
    """The attempt of an open call that an HTTP library is about to make, if it is one."""
    if not (calls := [one for one in _open() if one._is_watched]):
        return None
    try:
        request = describe()
    except (TypeError, AttributeError):  # another library's patch has changed the arguments
        return None
    calls = [one for one in calls if one._paths.search(request.url.partition("?")[0])]
    if request.method.upper() != "POST" or not calls:
        return None
    retries = next((one for one in calls if calls[1:] and one._is_in(request.body)), calls[0])
    if (outer := _SENDING.get()) and outer.retries is retries:
        return Attempt(retries, request, outer)
    return Attempt(retries, request, None) if retries._covers(request) else None


def is_counted(runtime: Runtime, own: Agent | None, body: object) -> bool:
    """Whether a wrapped client has been given the request of an open call, which has its bar and its reservation."""
    return any(
        agent.runtime is runtime
        and (own or agent).journal is agent.journal
        and (retries._has_bar or (retries._is_watched and not retries._accepted))
        and retries._is_in(body)
        for retries in _open()
        for agent, _ in filter(None, [retries._paying])
    )


@contextmanager
def counted_apart(agent: Agent) -> Iterator[None]:
    """For a request that a wrapped client charges by itself. Only another conversation's call may still await it."""
    calls = [(one, paying[0]) for one in _open() if (paying := one._paying)]
    others = (ref(one) for one, payer in calls if payer.journal is not agent.journal and not one._accepted)
    token = _OPEN.set(tuple(others)) if calls else None
    try:
        yield
    finally:
        if token:
            _OPEN.reset(token)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from (text for key, one in value.items() if key not in ("role", "type") for text in _texts(one))
    elif isinstance(value, list | tuple):
        yield from (text for one in value for text in _texts(one))
