"""A smolagents agent. A CodeAgent takes the bar in the same way. Set OPENAI_API_KEY."""

from smolagents import OpenAIModel, ToolCallingAgent, tool

from statusbar import Quota, StatusBar
from statusbar.integrations.smolagents import add_statusbar

PROMPT = "Phone Acme until someone answers."
bar = StatusBar([Quota("dial", 3, per="merchant")])


@tool
def dial(merchant: str) -> str:
    """Phone a merchant.

    Args:
        merchant: Whom to phone.
    """
    print("dialling", merchant)
    return "Nobody answered."


model = OpenAIModel("gpt-4.1")
agent = add_statusbar(ToolCallingAgent([dial], model), bar)  # or a CodeAgent
print(agent.run(PROMPT))
