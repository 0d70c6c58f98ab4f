import asyncio

from tests.contract.endpoint import MODEL

TITLE = "Pydantic AI"
NEEDS = "pydantic_ai"
LACKS = {}


def run(run):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from statusbar.integrations.pydantic_ai import StatusBarCapability

    class Retry(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            for _ in range(run.retries + 1):
                try:
                    return await handler(args)
                except OSError as error:
                    fault = repr(error)
            raise ModelRetry(fault)

    async def answer():
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(run.url, "scripted"))
        ours = StatusBarCapability(run.bar, tenant=run.tenant, finish_todos=run.finish_todos)
        async with Agent(model, tools=run.tools, capabilities=[ours, Retry()], retries=9) as agent:
            if not run.stream:
                return (await agent.run(run.prompt, conversation_id=run.name)).output
            async with agent.run_stream(run.prompt, conversation_id=run.name) as result:
                return await result.get_output()

    return asyncio.run(answer())
