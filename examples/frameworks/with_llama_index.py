"""A LlamaIndex agent. Set OPENAI_API_KEY."""

import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from openai import AsyncOpenAI
from pydantic import validate_call

from statusbar import Quota, StatusBar

PROMPT = "Phone Acme until someone answers."
bar = StatusBar([Quota("dial", 3, per="merchant")])


def dial(merchant: str) -> str:
    """Phone a merchant."""
    print("dialling", merchant)
    return "Nobody answered."


chat = bar.conversation("ticket-42")
llm = OpenAI("gpt-4.1", async_openai_client=chat.wrap(AsyncOpenAI()))
agent = FunctionAgent(llm=llm, tools=[validate_call(chat.guard(dial)), bar.write_todos])


async def main() -> None:
    print(await agent.run(PROMPT))


asyncio.run(main())
