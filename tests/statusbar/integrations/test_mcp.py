"""Real MCP servers, over stdio and in process. The models are scripted."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp import Client, ClientSession, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from statusbar import NoConversation, Quota, QuotaExceeded, StatusBar
from tests.support import phone_server
from tests.support.agents import ACME, PHONE_SERVER, three_a_merchant
from tests.support.apis import bars_in
from tests.support.chat import body, last_bar, step, user
from tests.support.docs import ROOT
from tests.support.providers import GeminiProvider, each_extends_the_last


@pytest.fixture
def server():
    phone_server.dialled.clear()
    return phone_server.server


async def test_a_session_over_stdio():
    async with (
        stdio_client(StdioServerParameters(**PHONE_SERVER)) as streams,
        three_a_merchant().conversation().wrap(ClientSession(*streams)) as session,
    ):
        await session.initialize()
        results = await asyncio.gather(*(session.call_tool(*ACME) for _ in range(5)))
        reached = await session.call_tool("dials")
    assert isinstance(session, ClientSession)
    assert reached.structured_content == {"result": 3}
    assert [result.structured_content for result in results] == [{"line": "ringing"}] * 3 + [None] * 2
    assert [result.is_error for result in results] == [False] * 3 + [True] * 2
    assert "limit of 3" in results[-1].content[0].text


async def test_a_client_and_its_session_share_the_quota_and_the_original_is_untouched(server):
    async with Client(server) as original:
        client = three_a_merchant().conversation().wrap(original)
        assert isinstance(client, Client)
        for caller in (client, client.session) * 2:
            await caller.call_tool(name="dial", arguments=ACME[1])
        assert len(phone_server.dialled) == 3
        assert await original.call_tool(*ACME) == await client.call_tool("dial", {"merchant": "Bolt"})
        assert await client.list_tools() == await original.list_tools()


async def test_conversations_have_their_own_counts(server):
    bar = three_a_merchant()
    async with bar.wrap(bar.wrap(Client(server))) as client:
        for name in ["ann", "bob"] * 4:
            with bar.conversation(name):
                await client.call_tool(*ACME)
    assert len(phone_server.dialled) == 6


async def test_a_call_of_several_rounds_counts_once(server):
    async with StatusBar([Quota("hold", 2)]).conversation().wrap(Client(server)) as client:
        assert not (await client.call_tool("hold")).is_error
        waiting = await client.session.call_tool("hold", allow_input_required=True)
        assert not (await client.session.call_tool("hold", request_state=waiting.request_state)).is_error
        replayed = await client.session.call_tool("hold", request_state=waiting.request_state)
        assert "Not run" in replayed.content[0].text


async def test_the_error_flag_gives_a_hint_and_a_refund_in_a_loop_that_keeps_only_text(server):
    chat = StatusBar([Quota("fax", 1, refund_failures=True)]).conversation()
    async with chat.wrap(Client(server)) as client:
        results = [await client.call_tool("fax", ACME[1]) for _ in range(2)]
    assert [(result.is_error, result.content[0].text) for result in results] == [(True, "Error: Out of paper")] * 2
    assert "error" in last_bar(chat.project(body([user(), *step("fax", results[0].content[0].text)])))


async def test_a_quota_can_raise(server):
    async with StatusBar([Quota("dial", 0, on_limit="raise")]).conversation().wrap(Client(server)) as client:
        with pytest.raises(QuotaExceeded):
            await client.call_tool(*ACME)


@pytest.mark.parametrize("through_session", [False, True])
@pytest.mark.parametrize("bound", [False, True])
async def test_a_call_of_a_listed_tool_that_never_ran_counts_nothing(server, through_session, bound):
    bar, history = StatusBar([Quota("dial", 1)]), [user()]
    with bar.conversation() as chat:
        async with (chat if bound else bar).wrap(Client(server)) as client:
            await (client.session if through_session else client).list_tools()
            chat.project(body(history))
            chat.project(body([*history, *step("dial", "Cancelled by user.", merchant="Acme")]))
            assert chat.state().calls == {}
            assert not (await client.call_tool(*ACME)).is_error


async def test_a_listed_tool_is_counted_by_what_the_server_receives():
    server, paid = MCPServer("shop", log_level="CRITICAL"), []

    @server.tool()
    def refund(order: int | None, account: str = "main") -> str:
        paid.append((order, account))
        return "paid"

    chat = StatusBar([Quota("refund", 1, per=["order", "account"])]).conversation()
    chat.next_bar()
    async with chat.wrap(Client(server)) as client:
        await client.list_tools()
        for order in ("001001", 1001, "1001.0", " 1_001 ", 1001.0, 1002):
            await client.call_tool("refund", {"order": order})
        for account in ("main", "007", "7"):
            await client.call_tool("refund", {"order": 1001, "account": account})
    assert paid == [(1001, "main"), (1002, "main"), (1001, "007"), (1001, "7")]


async def test_a_quota_on_an_argument_that_its_tool_lacks_raises_when_the_tools_are_listed(server):
    async with Client(server) as original:
        with pytest.raises(ValueError, match="no such argument"):
            await StatusBar([Quota("dial", 3, per="shop")]).conversation().wrap(original).list_tools()
        assert (await StatusBar([Quota("*", 3, per="merchant")]).conversation().wrap(original).list_tools()).tools


async def test_a_client_with_no_conversation_sends_no_call_that_needs_one(server):
    async with three_a_merchant().wrap(Client(server)) as client:
        with pytest.raises(NoConversation):
            await client.call_tool(*ACME)
        assert (await client.call_tool("dials")).structured_content == {"result": 0}


def test_guard_points_at_wrap(server):
    with pytest.raises(TypeError, match=r"bar\.wrap\(client\)"):
        StatusBar().guard(Client(server))


async def test_gemini_calls_the_session_by_itself(server):
    chat, model = three_a_merchant().conversation(), GeminiProvider(*[[ACME]] * 4, [("fax", ACME[1])])
    gemini = chat.wrap(model.client())
    async with chat.wrap(Client(server)) as client:
        await gemini.aio.models.generate_content(model="scripted", contents="Go.", config={"tools": [client.session]})
    assert len(phone_server.dialled) == 3
    assert each_extends_the_last(model.contexts)
    assert "3/3" in bars_in(model.contexts[3])[-1]
    assert "error" in bars_in(model.contexts[5])[-1]
    assert StatusBar([Quota("dial", 3)]).state(model.requests[-1], "gemini").calls == {"dial": 3, "fax": 1}


class Calculating(BaseHTTPRequestHandler):
    """A scripted Gemini that takes each number from the last result."""

    def do_POST(self):
        contents = json.loads(self.rfile.read(int(self.headers["content-length"])))["contents"]
        self.server.contents = contents
        if len(contents) == 1:
            part = {"functionCall": {"name": "add", "args": {"a": 10, "b": 20}}}
        else:
            result = contents[-1]["parts"][0]["functionResponse"]["response"]["result"]
            value = (result.get("structuredContent") or result["structured_content"])["result"]
            multiply = {"functionCall": {"name": "multiply", "args": {"a": value, "b": 5}}}
            part = multiply if len(contents) == 3 else {"text": f"The answer is {value:g}."}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"candidates": [{"content": {"role": "model", "parts": [part]}}]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_the_gemini_example():
    with ThreadingHTTPServer(("127.0.0.1", 0), Calculating) as gemini:
        threading.Thread(target=gemini.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("GOOGLE_", "GEMINI_"))}
        environment |= {
            "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{gemini.server_port}",
            "GEMINI_API_KEY": "scripted",
        }
        command = [sys.executable, ROOT / "examples/gemini_mcp/agent.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        gemini.shutdown()
    assert done.stdout.splitlines() == ["admitted: add", "admitted: multiply", "The answer is 150."], done.stderr
    assert "2/5" in bars_in(gemini.contents)[-1]


class Parcel(BaseModel):
    orders: list[int]
    country: str = "US"
    urgent: bool = False


async def shipped(calls, **settings):
    """The parcels that the tool received, the results, and the conversation."""
    server, parcels = MCPServer("shop", log_level="CRITICAL"), []

    @server.tool()
    def ship(parcel: Parcel | None, reason: str) -> str:
        parcels.append(parcel)
        return "shipped"

    chat = StatusBar([Quota("ship", 1, per="parcel")], **settings).conversation()
    chat.next_bar()
    async with chat.wrap(Client(server)) as client:
        await client.list_tools()
        return parcels, [await client.call_tool("ship", arguments) for arguments in calls], chat


@pytest.mark.parametrize(
    "again", [{"orders": ["2", "01"]}, {"orders": [1, 2], "country": "US", "urgent": "no"}, '{"orders": [1, 2]}']
)
async def test_nested_arguments_are_counted_as_the_server_receives_them(again):
    parcels, *_ = await shipped({"parcel": one, "reason": ""} for one in ({"orders": [1, 2]}, again, {"orders": [3]}))
    assert [parcel.orders for parcel in parcels] == [[1, 2], [3]]


@pytest.mark.parametrize("wrong", [{}, {"reason": []}])
async def test_a_call_that_does_not_fit_the_schema_costs_nothing(wrong):
    parcels, results, chat = await shipped({"parcel": {"orders": [1]}, **rest} for rest in (wrong, {"reason": "late"}))
    assert (len(parcels), [result.is_error for result in results]) == (1, [True, False])
    assert "reason" in results[0].content[0].text
    assert (chat.state().calls, len(chat.state().errors)) == ({"ship": 1}, 1)


async def test_in_a_dry_run_the_server_judges_the_arguments():
    *_, chat = await shipped([{"parcel": None}], mode="show")
    assert chat.state().calls == {"ship": 1}


async def test_a_call_that_is_written_out_as_a_request_is_guarded(server):
    params = types.CallToolRequestParams(name=ACME[0], arguments=ACME[1])
    async with three_a_merchant().conversation().wrap(Client(server)) as client:
        send = client.session.send_request
        results = [await send(types.CallToolRequest(params=params), types.CallToolResult) for _ in range(4)]
        assert (await send(types.ListToolsRequest(), types.ListToolsResult)).tools
    assert [result.is_error for result in results] == [False, False, False, True]
    assert len(phone_server.dialled) == 3


@pytest.mark.skipif(not hasattr(Client, "request"), reason="this version of mcp has no custom methods")
async def test_a_call_that_is_sent_as_a_custom_method_is_guarded(server):
    from mcp import Method

    method = Method("tools/call", types.CallToolRequestParams, types.CallToolResult)
    params = types.CallToolRequestParams(name=ACME[0], arguments=ACME[1])
    async with three_a_merchant().conversation().wrap(Client(server)) as client:
        results = [await caller.request(method, params) for caller in (client, client.session) * 2]
    assert [result.is_error for result in results] == [False, False, False, True]
