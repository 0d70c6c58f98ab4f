import asyncio

from tests.contract.endpoint import MODEL

TITLE = "OpenAI Agents"
NEEDS = "agents"
LACKS = {"approval": "The run always pauses for the person, so the model cannot go on while a call waits."}


def run(run):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, SQLiteSession, function_tool
    from openai import AsyncOpenAI

    from statusbar.integrations.openai_agents import StatusBarRunner

    async def answer():
        runner = StatusBarRunner(run.bar, tenant=run.tenant, finish_todos=run.finish_todos)
        config = RunConfig(tracing_disabled=True, tool_error_formatter=lambda given: repr(given.error))
        options = {"session": SQLiteSession(run.name) if run.name else None, "run_config": config, "max_turns": 99}
        async with AsyncOpenAI(base_url=run.url, api_key="scripted") as client:
            model = OpenAIChatCompletionsModel(MODEL, client)
            agent = Agent("caller", model=model, tools=list(map(function_tool, run.tools)))
            if not run.stream:
                return (await runner.run(agent, run.prompt, **options)).final_output
            result = runner.run_streamed(agent, run.prompt, **options)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return asyncio.run(answer())
