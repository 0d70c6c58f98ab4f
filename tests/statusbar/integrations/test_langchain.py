"""LangChain's real agent loop and `ChatOpenAI`, against a scripted model."""

import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from typing import Annotated

import httpx2
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.tools import BaseTool, ToolException, ToolRuntime, tool
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI, custom_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field

from statusbar import Budget, Quota, QuotaExceeded, StatusBar
from statusbar.integrations.langchain import StatusBarMiddleware
from tests.support.agents import ACME, TODOS, bare_phone, dialling, numbered_dials, playing, three_a_merchant
from tests.support.chat import Scripted, answer, last_bar
from tests.support.providers import AnthropicProvider, ResponsesProvider, each_extends_the_last

ASK = {"messages": [{"role": "user", "content": "Get my refund."}]}
either_order = pytest.mark.parametrize("order", [list, lambda pair: pair[::-1]], ids=["bar first", "bar last"])


def chat(model):
    transport = httpx2.MockTransport(model.handle)
    clients = {
        "http_client": httpx2.Client(transport=transport),
        "http_async_client": httpx2.AsyncClient(transport=transport),
    }
    return ChatOpenAI(model="scripted", api_key="test", base_url="http://model.test/v1", max_retries=0, **clients)


def agent_of(model, tools, *middleware, saved=True):
    return create_agent(chat(model), tools, middleware=middleware, checkpointer=InMemorySaver() if saved else None)


def ours(**settings):
    return StatusBarMiddleware(three_a_merchant(**settings))


def thread(id="ann"):
    return {"configurable": {"thread_id": id}}


def decide(*kinds):
    return Command(resume={"decisions": [{"type": kind} for kind in kinds]})


@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("saved", [True, False], ids=["thread", "no thread"])
async def test_three_dials_run_and_only_the_model_sees_bars(how, saved):
    model, (dial, dialled) = dialling(5), bare_phone()
    agent, config = agent_of(model, [dial], ours(), saved=saved), thread() if saved else None
    modes = {"stream_mode": ["messages", "values"]}
    if how == "stream":
        state = list(agent.stream(ASK, config, **modes))[-1][1]
    elif how == "astream":
        state = [event async for event in agent.astream(ASK, config, **modes)][-1][1]
    else:
        state = agent.invoke(ASK, config) if how == "invoke" else await agent.ainvoke(ASK, config)
    assert dialled == ["Acme"] * 3
    assert bool(model.requests[0].get("stream")) == ("stream" in how)
    assert "3/3" in last_bar(model.requests[3])
    assert "Not run" in state["messages"][-2].content
    assert "agent_status" not in repr(state)
    assert each_extends_the_last([request["messages"] for request in model.requests])


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_the_first_calls_of_a_batch_win(how):
    dial, dialled = bare_phone()
    agent = agent_of(playing(numbered_dials(8)), [dial], ours(), saved=False)
    agent.invoke(ASK) if how == "invoke" else await agent.ainvoke(ASK)
    assert sorted(note for _, note in dialled) == [1, 2, 3]


async def test_users_with_no_thread_and_the_same_words_do_not_mix():
    dial, dialled = bare_phone()
    agent = agent_of(dialling(4), [dial], ours(), saved=False)
    states = await asyncio.gather(*(agent.ainvoke(ASK) for _ in range(5)))
    with ThreadPoolExecutor(5) as pool:
        states += pool.map(agent.invoke, [ASK] * 5)
    assert len(dialled) == 30
    assert {tuple(message.content[:4] for message in state["messages"][2::2]) for state in states} == {
        ("busy", "busy", "busy", "Not ")
    }


def test_a_history_passed_back_keeps_its_counts_and_bars():
    model, (dial, dialled) = dialling(2), bare_phone()
    agent = agent_of(model, [dial], ours(), saved=False)
    agent.invoke({"messages": [*agent.invoke(ASK)["messages"], HumanMessage("Again.")]})
    assert len(dialled) == 3
    assert each_extends_the_last([request["messages"] for request in model.requests])


def test_the_thread_is_the_conversation_unless_one_is_named():
    bar, (dial, dialled) = three_a_merchant(), bare_phone()
    agent = agent_of(dialling(2), [dial], StatusBarMiddleware(bar))
    for id in ("ann", "ann", "bob"):
        agent.invoke(ASK, thread(id))
    assert len(dialled) == 5
    with bar.conversation("ann"):
        agent.invoke(ASK, thread("cy"))
    assert len(dialled) == 5


