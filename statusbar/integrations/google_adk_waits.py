"""What comes back to an ADK call from outside: a person's answer, and a long-running tool's result."""

from contextlib import suppress
from typing import Any

from statusbar import Conversation, Refusal

_APPROVAL = "statusbar_approval"  # the key of an approval's id in the payload of a confirmation


def ask_for_confirmation(context: Any, refusal: Refusal) -> None:
    """ADK pauses a call only once. After that the model is given the refusal, as in any other loop."""
    if context.tool_confirmation is None:
        context.request_confirmation(hint="Please approve or reject this call.", payload={_APPROVAL: refusal.approval})
        context.actions.skip_summarization = True


async def take_confirmation(context: Any, chat: Conversation) -> None:
    """Pass on a person's answer, if the request was ours and not the tool's own.

    The id comes from the session, since the answer's payload is the client's to write.
    """
    if (answer := context.tool_confirmation) is None:
        return
    requests = [
        event.actions.requested_tool_confirmations.get(context.function_call_id) for event in context.session.events
    ]
    ids = [one.payload.get(_APPROVAL) if isinstance(one.payload, dict) else None for one in requests if one]
    if ids and ids[-1]:
        with suppress(ValueError):  # it has expired, or has had another answer, and the guard will say so
            await (chat.aapprove if answer.confirmed else chat.areject)(ids[-1], by=context.user_id)


def is_under_way(response: Any) -> bool:
    """Whether what a long-running tool has returned leaves its outcome open. ADK knows a failure by this key."""
    return not isinstance(response, Refusal) and not (isinstance(response, dict) and response.get("error"))


def sent_results(session: Any) -> list[tuple[str, Any]]:
    """The tool and the response of each result that the application has sent."""
    sent = [result for event in session.events if event.author == "user" for result in event.get_function_responses()]
    return [(result.name, result.response) for result in sent]


async def take_results(message: Any, session: Any, chat: Conversation) -> None:
    """Record late results. ADK writes one over the tool's first response, so a history would not show it as new."""
    results = {
        part.function_response.id: part.function_response for part in message.parts or () if part.function_response
    }
    for event in session.events if results else ():
        for call in event.get_function_calls():
            is_awaited = call.id in (event.long_running_tool_ids or ()) and not call.name.startswith("adk_")
            if is_awaited and (result := results.get(call.id)) and not result.will_continue:
                value = result.response or {}
                await chat.arecord(
                    call.name, call.args, value["result"] if [*value] == ["result"] else value, call_id=call.id
                )
