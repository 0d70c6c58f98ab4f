"""The Agents SDK's real run loop and OpenAI model classes, against a scripted model."""

import asyncio
import json
from itertools import repeat
from typing import Annotated

import pytest
from agents import (
    Agent,
    CustomTool,
    OpenAIChatCompletionsModel,
    OpenAIResponsesCompactionSession,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    function_tool,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel, Field

from statusbar import Budget, BudgetExceeded, Quota, StatusBar
from statusbar.integrations.openai_agents import StatusBarRunner
from tests.support.agents import (
    ACME,
    PHONE_SERVER,
    TODOS,
    Compacting,
    bare_phone,
    dialling,
    numbered_dials,
    three_a_merchant,
)
from tests.support.apis import bars_in
from tests.support.chat import last_bar
from tests.support.providers import ResponsesProvider, each_extends_the_last

ASK = "Get my refund."


def agent_of(model, *tools, name="caller", **options):
    if isinstance(model, ResponsesProvider):
        model = OpenAIResponsesModel("scripted", model.client(True))
    else:
        model = OpenAIChatCompletionsModel("scripted", model.async_client())
    return Agent(name, model=model, tools=list(tools), **options)


def phone(reply="busy", **options):
    dial, dialled = bare_phone(reply)
    return function_tool(dial, strict_mode=False, **options), dialled


def ours(**settings):
    return StatusBarRunner(three_a_merchant(**settings))


async def streamed(runner, *args, **options):
    result = runner.run_streamed(*args, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.parametrize("how", ["run", "run_sync", "run_streamed"])
@pytest.mark.parametrize("api", ["responses", "chat"])
def test_three_dials_run_and_only_the_model_sees_bars(how, api):
    model = ResponsesProvider(*[[ACME]] * 5) if api == "responses" else dialling(5)
    (dial, dialled), runner, session = phone(), ours(), SQLiteSession("ann")
    agent = agent_of(model, dial)
    if how == "run_sync":
        result = runner.run_sync(agent, ASK, session=session)
    else:
        result = asyncio.run(
            (runner.run if how == "run" else lambda *a, **k: streamed(runner, *a, **k))(agent, ASK, session=session)
        )
    sent = [request.get("input") or request["messages"] for request in model.requests]
    assert dialled == ["Acme"] * 3
    assert "3/3" in bars_in(sent[3])[-1]
    assert each_extends_the_last(sent)
    stored = json.dumps([result.to_input_list(), asyncio.run(session.get_items())])
    assert "Not run" in stored
    assert "agent_status" not in stored
    assert result.last_agent is agent
    assert agent.tools == [dial]


async def test_the_plain_runner_is_unchanged():
    model, (dial, dialled) = dialling(4), phone()
    agent = agent_of(model, dial)
    await ours().run(agent, ASK)
    await Runner.run(agent, ASK)
    assert len(dialled) == 7
    assert "agent_status" not in json.dumps(model.requests[-1])
    assert len(model.requests[-1]["tools"]) == 1


async def test_the_first_calls_of_a_batch_win(tmp_path):
    dial, dialled = phone()
    runner = ours(store=f"sqlite:///{tmp_path}/state.db")
    await streamed(runner, agent_of(ResponsesProvider(numbered_dials(8)), dial), ASK)
    assert sorted(note for _, note in dialled) == [1, 2, 3]


async def test_users_with_no_session_and_the_same_words_do_not_mix():
    (dial, dialled), runner = phone(), ours()
    agent = agent_of(dialling(4), dial)
    results = await asyncio.gather(*(runner.run(agent, ASK) for _ in range(5)))
    assert len(dialled) == 15
    await runner.run(agent, [*results[0].to_input_list(), {"role": "user", "content": "Again."}])
    assert len(dialled) == 15


async def test_the_session_is_the_conversation_unless_one_is_named():
    bar, (dial, dialled) = three_a_merchant(), phone()
    agent, runner = agent_of(dialling(2), dial), StatusBarRunner(bar)
    for id in ("ann", "ann", "bob"):
        await runner.run(agent, ASK, session=SQLiteSession(id))
    with bar.conversation("ann"):
        await runner.run(agent, ASK, session=SQLiteSession("cy"))
    assert len(dialled) == 5


@pytest.mark.parametrize("held", ["previous_response_id", "conversation_id"])
async def test_history_held_by_the_server(held):
    model, (dial, dialled), runner = ResponsesProvider([ACME], [ACME], "Later.", [ACME], [ACME]), phone(), ours()
    agent = agent_of(model, dial)
    options = {"conversation_id": "conv_9"} if held == "conversation_id" else {"auto_previous_response_id": True}
    first = await runner.run(agent, ASK, **options)
    await runner.run(agent, "Again.", **{held: options.get(held, first.last_response_id)})
    assert len(dialled) == 3
    assert [len(request["input"]) for request in model.requests] == [1] * 6
    assert "3/3" in bars_in(model.requests[4])[-1]


async def test_counts_and_todos_outlive_compaction():
    model, (dial, dialled), runner = Compacting([TODOS], [ACME] * 3, "Later.", [ACME]), phone(), ours()
    session = OpenAIResponsesCompactionSession(
        "ann", SQLiteSession("ann"), client=model.client(True), should_trigger_compaction=lambda _: True
    )
    for ask in (ASK, "Again."):
        await runner.run(agent_of(model, dial), ask, session=session)
    compacted = model.requests[3]["input"]
    assert [item.get("type") for item in compacted] == ["compaction", None]
    assert "3/3" in bars_in(compacted)[-1]
    assert "refund from Acme" in bars_in(compacted)[-1]
    assert len(dialled) == 3


@pytest.mark.parametrize(("tokens", "compacts"), [(1_000_000, True), (1500, False)])
async def test_a_compaction_counts_and_one_that_cannot_be_paid_for_costs_no_answer(tokens, compacts):
    model, chat = Compacting("Later."), StatusBar(budget=Budget(tokens=tokens)).conversation()
    client, spent = model.client(True), []
    session = OpenAIResponsesCompactionSession(
        "ann",
        SQLiteSession("ann"),
        client=client,
        should_trigger_compaction=lambda _: spent.append(chat.state().spent.tokens) or True,
    )
    result = await StatusBarRunner(chat).run(agent_of(model), ASK, session=session)
    assert result.final_output == "Later." and session.client is client and chat.state().spent.steps == 1
    assert (chat.state().spent.tokens > spent[0]) == compacts
    assert any(item.get("type") == "compaction" for item in await session.get_items()) == compacts


@pytest.mark.parametrize("session", [True, False], ids=["session", "no session"])
@pytest.mark.parametrize("saved", [True, False], ids=["through JSON", "in memory"])
async def test_approvals(session, saved):
    batch = [TODOS, *numbered_dials(4)]
    model, (dial, dialled), runner = ResponsesProvider([ACME], batch), phone(needs_approval=True), ours()
    agent, session = agent_of(model, dial), SQLiteSession("ann") if session else None
    result = await runner.run(agent, ASK, session=session)
    while result.interruptions:
        state = await RunState.from_json(agent, result.to_state().to_json()) if saved else result.to_state()
        for waiting in state.get_interruptions():
            (state.reject if json.loads(waiting.arguments).get("note") == 1 else state.approve)(waiting)
        result = await runner.run(agent, state, session=session)
    assert set(dialled) == {"Acme", ("Acme", 2), ("Acme", 3)}
    assert "3/3" in bars_in(model.requests[-1])[-1]
    assert "refund from Acme" in bars_in(model.requests[-1])[-1]


async def test_a_policy_for_approval_still_sees_checked_arguments():
    async def only_bolt(context, arguments, call_id):
        return arguments["merchant"] == "Bolt"

    dial, dialled = phone(needs_approval=only_bolt)
    model = ResponsesProvider(numbered_dials(1), [("dial", {"merchant": "Acme", "note": "2"})])
    result = await ours().run(agent_of(model, dial), ASK)
    assert dialled == [("Acme", 1)]
    assert len(result.interruptions) == 1  # the SDK asks when validation would change an argument


async def test_the_quota_follows_a_handoff_and_an_agent_used_as_a_tool():
    dial, dialled = phone()
    helper = agent_of(dialling(2), dial, name="helper")
    model = ResponsesProvider([ACME], [("transfer_to_second", {})], [("ask", {"input": "Dial."})], [ACME])
    second = agent_of(model, dial, helper.as_tool("ask", "Ask the helper."), name="second")
    result = await ours().run(agent_of(model, dial, handoffs=[second]), ASK)
    assert result.last_agent is second
    assert len(dialled) == 3
    assert "3/3" in bars_in(model.requests[3])[-1]


@pytest.mark.parametrize(("formatter", "kind"), [(None, "other"), (lambda given: repr(given.error), "not_found")])
async def test_an_exception_reaches_the_classifier(formatter, kind):
    model, (dial, _) = dialling(1), phone(FileNotFoundError("No such file or directory: 'numbers.txt'"))
    await ours().run(agent_of(model, dial), ASK, run_config=RunConfig(tool_error_formatter=formatter))
    assert f"error {kind}" in last_bar(model.requests[-1])


async def test_a_refusal_gets_past_an_output_schema():
    class Outcome(BaseModel):
        line: str

    @function_tool(output_type=Outcome)
    def dial(merchant: str) -> Outcome:
        return Outcome(line="open")

    model = ResponsesProvider(*[[ACME]] * 4)
    await ours().run(agent_of(model, dial), ASK)
    assert "Not run" in model.requests[-1]["input"][-1]["output"]


@pytest.mark.slow
async def test_the_tools_of_an_mcp_server_are_guarded():
    model = dialling(5)
    async with MCPServerStdio(PHONE_SERVER, client_session_timeout_seconds=60) as server:
        await ours().run(agent_of(model, mcp_servers=[server]), ASK)
        assert (await server.call_tool("dials", {})).structured_content == {"result": 3}
    assert "3/3" in last_bar(model.requests[3])


async def test_a_custom_tool_is_guarded():
    class FreeText(ResponsesProvider):
        def reply(self, body, turn):
            reply = super().reply(body, turn)
            if (last := reply["output"][-1])["type"] == "function_call":
                last.update(type="custom_tool_call", input=last.pop("arguments"))
            return reply

    model, dialled = FreeText(*[[ACME]] * 4), []
    await ours().run(agent_of(model, CustomTool("dial", "Phone.", lambda ctx, text: dialled.append(text) or "ok")), ASK)
    assert len(dialled) == 3
    assert "Not run" in model.requests[-1]["input"][-1]["output"]


@pytest.mark.parametrize("held", [{"auto_previous_response_id": True}, {"conversation_id": "conv_9"}, "session"])
async def test_a_model_is_sent_back_to_its_list_wherever_its_history_is_held(held):
    model, (dial, dialled) = ResponsesProvider([TODOS], "That is all.", [ACME]), phone()
    options = {"session": SQLiteSession("ann")} if held == "session" else held
    await StatusBarRunner(three_a_merchant(), finish_todos=True).run(agent_of(model, dial), ASK, **options)
    assert dialled == ["Acme"]
    assert each_extends_the_last(model.contexts) and str(model.contexts[-1]).count(ASK) == 1


async def test_an_agent_used_as_a_tool_has_a_bar_and_a_list_of_its_own():
    bar, (dial, _), helper = three_a_merchant(), phone(), ResponsesProvider([TODOS], [ACME])
    ask = agent_of(helper, dial, name="helper").as_tool("ask", "Ask the helper.")
    model = ResponsesProvider([ACME], [("ask", {"input": "Dial."})])
    await StatusBarRunner(bar).run(agent_of(model, dial, ask), ASK, session=SQLiteSession("ann"))
    assert "2/3" in bars_in(helper.requests[-1])[-1] and "refund from Acme" in str(bars_in(helper.requests[-1]))
    assert bar.conversation("ann").state().todos == ()


async def test_an_approved_call_finds_its_counts_in_a_history_that_the_server_holds():
    model, (dial, dialled), runner = ResponsesProvider(*[[ACME]] * 5), phone(needs_approval=True), ours()
    agent = agent_of(model, dial)
    result = await runner.run(agent, ASK, auto_previous_response_id=True)
    while result.interruptions:
        state = result.to_state()
        state.approve(*state.get_interruptions())
        result = await runner.run(agent, state)
    assert len(dialled) == 3
    assert "3/3" in bars_in(model.contexts[-1])[-1]


async def test_the_tenant_can_come_from_the_runs_context():
    bar, (dial, dialled) = StatusBar([Quota("dial", 3, scope="tenant")], "memory://"), phone()
    runner = StatusBarRunner(bar, tenant=lambda context: context["firm"])
    for firm in ("north", "north", "south"):
        await runner.run(agent_of(dialling(2), dial), ASK, context={"firm": firm})
    assert len(dialled) == 5


async def test_arguments_are_counted_by_name_behind_a_context_and_under_an_alias():
    paid = []

    @function_tool
    def pay(context: RunContextWrapper, source: Annotated[int, Field(alias="from")], *notes: str, usd: int = 5) -> None:
        paid.append(source)

    model = ResponsesProvider(*([("pay", {"from": source, "notes": ["a", "b"]})] for source in (7, "007", 8)))
    await StatusBarRunner(StatusBar([Quota("pay", 1, per=("from", "usd"))])).run(agent_of(model, pay), ASK)
    assert paid == [7, 8]


async def test_an_invalid_call_is_answered_as_the_tool_is_set_up_to():
    dial, dialled = phone(failure_error_function=lambda context, error: f"Mend it: {type(error).__name__}")
    model = ResponsesProvider([("dial", {})])
    await ours().run(agent_of(model, dial), ASK)
    assert not dialled and model.requests[-1]["input"][-1]["output"].startswith("Mend it: ModelBehaviorError")


async def test_an_invalid_call_to_an_agent_spends_nothing():
    helper = ResponsesProvider()
    model = ResponsesProvider([("ask", {"question": "Dial."})], *[[("ask", {"input": "Dial."})]] * 2)
    ask = agent_of(helper, name="helper").as_tool("ask", "Ask the helper.")
    await StatusBarRunner(StatusBar([Quota("ask", 1)])).run(agent_of(model, ask), ASK)
    assert len(helper.requests) == 1


async def test_a_call_that_a_guardrail_turns_down_spends_nothing():
    def not_the_first(data):
        is_first = json.loads(data.context.tool_arguments)["note"] == 1
        return ToolGuardrailFunctionOutput.reject_content("No.") if is_first else ToolGuardrailFunctionOutput.allow()

    dial, dialled = phone(tool_input_guardrails=[ToolInputGuardrail(not_the_first)])
    await ours().run(agent_of(ResponsesProvider(*([call] for call in numbered_dials(5))), dial), ASK)
    assert [note for _, note in dialled] == [2, 3, 4]


async def approve_all(runners, agent, *, saved, session=None):
    result = await next(runners).run(agent, ASK, session=session)
    while result.interruptions:
        state = await RunState.from_json(agent, result.to_state().to_json()) if saved else result.to_state()
        state.approve(*state.get_interruptions())
        result = await next(runners).run(agent, state, session=session)


@pytest.mark.parametrize("how", ["in memory", "through JSON", "in a new process"])
async def test_a_run_with_no_session_keeps_its_counts_over_many_approvals(how):
    model, (dial, dialled) = ResponsesProvider(*[[ACME]] * 7), phone(needs_approval=True)
    runners = iter(ours, None) if how == "in a new process" else repeat(ours())
    await approve_all(runners, agent_of(model, dial), saved=how != "in memory")
    assert (len(dialled), len(model.requests)) == (3, 8)
    assert all(f"{n}/3" in bars_in(model.requests[n])[-1] for n in (1, 2, 3))


@pytest.mark.parametrize(("session", "saved"), [("ann", True), ("ann", False), (None, False), (None, True)])
async def test_resuming_after_an_approval_takes_no_step(session, saved):
    model, (dial, dialled) = ResponsesProvider(*[[ACME]] * 9), phone(needs_approval=True)
    runners = repeat(StatusBarRunner(StatusBar(budget=Budget(steps=6))))
    with pytest.raises(BudgetExceeded):
        await approve_all(runners, agent_of(model, dial), saved=saved, session=session and SQLiteSession(session))
    assert (len(dialled), len(model.requests)) == (5, 6)


@pytest.mark.parametrize("asks_base", [False, True])
async def test_a_tool_that_a_subclass_adds_is_guarded(asks_base):
    (dial, dialled), bar, model = phone(), three_a_merchant(), dialling(5)
    runner = StatusBarRunner(bar)

    class Equipped(Agent):
        async def get_all_tools(self, run_context):
            return [*(await super().get_all_tools(run_context) if asks_base else []), dial]

    await runner.run(Equipped("caller", model=agent_of(model).model), ASK, session=SQLiteSession("ann"))
    assert len(dialled) == 3 and bar.conversation("ann").state().calls == {"dial": 3}
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["dial", "write_todos"]