@either_order
@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_retries_stop_at_the_quota(order, how):
    model, (dial, dialled) = dialling(3), bare_phone(ConnectionError("line down"))
    agent = agent_of(model, [dial], *order([ours(), ToolRetryMiddleware(max_retries=1, initial_delay=0)]))
    agent.invoke(ASK, thread()) if how == "invoke" else await agent.ainvoke(ASK, thread())
    assert len(dialled) == 3
    assert "2/3" in last_bar(model.requests[1])
    assert "3/3" in last_bar(model.requests[2])


@either_order
def test_a_retried_model_request_spends_nothing(order):
    model, (dial, dialled) = playing([ACME], [ACME]), bare_phone()
    script, failures = model.script, iter([False, True])
    model.script = lambda request: httpx2.Response(500) if next(failures, False) else script(request)
    agent_of(model, [dial], *order([ours(), ModelRetryMiddleware(initial_delay=0)]), saved=False).invoke(ASK)
    assert model.requests[1] == model.requests[2]
    assert len(dialled) == 2
    assert "2/3" in last_bar(model.requests[-1])


@either_order
def test_a_rejected_call_costs_nothing_and_holds_no_room(order):
    model, (dial, dialled) = playing(numbered_dials(5)), bare_phone()
    agent = agent_of(model, [dial], *order([ours(), HumanInTheLoopMiddleware({"dial": True})]))
    agent.invoke(ASK, thread())
    agent.invoke(decide("reject", *["approve"] * 4), thread())
    assert sorted(note for _, note in dialled) == [2, 3, 4]
    assert "3/3" in last_bar(model.requests[-1])


@either_order
def test_calls_approved_one_by_one(order):
    model, (dial, dialled) = playing(numbered_dials(4)), bare_phone()
    review = HumanInTheLoopMiddleware({"dial": True}, interrupt_mode="per_call")
    agent = agent_of(model, [dial], *order([ours(), review]))
    waiting = agent.invoke(ASK, thread())["__interrupt__"]
    answers = {one.id: {"type": "reject" if one.value["args"]["note"] == 1 else "approve"} for one in waiting}
    agent.invoke(Command(resume=answers), thread())
    assert sorted(note for _, note in dialled) == [2, 3, 4]
    assert "3/3" in last_bar(model.requests[-1])


@either_order
def test_a_reviewers_edit_is_charged_as_edited(order):
    def look(query: str) -> str:
        """Look something up."""
        return "found"

    dial, dialled = bare_phone()
    model = playing([ACME] * 3, [("look", {"query": "Acme"})])
    agent = agent_of(model, [dial, look], *order([ours(), HumanInTheLoopMiddleware({"look": True})]))
    agent.invoke(ASK, thread())
    edit = {"type": "edit", "edited_action": {"name": "dial", "args": ACME[1]}}
    state = agent.invoke(Command(resume={"decisions": [edit]}), thread())
    assert len(dialled) == 3
    assert "Not run" in state["messages"][-2].content


def test_a_tool_that_interrupts_is_charged_once():
    dialled = []

    def dial(merchant: str) -> str:
        """Phone a merchant."""
        dialled.append(interrupt("May I?"))
        return "connected"

    bar = StatusBar([Quota("dial", 3, refund_failures=True)])
    agent = agent_of(dialling(5), [dial], StatusBarMiddleware(bar))
    state = agent.invoke(ASK, thread())
    while "__interrupt__" in state:
        state = agent.invoke(Command(resume="yes"), thread())
    assert len(dialled) == 3


def test_counts_and_todos_outlive_a_summary():
    model, (dial, dialled) = playing([TODOS], *[[ACME]] * 6), bare_phone()
    summariser = Scripted(lambda request: answer("Some calls were made."))
    summarise = SummarizationMiddleware(chat(summariser), trigger=("messages", 6), keep=("messages", 2))
    agent_of(model, [dial], ours(), summarise).invoke(ASK, thread())
    assert len(dialled) == 3
    assert summariser.requests
    assert "agent_status" not in json.dumps(summariser.requests)
    assert "write_todos" not in json.dumps([message.get("tool_calls") for message in model.requests[-1]["messages"]])
    assert "3/3" in last_bar(model.requests[-1])
    assert "refund from Acme" in last_bar(model.requests[-1])


@either_order
def test_langchains_own_todo_tool_is_kept_and_read(order):
    model = playing([TODOS])
    state = agent_of(model, [], *order([ours(), TodoListMiddleware()])).invoke(ASK, thread())
    assert state["todos"] == TODOS[1]["todos"]
    assert len(model.requests[0]["tools"]) == 1
    assert "refund from Acme" in last_bar(model.requests[-1])


