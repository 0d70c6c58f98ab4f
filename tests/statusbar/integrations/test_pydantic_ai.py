"""Pydantic AI's real agent loop and OpenAI model class, against a scripted model."""

import asyncio
from typing import Annotated

import httpx2
import pytest
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CachePoint,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    Tool,
    ToolDefinition,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    Caching,
    CompactionThreshold,
    ModelFallback,
    NativeCompaction,
    ProcessHistory,
)
from pydantic_ai.messages import ModelResponse, NativeToolCallPart, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider as Claude
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import ExternalToolset
from typing_extensions import TypedDict

from statusbar import Quota, StatusBar
from statusbar.integrations.pydantic_ai import StatusBarCapability
from tests.support.agents import (
    ACME,
    TODOS,
    Compacting,
    bare_phone,
    dialling,
    numbered_dials,
    playing,
    three_a_merchant,
)
from tests.support.apis import bars_in
from tests.support.chat import last_bar
from tests.support.providers import AnthropicProvider, each_extends_the_last

ASK = "Get my refund."


def agent_of(model, tools, *capabilities, **options):
    chat = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=model.async_client()))
    return Agent(chat, tools=tools, capabilities=list(capabilities), **options)


def ours(**settings):
    return StatusBarCapability(three_a_merchant(**settings))


async def streamed(agent):
    async with agent.run_stream(ASK) as result:
        await result.get_output()
    return result


@pytest.mark.parametrize("how", ["run", "run_sync", "run_stream"])
def test_three_dials_run_and_only_the_model_sees_bars(how):
    model, (dial, dialled) = dialling(5), bare_phone()
    agent = agent_of(model, [dial], ours())
    result = (
        agent.run_sync(ASK) if how == "run_sync" else asyncio.run(agent.run(ASK) if how == "run" else streamed(agent))
    )
    assert dialled == ["Acme"] * 3
    assert "3/3" in last_bar(model.requests[3])
    assert b"Not run" in result.all_messages_json()
    assert b"agent_status" not in result.all_messages_json()
    assert each_extends_the_last([request["messages"] for request in model.requests])


async def test_the_first_calls_of_a_batch_win_on_a_durable_store(tmp_path):
    dial, dialled = bare_phone()
    await streamed(agent_of(playing(numbered_dials(8)), [dial], ours(store=f"sqlite:///{tmp_path}/state.db")))
    assert sorted(note for _, note in dialled) == [1, 2, 3]


async def test_users_with_the_same_words_do_not_mix():
    dial, dialled = bare_phone()
    agent = agent_of(dialling(4), [dial], ours())
    results = await asyncio.gather(*(agent.run(ASK) for _ in range(5)))
    assert len(dialled) == 15
    assert {result.all_messages_json().count(b"Not run") for result in results} == {1}


async def test_the_conversation_follows_the_history_or_the_id_unless_one_is_named():
    bar, model, (dial, dialled) = three_a_merchant(), dialling(2), bare_phone()
    agent = agent_of(model, [dial], StatusBarCapability(bar))
    first = await agent.run(ASK, conversation_id="ann")
    await agent.run("Again.", message_history=first.all_messages())
    assert each_extends_the_last([request["messages"] for request in model.requests])
    await agent.run(ASK, conversation_id="ann")
    with bar.conversation("ann"):
        await agent.run(ASK, conversation_id="bob")
    assert len(dialled) == 3


class Retry(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        try:
            return await handler(args)
        except Exception:
            return await handler(args)


@pytest.mark.parametrize("order", [1, -1])
async def test_retries_stop_at_the_quota(order):
    model, (dial, dialled) = dialling(4), bare_phone(ModelRetry("nobody home"))
    await agent_of(model, [dial], *[ours(), Retry()][::order], retries=5).run(ASK)
    assert len(dialled) == 3
    assert "2/3" in model.requests[1]["messages"][-1]["content"]
    assert "error other" in model.requests[1]["messages"][-1]["content"]


async def approve(agent, deny=()):
    result = await agent.run(ASK)
    while isinstance(result.output, DeferredToolRequests):
        answers = {call.tool_call_id: call.args_as_dict().get("note") not in deny for call in result.output.approvals}
        results = DeferredToolResults(approvals=answers)
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=results)


