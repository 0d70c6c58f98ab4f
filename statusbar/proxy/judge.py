"""One request's dealings with its conversation: the bars that it gets, what it costs, and which calls may go out."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter
from statusbar.conversation.aside import Aside
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Exchange
from statusbar.conversation.gate import Gate
from statusbar.history.transcript import Unseen
from statusbar.identify.requester import UnnamedRequester
from statusbar.proxy import coding_agents
from statusbar.proxy.callers import CONVERSATION_HEADER, Caller
from statusbar.proxy.log import NAME_IT
from statusbar.proxy.recording import Recorder
from statusbar.tracker.refusals import QuotaExceeded
from statusbar.tracker.rules import signature_of
from statusbar.turns import Call


class Verdict(NamedTuple):
    calls: list[Call]
    refused: dict[int, str]  # the refusals, by position
    raises: bool  # one of them is by `on_limit = "raise"`


def _token(call: Call) -> str:
    """A history from before the proxy may hold the same short id, but hardly for the same call."""
    return f"{call.id} {signature_of(call.tool, call.arguments)}"


class Judge:
    def __init__(
        self, directory: Directory, rewriter: Rewriter, caller: Caller, recorder: Recorder | None, provider: str
    ) -> None:
        self._provider = provider
        self._directory, self._runtime = directory, directory.runtime
        self._rewriter, self._caller, self._recorder = rewriter, caller, recorder
        self._api = coding_agents.api_for(rewriter.api, caller.client)
        self._named = caller.agent_in(directory)
        self._requester = UnnamedRequester(directory, caller.id, caller.tenant)
        self._requester.agent = self._named
        self.exchange: Exchange | Aside
        settings = self._runtime.settings
        # A limit that is only shown must outlive a trim too, or its bar would be wrong.
        self.needs_proof = not self._named and bool(settings.quotas or settings.budget or settings.enforces)

    def follow(self, request: Json, tag: str) -> None:
        """The latest call that the agent was given tells whose request it is. `request` is as the agent sent it."""
        if self.needs_proof:
            messages = (one for one in reversed(self._api.messages(request)) if isinstance(one, dict))
            calls = (call for message in messages for call in self._rewriter.calls_in(message))
            self._requester.token = tag or next(map(_token, calls), "")

    def gave(self, calls: list[Call], tag: str) -> None:
        """These calls go to the agent. Without a tag, no other conversation has been given their ids."""
        if self.needs_proof:
            self._requester.vouch(self.exchange.agent, [tag] if tag else list(map(_token, calls)))

    def recall(self, request: Json, calls: list[Call]) -> None:
        """Where the provider holds the history, tell the bar of the calls that other workers have released."""
        if not (calls and (parent := self._api.parent(request))):
            return
        found = self._requester.held(parent)
        held = [message for message in (found.messages() if found else ()) if isinstance(message, dict)]
        known = Counter(call.id for message in held for call in self._api.read(message).calls)
        if not Counter(call.id for call in calls) <= known:
            self._requester.hold(parent, [Unseen(parent), *self._rewriter.asking(calls)], new=True)

    async def begin(self, request: Json) -> Json:
        """The request with its bars. Raises BudgetExceeded."""
        self._request, offered = request, self._rewriter.api.offered_tools(request)
        if offered == [] and self._is_aside(request):
            agent = self._named or self._directory.private(self._caller.tenant)
            self.exchange = await self._runtime.off_loop(
                partial(Aside, agent, self._api.billing, request, self._provider),
                undo=lambda aside: aside.bill.withdraw() if aside.bill else None,
            )
            return self.exchange.request
        script = coding_agents.script_tool(self._caller.client, offered)
        self._warn_of_gaps(script)
        self.exchange = await self._requester.abegin(request, self._api, (), self._provider)
        self._requester.agent = self.exchange.agent  # a further turn is the same conversation's
        if script:  # a bar that misses calls is worse than none, but the budget's cap must still go
            return self._api.with_messages(self.exchange.request, self._api.messages(request))
        return self.exchange.request

    def _is_aside(self, request: Json) -> bool:
        """A request with no tools is the loop's own if it shows calls, or if the loop is not known to have tools."""
        has_tools = self._caller.client or (self._named and self._named.offered)
        messages = (message for message in self._api.messages(request) if isinstance(message, dict))
        return bool(has_tools) and not any(self._api.read(message).calls for message in messages)

    def _warn_of_gaps(self, script: str | None) -> None:
        client, settings, warn = self._caller.client, self._runtime.settings, self._runtime.reporter.warn
        if client and script:
            warn(
                "out of sight",
                f"{client.title} runs its tools from inside {script!r} with this model, so the proxy cannot limit "
                f"them, and sends no bar. Use hooks, which see each call: statusbar hooks install {client.name}",
            )
        if self._named:
            return
        if client and (settings.quotas or settings.budget):
            warn(
                ("unnamed", client.name),
                f"{client.title} does not name its conversations, so a subagent or a compaction refills its limits. "
                f"Have it send the header {CONVERSATION_HEADER}, or use hooks. "
                "Gemini CLI takes headers from the variable GEMINI_CLI_CUSTOM_HEADERS.",
            )
        elif settings.budget:
            warn(
                "unnamed",
                f"With no id, a budget starts again after a summary, a restart or on another worker. {NAME_IT}",
            )

    async def judge(self, body: Json) -> Verdict:
        """Take in the model's turn, and charge the calls that may go out."""
        return await self._runtime.off_loop(partial(self._judge, body, self._rewriter.calls(body)))

    def _judge(self, body: Json, calls: list[Call]) -> Verdict:
        self.exchange.complete(body)
        gate, refused, raises = Gate(self._runtime, self.exchange.agent), {}, False
        for position, call in enumerate(calls):
            if coding_agents.submits(call, self._api.messages(self._request)):
                continue
            try:
                if refusal := gate.admit(call.tool, call.arguments, call.id).refusal:
                    refused[position] = str(refusal)
            except QuotaExceeded as error:
                refused[position], raises = str(error), True
        if self._recorder:
            self._recorder.write(self._request, body, refused, aside=isinstance(self.exchange, Aside))
        return Verdict(calls, refused, raises)