def test_the_todo_tool_answers_a_bad_list_and_can_be_left_out():
    model = playing([("write_todos", {"todos": 7})])
    assert "Expected" in agent_of(model, [], ours()).invoke(ASK, thread())["messages"][2].content
    agent_of(model, [], ours(todo_tools=())).invoke(ASK, thread())
    assert "tools" not in model.requests[-1]


@either_order
def test_a_moving_cache_marker_is_kept_and_moves_no_bar(order):
    @wrap_model_call
    def mark_last(request, handler):
        *earlier, last = request.messages
        content = [{"type": "text", "text": last.text, "cache_control": {"type": "ephemeral"}}]
        return handler(request.override(messages=[*earlier, last.model_copy(update={"content": content})]))

    seen = []

    @wrap_model_call
    def watch(request, handler):
        seen.append(request.messages)
        return handler(request)

    agent_of(dialling(3), [bare_phone()[0]], *order([ours(), mark_last]), watch).invoke(ASK, thread())
    assert all("cache_control" in messages[-1].content[-1] for messages in seen)
    assert "3/3" in seen[-1][-1].text
    assert each_extends_the_last([[message.text for message in messages] for messages in seen])


def test_provider_parts_and_fields_survive_and_the_error_status_is_read():
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    thought = AIMessage(
        [{"type": "thinking", "thinking": "Hm.", "signature": "s"}],
        tool_calls=[{"id": "1", "name": "dial", "args": ACME[1]}],
        additional_kwargs={"thought_signature": "t"},
    )
    result = ToolMessage(["<agent_status>", image], tool_call_id="1", status="error", artifact={"kept": True})
    seen = []

    @wrap_model_call
    def model(request, handler):
        seen.extend(request.messages)
        return AIMessage("Done.")

    agent_of(playing(), [], ours(), model).invoke({"messages": [HumanMessage("Go."), thought, result]}, thread())
    assert seen[1] == thought
    assert seen[2].model_dump(exclude={"content"}) == result.model_dump(exclude={"content"})
    assert seen[2].content[:2] == [{"type": "text", "text": "&lt;agent_status>"}, image]
    assert "error" in seen[2].content[2]["text"]


def test_a_tool_keeps_its_state_its_injected_arguments_and_its_error_handling():
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0
        handle_tool_error: bool = True

        def _run(self) -> str:
            self.total += 1
            raise ToolException("nobody home")

    @tool
    def dial(merchant: str, runtime: ToolRuntime) -> str:
        """Phone a merchant."""
        return f"{len(runtime.state['messages'])} messages"

    counter, model = Counter(), playing([ACME], [("count", {})])
    state = agent_of(model, [counter, dial], ours()).invoke(ASK, thread())
    assert (counter.total, state["messages"][2].content) == (1, "2 messages")
    assert "1/3" in last_bar(model.requests[1])
    assert "error" in last_bar(model.requests[2])


def test_a_tool_supplied_by_a_later_middleware_is_guarded():
    dial, dialled = bare_phone()

    @wrap_tool_call
    def supply(request, handler):
        return handler(request.override(tool=tool(dial)))

    agent_of(dialling(5), [], ours(), supply).invoke(ASK, thread())
    assert len(dialled) == 3


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_registered", [False, True])
def test_each_attempt_is_charged_at_a_tool_that_later_middleware_puts_in(is_registered, is_async):
    class Swap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=tool(dial)))

        async def awrap_tool_call(self, request, handler):
            return await handler(request.override(tool=tool(dial)))

    bar, (dial, dialled) = three_a_merchant(), bare_phone(ConnectionError("line down"))
    later = Swap(), ToolRetryMiddleware(max_retries=1, initial_delay=0)
    agent = agent_of(dialling(5), [bare_phone()[0]] * is_registered, StatusBarMiddleware(bar), *later)
    asyncio.run(agent.ainvoke(ASK, thread())) if is_async else agent.invoke(ASK, thread())
    assert len(dialled) == 3 and bar.conversation("ann").state().calls == {"dial": 3}


