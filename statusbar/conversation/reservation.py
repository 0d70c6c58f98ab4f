"""Taking from the budget the most that a request can cost, before it is sent.

`sync.py` calls three methods of a `Reservation` in order. `for_turn` foresees the prompt. `begin_turn` decides whether
this is the last turn, so that the bar can say so. `take` then adds the bar's own tokens, and reserves or refuses.

The reservation is an event, and is stored in the same atomic write as the request's bar. If another worker has written
first, all three steps are taken again.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from statusbar.apis.billing import Billing
from statusbar.conversation import budgeting, metering, prompts
from statusbar.conversation.agent import Agent
from statusbar.conversation.bill import Bill
from statusbar.history.transcript import Transcript
from statusbar.journal.journal import new_id
from statusbar.patterns import lazy
from statusbar.prices import longest_reply
from statusbar.stores import StoreError
from statusbar.tracker.budget import BudgetExceeded
from statusbar.tracker.events import Cost, LastTurn, Reserved, Settled, TurnedAway
from statusbar.tracker.fitting import ANY_REPLY, Ask, Fitting

_SAFE_CAP = 8192  # a model that is not known may reject a higher cap
_MODEL_IN_URL = lazy(r"(?:^|/)(?:models?|deployments)/([^/?]+?)(?::[a-zA-Z]+)?(?:[/?]|$)")
_CHILDS_SIBLINGS = 3  # a child leaves room for this many others, which may not have sent a request yet


class Reservation:
    """Use it only while holding the journal's lock."""

    def __init__(
        self, agent: Agent, billing: Billing, request: Mapping[str, Any], provider: str, *, awaits_reply: bool = True
    ) -> None:
        """`provider` is the request's URL, or the provider's name."""
        if "model" not in request and (found := _MODEL_IN_URL.search(provider)):
            request = {**request, "model": unquote(found[1])}
        self._agent, self._billing, self._request, self._provider = agent, billing, request, provider
        self._terms, self._awaits_reply = billing.terms(request), awaits_reply
        self._enforced = agent.runtime.settings.mode == "enforce"
        self._transcript: Transcript | None = None
        self._steps, self._has_tools = 0, False
        self._forecast = prompts.forecast_whole({}, 0)
        self._short: list[str] = []  # the parts of the budget that made the bar tell of a last turn
        self._reserved: Reserved | None = None
        self._cap: int | None = None
        self.refusal: BudgetExceeded | None = None

    def for_turn(self, transcript: Transcript, *, has_tools: bool) -> None:
        """The request asks for the agent's next turn. Call this first in each attempt."""
        agent, self._transcript, self._has_tools = self._agent, transcript, has_tools
        self._steps = int(not self._terms.resumes)
        for earlier in [one for one in agent.tally.meter.open.values() if not one.awaits_reply]:
            self._close_unreported(earlier, transcript)
        if agent.runtime.needs_usage:
            hidden = max(self._terms.hidden, agent.journal.totals.spending.unforeseen)
            self._forecast = prompts.forecast(self._request, transcript, agent.tally.meter, hidden)

    def turns(self) -> bool:
        """Whether the bar must change what it says of the last turn, by announcing it or by taking it back."""
        return not self._terms.resumes and budgeting.turns(self._agent, self._is_last())

    def outdates(self, bar: str | None) -> bool:
        """Whether a history's stored bar is wrong about the last turn, which may have begun or ended in an outage."""
        agent = self._agent
        says_last = agent.runtime.projector.gives_last_turn(bar or "")
        return self.turns() or says_last != (agent.tally.meter.last_turn is not None)

    def begin_turn(self) -> None:
        """Announce the last turn or take it back, if that is due. Call this before the bar is written."""
        if self.turns():
            self._agent.add(LastTurn(self._is_last()))

    def take(self, bars: Mapping[int, str]) -> None:
        """Reserve the request's cost, or set `refusal`. `bars` maps the index of each message to the bar that it
        carries.
        """
        agent, forecast, new = self._agent, self._forecast, 0
        assert self._transcript is not None
        if agent.runtime.needs_usage:
            places = self._transcript.places
            new = prompts.tokens_in(prompts.serialized([text for at, text in bars.items() if at >= forecast.known]))
            changed, prompt = prompts.uncounted_bars(bars, forecast), forecast.prompt
            earlier_bars, last_bar = prompts.bar_digests(bars, prompts.length_at(places, len(places)))
            prompt = prompt._replace(tokens=prompt.tokens + changed, earlier_bars=earlier_bars, last_bar=last_bar)
            self._forecast = forecast._replace(prompt=prompt, likely=forecast.likely + changed)
        self._take(new)
        if self._reserved is None and not agent.tally.meter.sends:
            agent.add(TurnedAway())

    def take_aside(self, steps: int = 0) -> None:
        """Reserve the cost of a request that is no turn of the agent, or set `refusal`."""
        agent, self._steps = self._agent, steps
        if agent.runtime.needs_usage:
            self._forecast = prompts.forecast_whole(self._request, self._terms.hidden)
        try:
            agent.journal.transact(lambda: self._take(0))
        except StoreError as error:
            agent.store_failed(error)
            if self.goes_without_store():
                self._take(0)

    def goes_without_store(self) -> bool:
        """Whether the request may be sent while the store is down. If so, its cost is stored with the next entry."""
        self._reserved, self._cap, self.refusal = None, None, budgeting.outage_refusal(self._agent)
        if self.refusal is None:
            self._agent.journal.owes = True
        return self.refusal is None

    def capped(self, request: dict[str, Any]) -> dict[str, Any]:
        return request if self._cap is None else self._billing.capped(request, self._cap, self._provider)

    def bill(self) -> Bill | None:
        if self._reserved is None:
            return None
        return Bill(self._agent, self._reserved, self._billing, self._request, self._provider, self._cap)

    def _is_last(self) -> bool:
        bar = prompts.tokens_in((self._agent.tally.news.bar or "").encode(errors="replace"))
        self._short = self._fitting(bar)[1].leaves_no_next_turn()
        return bool(self._short)

    def _fitting(self, bars: int) -> tuple[Ask, Fitting]:
        agent, terms, (prompt, likely, _, text, _) = self._agent, self._terms, self._forecast
        meter = agent.tally.meter
        ask = Ask(self._steps, has_tools=self._has_tools, is_aside=self._transcript is None)
        if agent.runtime.needs_usage:
            model = agent.runtime.models.get((self._provider, terms.model), terms.model)
            growth = max(meter.growth, prompt.growth + bars if prompt.growth else 0)
            ask = ask._replace(
                prompt=prompt.tokens + bars,
                likely=likely + bars,
                next_prompt=likely + bars + growth,
                own_cap=terms.cap,
                longest=longest_reply(model) or ANY_REPLY,
                highest_cap=terms.cap or longest_reply(model) or _SAFE_CAP,
                least=terms.least,
                replies=terms.replies,
                rates=metering.rates(agent, model, self._provider, terms, prompt.tokens + bars, text),
                siblings=_CHILDS_SIBLINGS if agent.parent else int(ask.is_aside),
            )
        return ask, Fitting(ask, agent.allowances(), agent.journal.totals.spending, meter.kept)

    def _take(self, bars: int) -> None:
        agent, (ask, fitting) = self._agent, self._fitting(bars)
        is_last = agent.tally.meter.is_on_last_turn(agent.journal.totals.spending)
        self.refusal, self._reserved = self._refusal(ask, fitting, is_last), None
        if self.refusal and self._enforced:
            return
        cap = fitting.cap(is_last=is_last)
        self._cap = cap if self._enforced else None
        output = ask.replies * (ask.wanted if cap is None else cap)
        prompt = self._forecast.prompt
        self._reserved = Reserved(
            new_id(),
            ask.cost(ask.steps, ask.prompt, output),
            None if ask.is_aside else fitting.room_to_keep(is_last=is_last),
            prompt._replace(
                place="".join(self._transcript.places[-1:]) if self._transcript else "",
                size=prompt.size + bars,
                growth=prompt.growth and prompt.growth + bars,
                tokens=ask.prompt,
            ),
            self._awaits_reply,
        )
        agent.add(self._reserved)

    def _refusal(self, ask: Ask, fitting: Fitting, is_last: bool) -> BudgetExceeded | None:
        agent, short = self._agent, self._short or fitting.leaves_no_next_turn()
        meter = agent.tally.meter
        # A turn that has been paused may be finished, even if it is the last.
        if is_last and meter.last_turn and short and not self._terms.resumes:
            return budgeting.had_last_turn(short)
        if unpaid := fitting.cannot_pay():
            is_guess = "usd" in unpaid and ask.rates == metering.DEAR
            return budgeting.too_little_left(unpaid, f". {metering.no_price(self._terms.model)}" if is_guess else "")
        # When time is out, only an agent that has begun its work gets a last turn.
        if "seconds" in short and not meter.has_begun and (agent.parent or self._transcript is None):
            return budgeting.exceeded("the budget of seconds is spent")
        return None

    def _close_unreported(self, earlier: Reserved, transcript: Transcript) -> None:
        """Settle an earlier request that went through `project`, and that `spend` has not reported.

        If this history is the same, that request is being retried. If it has a reply, the cost is estimated from that
        reply.
        """
        agent, places = self._agent, transcript.places
        if earlier.prompt.place == "".join(places[-1:]):
            agent.add(Settled(earlier.id, Cost()))  # the same request is being made again
        elif earlier.prompt.place in places:
            later = zip(transcript.seen, transcript.items, strict=True)
            replies = [one for one, item in list(later)[places.index(earlier.prompt.place) :] if item.role == "model"]
            if replies:
                metering.warn_of_missing_usage(agent)
                Bill(agent, earlier, self._billing, self._request, self._provider, None).estimate(replies[:1])