async def test_a_denied_call_costs_nothing_and_holds_no_room():
    model, (dial, dialled) = playing(numbered_dials(5)), bare_phone()
    agent = agent_of(model, [Tool(dial, requires_approval=True)], ours(), output_type=[str, DeferredToolRequests])
    await approve(agent, deny=[1])
    assert sorted(note for _, note in dialled) == [2, 3, 4]
    assert "3/3" in last_bar(model.requests[-1])


async def test_a_tool_that_asks_for_approval_itself_is_charged_once():
    dialled = []

    def dial(ctx: RunContext, merchant: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        dialled.append(merchant)
        return "busy"

    await approve(agent_of(dialling(5), [dial], ours(), output_type=[str, DeferredToolRequests]))
    assert len(dialled) == 3


async def test_counts_and_todos_outlive_trimming():
    model, (dial, dialled) = playing([TODOS], *[[ACME]] * 5), bare_phone()
    trim = ProcessHistory(lambda messages: messages[:1] + messages[1:][-2:])
    result = await agent_of(model, [dial], ours(), trim, Caching()).run(ASK)
    assert len(dialled) == 3
    assert b"agent_status" not in result.all_messages_json()
    assert "3/3" in last_bar(model.requests[-1])
    assert "refund from Acme" in last_bar(model.requests[-1])


async def test_counts_and_todos_outlive_compaction():
    def compact(ctx: RunContext) -> str:
        ctx.request_compaction()
        return "ok"

    model, (dial, dialled) = Compacting([TODOS], [ACME] * 3, [("compact", {})], [("wait", {})], [ACME]), bare_phone()
    responses = OpenAIResponsesModel("scripted", provider=OpenAIProvider(openai_client=model.client(True)))
    tools = [dial, compact, Tool(lambda: "ok", name="wait")]
    result = await Agent(responses, tools=tools, capabilities=[ours(), NativeCompaction()]).run(ASK)
    after = model.requests[4]["input"]
    assert "compaction" in [item.get("type") for item in after]
    assert "dial" not in [item.get("name") for item in after]
    assert "3/3" in "".join(bars_in(after))
    assert "refund from Acme" in "".join(bars_in(after))
    assert len(dialled) == 3
    assert b"agent_status" not in result.all_messages_json()


async def test_an_agents_own_todo_tool_is_kept_and_read():
    def write_todos(todos: list[dict]) -> str:
        return "mine"

    model = playing([TODOS])
    await agent_of(model, [write_todos], ours()).run(ASK)
    assert model.requests[-1]["messages"][-1]["content"].startswith("mine")
    assert "refund from Acme" in last_bar(model.requests[-1])


async def test_a_tool_that_takes_one_model_is_counted_by_its_fields():
    class Order(BaseModel):
        merchant: str

    dialled = []

    def dial(order: Order) -> dict:
        dialled.append(order.merchant)
        return {"line": "open"}

    model = playing([ACME] * 4, [("dial", {"merchant": "Bolt"})])
    await agent_of(model, [dial], ours()).run(ASK)
    assert dialled == ["Acme"] * 3 + ["Bolt"]
    assert model.requests[-1]["messages"][-1]["content"].startswith('{"line":"open"}\n\n<agent_status>')


async def test_media_cache_points_and_thinking_survive():
    image, seen = BinaryContent(b"png", media_type="image/png"), []
    thought = ThinkingPart("Hm.", signature="s", provider_name="function")

    def model(messages, info):
        seen[:] = messages
        return ModelResponse([thought, ToolCallPart(*ACME)] if len(messages) == 1 else [TextPart("Done.")])

    def dial(merchant: str) -> list:
        return ["a picture", image]

    agent = Agent(FunctionModel(model), tools=[dial], capabilities=[ours(max_steps=5)])
    await agent.run([ASK, image, CachePoint()])
    text, media, bar, marker = seen[0].parts[0].content
    assert (text, media, marker) == (ASK, image, CachePoint())
    assert bar.startswith("<agent_status>")
    assert seen[1].parts[0] == thought
    assert seen[2].parts[0].content[:2] == ["a picture", image]
    assert "1/3" in seen[2].parts[0].content[2]


async def test_no_message_follows_the_results_while_a_server_tool_waits():
    seen = []

    def model(messages, info):
        seen.append([part.part_kind for part in messages[-1].parts])
        calls = [NativeToolCallPart("web_search", {}), ToolCallPart("dial", {"merchant": "Acme"})]
        return ModelResponse(calls if len(seen) == 1 else [TextPart("Done.")])

    await Agent(FunctionModel(model), tools=[bare_phone()[0]], capabilities=[ours(placement="message")]).run(ASK)
    assert seen[1] == ["tool-return"]


async def test_the_bar_can_have_a_message_of_its_own():
    model = playing([ACME], [ACME])
    await agent_of(model, [bare_phone()[0]], ours(placement="message")).run(ASK)
    assert [message["role"] for message in model.requests[-1]["messages"][-2:]] == ["tool", "user"]
    assert "2/3" in last_bar(model.requests[-1])


@pytest.mark.parametrize("how", ["external", "deferred"])
async def test_a_call_that_the_caller_runs_is_charged_when_it_is_handed_out(how):
    def dial(merchant: str) -> str:
        raise CallDeferred

    bar, model, handed_out = StatusBar([Quota("dial", 3, refund_failures=True)]), dialling(5), 0
    tools, toolsets = ([], [ExternalToolset([ToolDefinition(name="dial")])]) if how == "external" else ([dial], [])
    agent = agent_of(model, tools, StatusBarCapability(bar), toolsets=toolsets, output_type=[str, DeferredToolRequests])
    result = await agent.run(ASK, conversation_id="ann")
    while isinstance(result.output, DeferredToolRequests):
        handed_out += len(result.output.calls)
        results = DeferredToolResults(calls={call.tool_call_id: "connected" for call in result.output.calls})
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=results)
    assert (handed_out, bar.conversation("ann").state().calls) == (3, {"dial": 3})
    assert "Not run" in model.requests[-1]["messages"][-1]["content"]


