"""One request from the agent: ask the model until it says something that the agent may have."""

from collections import Counter

from statusbar.apis.base import Json
from statusbar.apis.rewrite import Rewriter
from statusbar.conversation.directory import Directory
from statusbar.conversation.exchange import Exchange, Requester
from statusbar.conversation.gate import Gate
from statusbar.history.transcript import Unseen
from statusbar.history.turns import Call
from statusbar.proxy.errors import ProxyError
from statusbar.proxy.hidden import HiddenTurns
from statusbar.proxy.model import Model, reading_reply
from statusbar.tracker.refusals import QuotaExceeded, Refusal


class Relay:
    def __init__(self, directory: Directory, max_reasks: int) -> None:
        self._directory = directory
        directory.runtime.guarded.update(directory.runtime.limits)
        self._max_reasks = max_reasks

    async def run(self, request: Json, model: Model, hidden: HiddenTurns) -> None:
        requester = Requester(self._directory, caller=model.caller.id)
        try:
            request = await hidden.restore(request)
            self._recall(requester, request, model.rewriter, hidden.earlier_calls)
            await self._converse(requester, request, model, hidden)
        except ProxyError as error:
            await model.fail(error)
            raise

    def _recall(self, requester: Requester, request: Json, rewriter: Rewriter, calls: list[Call]) -> None:
        """Where the provider holds the history, tell the bar of the calls that other workers have released."""
        if not (calls and (parent := rewriter.api.parent(request))):
            return
        held = [message for message in requester.held(parent) if isinstance(message, dict)]
        known = Counter(call.id for message in held for call in rewriter.api.read(message).calls)
        if not Counter(call.id for call in calls) <= known:
            requester.hold(parent, [Unseen(parent), *rewriter.asking(calls)], rewriter.api, new=True)

    async def _converse(self, requester: Requester, request: Json, model: Model, hidden: HiddenTurns) -> None:
        rewriter = model.rewriter
        for reasks_left in range(self._max_reasks, -1, -1):
            exchange = await requester.abegin(request, rewriter.api, ())
            body = await model.turn(exchange.request)
            if body is None:
                return
            with reading_reply():
                await exchange.acomplete(body)
                calls = rewriter.calls(body)
            refused, raises = await self._judge(exchange, calls)
            answers = rewriter.refusals(body, refused)
            released = [call for position, call in enumerate(calls) if position not in refused]
            if released or not refused or hidden.agent_owes_results:
                hidden.last_turn(request, body, answers)
                model.release(refused, tag=await hidden.tag_for(released) if model.enforcing else "")
                break
            reasons = " ".join(dict.fromkeys(f"{calls[position].tool}: {why}" for position, why in refused.items()))
            request = await hidden.refused_turn(request, body, answers)
            if raises:
                raise ProxyError(403, "quota_exceeded", reasons)
            if not reasks_left or len(answers) < len(refused):
                closing = f"Stopped, because the model asked only for calls that were refused. {reasons}"
                model.release(refused, closing)
                hidden.close(closing)
                break
            model.release(refused)
        await hidden.save(model.shown)
        await model.finish()

    async def _judge(self, exchange: Exchange, calls: list[Call]) -> tuple[dict[int, str], bool]:
        """Charge the calls that may go out. Returns the others' refusals by position, and whether one is an error."""
        refused: dict[int, str] = {}
        gate, raises = Gate(self._directory, exchange.agent), False
        for position, call in enumerate(calls):
            verdict: Refusal | None
            try:
                verdict = await gate.aadmit(call.tool, call.arguments, call.id)
            except QuotaExceeded as error:
                verdict, raises = Refusal(error), True
            if isinstance(verdict, Refusal):
                refused[position] = str(verdict)
        return refused, raises
