"""A Strands agent. Set OPENAI_API_KEY."""

from strands import Agent, tool
from strands.models.openai import OpenAIModel

from statusbar import Quota, StatusBar
from statusbar.integrations.strands import StatusBarPlugin

PROMPT = "Phone Acme until someone answers."
bar = StatusBar([Quota("dial", 3, per="merchant")])


@tool
def dial(merchant: str) -> str:
    """Phone a merchant."""
    print("dialling", merchant)
    return "Nobody answered."


model = OpenAIModel(model_id="gpt-4.1")
agent = Agent(model=model, tools=[dial], plugins=[StatusBarPlugin(bar)])
agent(PROMPT)