class Summarising(AnthropicProvider):
    def handle(self, request):
        if b'"compaction":' in request.content:
            self.turns.insert(0, "A summary.")
        return super().handle(request)

    def reply(self, body, turn):
        reply = super().reply(body, turn)
        if body.get("compaction"):
            summary = {"type": "compaction", "content": turn, "signature": "s", "encrypted_content": None}
            reply.update(content=[summary], stop_reason="compaction")
        reply["usage"]["input_tokens"] = 200_000 if len(self.requests) == 3 else 10
        return reply


def claude(server):
    provider = Claude(anthropic_client=server.client(True, timeout=30, max_retries=0))
    return AnthropicModel("claude-opus-5-5", provider=provider, settings={"max_tokens": 100})


async def test_a_native_compaction_is_sent_the_turns_with_their_bars():
    server, (dial, dialled) = Summarising(*[[call] for call in numbered_dials(4)]), bare_phone()
    capabilities = [NativeCompaction(), CompactionThreshold(tokens=100_000), ours()]
    await Agent(claude(server), tools=[dial], capabilities=capabilities).run(ASK)
    before, compaction, after = server.requests[2:5]
    assert compaction["compaction"] and "2/3" in bars_in(compaction["messages"])[-1]
    assert compaction["messages"] == before["messages"]
    assert "3/3" in bars_in(after["messages"])[-1] and len(dialled) == 3


@pytest.mark.parametrize("how", ["capability", "model"])
async def test_a_fallback_model_gets_the_bar(how):
    down, up = AnthropicProvider(*[httpx2.Response(500)] * 9), AnthropicProvider([ACME])
    first, second = claude(down), claude(up)
    model, more = (first, [ModelFallback(second)]) if how == "capability" else (FallbackModel(first, second), [])
    await Agent(model, tools=[bare_phone()[0]], capabilities=[ours(), *more]).run(ASK)
    assert len(down.requests) <= 2 and "1/3" in bars_in(up.requests[-1])[-1]


