"""Billed routes that carry no bar: the request is held to its conversation's budget, and the reply passes on."""

import httpx2

from statusbar.apis.base import Json
from statusbar.apis.side import SideRoute
from statusbar.conversation.directory import Directory
from statusbar.conversation.requester import Requester
from statusbar.conversation.side_call import SideCall, begin_side_call
from statusbar.integrations.replies import Listener, awatch
from statusbar.proxy.callers import Caller
from statusbar.proxy.downstream import Downstream
from statusbar.proxy.errors import over_budget
from statusbar.proxy.upstream import OF_THE_BYTES, end_to_end, provider_at
from statusbar.tracker.budget import BudgetExceeded


async def reserve(directory: Directory, caller: Caller, route: SideRoute, asked: Json, url: httpx2.URL) -> SideCall:
    try:
        requester = Requester(directory, caller.agent_in(directory), caller.id)
        return await begin_side_call(requester, route, asked, provider_at(url))
    except BudgetExceeded as error:
        raise over_budget(error, caller.client) from None


async def pass_on(response: httpx2.Response, agent: Downstream, listener: Listener) -> None:
    """Send the response with no Content-Length, so that the agent waits for its end. By then its cost is recorded."""
    await awatch(response, listener)
    await agent.start(response.status_code, end_to_end(response.headers.raw, OF_THE_BYTES))
    async for chunk in response.aiter_bytes():
        await agent.write(chunk)
    await agent.write(b"", last=True)
