"""Logs that the frameworks themselves write here. The models are scripted."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, messages_to_dict
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.usage import RequestUsage

from tests.statusbar.replay.logs import CALLS, TURNS
from tests.support.replay import THREE_DIALS


def tools(failure):
    def dial(merchant: str) -> str:
        """Phone a merchant."""
        if merchant != "Acme":
            raise failure("no")
        return "Refund agreed."

    def look(order: int) -> dict:
        """Find an order."""
        return {"found": order}

    return [dial, look]


def check(replay, content):
    run = replay.run(content, "--no-tokens", "--check", config=THREE_DIALS)
    assert (run["calls"], run["steps"], [error["tool"] for error in run["errors"]]) == (CALLS, 3, ["dial"])
    assert sorted(target["target"] for target in run["targets"]) == ["Acme", "商家"]
    assert [(use["input"], use["output"]) for use in run["usage"]] == [(3000, 60)]
    assert run["task"] == "Get my refunds."


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_langchain_and_langgraph(replay):
    usage = {"input_tokens": 1000, "output_tokens": 20, "total_tokens": 1020}
    calls = [[{"id": id, "name": tool, "args": arguments} for id, tool, arguments, _, _ in turn] for turn in TURNS]
    model = Scripted(messages=iter(AIMessage("Working.", tool_calls=turn, usage_metadata=usage) for turn in calls))
    offered = [StructuredTool.from_function(tool, handle_tool_error=True) for tool in tools(ToolException)]
    agent, config = create_agent(model, offered, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "a"}}
    messages = agent.invoke({"messages": ["Get my refunds."]}, config)["messages"]
    states = [state._asdict() for state in agent.get_state_history(config)]
    checkpoint = agent.checkpointer.get(config)
    for form in (messages, messages_to_dict(messages), dumpd({"messages": messages}), states[0], states, checkpoint):
        check(replay, json.dumps(form, default=lambda value: getattr(value, "model_dump", lambda: None)()))


@pytest.mark.parametrize("form", ["history", "spans"])
def test_pydantic_ai(replay, form):
    turns = iter(TURNS)

    def reply(messages, info):
        parts = [ToolCallPart(tool, arguments, id) for id, tool, arguments, _, _ in next(turns)]
        return ModelResponse(parts or [TextPart("Done.")], usage=RequestUsage(input_tokens=1000, output_tokens=20))

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    result = Agent(FunctionModel(reply), tools=tools(ModelRetry), capabilities=[tracing]).run_sync("Get my refunds.")
    printed = "\n".join(span.to_json() for span in exporter.get_finished_spans())
    check(replay, result.all_messages_json() if form == "history" else printed)