@pytest.mark.parametrize(("id", "dials"), [(None, 3), ("bob", 4)])
async def test_an_agent_inside_a_tool_shares_the_quota_unless_it_has_an_id_of_its_own(id, dials):
    capability, (dial, dialled) = ours(), bare_phone()

    async def delegate() -> str:
        return (await agent_of(dialling(2), [dial], capability).run(ASK, conversation_id=id)).output

    await agent_of(playing([ACME] * 2, [("delegate", {})]), [dial, delegate], capability).run(ASK)
    assert len(dialled) == dials


async def test_the_tenant_can_come_from_the_runs_deps():
    bar, (dial, dialled) = StatusBar([Quota("dial", 3, scope="tenant")], "memory://"), bare_phone()
    agent = agent_of(dialling(2), [dial], StatusBarCapability(bar, tenant=lambda deps: deps["firm"]))
    for firm in ("north", "north", "south"):
        await agent.run(ASK, deps={"firm": firm})
    assert len(dialled) == 5


@pytest.mark.parametrize("base", [BaseModel, TypedDict])
async def test_a_model_is_counted_by_its_fields_when_its_parameter_is_named_after_one(base):
    class Order(base):
        order: int
        usd: int

    refunded = []

    def refund(order: Order) -> None:
        refunded.append(dict(order)["order"])

    model = playing(*([("refund", {"order": order, "usd": usd})] for order, usd in [(1, 5), ("01", 6), (2, 5)]))
    await agent_of(model, [refund], StatusBarCapability(StatusBar([Quota("refund", 1, per="order")]))).run(ASK)
    assert refunded == [1, 2]


async def test_an_argument_is_counted_under_its_alias():
    paid = []

    def pay(source: Annotated[int, Field(alias="from")], usd: int = 5) -> None:
        paid.append(source)

    model = playing(*([("pay", {"from": source})] for source in (7, "007", 8)))
    await agent_of(model, [pay], StatusBarCapability(StatusBar([Quota("pay", 1, per="from")]))).run(ASK)
    assert paid == [7, 8]


async def test_an_unknown_argument_does_not_pass_for_an_omitted_one():
    dialled, schema = [], {"type": "object", "properties": {"merchant": {"type": "string", "default": "Acme"}}}
    dial = Tool.from_schema(lambda **arguments: dialled.append(arguments), "dial", "Phone.", schema)
    await agent_of(playing([ACME] * 3, [("dial", {"shop": "Bolt"})]), [dial], ours()).run(ASK)
    assert len(dialled) == 3


async def test_a_call_that_a_tools_own_check_turns_down_spends_nothing():
    def check(ctx, merchant, note=None):
        if note == 1:
            raise ModelRetry("Not that one.")

    dial, dialled = bare_phone()
    await agent_of(playing(*([call] for call in numbered_dials(5))), [Tool(dial, args_validator=check)], ours()).run(
        ASK
    )
    assert [note for _, note in dialled] == [2, 3, 4]


async def test_the_providers_own_calls_are_counted_once_and_shown():
    def reply(messages, info):
        seen.append(messages[-1].parts[-1].content)
        hosted = [
            NativeToolCallPart("web_search", {"query": "Acme"}),
            NativeToolCallPart("mcp_server:crm", {"action": "list_tools"}),
            NativeToolCallPart("mcp_server:crm", {"action": "call_tool", "tool_name": "find", "tool_args": {}}),
        ]
        return ModelResponse([*hosted, ToolCallPart(*ACME)] if len(seen) < 3 else [TextPart("Done.")])

    bar, seen = StatusBar([Quota("web_search", 5)]), []
    agent = Agent(FunctionModel(reply), tools=[bare_phone()[0]], capabilities=[StatusBarCapability(bar)])
    await agent.run(ASK, conversation_id="ann")
    assert bar.conversation("ann").state().calls == {"web_search": 2, "find": 2, "dial": 2}
    assert "1/5" in seen[1] and "2/5" in seen[2]
