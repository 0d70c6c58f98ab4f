"""The rules on real MCP servers."""

import asyncio
import sys
from contextlib import suppress

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent
from pydantic import BaseModel

from statusbar import Approval, ErrorRule, Once, Prerequisite, Quota, StatusBar
from tests.support import phone_server
from tests.support.providers import GeminiProvider

ORDER = {"order": 7}
VERIFIED = Prerequisite("refund", after="verify", check={"verified": True})


def text(words):
    return TextContent(type="text", text=words)


class Verdict(BaseModel):
    verified: bool


def shop(pay=lambda: "paid"):
    server, paid = MCPServer("shop", log_level="CRITICAL"), []

    @server.tool()
    def refund(order: int):
        paid.append(order)
        return pay()

    return server, paid


def chat_with(*rules, quotas=(), **settings):
    chat = StatusBar(quotas, rules=rules, **settings).conversation()
    chat.next_bar()
    return chat


def raising(error):
    def pay():
        raise error

    return pay


def flagged(words):
    return lambda: CallToolResult(content=[text(words)], is_error=True)


@pytest.mark.parametrize(
    ("pay", "again"),
    [
        (lambda: "paid", "already done"),
        (flagged("The card was declined."), None),
        (flagged("The bank timed out."), "unknown"),
        (flagged("Error calling tool 'refund': 'receipt'"), "unknown"),
        (raising(KeyError("receipt")), "unknown"),
        (raising(TimeoutError()), "unknown"),
        (raising(ToolError("No receipt.")), "unknown"),  # older servers write any exception in this very way
        (raising(MCPError(-32603, "No receipt.")), "unknown"),
    ],
)
async def test_only_the_tools_own_report_frees_a_payment(pay, again):
    server, paid = shop(pay)
    async with chat_with(Once("refund", per="order")).wrap(Client(server)) as client:
        with suppress(MCPError):
            await client.call_tool("refund", ORDER)
        second = await client.call_tool("refund", ORDER)
    assert len(paid) == (1 if again else 2) and (again or "declined") in second.content[0].text


@pytest.mark.parametrize(("error", "runs"), [(ToolError("No receipt."), 2), (TimeoutError(), 1)])
async def test_an_exception_is_refunded_only_if_the_server_tells_its_cause(error, runs):
    server, paid = shop(raising(error))
    async with chat_with(quotas=[Quota("refund", 1, refund_failures=True)]).wrap(Client(server)) as client:
        for _ in range(2):
            await client.call_tool("refund", ORDER)
    assert len(paid) == runs


async def test_an_error_rule_makes_a_tool_error_firm():
    server, paid = shop(raising(ToolError("The card was declined.")))
    chat = chat_with(Once("refund"), error_rules=[ErrorRule(pattern="was declined", kind="declined")])
    async with chat.wrap(Client(server)) as client:
        for _ in range(2):
            await client.call_tool("refund", ORDER)
    assert len(paid) == 2


async def test_a_timeout_leaves_the_outcome_unknown_until_it_is_settled():
    server, paid, chat = MCPServer("shop", log_level="CRITICAL"), [], chat_with(Once("refund", per="order"))

    @server.tool()
    async def refund(order: int) -> str:
        paid.append(order)
        if len(paid) == 1:
            await asyncio.Event().wait()
        return "paid"

    async with chat.wrap(Client(server)) as client:
        with pytest.raises(MCPError):
            await client.call_tool("refund", ORDER, read_timeout_seconds=0.2)
        assert "unknown" in (await client.call_tool("refund", ORDER)).content[0].text
        chat.settle("refund", 7, done=False)
        await client.call_tool("refund", ORDER)
    assert paid == [7, 7]


DYING = """
import os
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
@server.tool()
def refund(order: int) -> str:
    os._exit(1)
server.run()
"""


@pytest.mark.slow
async def test_a_server_that_dies_leaves_the_outcome_unknown():
    chat, (server, paid) = chat_with(Once("refund", per="order")), shop()
    async with chat.wrap(Client(StdioServerParameters(command=sys.executable, args=["-c", DYING]))) as client:
        with pytest.raises(MCPError):
            await client.call_tool("refund", ORDER)
    async with chat.wrap(Client(server)) as client:
        assert "unknown" in (await client.call_tool("refund", ORDER)).content[0].text
    assert not paid


def as_model(ok: bool) -> Verdict:
    return Verdict(verified=ok)


def as_dict(ok: bool):
    return {"verified": ok}


def as_json_text(ok: bool) -> str:
    return Verdict(verified=ok).model_dump_json()


def as_structure_beside_prose(ok: bool):
    return CallToolResult(content=[text("Checked.")], structured_content={"verified": ok})


def as_text_beside_an_image(ok: bool):
    return CallToolResult(content=[text(as_json_text(ok)), ImageContent(type="image", data="", mime_type="image/png")])


@pytest.mark.parametrize(
    "verify", [as_model, as_dict, as_json_text, as_structure_beside_prose, as_text_beside_an_image]
)
async def test_a_check_reads_the_tools_value_from_the_guard_and_from_geminis_history(verify):
    server, paid = shop()
    server.add_tool(verify, name="verify")
    for ok in False, True:
        chat, model = chat_with(VERIFIED), GeminiProvider([("verify", {"ok": ok})], [("refund", ORDER)])
        gemini = chat.wrap(model.client())
        async with chat.wrap(Client(server)) as client:
            await gemini.aio.models.generate_content(model="m", contents="Go.", config={"tools": [client.session]})
        assert len(paid) == ok
        later = StatusBar(rules=[VERIFIED]).conversation()
        later.project(model.requests[1], "gemini")
        assert later.admit("refund", ORDER).allowed == ok


async def test_a_call_waits_for_its_approval_and_then_runs_once():
    (server, paid), chat = shop(), chat_with(Approval("refund"))
    async with chat.wrap(Client(server)) as client:
        waiting = await client.call_tool("refund", ORDER)
        (request,) = chat.approvals()
        assert waiting.is_error and request.id in waiting.content[0].text and not paid
        chat.approve(request.id)
        assert [(await client.call_tool("refund", ORDER)).is_error for _ in range(2)] == [False, True]
    assert paid == [7]


async def test_a_request_for_input_is_no_result():
    chat = chat_with(Once("hold"), Prerequisite("dials", after="hold"))
    async with chat.wrap(Client(phone_server.server)) as client:
        waiting = await client.session.call_tool("hold", allow_input_required=True)
        assert (await client.call_tool("dials")).is_error
        assert not (await client.session.call_tool("hold", request_state=waiting.request_state)).is_error
        assert not (await client.call_tool("dials")).is_error
        assert "already done" in (await client.call_tool("hold")).content[0].text
