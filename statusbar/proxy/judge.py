"""The link between one request and its conversation.

A `Judge` finds the conversation, adds the bars to the request, records what the reply cost, and decides which of the
reply's calls the agent may have. The proxy runs no tools, so a call is charged when it is released to the agent.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter
from statusbar.conversation.admission import Admission
from statusbar.conversation.aside import Aside
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.gate import Gate
from statusbar.conversation.pins import EditedRule
from statusbar.conversation.requester import Requester
from statusbar.history.transcript import Unseen
from statusbar.identify.requester import UnnamedRequester
from statusbar.proxy import coding_agents
from statusbar.proxy.call_ids import new_tag, proof_in, reference_to, references_in
from statusbar.proxy.callers import CONVERSATION_HEADER, Caller
from statusbar.proxy.errors import ProxyError
from statusbar.proxy.log import NAME_IT
from statusbar.proxy.names import MadeUpName, Unstored
from statusbar.proxy.recording import Recorder
from statusbar.proxy.work import Work
from statusbar.tracker.refusals import QuotaExceeded
from statusbar.turns import Call

_SEARCHED_IDS = 32  # each costs a read of the store, and a history from before the proxy has no id that is stored


class Verdict(NamedTuple):
    calls: list[Call]
    refused: dict[int, str]  # the refusals, by position
    raises: bool  # whether a quota with `on_limit = "raise"` has refused a call
    waits: bool  # whether a call waits for a person's approval


def _withdraw(exchange: Exchange | Aside) -> None:
    if exchange.bill:
        exchange.bill.withdraw()


class Judge:
    def __init__(
        self,
        directory: Directory,
        rewriter: Rewriter,
        caller: Caller,
        recorder: Recorder | None,
        provider: str,
        work: Work,
    ) -> None:
        self._provider, self._work = provider, work
        self._directory, self._runtime = directory, directory.runtime
        self._rewriter, self._caller, self._recorder = rewriter, caller, recorder
        self._api = coding_agents.api_for(rewriter.api, caller.client, has_rules=bool(self._runtime.rulebook))
        self._named = caller.agent_in(directory)
        self._made_up: MadeUpName | None = None
        self.exchange: Exchange | Aside
        settings = self._runtime.settings
        # A limit that is only shown must outlive a trim too, or its bar would be wrong.
        has_limits = settings.quotas or self._runtime.ruled or settings.budget or settings.enforces
        self.needs_proof = not self._named and bool(has_limits) and settings.mode != "observe"
        self._requester = (
            Requester(directory, self._named, caller.id)  # `follow` gives it an agent if the request names none
            if self._named or self.needs_proof
            else UnnamedRequester(directory, caller.id, caller.tenant)
        )

    def follow(self, request: Json, unstored: Unstored) -> None:
        """Find the conversation of a request that names none. `request` is as the agent sent it."""
        if self.needs_proof:
            self._made_up = MadeUpName(self._directory, unstored, self._caller)
            proofs = islice(filter(None, self._proofs_in(request)), _SEARCHED_IDS)
            self._requester.agent = self._made_up.find(proofs, self._api.parent(request))

    def _proofs_in(self, request: Json) -> Iterator[str | None]:
        """The values in a request that may identify its conversation (see `names.py`), with the latest first."""
        yield self._api.parent(request)
        yield self._api.billing.resume_token(request) if self._runtime.settings.budget else None
        may_have_waited = bool(self._runtime.asking)
        for message in reversed(self._api.messages(request)):
            if isinstance(message, dict):
                yield from (proof_in(call.id) for call in self._rewriter.calls_in(message))
                if may_have_waited and self._rewriter.from_model(message):
                    yield from references_in(self._api.read(message).text)

    @property
    def has_no_proof(self) -> bool:
        """Whether the agent holds nothing yet by which its next request could be known for this conversation's."""
        return bool(self._made_up and self._made_up.is_new)

    def give_reference(self) -> str:
        """Return a text that identifies this conversation, for a reply that has no call id to do so.

        An approval holds in one conversation only, so the agent must be able to come back to that conversation.
        """
        assert self._made_up is not None
        self._made_up.give([tag := new_tag()])
        return reference_to(tag)

    def give(self, calls: list[Call], tag: str) -> str:
        """Note that these calls go to the agent. Returns `tag`, or a new tag if another conversation has their ids."""
        if self._made_up:
            proofs = [tag] if tag else [proof for call in calls if (proof := proof_in(call.id))]
            if not self._made_up.give(proofs) and not self._api.parent(self._request):
                self._made_up.give([tag := new_tag()])
        return tag

    async def end(self) -> None:
        if self._made_up and self._made_up.has_more_to_store:
            await self._work.run(self._made_up.end, waits=self._made_up.agent.is_busy)

    def recall(self, request: Json, calls: list[Call]) -> None:
        """Where the provider holds the history, tell a new conversation of the calls that came before it."""
        if not (calls and self._made_up and self._made_up.is_new and (parent := self._api.parent(request))):
            return
        found = self._requester.held(parent)
        held = [message for message in (found.messages() if found else ()) if isinstance(message, dict)]
        known = Counter(call.id for message in held for call in self._api.read(message).calls)
        if not Counter(call.id for call in calls) <= known:
            self._requester.hold(parent, [Unseen(parent), *self._rewriter.asking(calls)], new=True)

    async def begin(self, request: Json) -> Json:
        """The request with its bars. Raises BudgetExceeded."""
        self._request, offered = request, self._rewriter.api.offered_tools(request)
        if offered == [] and await self._work.compute(self._is_aside, request):
            agent = self._requester.agent or self._directory.private(self._caller.tenant)
            self.exchange = await self._work.run(
                Aside, agent, self._api.billing, request, self._provider, waits=agent.is_busy, undo=_withdraw
            )
            return self.exchange.request
        script = coding_agents.script_tool(self._caller.client, offered)
        if self._runtime.settings.enforces:
            self._refuse_gaps(script, offered or ())
        self._warn_of_gaps(script)
        waits = bool(self._requester.agent and self._requester.agent.is_busy)
        self.exchange = await self._work.run(
            self._requester.begin, request, self._api, (), self._provider, waits=waits, undo=_withdraw
        )
        self._requester.agent = self.exchange.agent  # a further turn is the same conversation's
        if script:  # A bar that misses calls is worse than none, so only the budget's output cap is kept.
            return self._api.with_messages(self.exchange.request, self._api.messages(request))
        return self.exchange.request

    def _is_aside(self, request: Json) -> bool:
        """Whether a request with no tools is a side request, such as one for a title.

        It is if it shows no calls, and the agent is known to offer tools in its main loop.
        """
        has_tools = self._caller.client or (self._named and self._named.offered)
        messages = (message for message in self._api.messages(request) if isinstance(message, dict))
        return bool(has_tools) and not any(self._api.read(message).calls for message in messages)

    def _refuse_gaps(self, script: str | None, offered: Collection[str]) -> None:
        """Raise where a coding agent is known to get past a limit in its ordinary work."""
        client, runtime = self._caller.client, self._runtime
        if client is None:
            return
        refusing = [limit for limit in runtime.limits.values() if limit.refuses]
        if script and (runtime.rulebook or any(tool not in offered for limit in refusing for tool in limit.tools)):
            problem = (
                f"{client.title} runs its tools from inside {script!r} with this model, where no limit can see them"
            )
            raise ProxyError(400, "cannot_enforce", f"{problem}; use hooks: statusbar hooks install {client.name}")
        needs_a_name = runtime.settings.budget or any(limit.scope == "conversation" for limit in refusing)
        if client.name == "gemini" and needs_a_name and not self._named:
            problem = f"{client.title} does not name its conversations, so each subagent would get new limits"
            cure = f'set GEMINI_CLI_CUSTOM_HEADERS="{CONVERSATION_HEADER}: ID", with an ID of your choice for each task'
            raise ProxyError(400, "cannot_enforce", f"{problem}; {cure}")

    def _warn_of_gaps(self, script: str | None) -> None:
        client, settings, warn = self._caller.client, self._runtime.settings, self._runtime.reporter.warn
        if client and script:
            warn(
                "out of sight",
                f"{client.title} runs its tools from inside {script!r} with this model, so the proxy cannot count "
                f"them, and sends no bar. Use hooks, which see each call: statusbar hooks install {client.name}",
            )
        if self._named:
            return
        if client and (settings.quotas or self._runtime.ruled or settings.budget):
            warn(
                ("unnamed", client.name),
                f"{client.title} does not name its conversations, so a subagent or a compaction refills its limits. "
                f"Have it send the header {CONVERSATION_HEADER}, or use hooks. "
                "Gemini CLI takes headers from the variable GEMINI_CLI_CUSTOM_HEADERS.",
            )
        elif settings.budget:
            risk = "A conversation has no id, so its budget starts again when a request keeps none of its calls."
            warn("unnamed", f"{risk} {NAME_IT}")

    async def judge(self, body: Json) -> Verdict:
        """Take in the model's turn, and charge the calls that may go out."""
        self._work.takes_in(body)
        checked = []
        # Every check answers before any call is charged, so an agent that disconnects meanwhile has spent nothing.
        if self._runtime.has_checks:
            gate, calls = Gate(self._runtime, self.exchange.agent), await self._work.compute(self._rewriter.calls, body)
            checked = [await gate.aprepare(call.tool, call.arguments, call.id) for call in calls]
        waits = bool(self._recorder) or self.exchange.agent.is_busy
        return await self._work.run(self._judge, body, checked, waits=waits)

    def _judge(self, body: Json, checked: Sequence[Admission]) -> Verdict:
        calls = self._rewriter.calls(body)
        handles = self._api.reply(self._request, body).held_as if self._made_up else ()
        if self._made_up and self._runtime.settings.budget and (paused := self._api.billing.pause_token(body)):
            handles = (*handles, paused)
        if self._made_up and (calls or handles):
            self._made_up.keep(calls)
        self.exchange.complete(body)
        if self._made_up:
            self._made_up.give(handles, replace=True)
        gate, refused, raises, waits = Gate(self._runtime, self.exchange.agent), {}, False, False
        for position, call in enumerate(calls):
            if coding_agents.submits(call, self._api.messages(self._request)):
                continue
            try:
                decision = checked[position].admit()[0] if checked else gate.admit(call.tool, call.arguments, call.id)
                if refusal := decision.refusal:
                    refused[position], waits = str(refusal), waits or bool(refusal.approval)
            except QuotaExceeded as error:
                refused[position], raises = str(error), True
            except EditedRule as error:
                raise ProxyError(400, "cannot_enforce", str(error)) from None
        if self._recorder:
            self._recorder.write(self._request, body, refused, aside=isinstance(self.exchange, Aside))
        return Verdict(calls, refused, raises, waits)
