"""LlamaIndex needs no adapter: its `FunctionAgent` takes a wrapped client and guarded tools."""

import asyncio

from pydantic import validate_call

from statusbar import write_todos
from tests.contract.endpoint import MODEL

TITLE = "LlamaIndex"
NEEDS = "llama_index.llms.openai"
LACKS = {}


def run(run):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.llms.openai import OpenAI
    from openai import AsyncOpenAI

    chat = run.bar.current(run.name, tenant=run.tenant) or run.bar.conversation()

    async def answer():
        async with AsyncOpenAI(base_url=run.url, api_key="scripted") as client:
            usage = {"stream_options": {"include_usage": True}} if run.stream else {}
            llm = OpenAI(MODEL, async_openai_client=chat.wrap(client), additional_kwargs=usage)
            tools = [validate_call(chat.guard(tool)) for tool in run.tools]
            agent = FunctionAgent(llm=llm, tools=[*tools, write_todos], streaming=run.stream)
            memory, prompt = ChatMemoryBuffer(token_limit=100_000), run.prompt
            while prompt:
                text = str(await agent.run(prompt, memory=memory))
                prompt = run.finish_todos and chat.unfinished(text)
            return text

    return asyncio.run(answer())
