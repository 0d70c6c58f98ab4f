"""`statusbar approvals`, `approve` and `reject`: the calls that wait for a person."""

import json
from typing import Annotated, Any

import typer
from typer import Argument, Option

from statusbar.commands.listing import print_json
from statusbar.commands.stored import (
    BarFlag,
    ByFlag,
    ConfigFlag,
    JsonFlag,
    OnlyConversationFlag,
    OnlyTenantFlag,
    StoreFlag,
    Verbatim,
    fail,
    json_text,
    opened,
    person,
    quoted,
    stored_agent,
    whose_text,
)
from statusbar.conversation.approvals import ApprovalRequest, answer, waiting
from statusbar.conversation.directory import Directory
from statusbar.reporting import time_text
from statusbar.runtime import Runtime

Id = Annotated[str, Argument(help="This is the id of the request, as `statusbar approvals` lists it.")]


def approvals(
    conversation: OnlyConversationFlag = None,
    tenant: OnlyTenantFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the calls that wait for a person, oldest first, each with its whole arguments."""
    with opened(store, config, bar) as runtime:
        agent = stored_agent(runtime, conversation, tenant)
        found = waiting(runtime, Directory(runtime).named, agent if conversation else None)
    requests = [request for request in found if tenant in (None, request.tenant)]
    if as_json:
        print_json("approvals", [json_text(_fields(request)) for request in requests])
    else:
        typer.echo("\n\n".join(map(_paragraph, requests)) or "No call waits for approval.")


def approve(id: Id, by: ByFlag = None, store: StoreFlag = None, config: ConfigFlag = None, bar: BarFlag = None) -> None:
    """Let a waiting call run once, when the model makes it again with the same arguments.

    This command does not run the call. The other rules are checked again when the call is made.
    """
    with opened(store, config, bar) as runtime:
        _answer(runtime, id, "approved", by, "")
    typer.echo(f"Approved {id}. The call runs when the model makes it again, if the other rules still allow it.")


def reject(
    id: Id,
    reason: Annotated[str, Option(help="Say why the call is rejected. The model reads this text.")] = "",
    by: ByFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Refuse a waiting call, or one that is approved but has not run."""
    with opened(store, config, bar) as runtime:
        _answer(runtime, id, "rejected", by, reason)
    typer.echo(f"Rejected {id}.")


def _answer(runtime: Runtime, id: str, state: str, by: str | None, reason: str) -> None:
    try:
        answer(runtime, Directory(runtime).named, None, id, state, person(by), reason)
    except ValueError as error:
        fail(str(error), 1)


def _fields(request: ApprovalRequest) -> dict[str, Any]:
    times = {name: time_text(getattr(request, name).timestamp()) for name in ("asked_at", "expires_at")}
    return {**request._asdict(), "id": Verbatim(request.id), **times}


def _paragraph(request: ApprovalRequest) -> str:
    # A person approves these exact arguments, so none is cut short, and invisible characters are spelt out.
    arguments = json.dumps(request.arguments, ensure_ascii=False)
    return (
        f"{request.id}  {quoted(request.tool)}{whose_text(request.conversation, request.tenant)}\n"
        f"  arguments: {arguments if arguments.isprintable() else json.dumps(request.arguments)}\n"
        f"  rule:      {quoted(request.rule)}\n"
        f"  reason:    {quoted(request.reason)}\n"
        f"  asked at {request.asked_at:%Y-%m-%dT%H:%M:%SZ}, expires at {request.expires_at:%Y-%m-%dT%H:%M:%SZ}"
    )