def test_the_providers_own_calls_are_counted_once():
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "Acme"}}
    remote = {"type": "mcp_tool_use", "id": "mcp_1", "name": "find", "server_name": "crm", "input": {}}
    call = {"name": "dial", "args": ACME[1], "id": "call_1"}
    first = AIMessage([search, remote], tool_calls=[call], response_metadata={"model_provider": "anthropic"})

    @wrap_model_call
    def reply(request, handler):
        return first if len(request.messages) == 1 else AIMessage("Done.")

    bar = three_a_merchant()
    agent_of(playing(), [bare_phone()[0]], StatusBarMiddleware(bar), reply).invoke(ASK, thread())
    assert bar.conversation("ann").state().calls == {"web_search": 1, "find": 1, "dial": 1}


def test_a_function_that_is_guarded_as_well_is_charged_once():
    bar, (dial, dialled) = three_a_merchant(), bare_phone()
    agent_of(dialling(5), [bar.guard(dial)], StatusBarMiddleware(bar), saved=False).invoke(ASK)
    assert len(dialled) == 3


def test_the_bar_can_have_a_message_of_its_own():
    model = playing([ACME], [ACME])
    state = agent_of(model, [bare_phone()[0]], ours(placement="message")).invoke(ASK, thread())
    assert [message["role"] for message in model.requests[-1]["messages"][-2:]] == ["tool", "user"]
    assert "2/3" in last_bar(model.requests[-1])
    assert len(state["messages"]) == 6


def test_a_quota_can_end_the_run():
    middleware = StatusBarMiddleware(StatusBar([Quota("dial", 1, on_limit="raise")]))
    with pytest.raises(QuotaExceeded):
        agent_of(dialling(2), [bare_phone()[0]], middleware).invoke(ASK, thread())


def test_a_message_edited_in_place_is_sent_as_edited():
    @wrap_model_call
    def redact(request, handler):
        if len(request.messages) > 3:
            request.messages[2].content = "redacted"
        return handler(request)

    model = dialling(2)
    agent_of(model, [bare_phone()[0]], redact, ours()).invoke(ASK, thread())
    assert [request["messages"][2]["content"][:4] for request in model.requests[1:]] == ["busy", "reda"]
    assert "2/3" in last_bar(model.requests[-1])


def responses_model(server):
    return chat(server).model_copy(update={"use_responses_api": True})


def claude(server):
    model = ChatAnthropic(model="claude-sonnet-5", api_key="test", base_url="http://model.test", max_tokens=99)
    vars(model)["_client"] = server.client()
    return model


def test_a_custom_tools_result_and_refusal_keep_their_item_type():
    class FreeText(ResponsesProvider):
        def reply(self, body, turn):
            reply = super().reply(body, turn)
            if (last := reply["output"][-1])["type"] == "function_call":
                last.update(type="custom_tool_call", input=last.pop("arguments"))
            return reply

    @custom_tool
    def dial(text: str) -> str:
        """Phone a merchant."""
        return "busy"

    server, bar = FreeText([ACME], [ACME]), StatusBar([Quota("dial", 1)])
    create_agent(responses_model(server), [dial], middleware=[StatusBarMiddleware(bar)]).invoke(ASK)
    ran, refused = (item for item in server.requests[-1]["input"] if "output" in item)
    assert ran["type"] == refused["type"] == "custom_tool_call_output"
    assert ran["output"].startswith("busy") and "1/1" in ran["output"] and refused["output"].startswith("Not run")


def test_no_bar_goes_on_a_screenshots_address():
    server, address = ResponsesProvider(), "data:image/png;base64,AAAA"
    click = {"type": "computer_call", "id": "cu_1", "call_id": "1", "action": {"type": "screenshot"}}
    shot = ToolMessage(address, tool_call_id="1", additional_kwargs={"type": "computer_call_output"})
    agent = create_agent(responses_model(server), [bare_phone()[0]], middleware=[ours(max_steps=2)])
    agent.invoke({"messages": [HumanMessage("Go."), AIMessage([click]), shot]})
    assert server.requests[0]["input"][-1]["output"]["image_url"] == address


def test_no_text_goes_beside_search_results_and_the_next_bar_catches_up():
    found = [{"type": "search_result", "source": "s", "title": "t", "content": [{"type": "text", "text": "c"}]}]

    def dial(merchant: str) -> list:
        """Phone a merchant."""
        return found if merchant == "Acme" else "busy"

    server = AnthropicProvider([ACME], [("dial", {"merchant": "Bolt"})])
    create_agent(claude(server), [dial], middleware=[ours()]).invoke(ASK)
    first, second = (request["messages"][-1]["content"][0]["content"] for request in server.requests[1:])
    assert first == found and '"Acme": 1/3' in second


