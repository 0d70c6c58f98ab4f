"""A run that pauses, in each framework that can. Every step builds its agent anew, on a new bar.

`own` gives the tool a pause of its own: "before" it is entered, or "inside" it where the framework has that.
"""

import asyncio
from functools import wraps

from tests.contract.endpoint import MODEL

YES, NO = "yes", "no"


class Driver:
    PAUSES_BEFORE = True

    def __init__(self, worker, url, tool, name, own=None):
        self.worker, self.url, self.tool, self.name, self.own = worker, url, tool, name, own

    def resume(self, answer=None, only=None):
        """The answer goes to each call that waits, or `only` to the one for this order."""
        self.saved_with(answer, only)()
        return self


class LangChain(Driver):
    NEEDS = "langchain_openai"
    IS_ASYNC = False

    def start(self, prompt):
        from langgraph.checkpoint.memory import InMemorySaver

        self.saver = InMemorySaver()  # it keeps each checkpoint in serialised form
        self.send({"messages": [("user", prompt)]})
        return self

    def parts(self):
        from langchain_openai import ChatOpenAI
        from langgraph.types import interrupt

        from statusbar.integrations.langchain import StatusBarMiddleware

        @wraps(self.tool)
        def asking(**arguments):
            said = interrupt({"action_requests": [{"args": arguments}]})
            return self.tool(**arguments) if said["decisions"][0]["type"] == "approve" else '{"error": "declined"}'

        model = ChatOpenAI(model=MODEL, base_url=self.url, api_key="scripted")
        return model, StatusBarMiddleware(self.worker()), asking

    def graph(self, saver):
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware

        model, status, asking = self.parts()
        theirs = [HumanInTheLoopMiddleware({"refund": True})] if self.own == "before" else []
        tool = asking if self.own == "inside" else self.tool
        return create_agent(model, [tool], middleware=[*theirs, status], checkpointer=saver)

    def send(self, input):
        graph, config = self.graph(self.saver), {"configurable": {"thread_id": self.name}}
        state = asyncio.run(graph.ainvoke(input, config)) if self.IS_ASYNC else graph.invoke(input, config)
        self.pending = {one.id: one.value["action_requests"][0]["args"] for one in state.get("__interrupt__", ())}
        self.waiting = list(self.pending.values())

    def saved_with(self, answer, only=None):
        from langgraph.types import Command

        said = {"decisions": [{"type": "approve"} if answer == YES else {"type": "reject", "message": "fraud"}]}
        if only:
            said = {id: said for id, arguments in self.pending.items() if arguments["order"] == only}
        return lambda: self.send(answer and Command(resume=said))


class LangGraph(LangChain):
    PAUSES_BEFORE = False  # a graph that is built by hand has no middleware, so its tool always pauses inside

    def graph(self, saver):
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import tools_condition

        llm, status, asking = self.parts()
        tools = [asking if self.own else self.tool]
        graph = StateGraph(MessagesState).add_node("tools", status.tool_node(tools))
        model = status.bind_tools(llm, tools)
        graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile(saver)


class AsyncLangGraph(LangGraph):
    IS_ASYNC = True


class Subgraph(LangChain):
    def graph(self, saver):
        from langgraph.graph import START, MessagesState, StateGraph

        graph = StateGraph(MessagesState).add_node("agent", super().graph(None))
        return graph.add_edge(START, "agent").compile(saver)


class PydanticAI(Driver):
    NEEDS = "pydantic_ai"

    def start(self, prompt):
        self.send(prompt, conversation_id=self.name)
        return self

    def send(self, prompt=None, **options):
        from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, RunContext, Tool
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from statusbar.integrations.pydantic_ai import StatusBarCapability

        def refund(ctx: RunContext, order: str, usd: int) -> str:
            if self.own == "inside" and not ctx.tool_call_approved:
                raise ApprovalRequired
            return self.tool(order, usd)

        async def run():
            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(self.url, "scripted"))
            tools, ours = [Tool(refund, requires_approval=self.own == "before")], StatusBarCapability(self.worker())
            async with Agent(model, tools=tools, capabilities=[ours], output_type=[str, DeferredToolRequests]) as agent:
                return await agent.run(prompt, **options)

        result = asyncio.run(run())
        calls = getattr(result.output, "approvals", ())
        self.history, self.pending = result.all_messages_json(), {c.tool_call_id: c.args_as_dict() for c in calls}
        self.waiting = list(self.pending.values())

    def saved_with(self, answer, only=None):
        from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter, ToolApproved, ToolDenied

        said, history = ToolDenied("fraud") if answer == NO else True, self.history
        # Pydantic AI wants an answer for every call, so the others are edited, which is no yes to them.
        approvals = {
            id: said if only in (None, one["order"]) else ToolApproved(override_args={**one, "usd": one["usd"] + 1})
            for id, one in self.pending.items()
        }
        results = answer and DeferredToolResults(approvals=approvals)
        read = ModelMessagesTypeAdapter.validate_json
        return lambda: self.send(message_history=read(history), deferred_tool_results=results)


class OpenAIAgents(Driver):
    NEEDS = "agents"
    STREAMS = False

    def start(self, prompt):
        from agents import SQLiteSession

        self.session = SQLiteSession(self.name)
        asyncio.run(self.send(prompt))
        return self

    async def send(self, input, answer=None, only=None):
        import json

        from agents import Agent, OpenAIChatCompletionsModel, RunConfig, RunState, function_tool
        from openai import AsyncOpenAI

        from statusbar.integrations.openai_agents import StatusBarRunner

        async with AsyncOpenAI(base_url=self.url, api_key="scripted") as client:
            tool = function_tool(self.tool, needs_approval=bool(self.own))
            agent = Agent("clerk", model=OpenAIChatCompletionsModel(MODEL, client), tools=[tool])
            if input.startswith("{"):
                input = await RunState.from_string(agent, input)
                for item in input.get_interruptions():
                    if answer == NO:
                        input.reject(item, rejection_message="fraud")
                    elif answer and only in (None, json.loads(item.arguments)["order"]):
                        input.approve(item, always_approve=bool(only))
            runner = StatusBarRunner(self.worker())
            options = {"session": self.session, "run_config": RunConfig(tracing_disabled=True)}
            if self.STREAMS:
                result = runner.run_streamed(agent, input, **options)
                async for _ in result.stream_events():
                    pass
            else:
                result = await runner.run(agent, input, **options)
        self.waiting = [json.loads(item.arguments) for item in result.interruptions]
        self.state = result.to_state().to_string()

    def saved_with(self, answer, only=None):
        state = self.state
        return lambda: asyncio.run(self.send(state, answer, only))


class StreamedOpenAIAgents(OpenAIAgents):
    STREAMS = True


DRIVERS = {
    driver.__name__: driver
    for driver in (LangChain, LangGraph, AsyncLangGraph, Subgraph, PydanticAI, OpenAIAgents, StreamedOpenAIAgents)
}
