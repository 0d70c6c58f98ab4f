"""A Google ADK agent. Set OPENAI_API_KEY."""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner

from statusbar import Quota, StatusBar
from statusbar.integrations.google_adk import StatusBarPlugin

PROMPT = "Phone Acme until someone answers."
bar = StatusBar([Quota("dial", 3, per="merchant")])


def dial(merchant: str) -> str:
    """Phone a merchant."""
    print("dialling", merchant)
    return "Nobody answered."


agent = LlmAgent(name="clerk", model=LiteLlm("openai/gpt-4.1"), tools=[dial])
app = App(name="support", root_agent=agent, plugins=[StatusBarPlugin(bar)])
asyncio.run(InMemoryRunner(app=app).run_debug(PROMPT))