@pytest.mark.parametrize("placement", ["tail", "message"])
def test_a_result_for_the_models_own_code_is_unchanged(placement):
    class Programmatic(AnthropicProvider):
        def reply(self, body, turn):
            reply = super().reply(body, turn)
            if reply["stop_reason"] == "tool_use":
                reply["content"][-1]["caller"] = {"type": "code_execution_20260120", "tool_id": "srv"}
            return reply

    server = Programmatic([ACME])
    create_agent(claude(server), [bare_phone('[{"n": 1}]')[0]], middleware=[ours(placement=placement)]).invoke(ASK)
    assert [block["content"] for block in server.requests[-1]["messages"][-1]["content"]] == ['[{"n": 1}]']


def test_an_artifact_that_cannot_be_compared_ends_no_run():
    class Array:
        def __eq__(self, other):
            raise ValueError("the truth value of an array is ambiguous")

    def reloaded():
        asked = AIMessage(
            "", tool_calls=[{"id": "call_a1b2c3d4", "name": "dial", "args": {"merchant": "Acme"}}], id="m2"
        )
        answered = ToolMessage("busy", tool_call_id="call_a1b2c3d4", artifact=Array(), id="m3")
        return [HumanMessage("Go.", id="m1"), asked, answered]

    model = playing()
    agent = agent_of(model, [bare_phone()[0]], ours(), saved=False)
    for _ in range(2):
        agent.invoke({"messages": reloaded()})
    assert len(model.requests) == 2 and "1/3" in last_bar(model.requests[-1])


def test_no_message_follows_the_results_while_a_server_tool_waits():
    class Searching(AnthropicProvider):
        def reply(self, body, turn):
            reply = super().reply(body, turn)
            if reply["stop_reason"] == "tool_use":
                reply["content"].insert(0, {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}})
            return reply

    server = Searching([ACME])
    create_agent(claude(server), [bare_phone()[0]], middleware=[ours(placement="message")]).invoke(ASK)
    assert [block["type"] for block in server.requests[-1]["messages"][-1]["content"]] == ["tool_result"]


def test_a_subagent_that_pauses_is_charged_once_and_stays_a_child():
    bar = StatusBar([Quota("task", 1)])

    def ask() -> str:
        """Ask a person."""
        return interrupt("May I?")

    def task() -> str:
        """Hand work to a subagent."""
        return inner.invoke(ASK)["messages"][-1].text

    inner = agent_of(playing([("ask", {})], [TODOS]), [ask], StatusBarMiddleware(bar), saved=False)
    agent = agent_of(playing([("task", {})]), [task], StatusBarMiddleware(bar))
    agent.invoke(ASK, thread())
    assert agent.invoke(Command(resume="yes"), thread())["messages"][2].text == "Done."
    state = bar.conversation("ann").state()
    assert (state.calls["task"], state.todos) == (1, ())


def test_the_tenant_can_come_from_the_runs_context():
    bar, (dial, dialled) = StatusBar([Quota("dial", 3, scope="tenant")], "memory://"), bare_phone()
    middleware = StatusBarMiddleware(bar, tenant=lambda context: context["firm"])
    agent = agent_of(dialling(2), [dial], middleware, saved=False)
    for firm in ("north", "north", "south"):
        agent.invoke(ASK, context={"firm": firm})
    assert len(dialled) == 5
    graph = graph_of(dialling(2), [dial], middleware)
    graph.invoke(ASK, thread(), context={"firm": "south"})
    assert len(dialled) == 6
    with pytest.raises(ValueError, match="thread_id"):
        graph.invoke(ASK, context={"firm": "south"})


async def test_an_async_run_is_sent_back_to_its_list():
    model = playing([TODOS])
    middleware = StatusBarMiddleware(StatusBar(budget=Budget(steps=50)), finish_todos=True)
    await agent_of(model, [], middleware).ainvoke(ASK, thread())
    assert len(model.requests) == 5 and "refund from Acme" in model.requests[-1]["messages"][-1]["content"]


def graph_of(model, tools, middleware):
    bound = middleware.bind_tools(chat(model), tools)
    graph = StateGraph(MessagesState).add_node("tools", middleware.tool_node(tools))
    graph.add_node("model", (lambda state: state["messages"]) | bound | (lambda answer: {"messages": answer}))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


async def test_a_graphs_users_with_no_thread_and_the_same_words_do_not_mix():
    dial, dialled = bare_phone()
    graph = graph_of(dialling(4), [dial], ours())
    states = await asyncio.gather(*(graph.ainvoke(ASK) for _ in range(5)))
    assert len(dialled) == 15
    assert all("Not run" in state["messages"][-2].text and "agent_status" not in repr(state) for state in states)


