"""A call that waits for a person, as an interruption of the OpenAI Agents SDK.

The SDK pauses before a tool is invoked. A function for `needs_approval` would not do, because the SDK then pauses every
call whose arguments validation changes, such as one that leaves out a default. So two of its own steps are wrapped.
Which request the person was shown is noted among the run's approvals, which a `RunState` saves.
"""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from agents.run_context import _ApprovalRecord
from agents.run_internal import tool_execution, turn_resolution

from statusbar import Conversation, StatusBar
from statusbar.integrations.guards import Answer

_OURS = "statusbar approval for "  # before a call's id, where the SDK has a tool's name


class Asker:
    """Goes with a guarded tool whose calls may have to wait. `ask(input, call_id)` gives the request's id."""

    def __init__(self, chat: StatusBar | Conversation, ask: Callable[[str, str], Awaitable[str | None]]) -> None:
        self.chat, self._ask = chat, ask

    async def waits(self, context: Any, input: str, call_id: str) -> bool:
        if approval := await self._ask(input, call_id):
            context._approvals[_OURS + call_id] = _ApprovalRecord(approved=[approval])
        return approval is not None


def _asker_of(tool: Any) -> Asker | None:
    return getattr(tool, "_statusbar_asker", None)


def install() -> None:
    module: Any = tool_execution
    resolution: Any = turn_resolution
    evaluate, select = module.evaluate_function_tool_approval, resolution._select_function_tool_runs_for_resume

    @wraps(evaluate)
    async def evaluate_ours_too(tool: Any, context: Any, arguments: str, call_id: str, **options: Any) -> Any:
        """The tool's own pause comes first, so that each interruption is one question."""
        evaluation, asker = await evaluate(tool, context, arguments, call_id, **options), _asker_of(tool)
        if asker and evaluation.outcome == "invoke" and await asker.waits(context, arguments, call_id):
            evaluation.outcome, evaluation.prepared = "require_approval", None
        return evaluation

    @wraps(select)
    async def select_by_ours_too(runs: Any, **given: Any) -> Any:
        context, going_on = given["context_wrapper"], []
        for run in runs:
            asker, item = _asker_of(run.function_tool), given["pending_item_builder"](run)
            pending = given["approval_items_by_call_id"].get(run.tool_call.call_id)
            if asker and not given["output_exists_checker"](run) and await _waits_on(asker, context, item, pending):
                given["pending_interruption_adder"](pending or item)
            else:
                going_on.append(run)
        return await select(going_on, **given)

    module.evaluate_function_tool_approval = evaluate_ours_too
    resolution._select_function_tool_runs_for_resume = select_by_ours_too


async def _waits_on(asker: Asker, context: Any, item: Any, pending: Any) -> bool:
    """Pass on the SDK's decision about a paused call, and say whether that call must now wait for our approval."""
    call = item.raw_item
    id, which = call.call_id, {"existing_pending": pending, "tool_lookup_key": item.tool_lookup_key}
    status = context.get_approval_status(
        item.tool_name, id, tool_namespace=item.tool_namespace, current_invocation=item, **which
    )
    shown = context._approvals.pop(_OURS + id, None)
    decided = [one for one in context._approvals.values() if id in one.approved or id in one.live_mcp_grants]
    if shown and status is False:
        reason = context.get_rejection_message(item.tool_name, id, tool_namespace=item.tool_namespace, **which)
        await Answer(shown.approved[0], False, reason or "").agive(asker.chat)
    elif shown and status and decided:  # `always_approve` on another call does not approve this one
        await Answer(shown.approved[0], True).agive(asker.chat)
    if status is False or not (status or shown):
        return False
    if await asker.waits(context, call.arguments, id):
        for record in decided:  # that approval has been used
            record.approved = [one for one in record.approved if one != id]
            record.live_mcp_grants.discard(id)
        return True
    context.approve_tool(pending or item)  # the guard has the last word
    return False
