"""A call that waits for a person, as a deferred tool request of Pydantic AI.

Pydantic AI says only that a call was approved. Which request the person was shown is noted on the model's message, so
that it is saved with the history to which their answer belongs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from pydantic_ai import ApprovalRequired, CallToolsNode, ModelRequestNode, RunContext, ToolDenied
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolReturnPart
from pydantic_core import to_json

from statusbar.integrations.guards import Answer
from statusbar.integrations.views import Json

_OURS = "statusbar_approval"  # in a request's metadata it is the id, and in a message's the notes by call


def _last_reply(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((one for one in reversed(messages) if isinstance(one, ModelResponse)), None)


def _notes(ctx: RunContext[Any]) -> dict[str | None, Json]:
    reply = _last_reply(ctx.messages)
    return (reply.metadata or {}).get(_OURS, {}) if reply else {}


def _keep(ctx: RunContext[Any], notes: dict[str | None, Json]) -> None:
    if reply := _last_reply(ctx.messages):  # a new dictionary, since the history that the run was given shares the old
        reply.metadata = {**(reply.metadata or {}), _OURS: notes}


def _digest(ctx: RunContext[Any]) -> str:
    """A digest of the call's arguments before validation, including a reviewer's edit."""
    return sha256(to_json(ctx._tool_call and ctx._tool_call.args_as_dict(), serialize_unknown=True)).hexdigest()


def resumed(ctx: RunContext[Any]) -> tuple[Answer | None, RunContext[Any]]:
    """The approval of our request, if any, and a context in which it does not also approve the tool's own pause."""
    notes = _notes(ctx)
    if not (ctx.tool_call_approved and (note := notes.get(ctx.tool_call_id))):
        return None, ctx
    _keep(ctx, {id: one for id, one in notes.items() if id != ctx.tool_call_id})
    answer = Answer(note["id"], True, by=ctx._answered_by or "") if note["arguments"] == _digest(ctx) else None
    return answer, replace(ctx, tool_call_approved=note["was_approved"])


def pause(ctx: RunContext[Any], approval: str, *, is_resumed: bool) -> None:
    """Raises `ApprovalRequired`, unless the run has no way to ask a person."""
    submitter: Any = ctx._output_submitter
    can_end = submitter is not None and submitter.ctx.deps.output_schema.allows_deferred_tools
    # A handler is asked only once about each call.
    if can_end or (not is_resumed and ctx.root_capability and ctx.root_capability._handles_deferred_tool_calls(ctx)):
        note = {"id": approval, "arguments": _digest(ctx), "was_approved": ctx.tool_call_approved}
        _keep(ctx, {**_notes(ctx), ctx.tool_call_id: note})
        raise ApprovalRequired({_OURS: approval})


def denials(ctx: RunContext[Any], node: Any) -> Iterator[Answer]:
    """A denied call reaches no tool. A resumed run begins with its denials, and a handler's are in the next request."""
    if isinstance(node, CallToolsNode):
        results, by = node.tool_call_results or {}, node.tool_call_answered_by or {}
        denied = [(id, one.message, by.get(id)) for id, one in results.items() if isinstance(one, ToolDenied)]
    elif isinstance(node, ModelRequestNode):
        parts = [one for one in node.request.parts if isinstance(one, ToolReturnPart) and one.outcome == "denied"]
        denied = [(one.tool_call_id, str(one.content), one.answered_by) for one in parts]
    else:
        return
    for id, reason, person in denied:
        if note := _notes(ctx).get(id):
            yield Answer(note["id"], False, reason, person or "")