class Transfer(BaseModel):
    source: int
    currency: str = Field(default_factory=lambda: "USD")


def transfers(*sources):
    return playing(*([("pay", {"source": source})] for source in sources))


def one_a_source():
    return StatusBarMiddleware(StatusBar([Quota("pay", 1, per=("source", "currency"))]))


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
@pytest.mark.parametrize("kind", ["function", "coroutine", "class", "class with its own invoke"])
async def test_every_kind_of_tool_is_counted_by_validated_arguments(kind, how):
    paid = []

    def pay(source, currency):
        paid.append(source)
        return "paid"

    async def apay(source, currency):
        return pay(source, currency)

    class Pay(BaseTool):
        name: str = "pay"
        description: str = "Pay."
        args_schema: type = Transfer

        def _run(self, source, currency, run_manager):
            return pay(source, currency)

    class Logged(Pay):
        def invoke(self, input, config=None, **kwargs):
            return super().invoke(input, config, **kwargs)

    structured = partial(StructuredTool.from_function, pay, name="pay", description="Pay.", args_schema=Transfer)
    make = {"function": structured, "coroutine": partial(structured, apay), "class": Pay}.get(kind, Logged)
    agent = agent_of(transfers(7, "007", 8), [make()], one_a_source())
    agent.invoke(ASK, thread()) if how == "invoke" else await agent.ainvoke(ASK, thread())
    assert paid == [7, 8]


def test_a_tool_that_never_reaches_its_run_method_is_guarded():
    dial, dialled = bare_phone()

    class Forwarding(StructuredTool):
        def invoke(self, input, config=None, **kwargs):
            return tool(dial).invoke(input, config, **kwargs)

    agent_of(dialling(5), [Forwarding.from_function(dial)], ours()).invoke(ASK, thread())
    assert len(dialled) == 3


def test_a_tool_with_a_json_schema_is_counted_with_its_defaults():
    dialled = []
    schema = {"type": "object", "properties": {"merchant": {"type": "string", "default": "Acme"}}}
    dial = StructuredTool(name="dial", args_schema=schema, func=lambda merchant="Acme": dialled.append(merchant))
    agent_of(playing([ACME], [ACME], [("dial", {})], [("dial", {})]), [dial], ours()).invoke(ASK, thread())
    assert len(dialled) == 3


def test_a_tool_with_an_artifact_keeps_it_and_can_be_refused():
    @tool(response_format="content_and_artifact")
    def dial(merchant: str):
        """Phone a merchant."""
        return "connected", {"error": "only for the application"}

    bar = three_a_merchant()
    messages = agent_of(dialling(4), [dial], StatusBarMiddleware(bar)).invoke(ASK, thread())["messages"]
    assert messages[2].artifact == {"error": "only for the application"} and "Not run" in messages[-2].content
    assert bar.conversation("ann").state().tools["dial"].failures == 0


def test_a_graphs_runs_with_no_thread_do_not_mix_when_their_calls_have_the_same_ids():
    dial, dialled = bare_phone()

    def reply(request):
        asked = sum(message["role"] == "assistant" for message in request["messages"])
        call = {
            "id": f"call_{asked}",
            "type": "function",
            "function": {"name": "dial", "arguments": json.dumps(ACME[1])},
        }
        return {"role": "assistant", "tool_calls": [call]} if asked < 4 else answer("Done.")

    graph = graph_of(Scripted(reply), [dial], ours())
    with ThreadPoolExecutor(3) as pool:
        states = list(pool.map(graph.invoke, [ASK] * 3))
    assert len(dialled) == 9
    assert pickle.loads(pickle.dumps(states[0])) == deepcopy(states[0]) == states[0]


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_a_class_with_hints_in_quotes_is_given_its_config_and_state(how):
    seen = []

    class Dial(BaseTool):
        name: str = "dial"
        description: str = "Phone a merchant."

        def _run(self, merchant: "str", options: "RunnableConfig", state: "Annotated[dict, InjectedState]"):
            seen.append((options["configurable"]["thread_id"], len(state["messages"])))
            return "busy"

    agent = agent_of(dialling(4), [Dial()], ours())
    agent.invoke(ASK, thread()) if how == "invoke" else await agent.ainvoke(ASK, thread())
    assert seen == [("ann", 2), ("ann", 4), ("ann", 6)]
