"""One request from the agent: ask the model until it says something that the agent may have."""

from statusbar.apis.base import Json
from statusbar.conversation.failures import Failing
from statusbar.conversation.hosted import HostedTool
from statusbar.proxy.callers import Caller
from statusbar.proxy.errors import ProxyError, over_budget
from statusbar.proxy.hidden import HiddenTurns
from statusbar.proxy.judge import Judge
from statusbar.proxy.model import Model, reading_reply
from statusbar.proxy.names import Unstored
from statusbar.proxy.work import Work
from statusbar.tracker.budget import BudgetExceeded
from statusbar.turns import Call


async def relay(
    request: Json, model: Model, hidden: HiddenTurns, judge: Judge, work: Work, unstored: Unstored, max_reasks: int
) -> None:
    def restore() -> Json:
        restored = hidden.restore(request)
        judge.follow(request, unstored)
        judge.recall(restored, hidden.earlier_calls)
        work.takes_in(model.rewriter.api.messages(restored))
        return restored

    try:
        await _converse(await work.run(restore), model, hidden, judge, work, max_reasks)
    except ProxyError as error:
        await model.fail(error)
        raise
    finally:
        model.stop_keeping_alive()


async def _converse(
    request: Json, model: Model, hidden: HiddenTurns, judge: Judge, work: Work, max_reasks: int
) -> None:
    sent = await _with_bars(judge, request, model.caller)
    for reasks_left in range(max_reasks, -1, -1):
        async with Failing(judge.exchange):
            body = await model.turn(sent, judge.exchange)
            if body is None:
                return await judge.exchange.afail(None)
            with reading_reply():
                calls, refused, raises, waits = await judge.judge(body)
        answers = model.rewriter.refusals(body, refused)
        released = [call for position, call in enumerate(calls) if position not in refused]
        if released or not refused or hidden.agent_owes_results:
            hidden.last_turn(request, body, answers)
            tag = await work.run(_tag_for, released, hidden, judge) if judge.needs_proof and released else ""
            await model.release(refused, tag=tag)
            break
        reasons = " ".join(dict.fromkeys(f"{calls[position].tool}: {why}" for position, why in refused.items()))
        request = await work.run(hidden.refused_turn, request, body, answers)
        needs_reference = waits and judge.has_no_proof
        try:
            if raises:
                raise ProxyError(403, "quota_exceeded", reasons)
            if reasks_left and model.rewriter.explains(answers) and not needs_reference:
                sent = await _with_bars(judge, request, model.caller)
                await model.release(refused)
                continue
        except ProxyError:
            # A coding agent takes an error in its stream for a network fault, and asks again without showing it.
            if not model.caller.client:
                raise
        closing = f"Stopped, because the model asked only for calls that were refused. {reasons}"
        closing += await work.run(judge.give_reference) if needs_reference else ""
        await model.release(refused, closing)
        hidden.close(closing)
        break
    await work.run(hidden.save, model.shown)
    await judge.end()
    await model.finish()


def _tag_for(released: list[Call], hidden: HiddenTurns, judge: Judge) -> str:
    return judge.give(released, hidden.tag_for(released))


async def _with_bars(judge: Judge, request: Json, caller: Caller) -> Json:
    try:
        return await judge.begin(request)
    except BudgetExceeded as error:
        raise over_budget(error, caller.client) from None
    except HostedTool as error:
        raise ProxyError(400, "hosted_tool", str(error)) from None
